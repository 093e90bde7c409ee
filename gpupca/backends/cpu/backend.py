"""Chooses the code and the threads for each pass on the host."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from gpupca.backends.base import (
    FLOAT32,
    FLOAT64,
    Array,
    Backend,
    BlockFunction,
    Hardware,
    Scatter,
    add,
)
from gpupca.backends.cpu import block_passes, machine
from gpupca.backends.cpu.blas_threads import Mode, allowed_threads, blas_mode
from gpupca.backends.cpu.blocks import store
from gpupca.backends.cpu.lanes import run_lanes
from gpupca.backends.cpu.walk import BUDGET_BYTES, Walk
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred

# Smaller inputs never load numba, which takes longer than their whole fit.
COMPILED_CELLS = 1 << 21
LANE_CELLS = 1 << 17  # the least that is worth waking a thread for
UNTHREADED_WORK = 1 << 13  # multiply-adds too few for any BLAS to share out
# Below this order BLAS's threads gain little, and then spin on the cores that the lanes need.
THREADED_ORDER = 600
# With more vectors than this, BLAS repays its packing and matches the fused kernels.
FUSED_VECTORS = 1024


class CpuBackend(Backend):
    """`threads` defaults to the cores that affinity and threadpoolctl's limits allow.

    With `threads=1` the backend leaves BLAS's thread count alone and never waits for another fit,
    as suits a worker of some other scheduler.
    """

    name = "cpu"
    xp = np
    tile_side = 512  # a tile stays in cache

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, or None for all cores, not {threads}.")
        self.threads = threads

    def hardware(self) -> Hardware:
        return machine.describe(self.threads or allowed_threads())

    def activate(self) -> AbstractContextManager[Any]:
        return self._blas("users")

    def dense_work(self, order: int) -> AbstractContextManager[Any]:
        return self._blas("single" if order < THREADED_ORDER else "users")

    def spread(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
        lanes = max(1, min(len(tasks), self.threads or allowed_threads()))
        with self._blas("single") if lanes > 1 else nullcontext():
            done = run_lanes(lambda lane: [function(task) for task in tasks[lane::lanes]], lanes)
        return [done[i % lanes][i // lanes] for i in range(len(tasks))]

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        return np.asarray(array, dtype)

    def to_host(self, array: Any) -> np.ndarray:
        return array.toarray() if scipy.sparse.issparse(array) else np.asarray(array)

    def empty_result(self, source: Source, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return np.empty(shape, dtype)

    def fold(
        self,
        data: Centred,
        function: BlockFunction,
        dtype: np.dtype,
        *,
        combine: Callable[[Any, Any], Any] = add,
        max_rows: int | None = None,
        implicit: bool = False,
    ) -> Any:
        with self._walk(data) as walk:
            return block_passes.fold(walk, function, dtype, combine, max_rows, implicit)

    def map(
        self,
        data: Centred,
        function: BlockFunction,
        dtype: np.dtype,
        out: Any,
        *,
        max_rows: int | None = None,
        implicit: bool = False,
    ) -> bool:
        return self.fold(
            data,
            lambda block, rows: store(out, rows, function(block, rows)),
            dtype,
            combine=lambda total, part: part and total is not False,
            max_rows=max_rows,
            implicit=implicit,
        )

    def column_sums(self, data: Centred) -> tuple[np.ndarray, np.ndarray]:
        with self._walk(data) as walk:
            if not walk.compiled:
                return block_passes.column_sums(walk)
            from gpupca.backends.cpu import panel_passes, sparse_passes

            return (panel_passes if data.source.stored is None else sparse_passes).column_sums(walk)

    def scatter(self, data: Centred, arithmetic: str) -> Scatter:
        """Where the kernels of "int16" or "sparse" do not apply, BLAS does better than asked."""
        dtype = FLOAT32 if arithmetic in ("int16", "float32") else FLOAT64
        if data.shape[0] * data.shape[1] ** 2 < UNTHREADED_WORK:
            with np.errstate(all="ignore"):
                return block_passes.scatter(Walk(data, 1, False, self.threads != 1), dtype)
        if _is_large(data) and arithmetic == "sparse" and data.source.stored is not None:
            from gpupca.backends.cpu import sparse_passes

            with self._walk(data) as walk:
                return sparse_passes.scatter(walk)
        if _suits_kernels(data, dtype):
            from gpupca.backends.cpu import panel_passes

            with self._walk(data) as walk:
                return panel_passes.scatter(walk, dtype, integer=arithmetic == "int16")
        # Each lane holds a product and a sum. If they are too large, BLAS's threads share one.
        with self._walk(data, lane_bytes=16 * data.shape[1] ** 2) as walk:
            return block_passes.scatter(walk, dtype)

    def project(self, data: Centred, axes: Array, out: Any, *, implicit: bool = False) -> bool:
        passes = _product_passes(data, axes, implicit)
        if passes is None:
            return super().project(data, axes, out, implicit=implicit)
        with self._walk(data) as walk:
            return passes.project(walk, axes, out)

    def normal_product(self, data: Centred, vectors: Array, *, implicit: bool = False) -> Array:
        passes = _product_passes(data, vectors, implicit)
        if passes is None:
            return super().normal_product(data, vectors, implicit=implicit)
        with self._walk(data) as walk:
            return passes.normal_product(walk, vectors)

    def eigh(self, matrix: Array, count: int | None = None) -> tuple[np.ndarray, Array]:
        order = len(matrix)
        if count is not None and order >= 64 and 0 < 8 * count <= order:
            values, vectors, found, _, failed = scipy.linalg.lapack.dsyevx(
                matrix.T, range="I", lower=1, il=order - count + 1, iu=order, lwork=40 * order
            )
            # Bisection and inverse iteration can fail, or come up short, in a tight cluster.
            if found == count and not failed:
                return values[count - 1 :: -1], np.ascontiguousarray(vectors[:, ::-1])
        return super().eigh(matrix)

    def _blas(self, mode: Mode) -> AbstractContextManager[Any]:
        return nullcontext() if self.threads == 1 else blas_mode(mode)

    @contextmanager
    def _walk(self, data: Centred, lane_bytes: int = 0) -> Iterator[Walk]:
        n, d = data.shape
        lanes = max(1, n * d // LANE_CELLS)
        if lanes > 1:
            lanes = min(lanes, self.threads or allowed_threads())
        crowded = lanes * lane_bytes > 2 * BUDGET_BYTES
        # Passes report non-finite values through their results.
        with self._blas("users" if crowded else "single"), np.errstate(all="ignore"):
            yield Walk(data, 1 if crowded else lanes, _is_large(data), self.threads != 1)


def _is_large(data: Centred) -> bool:
    n, d = data.shape
    return n * d >= COMPILED_CELLS


def _suits_kernels(data: Centred, dtype: np.dtype) -> bool:
    """The product kernels widen values as they read them, but never narrow them."""
    fits = working_dtype(data.source.dtype).itemsize <= dtype.itemsize
    return machine.IS_X86 and fits and _is_large(data)


def _product_passes(data: Centred, vectors: np.ndarray, implicit: bool) -> Any:
    """The module whose kernels multiply by these vectors, or None if BLAS should."""
    if implicit and data.source.stored is not None and _is_large(data) and vectors.size:
        from gpupca.backends.cpu import sparse_passes

        return sparse_passes
    if _suits_kernels(data, vectors.dtype) and 0 < vectors.shape[1] <= FUSED_VECTORS:
        from gpupca.backends.cpu import product_passes

        return product_passes
    return None
