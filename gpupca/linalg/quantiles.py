"""Exact quantiles of every column, in bounded memory."""

import numpy as np

from gpupca.backends.base import Array, Backend
from gpupca.backends.digits import BINS, DIGIT_BITS, count_digits, ordered_bits
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred
from gpupca.sources.views import ColumnSubset

# Longer columns are not sorted: few would fit in a block, and each block costs a pass.
SORTED_ROWS = 1 << 17
# The columns that share the passes of a radix selection. Their histograms take 16 MB.
PANEL_COLUMNS = 2048


def interquartile_range(
    backend: Backend, source: Source, weights: np.ndarray | None = None
) -> np.ndarray:
    """The third quartile less the first, by column."""
    first, third = column_quantiles(backend, source, (0.25, 0.75), weights)
    return third - first


def column_quantiles(
    backend: Backend, source: Source, levels: tuple[float, ...], weights: np.ndarray | None = None
) -> np.ndarray:
    """`numpy.quantile(X, levels, axis=0)` in float64, with each row repeated by its weight."""
    n, d = source.shape
    total = n if weights is None else weights.sum()
    lower, fraction = np.divmod(np.array(levels) * max(total - 1, 0), 1)
    # Repeat number i covers the running weight from i to i + 1; its middle is safe from rounding.
    marks = np.concatenate([lower, lower + 1]) + 0.5
    if weights is not None:
        # Whole numbers under 2⁵³ have exact sums, in whatever order a GPU adds them.
        unit = 2 * np.spacing(total)
        weights, marks = np.rint(weights / unit), marks / unit
        total = weights.sum()
    marks = np.minimum(marks, total * (1 - 1e-9))

    columns = np.arange(d)
    if source.stored is not None:
        # Where the stored values weigh too little to reach any mark, every mark falls on a zero.
        reach = min(marks.min(), total - marks.max())
        columns = columns[_stored_weight(backend, source, weights) >= reach]

    select = _select_by_sorting if n <= SORTED_ROWS else _select_by_digits
    width = d if n <= SORTED_ROWS else PANEL_COLUMNS
    values = np.zeros((len(marks), d))
    for start in range(0, len(columns), width):
        panel = columns[start : start + width]
        part = source if len(panel) == d else ColumnSubset(source, panel)
        values[:, panel] = select(backend, part, marks, weights)
    below, above = np.split(values, 2)
    with np.errstate(invalid="ignore"):  # the caller's next pass reports infinities
        return below + fraction[:, None] * (above - below)


def _stored_weight(backend: Backend, source: Source, weights: np.ndarray | None) -> np.ndarray:
    """For each column of a sparse source, the weight of the rows that store a value in it."""

    def weigh(backend: Backend, part: Source, rows: slice) -> np.ndarray:
        total = np.zeros(part.shape[1])
        for start, chunk in Centred(part).chunks(part.shape[0]):
            by_value = None
            if weights is not None:
                lengths = np.diff(backend.to_host(chunk.indptr))
                by_value = np.repeat(weights[rows][start : start + len(lengths)], lengths)
            total += np.bincount(backend.to_host(chunk.indices), by_value, len(total))
        return total

    return backend.fold_parts(source, weigh, lambda _, total, part: total + part)


def _select_by_sorting(
    backend: Backend, source: Source, marks: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """For each mark and column, the least value at which the running weight exceeds the mark."""
    xp = backend.xp
    ranks = backend.asarray(marks.astype(np.int64))
    row_weights = None if weights is None else backend.asarray(weights)

    def select(block: Array, _: slice) -> Array:
        if row_weights is None:
            return xp.sort(block, axis=1)[:, ranks]
        order = xp.argsort(block, axis=1)
        running = xp.cumsum(row_weights[order], axis=1)
        places = xp.stack([(running <= mark).sum(axis=1) for mark in marks.tolist()], axis=1)
        return xp.take_along_axis(block, xp.take_along_axis(order, places, axis=1), axis=1)

    n, d = source.shape
    values = xp.empty((d, len(marks)))
    columns = max(1, backend.hardware().buffer_bytes // (256 * n))
    backend.map(Centred(source).T, select, working_dtype(source.dtype), values, max_rows=columns)
    return backend.to_host(values).T


def _select_by_digits(
    backend: Backend, source: Source, marks: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """The same by radix selection: each pass fixes one more byte of every answer."""
    dtype, d = working_dtype(source.dtype), source.shape[1]
    row_weights = None if weights is None else backend.asarray(weights)
    keys = np.zeros((len(marks), d), f"i{dtype.itemsize}")
    remaining = np.repeat(marks[:, None], d, axis=1)
    top = 8 * dtype.itemsize - DIGIT_BITS
    for shift in range(top, -1, -DIGIT_BITS):
        # Neighbouring marks mostly share their leading digits, and then share a histogram.
        prefixes, owner = np.unique(keys, axis=0, return_inverse=True)
        counts = _count_digits(backend, source, prefixes, shift, row_weights)[owner.ravel()]
        running = np.cumsum(counts, axis=2)
        passed = running <= remaining[..., None]
        remaining -= np.where(passed, running, 0).max(axis=2)
        digits = passed.sum(axis=2).astype(keys.dtype)
        keys = (keys << DIGIT_BITS) + digits if shift < top else digits - BINS // 2
    return ordered_bits(keys).view(dtype)


def _count_digits(
    backend: Backend, source: Source, prefixes: np.ndarray, shift: int, weights: Array | None
) -> np.ndarray:
    """`count_digits` over all the rows, in one pass."""
    wanted = backend.asarray(np.ascontiguousarray(prefixes))

    def count(block: Array, rows: slice) -> Array:
        return count_digits(block, wanted, shift, None if weights is None else weights[rows])

    return backend.to_host(backend.fold(Centred(source), count, working_dtype(source.dtype)))
