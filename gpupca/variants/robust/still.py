"""The level of each column, where the low-rank part is a still background.

The pursuit averages all the cells within its cut. An object that is faint, or that has inflated
its column's scale, lies partly within it and pulls that average further than it would a median.
"""

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.sources.centred import Centred
from gpupca.variants.robust.passes import PursuitState
from gpupca.variants.robust.search import MEDIAN_TO_STD
from gpupca.variants.robust.sound_cells import CUT_STDS

# A Gaussian window of this many standard deviations keeps 87% of the mean's efficiency.
WINDOW = 1.5
STEPS = 4
# In a sound column, the mode and the mean seldom differ by this many standard errors.
AGREEMENT = 1.2


def settle_levels(
    backend: Backend,
    state: PursuitState,
    data: Centred,
    cut: float,
    nearer: np.ndarray | None,
    indicators: np.ndarray,
) -> np.ndarray:
    """Move each level that lies away from its column's mode there. Returns the columns' cuts.

    If the columns are scaled, `nearer` is the distance of each median from its nearer quartile.
    """
    (n, d), std, levels = data.shape, cut / CUT_STDS, state.low_rank.right[0]
    stds = np.full(d, std)
    if nearer is not None and data.factor is not None:
        # Objects hardly move it. Where it is 0, as in whole numbers, the usual noise stands in.
        own = MEDIAN_TO_STD * nearer * (1 + 3 / n**0.5)  # with room for the quartile's own error
        stds = np.minimum(std, np.where(own, own, np.median(std / data.factor)) * data.factor)
    modes = _modes(backend, data, state.medians.right[0], backend.asarray(WINDOW * stds))
    pulled = backend.to_host(abs(modes - levels)) > AGREEMENT * std / n**0.5
    pulled[indicators] = False
    levels[:] = backend.xp.where(backend.asarray(pulled), modes, levels)
    return np.where(pulled, CUT_STDS * stds, cut)


def _modes(backend: Backend, data: Centred, modes: Array, widths: Array) -> Array:
    """The peak of each column's density that is nearest to a first guess, by mean shift."""
    xp = backend.xp

    def pull(block: Array, _: slice) -> Array:
        # Cells far out keep a trace of weight, so that no column's total is 0.
        offsets = xp.clip(block - modes, -8 * widths, 8 * widths)
        weights, ones = xp.exp(-0.5 * xp.square(offsets / widths)), xp.ones(len(block))
        return xp.stack([ones @ (weights * offsets), ones @ weights])

    for _ in range(STEPS):
        shifts, weights = backend.fold(data, pull, FLOAT64)
        modes = modes + shifts / weights
    return modes
