"""Scores on fixed axes for rows in which some cells are corrupt."""

import math
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.linalg.centring import refuse_non_finite
from gpupca.sources.centred import Centred

DECAY = 1.3
REJECTION_STEPS = 8
# A row that misses in this share of the cells that its scores leave free has lost its fit.
LOST_SHARE = 0.45
TRIALS = 64
# With more axes than this, a random choice of cells is seldom free of corruption.
MOST_TRIED_AXES = 10
LEAST_REACH = 0.02  # of the largest loading
# A fit to a few cells is trusted if a wrong one would match as many others this seldom.
CHANCE = 1e-4
# However wide the cut, most of this many free cells do not agree with a wrong fit.
ENOUGH_FREE_CELLS = 12


def project_robustly(
    backend: Backend, data: Centred, components: np.ndarray, spread: float, cut: float, out: Any
) -> None:
    """Set `out` to the `robust_scores` of every row."""
    # Clipping would pass over an infinite cell in silence.
    refuse_non_finite(backend, data.source)
    axes = backend.asarray(components, FLOAT64)

    def scores(block: Array, _: slice) -> Array:
        return robust_scores(backend, block, axes, spread, cut)

    if len(components):
        max_rows = max(1, backend.hardware().buffer_bytes // (2048 * data.shape[1]))
        backend.map(data, scores, FLOAT64, out, max_rows=max_rows)


def robust_scores(backend: Backend, rows: Array, axes: Array, spread: float, cut: float) -> Array:
    """Fit each row by the orthonormal rows of `axes`, ignoring cells that miss by over `cut`.

    Least absolute deviations come first, by the augmented Lagrangian method with a falling
    threshold; then least squares on the cells that are left. `spread` is the size of an ordinary
    cell. The count of steps is the same for any rows, so a row's scores do not depend on its batch.
    """
    xp = backend.xp
    steps = 16 + int(np.log(max(spread / cut, 1)) / np.log(DECAY))
    threshold = 4 * xp.maximum(xp.median(xp.abs(rows), axis=1, keepdims=True), max(spread, cut))
    decay = (cut / 8 / threshold) ** (1 / steps)

    scores = xp.zeros((len(rows), len(axes)))
    residual, multiplier = rows.copy(), xp.zeros_like(rows)
    for _ in range(steps):
        multiplier += residual
        xp.minimum(multiplier, threshold, out=multiplier)
        xp.maximum(multiplier, -threshold, out=multiplier)
        step = multiplier @ axes.T
        moved = step @ axes
        scores += step
        residual -= moved
        multiplier -= moved
        multiplier *= decay
        threshold *= decay
    scores += _fit_sound_cells(xp, residual, axes, cut)
    free = axes.shape[1] - len(axes)
    lost = xp.flatnonzero((xp.abs(residual) > cut).sum(axis=1) > LOST_SHARE * free)
    if len(lost) and 0 < len(axes) <= MOST_TRIED_AXES:
        step = _consensus(backend, residual[lost], axes, spread, cut)
        scores[lost] += step + _fit_sound_cells(xp, residual[lost] - step @ axes, axes, cut)
    return scores


def _fit_sound_cells(xp: Any, residual: Array, axes: Array, cut: float) -> Array:
    """Least-squares scores for the cells within `cut`, whose fit is taken off `residual`."""
    scores = xp.zeros((len(residual), len(axes)))
    for _ in range(REJECTION_STEPS):
        step = xp.where(xp.abs(residual) > cut, 0, residual) @ axes.T
        scores += step
        residual -= step @ axes
    return scores


def _consensus(backend: Backend, rows: Array, axes: Array, spread: float, cut: float) -> Array:
    """The scores that fit most cells within `cut`, among zero and fits to a few random cells.

    In a short row, corrupt cells can outweigh the sound ones for least absolute deviations. Any
    few sound cells still give the right scores (Fischler and Bolles, 1981).
    """
    xp = backend.xp
    # A cell that the axes hardly reach agrees with any fit.
    reach = xp.linalg.norm(axes, axis=0)
    telling = xp.flatnonzero(reach > LEAST_REACH * reach.max())
    rows, axes = rows[:, telling], axes[:, telling]
    count, d = axes.shape
    best, fewest = xp.zeros((len(rows), count)), (xp.abs(rows) > cut).sum(axis=1)
    witnesses = _witnesses_needed(d - count, cut / max(spread, cut))
    if not 0 < witnesses <= d - count:
        return best
    random, size = np.random.default_rng(0), count + min(2, math.ceil(witnesses))
    subsets = backend.asarray(np.array([random.choice(d, size, False) for _ in range(TRIALS)]))
    inverses = xp.linalg.pinv(axes.T[subsets])
    for cells, inverse in zip(subsets, inverses, strict=True):
        scores = rows[:, cells] @ inverse.T
        misses = (xp.abs(rows - scores @ axes) > cut).sum(axis=1)
        # Any fit at all matches as many cells as it has scores.
        better = (misses < fewest) & (misses <= min(d - count - witnesses, d / 2))
        best, fewest = xp.where(better[:, None], scores, best), xp.where(better, misses, fewest)
    return best


def _witnesses_needed(free: int, chance: float) -> float:
    """The free cells that must agree with a fit, if each agrees with a wrong one by `chance`."""
    needed = math.log(CHANCE) / math.log(chance) if chance < 1 else math.inf
    return min(needed, free // 2 + 1) if free >= ENOUGH_FREE_CELLS else needed
