"""Which rows lie within the limits of a fit. What has a value for each row stays on the backend."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainccinv, chdtr, chdtri, ndtri, stdtrit

from gpupca.backends.base import Array, Backend
from gpupca.linalg.distances import gaussian_t2_limit

# The rows are final once fewer than this proportion of them would change sides.
SETTLED = 1e-3
INNER_STEPS = 20


class Excess(NamedTuple):
    ratios: Array  # each row's squared distance over its own limit
    limit: float  # the distance at which a typical row of the fit reaches its limit


def orthogonal_excess(
    backend: Backend,
    misses: Array,
    within: Array,
    fitted: Array,
    sample: Array,
    count: int,
    rank: int,
    floor: float,
    alpha: float,
) -> Excess:
    """For the squared distances `misses` from a subspace of `rank`, fitted to `count` rows.

    `within` are the squared Mahalanobis distances. The rows at `sample` set the limit.
    """
    xp, usual = backend.xp, (1 + rank) / count
    # The subspace leans towards the rows it was fitted to and away from the others. In wide data
    # this outweighs all other differences between rows. One far row must not excuse itself.
    leverage = 1 / count + within / (count - 1)
    leaning = xp.where(fitted, xp.maximum(1 - leverage, 1e-3), 1 + xp.minimum(leverage, 4 * usual))
    fair = misses / leaning
    squares, inside = backend.to_host(xp.stack([fair[sample], 1.0 * fitted[sample]]))
    limit = _upper_limit(squares, np.quantile(squares[inside > 0], 0.75, method="higher"), alpha)
    limit = max(limit * (1 + 1e-9), floor)
    return Excess(fair / limit, float(np.sqrt(limit * (1 - usual))))


def _upper_limit(squares: np.ndarray, limit: float, alpha: float) -> float:
    """Raise a first `limit` to where the sums of squares under it pass with chance `alpha`.

    The cube root of such a sum is near Gaussian (Wilson and Hilferty), once the part that many
    small terms hold constant is taken off. The moments are corrected for the missing tail.
    """
    squares = np.sort(squares)
    constants = squares[0] * (1 - 4.0 ** -np.arange(8))
    all_roots = np.cbrt(squares - constants[:, None])
    z = -ndtri(alpha)
    shift = np.exp(-z * z / 2) / np.sqrt(2 * np.pi) / (1 - alpha)
    narrowing = np.sqrt(1 - z * shift - shift**2)
    size = 0
    for _ in range(INNER_STEPS):
        previous, size = size, max(2, int(np.searchsorted(squares, limit, "right")))
        if size == previous:
            break
        reach = shift - stdtrit(size - 1, alpha) * np.sqrt(1 + 1 / size)
        for constant, roots in zip(constants, all_roots[:, :size], strict=True):
            mean, std = roots.mean(), roots.std(ddof=1)
            limit = constant + (mean + reach * std / narrowing) ** 3
            if np.mean((roots - mean) ** 3) <= 0:
                break
    return limit


def passing(
    backend: Backend, scores: Array, orthogonal: Array, kept: Array, alpha: float, least_kept: int
) -> tuple[Array, float]:
    """The mask of the rows within both limits, or of the `least_kept` nearest to that.

    The limit on Mahalanobis distances comes with it. `scores` has ones in its first column. Their
    mean and covariance are refitted here, which saves passes over the data.
    """
    xp, width = backend.xp, scores.shape[1]

    def summarise(mask: Array, before: Array) -> tuple[np.ndarray, float]:
        moments, changed = (scores * mask[:, None]).T @ scores, (mask != before).mean()
        report = backend.to_host(xp.concatenate([moments.ravel(), changed.reshape(1)]))
        return report[:-1].reshape(width, width), report[-1]

    moments, _ = summarise(kept, kept)
    for _ in range(INNER_STEPS):
        ratios, limit = _score_excess(backend, scores, kept, moments, alpha)
        excess = xp.maximum(orthogonal, ratios)
        previous, kept = kept, excess <= 1
        moments, changed = summarise(kept, previous)
        if changed < SETTLED or moments[0, 0] <= width:
            break
    if moments[0, 0] < least_kept:
        kept = excess <= xp.partition(excess, least_kept - 1)[least_kept - 1]
    return kept, limit


def _score_excess(
    backend: Backend, scores: Array, kept: Array, moments: np.ndarray, alpha: float
) -> Excess:
    """For the Mahalanobis distances from the rows kept, whose scatter about zero is `moments`."""
    m, k = round(moments[0, 0]), len(moments) - 1
    if k == 0:
        return Excess(backend.xp.zeros(len(kept)), 0.0)
    mean = moments[0, 1:] / m
    variances, axes = np.linalg.eigh((moments[1:, 1:] - m * np.outer(mean, mean)) / (m - 1))
    # Cutting off the tail has made the covariance too small by this factor.
    shrinkage = chdtr(k + 2, chdtri(k, alpha)) / (1 - alpha)
    axes *= (shrinkage / np.maximum(variances, 1e-12)) ** 0.5
    whitened = scores @ backend.asarray(np.vstack([-mean @ axes, axes]))
    # A row that took part in the fit has a beta distribution, any other an F distribution.
    inside = float((m - 1) ** 2 / m * betainccinv(k / 2, (m - k - 1) / 2, alpha))
    outside = gaussian_t2_limit(k, m, alpha)
    ratios = backend.dots(whitened, whitened, 1) / backend.xp.where(kept, inside, outside)
    return Excess(ratios, float(np.sqrt(inside / shrinkage)))
