"""Find from a sample whether floats lie on a grid, as pixels, counts and sensor readings do.

Such values need no rounding once they are counted in steps, however steep their spectrum. The pass
measures how far the cells really lie from the grid, so a sample that misleads costs only time.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Backend, Scatter
from gpupca.backends.rounding import Rounding
from gpupca.linalg.rounding import DEVIATIONS
from gpupca.sources.centred import Centred

MOST_LEVELS = 2048  # in a column, so that sums of their products fit in 32 bits
FEWEST_LEVELS = 8  # with fewer in the sample, the smallest gap need not be one step
SLIP = 4 * float(np.finfo(FLOAT32).eps)  # how far off the grid float32 puts a value, in proportion


@dataclass(frozen=True)
class Grid:
    """Each column's values are `point` plus a whole number of `step`."""

    point: np.ndarray
    step: np.ndarray

    def snapped(self, data: Centred) -> Centred:
        """With its origin on the grid."""
        steps = np.rint((data.origin - self.point) / self.step)
        return replace(data, origin=self.point + steps * self.step)

    def scatter(self, backend: Backend, data: Centred) -> Scatter | None:
        """Of `snapped` data, or None if some of it is off the grid."""
        assert data.origin is not None
        counted = backend.scatter(replace(data, factor=1 / self.step), "grid")
        scatter = counted.scaled(backend, self.step)
        missed = scatter.rounding.bias * scatter.rounding.relative
        uncentred = scatter.squares + data.shape[0] * data.origin**2
        if not (missed <= SLIP**2 * uncentred).all():
            return None
        # An eigenvalue is off by at most 2·√(λ·missed) + missed, which has the form of dither's.
        return replace(scatter, rounding=Rounding(0.0, missed, missed / DEVIATIONS**2))


def find_grid(sample: np.ndarray) -> Grid | None:
    # A few columns are enough to dismiss most data.
    return _fitted(sample[:, :: sample.shape[1] // 4 + 1]) and _fitted(sample)


def _fitted(sample: np.ndarray) -> Grid | None:
    sample = sample.astype(FLOAT64)
    if (sample == np.rint(sample)).all():
        small = np.ptp(sample, axis=0).max() <= MOST_LEVELS
        return Grid(sample[0], np.ones(sample.shape[1])) if small else None
    sample.sort(axis=0)
    gaps = np.diff(sample, axis=0)
    least = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
    step = np.where((gaps > 0).sum(axis=0) >= FEWEST_LEVELS, least, least.min())
    levels = np.concatenate([0 * sample[:1], np.rint(gaps / step).cumsum(axis=0)])
    if not (levels[-1].max() <= MOST_LEVELS and np.isfinite(step).all()):
        return None
    # One gap gives the step to four digits or so, and a line through all of them to eight.
    centred, middle = levels - levels.mean(axis=0), sample.mean(axis=0)
    spread = np.square(centred).sum(axis=0)
    step = np.where(spread > 0, (centred * sample).sum(axis=0) / spread, step)
    fits = np.abs(sample - middle - centred * step) <= SLIP * np.abs(sample).max(axis=0)
    # A constant column must come out as exactly zero.
    point = np.where(spread > 0, middle + centred[0] * step, sample[0])
    return Grid(point, step) if fits.all() else None
