"""Horn's parallel analysis: how many variances exceed those of independent columns.

The comparison is with Gaussian columns of the data's own sample variances, so it needs no pass
over the rows. Small problems are simulated; large ones follow the Marchenko–Pastur law.
"""

import numpy as np

from gpupca.backends.base import Backend

PERCENTILE = 0.95
DRAWS = 200
MOST_SIMULATED_CELLS = 10_000
RANKS_AT_ONCE = 32


def horn_count(
    backend: Backend, variances: np.ndarray, column_variances: np.ndarray, weight: float, seed: int
) -> int:
    """The count of leading `variances` (descending, perhaps not all) above their null percentile.

    `column_variances` are those of the scaled columns, and `weight` is the number of rows.
    """
    columns = np.sort(column_variances[column_variances > 0])[::-1]
    freedom = max(1, round(weight - 1))
    rank = min(len(columns), freedom)
    if rank < 2:
        return 0  # A lone variance is the total, with or without correlation.
    variances, columns = variances[:rank] / columns[0], columns / columns[0]
    if len(columns) * rank <= MOST_SIMULATED_CELLS:
        with backend.dense_work(rank):
            return _leading_above(variances, simulated_thresholds(columns, freedom, seed))
    for start in range(0, len(variances), RANKS_AT_ONCE):
        part = variances[start : start + RANKS_AT_ONCE]
        count = _leading_above(part, asymptotic_thresholds(columns, freedom, start, len(part)))
        if count < len(part):
            return start + count
    return len(variances)


def _leading_above(variances: np.ndarray, thresholds: np.ndarray) -> int:
    return int(np.logical_and.accumulate(variances > thresholds[: len(variances)]).sum())


def simulated_thresholds(columns: np.ndarray, freedom: int, seed: int) -> np.ndarray:
    """Each rank's percentile, from Bartlett's triangular factor of a Wishart matrix."""
    rng = np.random.default_rng(seed)
    rank = min(len(columns), freedom)
    diagonal = np.arange(rank)
    factors = np.tril(rng.standard_normal((DRAWS, len(columns), rank)))
    factors[:, diagonal, diagonal] = np.sqrt(rng.chisquare(freedom - diagonal, (DRAWS, rank)))
    # Each column keeps its sample variance exactly, as it would if its values were shuffled.
    factors *= np.sqrt(columns / np.square(factors).sum(axis=2))[:, :, None]
    return np.quantile(np.linalg.eigvalsh(factors.mT @ factors), PERCENTILE, axis=0)[::-1]


def asymptotic_thresholds(columns: np.ndarray, freedom: int, start: int, count: int) -> np.ndarray:
    """The percentiles of `count` ranks from `start`, for descending column variances s.

    With m degrees of freedom, the null spectrum is traced by x(u) = u + u·Σ s/(u − s) / m along
    the curve Σ s²/|u − s|² = m in the upper half plane. Bisection on Re u finds each rank's place.
    """
    values, repeats = _grouped(columns, start, start + count)
    strengths = repeats * values**2 / freedom
    ranks = np.arange(start, start + count) + 1
    reach = np.sqrt(strengths.sum())
    low, high = np.full(count, -reach), np.full(count, values[0] + reach)
    # Enough halvings to resolve the scatter, s/√m, of the smallest variance in question.
    for _ in range(12 + int(np.log2((high[0] + reach) * freedom**0.5 / columns[ranks[-1] - 1]))):
        middle = (low + high) / 2
        u = middle + 1j * _height(middle, values, strengths)
        gaps = u[:, None] - values
        turning = ((values / gaps).imag + np.angle(gaps)) @ repeats
        above = (turning + (freedom - len(columns)) * np.angle(u)) / np.pi
        too_low = above > ranks - 0.5
        low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
    places = (u + u * ((values / gaps) @ repeats) / freedom).real
    spacings = np.pi * np.abs(u) ** 2 / (freedom * u.imag)
    # In simulations the 95th percentile lies up to one spacing above the place, and less for an
    # eigenvalue that belongs to one column, since that column's variance is fixed.
    own_part = (values**2 / np.abs(gaps) ** 2).max(axis=1) / freedom
    return places + spacings * np.sqrt(np.clip(1 - own_part, 0, 1))


def _height(real: np.ndarray, values: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Im u on the curve, or 0 in a gap of the spectrum. Newton's steps rise to it from below."""
    distances = (real[:, None] - values) ** 2
    square = np.maximum((strengths - distances).max(axis=1), 0)
    for _ in range(10):
        inverse = 1 / (distances + square[:, None])
        total = inverse @ strengths
        square = np.maximum(square + total * (total - 1) / (inverse**2 @ strengths), 0)
    return np.sqrt(square)


def _grouped(columns: np.ndarray, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Means and sizes of a few hundred groups, coarser the further from columns[start:stop]."""
    logs = np.log(columns)
    distance = np.maximum(logs - logs[start], logs[stop - 1] - logs)
    begins = np.diff(np.floor(np.log(np.maximum(distance, 1e-6)) / 0.05), prepend=np.inf) != 0
    begins[start : stop + 1] = True
    firsts = np.flatnonzero(begins)
    sizes = np.diff(firsts, append=len(columns))
    return np.add.reduceat(columns, firsts) / sizes, sizes.astype(np.float64)
