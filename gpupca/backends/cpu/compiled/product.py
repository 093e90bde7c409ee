"""B·V and Bᵀ(B·V) of dense blocks, on the fused kernels."""

from functools import partial, reduce
from operator import iadd
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, add
from gpupca.backends.cpu.blocks import Centring
from gpupca.backends.cpu.compiled.pieces import Reader, write_pieces
from gpupca.backends.cpu.pool import on_threads, share
from gpupca.backends.cpu.walk import BUDGET_BYTES, Walk, aligned_zeros, cut
from gpupca.backends.rounding import chained_gram
from gpupca.kernels.products import ROWS, SIDE, Space, normal_rows, project_rows
from gpupca.kernels.target import VECTOR_BYTES
from gpupca.sources.base import Chunk

LONG_COPY = 1 << 18  # cells, worth sharing out
CACHED_CELLS = 1 << 20  # few enough for a second product to find them in the cache


class _Product:
    """V as panels, and each thread's memory."""

    def __init__(self, walk: Walk, vectors: np.ndarray, threads: int) -> None:
        dtype, (d, count) = vectors.dtype, vectors.shape
        width = VECTOR_BYTES // dtype.itemsize
        self.shape = (-(-count // width), d, width)
        self.panels = aligned_zeros(self.shape[0] * d * width, dtype)
        panels, loaders = self.panels.reshape(self.shape), threads if d * count > LONG_COPY else 1

        def load(thread: int) -> None:
            rows = share(d, thread, loaders)
            for panel, columns in zip(panels, cut(slice(0, count), width), strict=True):
                panel[rows, : columns.stop - columns.start] = vectors[rows, columns]

        on_threads(load, loaders)
        self.spaces = [
            Space(
                window=aligned_zeros((SIDE + ROWS) * (SIDE + width), dtype),
                tile=aligned_zeros(ROWS * width, dtype),
                scores=aligned_zeros(self.shape[0] * SIDE * width, dtype),
                carried=np.empty(self.shape[0] * SIDE * width),
                vectors=count,
            )
            for _ in range(threads)
        ]
        # Rows that need converting are converted whole, so very long ones come a few at a time.
        self.unit = max(1, min(SIDE, BUDGET_BYTES // (threads * d * dtype.itemsize)))


def project(walk: Walk, axes: np.ndarray, out: Any) -> bool:
    product = _Product(walk, axes, walk.threads)
    writers = [partial(project_rows, product.panels, space) for space in product.spaces]
    return write_pieces(walk, writers, axes.dtype, product.unit, out)


class _NormalSums:
    """Each thread's running Bᵀ(B·V)."""

    def __init__(self, walk: Walk, vectors: np.ndarray, threads: int) -> None:
        self.product = _Product(walk, vectors, threads)
        centring = Centring(walk.data, vectors.dtype)
        self.readers, self.shape = [Reader(centring) for _ in range(threads)], vectors.shape
        self.totals = [aligned_zeros(len(self.product.panels), FLOAT64) for _ in range(threads)]

    def add(self, thread: int, chunk: Chunk, start: int, rows: slice) -> None:
        product = self.product
        for _, piece in self.readers[thread].pieces(chunk, start, rows, product.unit):
            normal_rows(piece, product.panels, product.spaces[thread], self.totals[thread])

    def total(self) -> np.ndarray:
        (d, count), panels = self.shape, reduce(iadd, self.totals).reshape(self.product.shape)
        return np.ascontiguousarray(panels.transpose(1, 0, 2).reshape(d, -1)[:, :count])


def normal_product(walk: Walk, vectors: np.ndarray) -> np.ndarray:
    threads = walk.threads_within_budget(vectors.size * 8)
    sums = _NormalSums(walk, vectors, threads)
    turn_rows = walk.turn_rows(2 * vectors.shape[1], sums.product.unit)
    list(walk.split(sums.add, threads, turn_rows, ROWS))
    return sums.total()


def projected_scatter(
    walk: Walk, axes: np.ndarray, exact: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    count = axes.shape[1]
    threads = walk.threads_within_budget(8 * max(count**2, 0 if exact is None else exact.size))
    product, centring = _Product(walk, axes, threads), Centring(walk.data, axes.dtype)
    readers = [Reader(centring) for _ in range(threads)]
    sums = None if exact is None else _NormalSums(walk, exact, threads)
    step = product.unit * max(1, CACHED_CELLS // (product.unit * len(axes)))

    def work(thread: int, chunk: Chunk, start: int, mine: slice) -> np.ndarray:
        total = None
        for part in cut(mine, step):
            for _, piece in readers[thread].pieces(chunk, start, part, product.unit):
                scores = np.empty((piece.rows, count), axes.dtype)
                project_rows(product.panels, product.spaces[thread], piece, scores)
                total = add(total, chained_gram(np, scores))
            if sums is not None:
                sums.add(thread, chunk, start, part)
        return np.zeros((count, count)) if total is None else total

    inner = reduce(iadd, walk.split(work, threads, walk.turn_rows(count, product.unit), ROWS))
    return inner, None if sums is None else sums.total()
