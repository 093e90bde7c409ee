"""Runs each pass on the host, with the threads that it deserves."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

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
from gpupca.backends.cpu import block_passes, choices, machine
from gpupca.backends.cpu.blas_threads import Mode, allowed_threads, blas_mode, caller
from gpupca.backends.cpu.choices import compiled, is_large
from gpupca.backends.cpu.eigen import partial_eigh
from gpupca.backends.cpu.pool import on_threads, shared_product
from gpupca.backends.cpu.results import store
from gpupca.backends.cpu.walk import BUDGET_BYTES, CELL_WORK, Walk, cut
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred

THREAD_CELLS = 1 << 17  # the least that is worth waking a thread for
SHORT_DOTS = 1 << 9  # cells, up to which setting up einsum takes longer than the sums
BLAS_DOT_LENGTHS = range(64, 8192)  # worth a call for each, and too short for BLAS's threads
# Below this order BLAS's threads gain little, and then spin on the cores that a pass needs.
THREADED_ORDER = 600
PARTIAL_ORDER = 24  # below this, one call of a driver beats several of its steps


class HostBackend(Backend):
    """NumPy's arrays and their dense algebra, wherever the passes run.

    `threads` defaults to the cores that affinity and threadpoolctl's limits allow. With
    `threads=1` the backend leaves BLAS's thread count alone and never waits for another fit, as
    suits a worker of some other scheduler.
    """

    xp = np
    tile_side = 512  # a tile stays in cache

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, or None for all cores, not {threads}.")
        self.threads = threads

    def dense_work(self, order: int) -> AbstractContextManager[Any]:
        return self._blas("single" if order < THREADED_ORDER else "users")

    def spread(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> list[Any]:
        threads = max(1, min(len(tasks), self.threads or allowed_threads()))
        with self._blas("single") if threads > 1 else nullcontext():
            done = on_threads(
                lambda thread: [function(task) for task in tasks[thread::threads]], threads
            )
        return [done[i % threads][i // threads] for i in range(len(tasks))]

    def matmul(self, left: Array, right: Array) -> Array:
        (m, depth), n = left.shape, right.shape[1]
        threads = m * depth * (n + CELL_WORK // 8) // (CELL_WORK * THREAD_CELLS // 2)
        if threads < 2 or caller.mode != "single":
            return left @ right
        return shared_product(left, right, min(threads, self.threads or allowed_threads()))

    def dots(self, left: Array, right: Array, axis: int) -> Array:
        along_rows = axis == left.ndim - 1 and left.shape == right.shape
        long = left.shape[-1] in BLAS_DOT_LENGTHS and len(left) >= SHORT_DOTS
        solid = left.flags.c_contiguous and right.flags.c_contiguous
        if along_rows and (left.size <= SHORT_DOTS or (long and solid)):
            return np.vecdot(left, right)
        return super().dots(left, right, axis)

    def transposed(self, matrix: Array) -> Array:
        if matrix.size < 4 * THREAD_CELLS:
            return super().transposed(matrix)
        # NumPy's copy misses the cache at every cell, unless it is given short strips.
        out = np.empty(matrix.shape[::-1], matrix.dtype)
        strips = list(cut(slice(0, len(matrix)), max(256, THREAD_CELLS // 4 // len(out))))
        self.spread(lambda rows: np.copyto(out[:, rows], matrix[rows].T), strips)
        return out

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        return np.asarray(array, dtype)

    def to_host(self, array: Any) -> np.ndarray:
        return array.toarray() if hasattr(array, "toarray") else np.asarray(array)

    def empty_result(self, source: Source, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return np.empty(shape, dtype)

    def eigh(self, matrix: Array, count: int | float | None = None) -> tuple[np.ndarray, Array]:
        if count and count < len(matrix) and len(matrix) >= PARTIAL_ORDER:
            return partial_eigh(matrix, count) or super().eigh(matrix)
        return super().eigh(matrix)

    def _blas(self, mode: Mode) -> AbstractContextManager[Any]:
        return nullcontext() if self.threads == 1 else blas_mode(mode)


class CpuBackend(HostBackend):
    name = "cpu"

    def hardware(self) -> Hardware:
        return machine.describe(self.threads or allowed_threads())

    def activate(self) -> AbstractContextManager[Any]:
        return self._blas("users")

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
        arguments = function, dtype, combine, max_rows, implicit
        return self._walk(block_passes.fold, data, *arguments, implicit=implicit)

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
            combine=block_passes.every,
            max_rows=max_rows,
            implicit=implicit,
        )

    def column_sums(self, data: Centred) -> tuple[np.ndarray, np.ndarray]:
        passes, data = choices.by_column(data) if is_large(data) else (block_passes, data)
        return self._walk(passes.column_sums, data)

    def observed_sums(self, data: Centred) -> tuple[np.ndarray, np.ndarray]:
        if not is_large(data):
            return super().observed_sums(data)
        passes, data = choices.by_column(data)
        return self._walk(passes.observed_sums, data)

    def scatter(self, data: Centred, arithmetic: str, seed: int = 0) -> Scatter:
        """Where the kernels of an arithmetic do not apply, BLAS does better than asked."""
        if arithmetic == "int8" and not choices.stays_whole(data):
            arithmetic = "float64"
        dtype = FLOAT32 if arithmetic in ("int16", "grid", "float32") else FLOAT64
        large = is_large(data)
        if large and arithmetic == "sparse" and data.source.stored is not None:
            return self._walk(compiled().sparse.scatter, data)
        if large and choices.suits_narrow_scatter(data, dtype):
            return self._walk(compiled().narrow.scatter, data)
        # A caller that asks for the kernels' arithmetic may be bringing one small batch of many.
        if (large or arithmetic in machine.INTEGER_RATES) and choices.suits_panels(data, dtype):
            form = arithmetic.replace("sparse", "float64")
            return self._walk(compiled().panel.scatter, data, form, seed)
        # Each thread holds a product and a sum. If they are too large, BLAS's threads share one.
        d = data.shape[1]
        return self._walk(block_passes.scatter, data, dtype, work=d // 2, thread_bytes=16 * d * d)

    def conditioned_scatter(self, data: Centred, pivots: np.ndarray, slopes: np.ndarray) -> Scatter:
        return self._walk(compiled().panel.scatter, data, "int16", 0, (pivots, slopes))

    def project(self, data: Centred, axes: Array, out: Any, *, implicit: bool = False) -> bool:
        if implicit and data.source.stored is not None:
            return self._project_stored(data.for_products(), axes, out)
        project = block_passes.multiply
        if choices.suits_fused_product(data, axes):
            narrow = choices.suits_narrow_product(data, axes)
            project = (compiled().narrow if narrow else compiled().product).project
        return self._walk(project, data, axes, out, work=axes.shape[1])

    def reconstruct(self, scores: Source, axes: Array, mean: Array, out: Any) -> bool:
        def multiply(walk: Walk) -> bool:
            return block_passes.multiply(replace(walk, compiled=False), axes, out, mean)

        count, d = axes.shape
        return self._walk(multiply, Centred(scores), work=d + CELL_WORK * d // count)

    def normal_product(self, data: Centred, vectors: Array, *, implicit: bool = False) -> Array:
        if implicit and data.source.stored is not None:
            data = data.for_products()
            if choices.lies_across(data, vectors) and not choices.stays_turned(data):
                scores, out = np.empty((data.shape[0], vectors.shape[1])), np.empty(vectors.shape)
                self._project_stored(data, vectors, scores)
                self._project_stored(data.T, scores, out)
                return out
            passes = compiled().sparse if is_large(data) else None
        else:
            passes = compiled().product if choices.suits_fused_product(data, vectors) else None
        if passes is None:
            return super().normal_product(data, vectors, implicit=implicit)
        return self._walk(passes.normal_product, data, vectors, work=2 * vectors.shape[1])

    def projected_scatter(
        self, data: Centred, axes: Array, exact: Array | None = None
    ) -> tuple[Array, Array | None]:
        if not choices.suits_fused_product(data, axes):
            return super().projected_scatter(data, axes, exact)
        scatter = compiled().product.projected_scatter
        return self._walk(scatter, data, axes, exact, work=axes.shape[1])

    def _project_stored(self, data: Centred, axes: np.ndarray, out: np.ndarray) -> bool:
        across = choices.lies_across(data, axes)
        if not is_large(data):
            if not across:
                return super().project(data, axes, out, implicit=True)
            product = self.transposed_product(data.T, axes, implicit=True)
            with np.errstate(all="ignore"):
                return store(out, slice(None), product)
        passes = compiled().sparse
        project, data = (passes.transposed_product, data.T) if across else (passes.project, data)
        return self._walk(project, data, axes, out, work=8 * axes.shape[1], implicit=True)

    # Passes report non-finite values through their results.
    @np.errstate(all="ignore")
    def _walk(
        self,
        function: Callable[..., Any],
        data: Centred,
        *arguments: Any,
        work: int = 0,
        thread_bytes: int = 0,
        implicit: bool = False,
    ) -> Any:
        """`function` of a walk over `data` that does `work` multiply-adds for each cell."""
        n, d = data.shape
        cells = data.source.stored + n if implicit and data.source.stored is not None else n * d
        threads = max(1, cells * (CELL_WORK + work) // (CELL_WORK * THREAD_CELLS))
        if threads > 1:
            threads = min(threads, self.threads or allowed_threads())
        crowded = threads * thread_bytes > 2 * BUDGET_BYTES
        walk = Walk(data, 1 if crowded else threads, is_large(data), self.threads != 1)
        with self._blas("users" if crowded else "single"):
            return function(walk, *arguments)
