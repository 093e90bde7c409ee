"""The subspace of a thin matrix, from those of its short lines that have no corrupt cell.

Where a side is short, the convex problem's optimum is seldom the true split. But many short
lines are then wholly sound, and Tyler's scatter collapses onto their subspace once their
proportion is above its dimension over their length (Zhang, 2016).
"""

from typing import NamedTuple

import numpy as np

# Longer lines are seldom wholly sound, and the convex problem does well on them.
LONGEST_LINE = 40
SAMPLED_LINES = 1000
MOST_STEPS = 300
# The variances fall by at least this factor where the subspace ends.
LEAST_GAP = 4.0
# At least this proportion of the lines is taken for sound.
SOUND = 0.15


class Subspace(NamedTuple):
    point: np.ndarray
    axes: np.ndarray  # orthonormal rows
    variances: np.ndarray  # of the sound lines along the axes
    noise: float  # their standard deviation off the axes


def sound_subspace(lines: np.ndarray, most: int, *, affine: bool) -> Subspace | None:
    """A subspace of up to `most` axes, or None if the lines show none."""
    # An affine subspace is a linear one of the lines with a 1 before each.
    points = np.column_stack([np.ones(len(lines)), lines]) if affine else lines[lines.any(axis=1)]
    if most < 1 or len(points) < 2 * points.shape[1]:
        return None
    variances, axes = _tyler(points)
    gaps = (variances[:-1] / variances[1:])[affine : most + affine]
    if gaps.max() < LEAST_GAP:
        return None
    rank = int(gaps.argmax()) + 1
    axes, point = axes[: rank + affine], np.zeros(lines.shape[1])
    if affine:
        turned = np.linalg.qr(axes)[1]  # only its first row keeps a part of the 1
        point, axes = turned[0, 1:] / turned[0, 0], turned[1:, 1:]
    scores = (lines - point) @ axes.T
    distances = np.hypot.reduce(lines - point - scores @ axes, axis=1)
    distance = float(np.quantile(distances, SOUND))
    variances = np.square(scores[distances <= 2 * distance]).mean(axis=0)
    return Subspace(point, axes, variances, 1.5 * distance / np.sqrt(lines.shape[1] - rank))


def _tyler(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Descending variances, and axes as rows, under which all points are equally long."""
    points = points / np.abs(points).max(axis=1, keepdims=True)
    for _ in range(MOST_STEPS):
        variances, axes = np.linalg.eigh(points.T @ points)
        variances = np.maximum(variances / variances[-1], 1e-14)
        lengths = np.sqrt(np.square(points @ axes) @ (1 / variances))
        points /= lengths[:, None]
        if lengths.max() < 1.003 * lengths.min():
            break
    return variances[::-1], axes.T[::-1]
