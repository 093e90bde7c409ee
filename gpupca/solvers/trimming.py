"""PCA of the rows that are not outliers, after ROBPCA (Hubert, Rousseeuw and Vanden Branden, 2005).

From a clean half of the rows, fit; judge every row by its distances within and from the fitted
subspace; and fit again to the rows that pass, until they stay the same.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.solvers.centring import measure_columns
from gpupca.solvers.decomposition import Decomposition
from gpupca.solvers.outlyingness import SPARE_AXES, outlyingness
from gpupca.solvers.promise import mean_squares
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred

# The fit is final once fewer than this share of the rows would change sides.
SETTLED_SHARE = 1e-3
INNER_STEPS = 20


@dataclass(frozen=True)
class Trimming:
    decomposition: Decomposition  # of the rows kept
    kept: np.ndarray
    score_distances: np.ndarray
    orthogonal_distances: np.ndarray
    steps: int
    converged: bool


def state_bytes(n: int, d: int, count: int) -> int:
    """A few copies of every row's scores, and of the axes."""
    return 32 * (n + d) * (count + SPARE_AXES)


def trim(
    backend: Backend,
    source: Source,
    fit_rows: Callable[[np.ndarray], Decomposition],
    count: int,
    *,
    scale: bool,
    alpha: float,
    least_kept: int,
    max_steps: int,
    seed: int,
) -> Trimming:
    """`fit_rows` gives the PCA, with `count` components, of the rows of a mask."""
    measure_columns(backend, source)  # refuses values that cannot be used
    n = source.shape[0]
    kept = np.zeros(n, bool)
    order = np.argsort(outlyingness(backend, source, count, scale, seed), kind="stable")
    kept[order[: (n + count + 3) // 2]] = True
    tried: set[bytes] = set()
    while True:
        found = fit_rows(kept)
        tried.add(np.packbits(kept).tobytes())
        scores, misses = _scores_and_misses(backend, source, found)
        within = backend.to_host((scores * scores).sum(axis=1))
        # Each test takes half of the false alarms.
        orthogonal = _orthogonal_excess(misses, within, kept, _rounding(found), alpha / 2)
        passed = _passing(backend, scores, orthogonal, kept, alpha / 2, least_kept)
        # Rows on a limit can swap sides for ever.
        repeated = np.packbits(passed).tobytes() in tried
        converged = repeated or (passed != kept).mean() < SETTLED_SHARE
        converged = converged and bool(kept.sum() >= least_kept)
        if converged or len(tried) == max_steps:
            return Trimming(found, kept, np.sqrt(within), np.sqrt(misses), len(tried), converged)
        kept = passed


def _scores_and_misses(
    backend: Backend, source: Source, found: Decomposition
) -> tuple[Array, np.ndarray]:
    """The whitened scores on the live components, and each row's squared distance from them."""
    xp, live = backend.xp, found.live()
    axes = backend.asarray(found.components[live])
    gains = backend.asarray(found.variances[live] ** -0.5)

    def measure(block: Array, _: slice) -> Array:
        scores = block @ axes.T
        block -= scores @ axes
        misses = xp.einsum("ij,ij->i", block, block)
        return xp.concatenate([scores * gains, misses[:, None]], axis=1)

    data = Centred(source, found.mean, factor=None if found.scale is None else 1 / found.scale)
    out = xp.empty((source.shape[0], len(axes) + 1))
    backend.map(data, measure, FLOAT64, out)
    return out[:, :-1], backend.to_host(out[:, -1])


def _rounding(found: Decomposition) -> float:
    """The squared distance from the subspace that a row can owe to rounding alone."""
    stored = mean_squares(found.mean, found.column_variances, found.scale).sum()
    solved = (1e-4 if found.dtype != FLOAT64 else 1e-9) ** 2 * found.total_variance
    return float(solved + (8 * float(np.finfo(found.dtype).eps)) ** 2 * stored) or 1e-300


def _orthogonal_excess(
    misses: np.ndarray, within: np.ndarray, fitted: np.ndarray, floor: float, alpha: float
) -> np.ndarray:
    """Each row's squared distance from the subspace over its limit."""
    count = int(fitted.sum())
    # The subspace leans towards the rows it was fitted to and away from the others. In wide data
    # this outweighs all other differences between rows. One far row must not excuse itself.
    leverage = 1 / count + within / (count - 1)
    allowance = np.minimum(leverage, 4 * leverage[fitted].mean())
    fair = misses / np.where(fitted, np.maximum(1 - leverage, 1e-3), 1 + allowance)

    # The cube root of a sum of squares is near Gaussian (Wilson and Hilferty). Its moments come
    # from the rows under the limit, corrected for the missing tail.
    roots, z = np.cbrt(fair), stats.norm.isf(alpha)
    shift = stats.norm.pdf(z) / (1 - alpha)
    narrowing = np.sqrt(1 - z * shift - shift**2)
    under = roots <= np.quantile(roots[fitted], 0.9)
    for _ in range(INNER_STEPS):
        size = int(under.sum())
        deviation = roots[under].std(ddof=min(1, size - 1)) / narrowing
        reach = stats.t.isf(alpha, max(size - 1, 1)) * np.sqrt(1 + 1 / size)
        limit = roots[under].mean() + (shift + reach) * deviation
        previous, under = under, roots <= max(limit, roots.min())
        if (previous == under).all():
            break
    return fair / max(limit**3 * (1 + 1e-9), floor)


def _passing(
    backend: Backend,
    scores: Array,
    orthogonal: np.ndarray,
    kept: np.ndarray,
    alpha: float,
    least_kept: int,
) -> np.ndarray:
    """The rows within both limits, or the `least_kept` nearest to that.

    The scores' own mean and covariance are refitted here, which saves passes over the data.
    """
    for _ in range(INNER_STEPS):
        excess = np.maximum(orthogonal, _score_excess(backend, scores, kept, alpha))
        previous, kept = kept, excess <= 1
        if (previous != kept).mean() < SETTLED_SHARE or kept.sum() < scores.shape[1] + 2:
            break
    if kept.sum() < least_kept:
        kept = excess <= np.partition(excess, least_kept - 1)[least_kept - 1]
    return kept


def _score_excess(backend: Backend, scores: Array, kept: np.ndarray, alpha: float) -> np.ndarray:
    """Each row's squared Mahalanobis distance from the rows kept, over its limit."""
    xp, m, k = backend.xp, int(kept.sum()), scores.shape[1]
    if k == 0:
        return np.zeros(len(kept))
    mask = backend.asarray(kept)
    centred = scores - scores[mask].mean(axis=0)
    inside = centred[mask]
    variances, axes = backend.eigh(inside.T @ inside / (m - 1))
    # Cutting off the tail has made the covariance too small by this factor.
    shrinkage = stats.chi2.cdf(stats.chi2.isf(alpha, k), k + 2) / (1 - alpha)
    whitened = centred @ (axes * backend.asarray((shrinkage / np.maximum(variances, 1e-12)) ** 0.5))
    # A row that took part in the fit has a beta distribution, any other an F distribution.
    inside_limit = (m - 1) ** 2 / m * stats.beta.isf(alpha, k / 2, (m - k - 1) / 2)
    outside_limit = k * (m * m - 1) / (m * (m - k)) * stats.f.isf(alpha, k, m - k)
    distances = backend.to_host(xp.einsum("ij,ij->i", whitened, whitened))
    return distances / np.where(kept, inside_limit, outside_limit)
