"""B·V and Bᵀ(B·V) of dense blocks, on the fused kernels."""

from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64
from gpupca.backends.cpu.blocks import Centring, store
from gpupca.backends.cpu.pieces import Reader
from gpupca.backends.cpu.walk import BUDGET_BYTES, Walk, aligned_zeros, cut
from gpupca.kernels.products import ROWS, SIDE, Space, normal_rows, project_rows
from gpupca.kernels.simd import VECTOR_BYTES
from gpupca.sources.base import Slab


class _Product:
    """V as panels, and each lane's memory."""

    def __init__(self, walk: Walk, vectors: np.ndarray, lanes: int) -> None:
        dtype, (d, count) = vectors.dtype, vectors.shape
        width = VECTOR_BYTES // dtype.itemsize
        self.shape = (-(-count // width), d, width)
        self.panels = aligned_zeros(self.shape[0] * d * width, dtype)
        for panel, columns in zip(
            self.panels.reshape(self.shape), cut(slice(0, count), width), strict=True
        ):
            panel[:, : columns.stop - columns.start] = vectors[:, columns]
        centring = Centring(walk.data, dtype)
        self.readers = [Reader(centring) for _ in range(lanes)]
        self.spaces = [
            Space(
                window=aligned_zeros((SIDE + ROWS) * (SIDE + width), dtype),
                tile=aligned_zeros(ROWS * width, dtype),
                scores=aligned_zeros(self.shape[0] * SIDE * width, dtype),
                vectors=count,
            )
            for _ in range(lanes)
        ]
        # Rows that need converting are converted whole, so very long ones come a few at a time.
        self.unit = max(1, min(SIDE, BUDGET_BYTES // (lanes * d * dtype.itemsize)))


def project(walk: Walk, axes: np.ndarray, out: Any) -> bool:
    product, count = _Product(walk, axes, walk.lanes), axes.shape[1]
    direct = out.dtype == axes.dtype and out.flags.carray
    turn_rows = walk.turn_rows(count, product.unit)

    def work(lane: int, slab: Slab, start: int, mine: slice) -> bool:
        finite = True
        for part in cut(mine, turn_rows if direct else SIDE * max(1, 1024 // count)):
            for rows, piece in product.readers[lane].pieces(slab, start, part, product.unit):
                scores = (
                    np.asarray(out[rows]) if direct else np.empty((piece.rows, count), axes.dtype)
                )
                finite &= project_rows(piece, product.panels, product.spaces[lane], scores)
                if not direct:
                    finite &= store(out, rows, scores)
        return finite

    return all(list(walk.split(work, walk.lanes, turn_rows, ROWS)))


def normal_product(walk: Walk, vectors: np.ndarray) -> np.ndarray:
    (d, count), lanes = vectors.shape, walk.lanes_within_budget(vectors.size * 8)
    product = _Product(walk, vectors, lanes)
    totals = [aligned_zeros(len(product.panels), FLOAT64) for _ in range(lanes)]

    def work(lane: int, slab: Slab, start: int, mine: slice) -> None:
        for _, piece in product.readers[lane].pieces(slab, start, mine, product.unit):
            normal_rows(piece, product.panels, product.spaces[lane], totals[lane])

    list(walk.split(work, lanes, walk.turn_rows(2 * count, product.unit), ROWS))
    panels = reduce(iadd, totals).reshape(product.shape)
    return np.ascontiguousarray(panels.transpose(1, 0, 2).reshape(d, -1)[:, :count])
