"""Scores on fixed axes for rows in which some cells are corrupt."""

from typing import Any, NamedTuple

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.backends.work import Work
from gpupca.linalg.centring import refuse_non_finite
from gpupca.linalg.row_job import RowJob
from gpupca.pca.rows import Standardiser
from gpupca.sources.base import Source
from gpupca.variants.robust.sound_cells import LineModel
from gpupca.variants.robust.thin import LONGEST_LINE

DECAY = 1.3
REJECTION_STEPS = 8
# A line that misses in this proportion of the cells that its scores leave free has lost its fit.
LOST = 0.45
# With more axes than this, a random choice of cells is seldom free of corruption.
MOST_TRIED_AXES = 10
# The steps of a fit, and a step's elementwise work on a cell as a count of multiply-adds.
USUAL_STEPS, CELL_WORK = 40, 50


class RobustScores(NamedTuple):
    standardise: Standardiser
    components: np.ndarray
    variances: np.ndarray
    cut: float

    def job(self, dtype: np.dtype) -> RowJob:
        count, d = self.components.shape
        work = Work(per_row=USUAL_STEPS * d * (2 * count + CELL_WORK), float64=True, steps=4)
        return RowJob("transform", (count,), dtype, work, self.fill)

    def fill(self, backend: Backend, source: Source, out: Any) -> None:
        # Clipping would pass over an infinite cell in silence.
        refuse_non_finite(backend, source)
        if len(self.components):
            axes = backend.asarray(self.components, FLOAT64)
            model = LineModel(backend, axes, self.variances, self.cut)
            data, most = self.standardise(source), block_lines(backend, source.shape[1])
            backend.map(
                data, lambda block, _: robust_scores(model, block), FLOAT64, out, max_rows=most
            )


def block_lines(backend: Backend, length: int) -> int:
    """The lines that leave room for the many temporaries of `robust_scores`."""
    return max(1, backend.hardware().buffer_bytes // (2048 * length))


def is_short(count: int, length: int) -> bool:
    """Whether `LineModel.likeliest` suits lines of this length with this many scores."""
    return length <= LONGEST_LINE and 0 < count <= min(MOST_TRIED_AXES, length - 1)


def robust_scores(model: LineModel, lines: Array, start: Array | None = None) -> Array:
    """Fit each line by the model's axes, ignoring cells that miss by more than its cut.

    Least absolute deviations come first, from the scores `start`, and least squares on the sound
    cells last. A line's scores do not depend on the other lines.
    """
    xp, (count, length) = model.backend.xp, model.axes.shape
    scores = xp.zeros((len(lines), count)) if start is None else start
    scores = least_deviations(model, lines, scores)
    if is_short(count, length):
        scores = model.likeliest(lines, scores)
    scores = _fit_sound_cells(model, lines, scores)
    if is_short(count, length) or not 0 < count <= MOST_TRIED_AXES:
        return scores
    lost = xp.flatnonzero(_missed(model, lines, scores).sum(axis=1) > LOST * (length - count))
    if len(lost):
        lines, telling = lines[lost], model.backend.asarray(model.telling)
        other = _fit_sound_cells(model, lines, model.consensus(lines))
        # Any fit at all matches as many cells as it has scores. Most of the rest must agree too.
        agreed = _missed(model, lines, other)[:, telling].sum(axis=1) < (len(telling) - count) / 2
        scores[lost] = xp.where(agreed[:, None], other, scores[lost])
    return scores


def _missed(model: LineModel, lines: Array, scores: Array) -> Array:
    return model.backend.xp.abs(lines - scores @ model.axes) > model.cut


def least_deviations(model: LineModel, lines: Array, start: Array) -> Array:
    """By the augmented Lagrangian method, with a falling threshold as each line's unit."""
    xp, axes, cut = model.backend.xp, model.axes, model.cut
    spread, scores, residual = max(model.spread, cut), start.copy(), lines - start @ axes
    steps = 16 + int(np.log(spread / cut) / np.log(DECAY))
    threshold = 4 * xp.maximum(xp.median(xp.abs(residual), axis=1, keepdims=True), spread)
    growth, multiplier = (8 * threshold / cut) ** (1 / steps), xp.zeros_like(residual)
    residual /= threshold
    for _ in range(steps):
        multiplier += residual
        xp.clip(multiplier, -1, 1, out=multiplier)
        step = multiplier @ axes.T
        moved = step @ axes
        scores += step * threshold
        multiplier -= moved
        residual -= moved
        residual *= growth
        threshold /= growth
    return scores


def _fit_sound_cells(model: LineModel, lines: Array, scores: Array) -> Array:
    """`scores`, moved in place towards least squares on the cells within the cut."""
    xp, axes = model.backend.xp, model.axes
    residual = lines - scores @ axes
    for _ in range(REJECTION_STEPS):
        step = xp.where(xp.abs(residual) > model.cut, 0, residual) @ axes.T
        scores += step
        residual -= step @ axes
    return scores
