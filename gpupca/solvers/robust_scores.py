"""Scores on fixed axes for rows in which some cells are corrupt."""

from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.solvers.centring import refuse_non_finite
from gpupca.sources.centred import Centred

DECAY = 1.3
REJECTION_STEPS = 8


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
    for _ in range(REJECTION_STEPS):
        step = xp.where(xp.abs(residual) > cut, 0, residual) @ axes.T
        scores += step
        residual -= step @ axes
    return scores
