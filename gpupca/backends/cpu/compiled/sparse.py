"""Passes over the stored values of sparse data. The mean comes off after the products.

B = diag(row factor)·(values − a·bᵀ)·diag(column factor), where a and b are ones and the mean,
in the order that the data's transposition gives.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial, reduce
from operator import iadd
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Scatter
from gpupca.backends.cpu.blocks import stored_gaps, stored_values
from gpupca.backends.cpu.compiled.panel import symmetrise
from gpupca.backends.cpu.pool import on_threads, share
from gpupca.backends.cpu.results import all_finite, fill
from gpupca.backends.cpu.walk import Walk, aligned_zeros, cut, moved
from gpupca.backends.rounding import Rounding, float_rounding
from gpupca.kernels import csr
from gpupca.kernels.target import VECTOR_BYTES
from gpupca.sources.base import Chunk, working_dtype
from gpupca.sources.centred import Centred

# Sparse sources bound their chunks by stored values; this bounds the vectors by row.
CHUNK_ROWS = 1 << 18
RESULT_CELLS = 1 << 18  # written at a time, and checked while they are in the cache
WIDTH = VECTOR_BYTES // FLOAT64.itemsize


def _padded(count: int) -> int:
    """One or two vectors are multiplied singly, as their padding would crowd the cache."""
    return count if count <= 2 else -(-count // WIDTH) * WIDTH


class _Operator:
    def __init__(self, data: Centred) -> None:
        self.data, (n, d) = data, data.shape
        self.origin, self.offset = data.shifts(FLOAT64)
        by_feature, by_sample = (self.origin + self.offset, data.factor), (None, data.root_weights)
        down, across = (by_feature, by_sample) if data.transposed else (by_sample, by_feature)
        self.down, self.ones = down, np.ones(min(n, CHUNK_ROWS))
        self.b, self.factor = (np.ones(d) if one is None else one.copy() for one in across)

    def rows(self, chunk: Chunk, start: int, mine: slice) -> csr.Rows:
        first, last = chunk.indptr[mine.start], chunk.indptr[mine.stop]
        columns = np.ascontiguousarray(chunk.indices[first:last])
        values = stored_values(self.data, chunk, mine, start)
        shift, factor = (
            self.ones[: mine.stop - mine.start]
            if one is None
            else np.ascontiguousarray(one[moved(mine, start)])
            for one in self.down
        )
        return csr.Rows(
            np.subtract(chunk.indptr[mine.start : mine.stop + 1], first, dtype=np.int64),
            columns.view(f"u{columns.itemsize}"),
            np.ascontiguousarray(values, working_dtype(values.dtype)),
            shift,
            factor,
        )

    def axes(self, vectors: np.ndarray) -> np.ndarray:
        """The scaled vectors, padded to whole kernel vectors, above their products with b."""
        d, count = vectors.shape
        axes = aligned_zeros((d + 1) * _padded(count), FLOAT64)
        csr.load_axes(vectors, self.b, self.factor, axes.reshape(d + 1, -1))
        return axes


def column_sums(walk: Walk) -> tuple[np.ndarray, np.ndarray]:
    """Of the features, from either side. Stored cells are centred one by one and the zeros in
    bulk, so nothing cancels."""
    data, operator, (n, d) = walk.data, _Operator(walk.data), walk.data.source.shape
    origin, offset, weights = operator.origin, operator.offset, data.root_weights
    threads = walk.threads if data.transposed else walk.threads_within_budget(32 * d)
    totals = np.zeros((1 if data.transposed else threads, d, 4))

    def work(thread: int, chunk: Chunk, start: int, mine: slice) -> None:
        rows, span = operator.rows(chunk, start, mine), moved(mine, start)
        if data.transposed:
            csr.measure_rows(rows, origin[span], offset[span], operator.factor, totals[0, span])
        else:
            csr.measure(rows, origin, offset, totals[thread])

    list(walk.split(work, threads, CHUNK_ROWS // threads))
    count, weight, sums, squares = reduce(iadd, totals).T
    rows, whole = (n, n) if weights is None else (np.count_nonzero(weights), weights @ weights)
    zeros = np.where(count == rows, 0, np.maximum(whole - weight, 0))
    mean, factor = origin + offset, 1.0 if data.factor is None else data.factor
    return (sums - zeros * mean) * factor, (squares + zeros * mean * mean) * factor * factor


def observed_sums(walk: Walk) -> tuple[np.ndarray, np.ndarray]:
    """Of the features, from either side."""
    data, (n, d) = walk.data, walk.data.source.shape
    weights = np.ones(n) if data.root_weights is None else data.root_weights**2
    missing, counts = np.zeros((2, d))
    for start, chunk in walk.chunks(CHUNK_ROWS):
        _, samples, features = stored_gaps(data, chunk, slice(0, chunk.shape[0]), start)
        missing += np.bincount(features, weights[samples], d)
        counts += np.bincount(features, weights[samples] > 0, d)
    filled = copy(data.source)
    filled.fill = np.add(*data.shifts(FLOAT64))  # which adds nothing to the sums of B
    sums, _ = column_sums(replace(walk, data=replace(data, source=filled)))
    return np.where(counts == np.count_nonzero(weights), 0, weights.sum() - missing), sums


def scatter(walk: Walk) -> Scatter:
    operator, (n, d), threads = _Operator(walk.data), walk.data.shape, walk.threads
    matrix, shift_squares = np.zeros((d, d)), 0.0
    owned = [(np.arange(d) % threads == thread).astype(np.uint8) for thread in range(threads)]
    shifted, counts = np.zeros((2, threads, d))

    def work(rows: csr.Rows, thread: int) -> None:
        ends = np.zeros(d + 1, np.int64)
        cells = np.empty((csr.count_owned(rows, owned[thread], ends) + 1, 2), np.int64)
        counts[thread] += np.diff(ends)
        csr.add_pairs(rows, owned[thread], ends, cells, matrix, shifted[thread])

    for start, chunk in walk.chunks(CHUNK_ROWS):
        rows = operator.rows(chunk, start, slice(0, chunk.shape[0]))
        on_threads(partial(work, rows), threads)
        shift_squares += np.square(rows.shift * rows.factor).sum()
    b, factor, along = operator.b, operator.factor, shifted.sum(axis=0)
    uncentred = (matrix.diagonal() + shift_squares * b * b) * factor * factor
    csr.centre_scatter(matrix, along - shift_squares * b / 2, b, factor)
    symmetrise(matrix, threads)
    # A sum runs down all of a column's cells in one chain, and its roundings may all agree.
    plain = float_rounding(uncentred, n, FLOAT64)
    chain = np.finfo(FLOAT64).eps * counts.sum(axis=0) / 4 * uncentred
    rounding = Rounding(plain.relative, plain.bias + chain, plain.grain)
    sums = (along - shift_squares * b) * factor
    return Scatter(matrix, sums, np.maximum(matrix.diagonal(), 0), rounding)


def project(walk: Walk, vectors: np.ndarray, out: Any) -> bool:
    operator, count = _Operator(walk.data), vectors.shape[1]
    axes, dtype = operator.axes(vectors), working_dtype(out.dtype)

    def write(rows: csr.Rows, scores: np.ndarray) -> bool:
        csr.project_rows(rows, axes, aligned_zeros(_padded(count), FLOAT64), scores)
        return all_finite(scores)

    def work(thread: int, chunk: Chunk, start: int, mine: slice) -> bool:
        return all(
            fill(out, moved(part, start), dtype, partial(write, operator.rows(chunk, start, part)))
            for part in cut(mine, max(1, RESULT_CELLS // count))
        )

    return all(list(walk.split(work, walk.threads, CHUNK_ROWS // walk.threads)))


def transposed_product(walk: Walk, vectors: np.ndarray, out: Any) -> bool:
    """Set `out` to Bᵀ·vectors."""

    def add(rows: csr.Rows, span: slice, scores: np.ndarray, totals: np.ndarray) -> None:
        csr.transposed_rows(rows, vectors[span], scores, totals)

    return _summed(walk, _Operator(walk.data), add, out)


def normal_product(walk: Walk, vectors: np.ndarray) -> np.ndarray:
    operator, out = _Operator(walk.data), np.empty(vectors.shape)
    axes = operator.axes(vectors)
    _summed(walk, operator, lambda rows, _, *space: csr.normal_rows(rows, axes, *space), out)
    return out


def _summed(walk: Walk, operator: _Operator, add: Callable[..., None], out: Any) -> bool:
    """Set `out`, with a row for each column of B, from what `add` sums on each thread."""
    (d, count), padded, dtype = out.shape, _padded(out.shape[1]), working_dtype(out.dtype)
    # A thread of its own must save more than it costs to clear and to add.
    threads = min(
        walk.threads_within_budget(8 * d * padded), 1 + walk.data.source.stored // (4 * d)
    )
    totals = aligned_zeros(threads * (d + 1) * padded, FLOAT64).reshape(threads, d + 1, padded)

    def work(thread: int, chunk: Chunk, start: int, mine: slice) -> None:
        scores = aligned_zeros(padded, FLOAT64)
        add(operator.rows(chunk, start, mine), moved(mine, start), scores, totals[thread].ravel())

    def write(first: int, rows: np.ndarray) -> bool:
        csr.finish_product(totals, along, operator.b, operator.factor, first, rows)
        return all_finite(rows)

    def finish(thread: int) -> bool:
        parts = cut(share(d, thread, walk.threads), max(1, RESULT_CELLS // count))
        return all(fill(out, part, dtype, partial(write, part.start)) for part in parts)

    list(walk.split(work, threads, CHUNK_ROWS // threads))
    along = totals[:, -1].sum(axis=0)
    return all(on_threads(finish, walk.threads))
