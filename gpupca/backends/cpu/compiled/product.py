"""B·V and Bᵀ(B·V) of dense blocks, on the fused kernels."""

from functools import partial, reduce
from operator import iadd
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64
from gpupca.backends.cpu.blocks import Centring
from gpupca.backends.cpu.compiled.pieces import Reader, write_pieces
from gpupca.backends.cpu.pool import on_threads, share
from gpupca.backends.cpu.walk import BUDGET_BYTES, Walk, aligned_zeros, cut
from gpupca.kernels.products import ROWS, SIDE, Space, normal_rows, project_rows
from gpupca.kernels.target import VECTOR_BYTES
from gpupca.sources.base import Chunk

LONG_COPY = 1 << 18  # cells, worth sharing out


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


def normal_product(walk: Walk, vectors: np.ndarray) -> np.ndarray:
    (d, count), threads = vectors.shape, walk.threads_within_budget(vectors.size * 8)
    product, centring = _Product(walk, vectors, threads), Centring(walk.data, vectors.dtype)
    readers = [Reader(centring) for _ in range(threads)]
    totals = [aligned_zeros(len(product.panels), FLOAT64) for _ in range(threads)]

    def work(thread: int, chunk: Chunk, start: int, mine: slice) -> None:
        for _, piece in readers[thread].pieces(chunk, start, mine, product.unit):
            normal_rows(piece, product.panels, product.spaces[thread], totals[thread])

    list(walk.split(work, threads, walk.turn_rows(2 * count, product.unit), ROWS))
    panels = reduce(iadd, totals).reshape(product.shape)
    return np.ascontiguousarray(panels.transpose(1, 0, 2).reshape(d, -1)[:, :count])
