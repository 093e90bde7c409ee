"""Principal component pursuit: X = low rank + sparse + dense noise, with no rank given.

The first stage minimises ‖L‖* + λ‖S‖₁ subject to L + S = X (Candès, Li, Ma and Wright, 2011) by
the inexact augmented Lagrangian method (Lin, Chen and Ma, 2010), whose threshold on the singular
values falls at each step. On noisy data that would end with L of full rank. So once the threshold
reaches the noise, a second stage minimises Σ min((X − L)², cut²) + threshold²·rank(L) instead,
which shrinks neither part. On a thin matrix that stage also starts from its sound lines.
"""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import Backend
from gpupca.linalg.centring import measure_columns
from gpupca.linalg.promise import orient
from gpupca.linalg.quantiles import column_quantiles
from gpupca.pca.decomposition import Decomposition
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred
from gpupca.variants.robust.indicators import find_indicators
from gpupca.variants.robust.passes import PursuitState
from gpupca.variants.robust.search import Search

# Cells beyond this many quartile distances do not count towards the first threshold.
REACH = 10.0
# One quartile this many times further from the median than the other is taken for corrupt.
LOPSIDED = 100.0


@dataclass(frozen=True)
class Separation:
    decomposition: Decomposition  # of the low-rank part
    low_rank: np.ndarray
    sparse: np.ndarray
    noise: float  # the deviation of the dense noise, in scaled units
    cut: float  # a cell further than this from the low-rank part is corrupt
    steps: int
    converged: bool


def memory_needed(source: Source) -> tuple[int, int]:
    """Bytes on the backend, for one float64 matrix and its factors, and for the host's results."""
    n, d = source.shape
    rank = min(n, d, 32 + min(n, d) // 8)  # a generous guess
    return 8 * n * d + 64 * (n + d) * rank, 2 * working_dtype(source.dtype).itemsize * n * d


def lost_lines(sparse: np.ndarray, rank: int, center: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns with so many corrupt cells that the rest cannot vouch for a fit."""
    (n, d), corrupt = sparse.shape, sparse != 0

    def lost(counts: np.ndarray, length: int, scores: int) -> np.ndarray:
        # Any fit at all matches as many cells as it has scores.
        return np.flatnonzero(counts > min((length + rank) / 2, max(length - scores - 1, 0)))

    return lost(corrupt.sum(axis=1), d, rank), lost(corrupt.sum(axis=0), n, rank + center)


def separate(
    backend: Backend,
    source: Source,
    *,
    penalty: float | None,
    noise: float | None,
    center: bool,
    scale: bool,
    tol: float,
    max_steps: int,
    seed: int,
) -> Separation:
    """Split the source. `noise` is the deviation of the dense noise, or None to estimate it."""
    (n, d), dtype = source.shape, working_dtype(source.dtype)
    quartiles = column_quantiles(backend, source, (0.25, 0.5, 0.75))
    first, median, third = _sound_quartiles(quartiles, dtype)
    ranges = third - first
    columns = measure_columns(backend, source, center=center, scale=ranges if scale else False)
    divisor = np.ones(d) if columns.scale is None else columns.scale
    origin = median if center else np.zeros(d)
    spread = float((np.maximum(third - origin, origin - first) / divisor).max())
    unit = spread or float(np.sqrt(columns.scaled_variance.max())) or 1.0
    data = Centred(source, origin, factor=1 / (unit * divisor))

    # Columns that hardly vary are fitted exactly, and would hide the noise of the others.
    indicators = find_indicators(backend, source, quartiles, scale)
    varying = np.setdiff1d(np.flatnonzero(ranges), indicators.columns)
    varying = varying if len(varying) else np.arange(d)
    medians = (median - origin) / (unit * divisor)
    state = PursuitState(backend, data, varying, indicators, medians, center, seed)
    sizes = (np.abs(median) + ranges) / (unit * divisor)
    rounding = float(np.finfo(dtype).eps * sizes[varying].max()) / 2
    search = Search(state, (n, d), None if noise is None else noise / unit, rounding, tol)
    converged = search.shrink(penalty or max(n, d) ** -0.5, REACH if spread else np.inf, max_steps)
    if noise != 0:
        converged = (search.finish if penalty is None else search.refit)(max_steps)

    found, deviation = state.low_rank, search.deviation * unit
    rank = int((found.values > search.precision).sum())
    right = backend.to_host(found.right)
    components = np.array(right[1 : rank + 1], order="C")
    orient(components)
    variances = (found.values[:rank] * unit) ** 2 / (n - 1)
    decomposition = Decomposition(
        components,
        variances,
        total_variance=float(variances.sum()) + (d - rank) * deviation**2,
        mean=origin + right[0] * unit * divisor,
        column_variances=(variances @ components**2 + deviation**2) * divisor**2,
        scale=columns.scale,
        weight=n,
        dtype=dtype,
        tail_variance=(min(n, d) - rank) * deviation**2,
    )
    parts = state.split(search.cut, dtype)
    return Separation(decomposition, *parts, deviation, search.cut * unit, search.steps, converged)


def _sound_quartiles(quartiles: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, ...]:
    """Each column's quartiles, with one that has landed on a sentinel value set by the other."""
    first, median, third = quartiles
    with np.errstate(invalid="ignore"):  # the next pass reports infinities
        sides = np.array([median - first, third - median])
        nearer = sides.min(axis=0)
        # Values that tie but for rounding give no measure of the column.
        sound = nearer > np.finfo(dtype).eps * 16 * np.abs(median)
        sides = np.where(sound & (sides > LOPSIDED * nearer), nearer, sides)
        return median - sides[0], median, median + sides[1]
