"""Threads, and BLAS's thread count under limits, concurrency, interrupts and forks."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gpupca.backends.base import FLOAT32
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cpu.blas_threads import allowed_threads
from gpupca.sources import as_source
from gpupca.sources.centred import Centred

X = np.random.default_rng(0).normal(size=(3000, 700)).astype(np.float32)
DATA = Centred(as_source(X))


def blas_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        if blas_counts() != {2}:
            pytest.skip("this BLAS has no thread count to set")
        yield
        assert blas_counts() == {2}


def threads_used(backend):
    def whose(block, rows):
        assert rows.start or blas_counts() == {1}
        return {threading.get_ident()}

    return len(backend.fold(DATA, whose, FLOAT32, combine=lambda a, b: (a or set()) | b))


def solve(_=None):
    backend = CpuBackend()
    with backend.activate():
        matrix = backend.scatter(DATA, "int16").matrix
        with backend.dense_work(700):
            return backend.eigh(matrix[:150, :150], 5)[1]


def test_small_work_gets_one_blas_thread_and_large_work_the_users():
    backend = CpuBackend()
    with backend.activate():
        with backend.dense_work(100):
            assert blas_counts() == {1}
            with backend.dense_work(5000):
                assert blas_counts() == {2}
            assert blas_counts() == {1}
        assert blas_counts() == {2}


def test_threads_follow_threadpoolctl():
    assert threads_used(CpuBackend(threads=2)) == 2
    with threadpool_limits(1):
        assert threads_used(CpuBackend()) == 1


def test_our_own_limit_on_blas_is_not_taken_for_the_users():
    before = allowed_threads()
    with CpuBackend().dense_work(10):
        assert allowed_threads() == before


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_follow_affinity():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert threads_used(CpuBackend()) == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_concurrent_work_gives_the_same_bits():
    alone = solve()
    with ThreadPoolExecutor(3) as pool:
        for vectors in pool.map(solve, range(6)):
            np.testing.assert_array_equal(vectors, alone)


@pytest.mark.parametrize("row", [0, 2999])
def test_an_interrupt_in_any_thread_leaves_none_running(row):
    running = []

    def interrupt(block, rows):
        if rows.start <= row < rows.stop:
            raise KeyboardInterrupt
        running.append(rows)
        total = (block.T @ block).sum(axis=0)
        running.remove(rows)
        return total

    backend = CpuBackend(threads=2)
    with pytest.raises(KeyboardInterrupt), backend.activate():
        backend.fold(DATA, interrupt, FLOAT32)
    assert not running


def test_a_one_thread_backend_never_waits_for_another_fit():
    with CpuBackend().activate(), ThreadPoolExecutor(1) as pool:
        sums, _ = pool.submit(CpuBackend(threads=1).column_sums, DATA).result(timeout=15)
    np.testing.assert_allclose(sums, X.sum(axis=0, dtype=float), atol=1e-9)


def test_a_pass_inside_a_pass_does_not_deadlock():
    backend = CpuBackend(threads=2)

    def inner(block, rows):
        return backend.column_sums(Centred(as_source(block)))[0]

    total = backend.fold(DATA, inner, FLOAT32)
    np.testing.assert_allclose(total, X.sum(axis=0, dtype=float), atol=1e-9)


def test_spread_keeps_the_order_of_its_tasks():
    assert CpuBackend(threads=3).spread(str, range(7)) == list("0123456")
    assert CpuBackend(threads=3).spread(str, []) == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_another_threads_work_can_work():
    expected, inside, done = solve(), threading.Event(), threading.Event()

    def hold():
        with CpuBackend().dense_work(1):
            inside.set()
            done.wait()

    holder = threading.Thread(target=hold)
    holder.start()
    inside.wait()
    try:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(blas_counts).get(15) == {2}
            np.testing.assert_array_equal(pool.apply_async(solve).get(15), expected)
    finally:
        done.set()
        holder.join()


def test_fits_in_other_threads_leave_blas_to_the_user():
    script = """
import numpy, threadpoolctl, gpupca
from concurrent.futures import ThreadPoolExecutor

def counts():
    found = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    return {library["num_threads"] for library in found}

X, before = numpy.random.default_rng(0).normal(size=(8000, 100)), counts()
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda _: gpupca.PCA(5, backend="cpu").fit(X), range(16)))
    assert counts() == before
    with threadpoolctl.threadpool_limits(1):
        assert counts() == {1}
"""
    subprocess.run([sys.executable, "-c", script], check=True)
