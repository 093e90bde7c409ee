"""Take out what a few columns explain of the others before rounding, and put it back after.

Dither errs in proportion to each column's size, so a factor that all columns share drowns their
small differences. Regressing on a few pivot columns removes it for one multiply-add each, half the
work of splitting off axes. The slopes come from a sample, but any would give the same scatter: the
pass reports on the values that it rounded, so a sample that misleads costs only time.
"""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, PIVOTS, Backend, Scatter
from gpupca.backends.rounding import Rounding
from gpupca.linalg.precision import with_plain_origin
from gpupca.linalg.rounding import DEVIATIONS
from gpupca.sources.centred import Centred

NARROWEST = 128  # on fewer columns, reading the pivots takes as long as mending would
LEAST_GAIN = 2  # in total variance
POWER_STEPS = 2


@dataclass(frozen=True)
class Conditioning:
    """The values to round are B − B[:, pivots] @ slopes."""

    pivots: np.ndarray
    slopes: np.ndarray  # float32; a pivot has them only on the pivots before it

    def snapped(self, data: Centred) -> Centred:
        return with_plain_origin(data)

    def scatter(self, backend: Backend, data: Centred) -> Scatter:
        rest = backend.conditioned_scatter(data, self.pivots, self.slopes)
        pivots, slopes, matrix = self.pivots, self.slopes.astype(FLOAT64), rest.matrix
        with backend.dense_work(PIVOTS), np.errstate(all="ignore"):
            # B is the rest, plus its own pivots times this.
            back = np.linalg.solve(np.eye(PIVOTS) - slopes[:, pivots], slopes)
            half = matrix[pivots] + matrix[np.ix_(pivots, pivots)] @ back / 2
            matrix += np.concatenate([back, half]).T @ np.concatenate([half, back])
            squares = np.maximum(matrix.diagonal(), 0) + 0 * rest.squares
            # Subtracting in float32 leaves each cell off by about an eps of its terms.
            slips = float(np.finfo(FLOAT32).eps) ** 2 * (squares + squares[pivots] @ slopes**2)
            errors = np.stack([rest.rounding.bias + slips, rest.rounding.grain])
            errors[1] += slips / DEVIATIONS**2
            # A pivot's errors reach every column that was regressed on it.
            reach = back + (pivots[:, None] == np.arange(len(matrix)))
            shared = np.sqrt(errors[:, pivots, None]) * reach
            errors[:, pivots] = 0
            rounding = Rounding(rest.rounding.relative, errors[0], errors[1], shared)
            return Scatter(matrix, rest.sums + rest.sums[pivots] @ back, squares, rounding)


def find_conditioning(sample: np.ndarray) -> Conditioning | None:
    """None unless a few columns explain most of the variance of the `sample` rows."""
    if sample.shape[1] < NARROWEST:
        return None
    centred = sample.astype(FLOAT64)
    centred -= centred.mean(axis=0)
    sizes = np.einsum("ij,ij->j", centred, centred)
    total, pivots, slopes = sizes.sum(), [], np.zeros((0, len(sizes)))
    basis = np.zeros((PIVOTS, len(sample)))

    def unexplained(scores: np.ndarray) -> np.ndarray:
        return scores - basis @ scores @ basis

    for step in range(PIVOTS):
        # The column that best follows the leading component of what is left.
        scores = unexplained(centred[:, sizes.argmax()])
        for _ in range(POWER_STEPS):
            scores = unexplained(centred @ (scores @ centred / np.linalg.norm(scores) / total))
        usable = sizes > 1e-12 * total
        if not usable.any():
            return None
        pivot = int(np.where(usable, np.square(scores @ centred) / sizes, -1).argmax())
        pivots.append(pivot)
        column = unexplained(centred[:, pivot])
        basis[step] = column / np.linalg.norm(column)
        shares = basis[step] @ centred
        slope, sizes = shares / shares[pivot], sizes - shares**2
        slope[pivots] = 0
        slopes = np.concatenate([slopes - np.outer(slopes[:, pivot], slope), slope[None]])
    if not (LEAST_GAIN * sizes.sum() < total and np.abs(slopes).max() < 1e6):
        return None
    return Conditioning(np.array(pivots), slopes.astype(FLOAT32))
