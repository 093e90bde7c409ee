"""The threads of a pass. Each has a fixed share of the work, so sums have a fixed order."""

import os
from collections.abc import Callable
from concurrent.futures import wait
from functools import cache, reduce
from operator import iadd
from typing import TypeVar

import numpy as np

from gpupca.backends.cpu import blas_threads
from gpupca.threads import ThreadPool

Result = TypeVar("Result")


@cache
def _pool() -> ThreadPool:
    return ThreadPool(os.cpu_count() or 1, "gpupca")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _in_pass(work: Callable[[int], Result], thread: int) -> Result:
    caller = blas_threads.caller
    before = caller.in_pass
    try:
        caller.in_pass = True
        # Passes report non-finite values through their results.
        with np.errstate(all="ignore"):
            return work(thread)
    finally:
        caller.in_pass = before


def _in_pool(work: Callable[[int], Result], thread: int) -> Result:
    blas_threads.limit_own_thread()
    return _in_pass(work, thread)


def on_threads(work: Callable[[int], Result], threads: int) -> list[Result]:
    """`work` of each thread's number. No thread is still running when this returns or raises."""
    if threads == 1 or blas_threads.caller.in_pass:
        return [_in_pass(work, thread) for thread in range(threads)]
    others = []
    try:
        for thread in range(1, threads):
            others.append(_pool().submit(_in_pool, work, thread))
        return [_in_pass(work, 0), *(other.result() for other in others)]
    finally:
        if running := [other for other in others if not (other.done() or other.cancel())]:
            wait(running)


def share(length: int, thread: int, threads: int, unit: int = 1) -> slice:
    """A thread's part of range(length), cut at multiples of `unit`."""
    units = -(-length // unit)
    first, last = (min(length, -(-units * edge // threads) * unit) for edge in (thread, thread + 1))
    return slice(first, last)


def shared_product(left: np.ndarray, right: np.ndarray, threads: int) -> np.ndarray:
    """left @ right, cut along the longest of the three sides."""
    (m, depth), n = left.shape, right.shape[1]
    parts = [share(max(m, depth, n), thread, threads, 8) for thread in range(threads)]
    if depth > max(m, n):
        # matmul keeps Python's lock for a result this small, and dot may copy its operands.
        times: Callable[..., np.ndarray] = np.dot if m * n <= 500 else np.matmul
        return reduce(
            iadd, on_threads(lambda i: times(left[:, parts[i]], right[parts[i]]), threads)
        )
    out = np.empty((m, n), np.result_type(left, right))
    if n > m:
        on_threads(lambda i: np.matmul(left, right[:, parts[i]], out=out[:, parts[i]]), threads)
    else:
        on_threads(lambda i: np.matmul(left[parts[i]], right, out=out[parts[i]]), threads)
    return out
