"""PCA of the rows that are not outliers, after ROBPCA (Hubert, Rousseeuw and Vanden Branden, 2005).

From a clean half of the rows, fit; judge every row by its distances within and from the fitted
subspace; and fit again to the rows that pass, until they stay the same.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.linalg.centring import measure_columns
from gpupca.linalg.distances import split_rows
from gpupca.linalg.promise import mean_squares
from gpupca.pca.decomposition import Decomposition
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.variants.trimmed.outlyingness import SPARE_AXES, outlyingness

# The fit is final once fewer than this share of the rows would change sides.
SETTLED_SHARE = 1e-3
# Rows on a limit can swap sides for ever, so after this many fits rows may only join.
FREE_STEPS = 8
INNER_STEPS = 20
LIMIT_SAMPLE = 1 << 14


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
    distances = outlyingness(backend, source, count, scale, least_kept / n, seed)
    half = (n + count + 3) // 2
    kept[np.argpartition(distances, half - 1)[:half]] = True
    steps = 0
    while True:
        found = fit_rows(kept)
        steps += 1
        scores, misses = _scores_and_misses(backend, source, found)
        within = backend.to_host((scores * scores).sum(axis=1))
        # Each test takes half of the false alarms.
        orthogonal = _orthogonal_excess(misses, within, kept, _rounding(found), alpha / 2)
        passed = _passing(backend, scores, orthogonal, kept, alpha / 2, least_kept)
        if steps >= FREE_STEPS:
            passed |= kept
        converged = bool((passed != kept).mean() < SETTLED_SHARE and kept.sum() >= least_kept)
        if converged or steps == max_steps:
            return Trimming(found, kept, np.sqrt(within), np.sqrt(misses), steps, converged)
        kept = passed


def _scores_and_misses(
    backend: Backend, source: Source, found: Decomposition
) -> tuple[Array, np.ndarray]:
    """The whitened scores on the live components, and each row's squared distance from them."""
    xp, live = backend.xp, found.live()
    axes = backend.asarray(found.components[live])
    gains = backend.asarray(found.variances[live] ** -0.5)

    def measure(block: Array, _: slice) -> Array:
        scores, misses = split_rows(xp, block, axes.T)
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
    limit = _upper_limit(fair, np.quantile(fair[fitted], 0.75, method="higher"), alpha)
    return fair / max(limit * (1 + 1e-9), floor)


def _upper_limit(squares: np.ndarray, limit: float, alpha: float) -> float:
    """Raise a first `limit` to where the sums of squares under it pass with chance `alpha`.

    The cube root of such a sum is near Gaussian (Wilson and Hilferty), once the part that many
    small terms hold constant is taken off. The moments are corrected for the missing tail.
    """
    squares = np.sort(squares)[:: 1 + len(squares) // LIMIT_SAMPLE]
    constants = squares[0] * (1 - 4.0 ** -np.arange(8))
    all_roots = np.cbrt(squares - constants[:, None])
    z = stats.norm.isf(alpha)
    shift = stats.norm.pdf(z) / (1 - alpha)
    narrowing = np.sqrt(1 - z * shift - shift**2)
    size = 0
    for _ in range(INNER_STEPS):
        previous, size = size, max(2, int(np.searchsorted(squares, limit, "right")))
        if size == previous:
            break
        reach = shift + stats.t.isf(alpha, size - 1) * np.sqrt(1 + 1 / size)
        for constant, roots in zip(constants, all_roots[:, :size], strict=True):
            mean, deviation = roots.mean(), roots.std(ddof=1)
            limit = constant + (mean + reach * deviation / narrowing) ** 3
            if np.mean((roots - mean) ** 3) <= 0:
                break
    return limit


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
