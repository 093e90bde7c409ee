"""Passes over the stored values of sparse data. The mean comes off after the products.

B = diag(row factor)·(values − a·bᵀ)·diag(column factor), where a and b are ones and the mean,
in the order that the data's transposition gives.
"""

from functools import partial, reduce
from operator import iadd
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Rounding, Scatter, float_rounding
from gpupca.backends.cpu.blocks import store
from gpupca.backends.cpu.lanes import run_lanes
from gpupca.backends.cpu.panel_passes import symmetrise
from gpupca.backends.cpu.walk import BUDGET_BYTES, Walk, aligned_zeros, cut, moved
from gpupca.kernels import csr
from gpupca.kernels.simd import VECTOR_BYTES
from gpupca.sources.base import Slab
from gpupca.sources.centred import Centred

# Sparse sources bound their slabs by stored values; this bounds the vectors by row.
SLAB_ROWS = 1 << 18
WIDTH = VECTOR_BYTES // FLOAT64.itemsize


def _read_only(array: np.ndarray, dtype: Any) -> np.ndarray:
    """numba compiles anew for read-only arrays, so it is shown no others."""
    view = array.view(dtype)
    view.flags.writeable = False
    return view


class _Operator:
    def __init__(self, data: Centred) -> None:
        self.data, d = data, data.shape[1]
        self.origin, self.offset = data.shifts(FLOAT64)
        by_feature, by_sample = (self.origin + self.offset, data.factor), (None, data.root_weights)
        down, across = (by_feature, by_sample) if data.transposed else (by_sample, by_feature)
        self.down = down
        self.b, self.factor = (np.ones(d) if vector is None else vector for vector in across)

    def rows(self, slab: Slab, start: int, mine: slice) -> csr.Rows:
        first, last = slab.indptr[mine.start], slab.indptr[mine.stop]
        columns = slab.indices[first:last]
        shift, factor = (
            np.ones(mine.stop - mine.start) if vector is None else vector[moved(mine, start)].copy()
            for vector in self.down
        )
        return csr.Rows(
            np.subtract(slab.indptr[mine.start : mine.stop + 1], first, dtype=np.int64),
            _read_only(columns, f"u{columns.itemsize}"),
            _read_only(slab.data[first:last].astype(FLOAT64, copy=False), FLOAT64),
            shift,
            factor,
        )

    def axes(self, vectors: np.ndarray) -> np.ndarray:
        """The scaled vectors, padded to whole kernel vectors, above their products with b."""
        (d, count), padded = vectors.shape, -(-vectors.shape[1] // WIDTH) * WIDTH
        axes = aligned_zeros((d + 1) * padded, FLOAT64).reshape(d + 1, padded)
        np.multiply(vectors, self.factor[:, None], out=axes[:d, :count])
        axes[d] = self.b @ axes[:d]
        return axes


def column_sums(walk: Walk) -> tuple[np.ndarray, np.ndarray]:
    """Stored cells are centred one by one and the zeros in bulk, so nothing cancels."""
    operator, (n, d), weights = _Operator(walk.data), walk.data.shape, walk.data.root_weights
    totals = [np.zeros((d, 4)) for _ in range(walk.lanes_within_budget(32 * d))]

    def work(lane: int, slab: Slab, start: int, mine: slice) -> None:
        csr.measure(
            operator.rows(slab, start, mine), operator.origin, operator.offset, totals[lane]
        )

    list(walk.split(work, len(totals), SLAB_ROWS // len(totals)))
    count, weight, sums, squares = reduce(iadd, totals).T
    rows, whole = (n, n) if weights is None else (np.count_nonzero(weights), weights @ weights)
    zeros = np.where(count == rows, 0, np.maximum(whole - weight, 0))
    mean, factor = operator.b, operator.factor
    return (sums - zeros * mean) * factor, (squares + zeros * mean * mean) * factor * factor


def scatter(walk: Walk) -> Scatter:
    operator, (n, d), lanes = _Operator(walk.data), walk.data.shape, walk.lanes
    matrix, shift_squares = np.zeros((d, d)), 0.0
    owned = [(np.arange(d) % lanes == lane).astype(np.uint8) for lane in range(lanes)]
    shifted, counts = np.zeros((2, lanes, d))

    def work(rows: csr.Rows, lane: int) -> None:
        ends = np.zeros(d + 1, np.int64)
        cells = np.empty((csr.count_owned(rows, owned[lane], ends) + 1, 2), np.int64)
        counts[lane] += np.diff(ends)
        csr.add_pairs(rows, owned[lane], ends, cells, matrix, shifted[lane])

    for start, slab in walk.slabs(SLAB_ROWS):
        rows = operator.rows(slab, start, slice(0, slab.shape[0]))
        run_lanes(partial(work, rows), lanes)
        shift_squares += np.square(rows.shift * rows.factor).sum()
    b, factor, along = operator.b, operator.factor, shifted.sum(axis=0)
    uncentred = (matrix.diagonal() + shift_squares * b * b) * factor * factor
    csr.centre_scatter(matrix, along - shift_squares * b / 2, b, factor)
    symmetrise(matrix, lanes)
    # A sum runs down all of a column's cells in one chain, and its roundings may all agree.
    plain = float_rounding(uncentred, n, FLOAT64)
    chain = np.finfo(FLOAT64).eps * counts.sum(axis=0) / 4 * uncentred
    rounding = Rounding(plain.relative, plain.bias + chain, plain.grain)
    sums = (along - shift_squares * b) * factor
    return Scatter(matrix, sums, np.maximum(matrix.diagonal(), 0), rounding)


def project(walk: Walk, vectors: np.ndarray, out: Any) -> bool:
    operator = _Operator(walk.data)
    axes = operator.axes(vectors)
    step = max(1, min(4096, BUDGET_BYTES // (walk.lanes * axes[0].nbytes)))

    def work(lane: int, slab: Slab, start: int, mine: slice) -> bool:
        finite = True
        for part in cut(mine, step):
            scores = np.empty((part.stop - part.start, axes.shape[1]))
            csr.project_rows(operator.rows(slab, start, part), axes.ravel(), scores)
            finite &= store(out, moved(part, start), scores[:, : vectors.shape[1]])
        return finite

    return all(list(walk.split(work, walk.lanes, SLAB_ROWS // walk.lanes)))


def normal_product(walk: Walk, vectors: np.ndarray) -> np.ndarray:
    operator = _Operator(walk.data)
    axes = operator.axes(vectors)
    totals = [
        aligned_zeros(axes.size, FLOAT64) for _ in range(walk.lanes_within_budget(axes.nbytes))
    ]

    def work(lane: int, slab: Slab, start: int, mine: slice) -> None:
        scores = aligned_zeros(axes.shape[1], FLOAT64)
        csr.normal_rows(operator.rows(slab, start, mine), axes.ravel(), scores, totals[lane])

    list(walk.split(work, len(totals), SLAB_ROWS // len(totals)))
    total = reduce(iadd, totals).reshape(axes.shape)[:, : vectors.shape[1]]
    return (total[:-1] - operator.b[:, None] * total[-1]) * operator.factor[:, None]
