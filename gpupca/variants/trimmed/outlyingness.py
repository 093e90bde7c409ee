"""How far each row lies from the bulk, by a measure that outliers cannot distort."""

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.linalg.distances import split_rows
from gpupca.linalg.orthogonal import orthonormalise
from gpupca.linalg.quantiles import column_quantiles
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.sources.views import RowSubset

SPARE_AXES = 10
POWER_STEPS = 3
PAIR_DIRECTIONS = 250
SAMPLE_ROWS = 2048


def outlyingness(
    backend: Backend, source: Source, count: int, scale: bool, bulk: float, seed: int
) -> np.ndarray:
    """The Stahel-Donoho measure: a row's largest robust z-score over many directions.

    Outliers that could turn the first `count` components show among the leading axes, so the
    directions lie there. Any others show in the distance from those axes. `bulk` is a
    proportion of the rows that is surely clean.
    """
    xp, n = backend.xp, source.shape[0]
    random = np.random.default_rng(seed)
    sampled = np.sort(random.choice(n, min(n, SAMPLE_ROWS), replace=False))
    sample = source if n <= SAMPLE_ROWS else RowSubset(source, sampled)
    first, median, third = column_quantiles(backend, sample, (0.25, 0.5, 0.75))
    ranges = third - first
    unit = ranges.max() or 1.0
    data = Centred(source, median, factor=1 / np.where((ranges > 0) & scale, ranges, unit))
    axes = _spherical_axes(backend, Centred(sample, median, factor=data.factor), count, random)

    def reduce(block: Array, _: slice) -> Array:
        scores, squares = split_rows(backend, block, axes)
        return xp.concatenate([scores, squares[:, None] ** (1 / 3)], axis=1)

    width = axes.shape[1]
    reduced = xp.empty((n, width + 1))
    backend.map(data, reduce, FLOAT64, reduced)

    points = backend.to_host(reduced[backend.asarray(sampled)])
    ends = random.integers(len(points), size=(2, PAIR_DIRECTIONS))
    chords = points[ends[0]] - points[ends[1]]
    chords[:, -1] = 0
    chords /= np.maximum(np.linalg.norm(chords, axis=1, keepdims=True), 1e-300)
    directions = np.concatenate([np.eye(width + 1), chords]).T
    centre, spread = _shortest_span(directions.T @ points.T, bulk)
    # Where most rows coincide, the rest are far in proportion to their distance.
    spread = np.maximum(spread, 1e-6)
    gains, shifts = backend.asarray(directions / spread), backend.asarray(centre / spread)
    step = max(1, backend.hardware().buffer_bytes // (1024 * len(shifts)))
    parts = [xp.abs(reduced[i : i + step] @ gains - shifts).max(axis=1) for i in range(0, n, step)]
    return backend.to_host(xp.concatenate(parts))


def _spherical_axes(
    backend: Backend, data: Centred, count: int, random: np.random.Generator
) -> Array:
    """Roughly the leading axes of the rows scaled to unit length, so that none can dominate."""
    xp, (n, d) = backend.xp, data.shape
    axes = backend.asarray(random.standard_normal((d, min(n, d, count + SPARE_AXES))))

    def product(block: Array, _: slice) -> Array:
        squares = xp.maximum(backend.dots(block, block, 1), 1e-200)
        return block.T @ (block @ axes / squares[:, None])

    for _ in range(POWER_STEPS):
        axes = orthonormalise(backend, backend.fold(data, product, FLOAT64))
    return axes


def _shortest_span(values: np.ndarray, proportion: float) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the middle and length of the shortest span that holds `proportion` of it."""
    values = np.sort(values, axis=1)
    span = max(1, round(proportion * values.shape[1]) - 1)
    lengths = values[:, span:] - values[:, : values.shape[1] - span]
    rows, starts = np.arange(len(values)), lengths.argmin(axis=1)
    return values[rows, starts] + lengths[rows, starts] / 2, lengths[rows, starts]
