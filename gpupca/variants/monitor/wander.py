"""Whether a window lies further from normal than training windows lie from each other.

Training rows are averaged in batches, a few to a window's length. A feature's batch means are taken
to be noise plus a slow wander of unknown size and duration. Each such pair on a grid is weighed by
its restricted likelihood, and gives a t test of the window. So a wander that the training data is
too short to rule out counts against an alarm, while independent rows keep most of their power.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr

# The wander's variance over that of a batch's noise.
SIZES = np.append(0, np.geomspace(0.03, 300, 9))
DURATIONS = 7  # from one batch to all of the training data
STEADY_PRIOR = 0.9  # that a feature has no wander
# A faint wander that fits fewer times than this into the training data is what users call drift.
FEWEST_CYCLES = 16
# The features of one process are alike, so each borrows from the rest. The prior counts as so many.
PRIOR_FEATURES = 2
TESTED_FEATURES = 16  # the rest are too near normal to move the p-value
# A series with few independent stretches may not have shown its range, nor even all the directions
# in which it moves. With so many, any feature's mean may be off by as much as its batches vary.
BLIND_STRETCHES = 2.2
FREEDOM_A_STRETCH = 3


class Verdict(NamedTuple):
    p_value: float
    at_face_value: float  # the p-value if the training data had shown all that is normal


class Wander:
    """For training batches of `length` rows around `times`, and a window with rows at `window`.

    The batches that are not `held_out` were seen by the model, so they get a mean of their own.
    Arrays are by duration, size, and then mode or feature.
    """

    def __init__(
        self, times: np.ndarray, held_out: np.ndarray, length: int, window: np.ndarray
    ) -> None:
        groups = np.column_stack([held_out, ~held_out])[:, : 2 - held_out.all()]
        contrasts = np.linalg.qr(groups.astype(float), "complete")[0][:, groups.shape[1] :]
        durations = np.geomspace(length, np.ptp(times), DURATIONS)[:, None]
        own = window[:: max(length, len(window) // 64)]
        training, own = (np.exp(-abs(t - t[:, None]) / durations[:, None]) for t in (times, own))
        values, vectors = np.linalg.eigh(contrasts.T @ training @ contrasts)
        self._modes = (contrasts @ vectors).mT
        self._spectra = 1 + SIZES[:, None] * np.maximum(values, 0)[:, None]

        def variance_of_mean(batches: float, correlations: np.ndarray) -> np.ndarray:
            return 1 / batches + SIZES * correlations.mean(axis=(1, 2))[:, None]

        of_held_out = variance_of_mean(held_out.sum(), training[:, held_out][:, :, held_out])
        self._gap_variance = (variance_of_mean(len(window) / length, own) + of_held_out)[..., None]
        self._stretches = ((1 + SIZES) / variance_of_mean(len(times), training))[..., None]

        faint = durations / length > SIZES / 5
        rare = np.minimum(1, np.ptp(times) / FEWEST_CYCLES / durations) ** 2
        self._prior = np.where(faint, rare, 1) * (SIZES > 0)
        self._prior *= (1 - STEADY_PRIOR) / self._prior.sum()
        self._prior[:, 0] = STEADY_PRIOR / DURATIONS

    def stretches(self, batches: np.ndarray) -> float:
        """How many independent values the training data holds of its slowest feature."""
        _, weights = self._weigh(batches)
        return 1 / float((weights / self._stretches).sum(axis=(0, 1)).max(initial=1e-9))

    def judge(self, batches: np.ndarray, gaps: np.ndarray, stretches: float) -> Verdict:
        """From each feature's batch means, and its mean in the window less that held out."""
        if not len(gaps):
            return Verdict(1.0, 1.0)
        noise, weights = self._weigh(batches)
        seen = noise * self._gap_variance
        spread = np.square(self._modes[0] @ batches).mean(axis=0)
        t = abs(gaps) / np.sqrt(seen + (BLIND_STRETCHES / stretches) ** 2 * spread)
        top = np.argsort(-(weights * t).sum(axis=(0, 1)))[:TESTED_FEATURES]
        freedom = np.minimum(self._spectra.shape[2], FREEDOM_A_STRETCH * self._stretches)
        tails = (weights[..., top] * stdtr(freedom, -t[..., top])).sum(axis=(0, 1))
        plain = ndtr(-abs(gaps) / np.sqrt((weights * seen).sum(axis=(0, 1))))
        return Verdict(_combined(2 * tails, len(gaps)), _combined(2 * plain, len(gaps)))

    def _weigh(self, batches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's noise under each wander, and the probability of that wander."""
        modes = self._spectra.shape[2]
        # The features are standardised, so smaller variances than this are rounding.
        noise = (1 / self._spectra) @ np.square(self._modes @ batches) / modes + 1e-20
        deviance = modes * np.log(noise) + np.log(self._spectra).sum(axis=2, keepdims=True)
        likelihoods, prior = np.exp((deviance.min(axis=(0, 1)) - deviance) / 2), self._prior
        for _ in range(4):
            weights = likelihoods * prior[..., None]
            weights /= weights.sum(axis=(0, 1))
            prior = PRIOR_FEATURES * self._prior + weights.sum(axis=2)
        return noise, weights


def _combined(smallest: np.ndarray, count: int) -> float:
    """The harmonic mean of `count` p-values, which holds its level however they are related."""
    return float(count / ((1 / np.maximum(smallest, 1e-300)).sum() + count - len(smallest)))
