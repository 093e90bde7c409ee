"""Passes over the data on the host's cores."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import Any

import numpy as np
import psutil
import scipy.sparse

from gpupca.backends.base import (
    FLOAT64,
    Array,
    Backend,
    BlockFunction,
    Hardware,
    Scatter,
    add,
    float_rounding,
)
from gpupca.backends.cpu.blas_threads import Mode, allowed_threads, blas_mode
from gpupca.backends.cpu.blocks import Centring, sparse_block
from gpupca.backends.cpu.lanes import run_lanes, share
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred


class CpuBackend(Backend):
    name = "cpu"
    xp = np

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads

    def _blas(self, mode: Mode) -> AbstractContextManager[Any]:
        return nullcontext() if self.threads == 1 else blas_mode(mode)

    def hardware(self) -> Hardware:
        cores = self.threads or allowed_threads()
        return Hardware(
            backend=self.name,
            free_bytes=psutil.virtual_memory().available,
            buffer_bytes=256 << 20,
            rates={"float64": 2e10 * cores, "float32": 4e10 * cores},
            read_rate=1e10,
            upload_rate=float("inf"),
            eigh_rate=8e9,
            eigh_latency=1e-5,
            step_latency=3e-4,
        )

    def activate(self) -> AbstractContextManager[Any]:
        return self._blas("users")

    def dense_work(self, order: int) -> AbstractContextManager[Any]:
        return self._blas("single" if order < 600 else "users")

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        return np.asarray(array, dtype)

    def to_host(self, array: Any) -> np.ndarray:
        if scipy.sparse.issparse(array):
            return array.toarray()
        return np.asarray(array)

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
        centring = Centring(data, dtype)
        n, d = data.shape
        lanes = 1 if n * d < 1 << 18 else self.threads or allowed_threads()
        fit = max(1, (96 << 20) // (lanes * d * 8))
        step = min(n, max_rows or n, fit, max(512, min(4096, (1 << 17) // d)))
        spaces = [np.empty(step * d, centring.dtype) for _ in range(lanes)]
        total = None

        def work(lane: int) -> Any:
            part, mine = None, share(slab.shape[0], lane, lanes)
            for first in range(mine.start, mine.stop, step):
                piece = slab[first : min(mine.stop, first + step)]
                rows = slice(start + first, start + first + piece.shape[0])
                if implicit and scipy.sparse.issparse(piece):
                    block: Any = sparse_block(data, piece, rows)
                else:
                    block = centring.dense(piece, rows, spaces[lane])
                part = combine(part, function(block, rows))
            return part

        with self._blas("single"), np.errstate(all="ignore"):
            for start, slab in data.slabs(step * lanes * 16):  # noqa: B007
                slab = slab if scipy.sparse.issparse(slab) else self.to_host(slab)
                parts = [part for part in run_lanes(work, lanes) if part is not None]
                total = reduce(combine, parts, total)
        return total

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
        def store(block: Array, rows: slice) -> bool:
            out[rows] = function(block, rows)
            return bool(np.isfinite(out[rows]).all())

        def both(total: bool | None, part: bool) -> bool:
            return part and total is not False

        return self.fold(data, store, dtype, combine=both, max_rows=max_rows, implicit=implicit)

    def column_sums(self, data: Centred) -> tuple[np.ndarray, np.ndarray]:
        def sums(block: Array, rows: slice) -> Any:
            return _sums(data, block, rows), np.einsum("ij,ij->j", block, block)

        return self.fold(data, sums, FLOAT64)

    def scatter(self, data: Centred, arithmetic: str) -> Scatter:
        def moments(block: Array, rows: slice) -> Any:
            return block.T @ block, _sums(data, block, rows)

        dtype = np.dtype(arithmetic)
        matrix, sums = self.fold(data, moments, dtype)
        squares = matrix.diagonal().copy()
        return Scatter(matrix, sums, squares, float_rounding(squares, data.shape[0], dtype))


def _sums(data: Centred, block: np.ndarray, rows: slice) -> np.ndarray:
    if data.root_weights is None or data.transposed:
        return block.sum(axis=0, dtype=FLOAT64)
    return data.root_weights[rows] @ block
