"""How many components to keep."""

import numpy as np
from scipy.special import gammaln

from gpupca.backends.base import Backend
from gpupca.linalg.promise import mean_squares, null_deviation
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.parallel_analysis import horn_count

# A count, a fraction of the variance, "mle", "parallel", or None for all.
Selection = int | float | str | None
RULES = ("mle", "parallel")


def count_for_fraction(variances: np.ndarray, total: float, fraction: float) -> int:
    """The fewest leading components that explain more than `fraction`; one too many if none do."""
    if total == 0:
        return 1
    return int(np.cumsum(variances).searchsorted(fraction * total, side="right")) + 1


def select_count(backend: Backend, selection: Selection, found: Decomposition, seed: int) -> int:
    """The count that `selection` asks for. Only "mle" needs `found` to hold every component."""
    if selection is None:
        return len(found.variances)
    if selection == "mle":
        return _mle_count(found)
    if selection == "parallel":
        variances = found.column_variances
        if found.scale is not None:
            variances = variances / found.scale**2
        return max(1, horn_count(backend, found.variances, variances, found.weight, seed))
    if isinstance(selection, float):
        return count_for_fraction(found.variances, found.total_variance, selection)
    return int(selection)


def needs_components(selection: Selection, found: Decomposition) -> bool:
    """Whether `select_count` would look at them, as "mle" may to tell which ones are null."""
    return selection == "mle" and not _surely_live(found, _mle_sides(found)[1])


def _surely_live(found: Decomposition, count: int) -> bool:
    squares = mean_squares(found.mean, found.column_variances, found.scale).max()
    null = null_deviation(found.variances[0], squares, found.dtype)
    return count <= len(found.variances) and bool(np.sqrt(found.variances[count - 1]) > null)


def _mle_sides(found: Decomposition) -> tuple[float, int]:
    """The samples and the dimension. Wide data would get its full rank, so it is transposed."""
    rows, columns = found.rows or round(found.weight), len(found.mean)
    return (float(columns), rows - 1) if rows <= columns else (found.weight, columns)


def _mle_count(found: Decomposition) -> int:
    samples, dimension = _mle_sides(found)
    rank = dimension if _surely_live(found, dimension) else int(found.live()[:dimension].sum())
    if rank < dimension or dimension == 1:
        return max(1, rank)
    spectrum = found.variances[:dimension] / found.variances[0]
    return int(_log_evidence(spectrum, samples).argmax()) + 1


def _log_evidence(spectrum: np.ndarray, samples: float) -> np.ndarray:
    """Minka's (2000) Laplace approximation to the evidence for each rank from 1 to d − 1."""
    d = len(spectrum)
    ranks = np.arange(1, d)
    noise = np.cumsum(spectrum[::-1])[::-1][1:] / (d - ranks)
    halves = (d - ranks + 1) / 2
    prior = np.cumsum(gammaln(halves) - halves * np.log(np.pi)) - ranks * np.log(2)
    fit = -samples / 2 * (np.cumsum(np.log(spectrum))[:-1] + (d - ranks) * np.log(noise))
    angles = d * ranks - ranks * (ranks + 1) / 2

    def log_sums(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
        """For each i, the sum over j of log(larger[i] − smaller[j]), where that is positive."""
        sums = np.empty(len(larger))
        for first in range(0, len(larger), 256):
            gaps = larger[first : first + 256, None] - smaller
            sums[first : first + 256] = np.log(gaps, where=gaps > 0, out=0 * gaps).sum(axis=1)
        return sums

    inverse = 1 / spectrum
    hessian = np.cumsum(log_sums(spectrum, spectrum) + log_sums(inverse, inverse))[:-1]
    to_noise = [np.log(np.maximum(1 / noise[r - 1] - inverse[:r], 1e-16)).sum() for r in ranks]
    hessian += (d - ranks) * np.array(to_noise) + angles * np.log(samples)
    volume = (angles + ranks) / 2 * np.log(2 * np.pi) - hessian / 2 - ranks / 2 * np.log(samples)
    return prior + fit + volume
