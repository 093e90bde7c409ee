"""The memory and the cores that a container, a scheduler or the user leaves to a fit."""

import subprocess
import sys
import threading

import pytest
from threadpoolctl import threadpool_limits

from gpupca.backends.cpu import CpuBackend, blas_threads, free_memory
from gpupca.threads import ThreadPool
from tests.cpu.test_threads import blas_counts

linux = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")
V2, V1 = "anon 300\nfile 5000\nshmem 100\n", "rss 1\ntotal_rss 300\ntotal_shmem 100\n"


@pytest.mark.parametrize(
    ("membership", "limit_file", "stat"),
    [
        ("0::/", "memory.max", V2),
        ("0::/slurm/job/step/task", "slurm/job/memory.max", V2),
        (
            "5:cpu,cpuacct:/a\n4:memory:/slurm/job/step\n0::/",
            "memory/slurm/memory.limit_in_bytes",
            V1,
        ),
        ("4:memory:/docker/unseen", "memory/memory.limit_in_bytes", V1),
    ],
)
def test_free_memory_respects_control_groups(tmp_path, monkeypatch, membership, limit_file, stat):
    monkeypatch.setattr(free_memory, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(free_memory, "GROUPS", tmp_path)
    monkeypatch.setattr(free_memory, "_limited_groups", free_memory._limited_groups.__wrapped__)
    assert free_memory.free_bytes() > 1000
    (tmp_path / "cgroup").write_text(membership)
    limit = tmp_path / limit_file
    limit.parent.mkdir(parents=True, exist_ok=True)
    limit.with_name("memory.stat").write_text(stat)
    limit.write_text("max\n")
    assert free_memory.free_bytes() > 1000
    limit.write_text("1000\n")
    assert free_memory.free_bytes() == 600


@linux
def test_free_memory_respects_ulimit():
    import resource

    import psutil

    before = resource.getrlimit(resource.RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + (400 << 20)
    resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        assert 100 << 20 < free_memory.free_bytes() < 400 << 20
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.fixture
def host(monkeypatch):
    """Sets what joblib and threadpoolctl find."""

    def arrange(cores, libraries=None):
        monkeypatch.setattr(blas_threads.joblib, "cpu_count", lambda: cores)
        monkeypatch.setattr(blas_threads, "_HOST_CORES", 64)
        if libraries is not None:
            monkeypatch.setattr(blas_threads, "_FOUND", libraries)
        forget()

    def forget():
        blas_threads._cores.cache_clear()
        blas_threads._libraries.cache_clear()

    yield arrange
    forget()


class Blas:
    def __init__(self, threading_layer, count):
        self.threading_layer, self.get_num_threads = threading_layer, lambda: count

    def info(self):
        return {}


def test_a_bundled_blas_without_threads_is_no_limit(host):
    host(8, [Blas("pthreads", 6), Blas("disabled", 1)])
    assert blas_threads.allowed_threads() == 6


def test_joblibs_limit_counts_where_no_blas_is_known(host, monkeypatch):
    host(8, [])
    monkeypatch.setenv("OMP_NUM_THREADS", "")
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    assert blas_threads.allowed_threads() == 8
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "3")
    assert blas_threads.allowed_threads() == 3


def test_a_cpu_quota_holds_the_passes_and_blas(host):
    host(2)
    with threadpool_limits(3, "blas"):
        if blas_counts() != {3}:
            pytest.skip("this BLAS has no thread count to set")
        assert blas_threads.allowed_threads() == 2
        with CpuBackend().activate():
            assert blas_counts() == {2}
        assert blas_counts() == {3}


def test_a_thread_that_outlives_the_main_one_can_fit():
    script = """
import threading, numpy, gpupca
def job():
    threading.main_thread().join()
    X = numpy.random.default_rng(0).standard_normal((70_000, 40))
    gpupca.PCA(3, backend="cpu").fit(X)
    [getattr(gpupca, name) for name in gpupca.__all__]
    print("fitted")
threading.Thread(target=job).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "fitted"


def test_a_pool_runs_jobs_at_once_and_hands_back_their_errors():
    meeting = threading.Barrier(3, timeout=10)
    with ThreadPool(3, "test") as pool:
        assert sorted(pool.map(lambda _: meeting.wait(), range(3))) == [0, 1, 2]
        with pytest.raises(ZeroDivisionError):
            pool.submit(divmod, 1, 0).result()
    assert "test" not in [thread.name for thread in threading.enumerate()]


def test_a_pool_that_can_start_no_thread_works_in_the_callers(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with ThreadPool(2, "test") as pool:
        assert pool.submit(threading.get_ident).result() == threading.get_ident()
