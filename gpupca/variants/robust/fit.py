"""Principal component pursuit: X = low rank + sparse + dense noise, with no rank given.

The first stage minimises ‖L‖* + λ‖S‖₁ subject to L + S = X (Candès, Li, Ma and Wright, 2011) by
the inexact augmented Lagrangian method (Lin, Chen and Ma, 2010), whose threshold on the singular
values falls at each step. On noisy data that would end with L of full rank. So once the threshold
reaches the noise, a second stage minimises Σ min((X − L)², cut²) + threshold²·rank(L) instead,
which shrinks neither part. That stage has other starts too: the sound lines of a thin matrix,
and the column medians.
"""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import Backend
from gpupca.linalg.centring import measure_columns
from gpupca.linalg.plan import Plan
from gpupca.linalg.promise import orient
from gpupca.linalg.quantiles import column_quantiles
from gpupca.pca.decomposition import Decomposition
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred
from gpupca.sources.dense import DenseSource
from gpupca.variants.robust.indicators import find_indicators
from gpupca.variants.robust.passes import PursuitState
from gpupca.variants.robust.plan import require_room
from gpupca.variants.robust.search import Search
from gpupca.variants.robust.still import settle_levels

# Cells beyond this many quartile distances do not count towards the first threshold.
REACH = 10.0
# One quartile this many times further from the median than the other is taken for corrupt.
# Scaling by such a quartile would hide the corruption, so there the limit is lower.
LOPSIDED, LOPSIDED_SCALE = 100.0, 10.0


@dataclass(frozen=True)
class Separation:
    decomposition: Decomposition  # of the low-rank part
    plan: Plan
    low_rank: np.ndarray
    sparse: np.ndarray
    noise: float  # the standard deviation of the dense noise, in scaled units
    cut: float  # a cell further than this from the low-rank part is corrupt
    steps: int
    converged: bool


@dataclass(frozen=True)
class Pursuit:
    penalty: float | None
    noise: float | None  # None to estimate it
    center: bool
    scale: bool
    tol: float
    max_steps: int
    seed: int

    def fit(self, source: Source, backend: Backend) -> Separation:
        """The state has a value for each cell, so a cluster's rows all come to the client."""
        local = backend.local
        size = require_room(local, source)
        source = _gathered(backend, source) if source.distributed else local.keep(source)
        with local.activate():
            return self._separate(local, source, size)

    def _separate(self, backend: Backend, source: Source, size: int) -> Separation:
        (n, d), dtype = source.shape, working_dtype(source.dtype)
        quartiles = column_quantiles(backend, source, (0.25, 0.5, 0.75))
        first, median, third = _sound_quartiles(quartiles, dtype, self.scale)
        ranges = third - first
        scale = ranges if self.scale else False
        columns = measure_columns(backend, source, center=self.center, scale=scale)
        divisor = np.ones(d) if columns.scale is None else columns.scale
        origin = median if self.center else np.zeros(d)
        spread = float((np.maximum(third - origin, origin - first) / divisor).max())
        unit = spread or float(np.sqrt(columns.scaled_variance.max())) or 1.0
        units = unit * divisor

        # Columns that hardly vary are fitted exactly, and would hide the noise of the others.
        indicators = find_indicators(backend, source, quartiles, self.scale)
        noisy = np.setdiff1d(np.flatnonzero(ranges), indicators.columns)
        noisy = noisy if len(noisy) else np.arange(d)
        data, medians = Centred(source, origin, factor=1 / units), (median - origin) / units
        state = PursuitState(backend, data, noisy, indicators, medians, self.center, self.seed)
        rounding = float(np.finfo(dtype).eps * ((np.abs(median) + ranges) / units)[noisy].max()) / 2
        rounding = max(rounding, _flicker(state, units))
        noise = None if self.noise is None else self.noise / unit
        search = Search(state, (n, d), noise, rounding, self.tol)
        penalty = self.penalty or max(n, d) ** -0.5
        reach = REACH if spread else np.inf
        converged = search.shrink(penalty, reach, self.max_steps)
        if noise != 0:
            converged = (search.finish if self.penalty is None else search.refit)(self.max_steps)

        cuts = np.full(d, search.cut)
        if noise != 0 and self.center and not len(state.low_rank.values):
            nearer = np.minimum(median - first, third - median) if self.scale else None
            cuts = settle_levels(backend, state, data, search.cut, nearer, indicators.columns)

        values, noise = state.low_rank.values, search.std * unit
        rank, right = int((values > search.precision).sum()), backend.to_host(state.low_rank.right)
        components = np.array(right[1 : rank + 1], order="C")
        orient(components)
        variances = (values[:rank] * unit) ** 2 / (n - 1)
        decomposition = Decomposition(
            components,
            variances,
            total_variance=float(variances.sum()) + (d - rank) * noise**2,
            mean=origin + right[0] * units,
            column_variances=(variances @ components**2 + noise**2) * divisor**2,
            scale=columns.scale,
            weight=n,
            dtype=dtype,
            tail_variance=(min(n, d) - rank) * noise**2,
        )
        reason = "principal component pursuit"
        plan = Plan(backend.name, "pursuit", "float64", search.steps + 5, size, reason)
        parts, cut = state.split(backend.asarray(cuts), dtype), search.cut * unit
        return Separation(decomposition, plan, *parts, noise, cut, search.steps, converged)


def lost_lines(sparse: np.ndarray, rank: int, center: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns with so many corrupt cells that the rest cannot vouch for a fit."""
    (n, d), corrupt = sparse.shape, sparse != 0

    def lost(counts: np.ndarray, length: int, scores: int) -> np.ndarray:
        # Any fit at all matches as many cells as it has scores.
        return np.flatnonzero(counts > min((length + rank) / 2, max(length - scores - 1, 0)))

    return lost(corrupt.sum(axis=1), d, rank), lost(corrupt.sum(axis=0), n, rank + center)


def _gathered(backend: Backend, source: Source) -> Source:
    values = np.empty(source.shape, working_dtype(source.dtype))
    backend.map(Centred(source), lambda block, _: block, values.dtype, values)
    gathered = DenseSource(values)
    gathered.labels = source.labels
    return gathered


def _flicker(state: PursuitState, units: np.ndarray) -> float:
    """The noise of whole numbers that mostly equal their median, and else lie 1 to either side.

    An estimate that resists corruption would take that for no noise at all.
    """
    offsets = state.sampled - state.medians.sampled
    steps = (offsets * units[state.sampled_columns]).round(6)
    below, same, above = (float(np.mean(steps == step)) for step in (-1, 0, 1))
    flickers = same > 1 / 3 and below + same + above > 0.5 and min(below, above) > 0.01
    return float(np.sqrt(np.mean(offsets[np.abs(steps) <= 1] ** 2))) if flickers else 0.0


def _sound_quartiles(quartiles: np.ndarray, dtype: np.dtype, scale: bool) -> tuple[np.ndarray, ...]:
    """Each column's quartiles, with one that has landed on a sentinel value set by the other."""
    first, median, third = quartiles
    with np.errstate(invalid="ignore"):  # the next pass reports infinities
        sides = np.array([median - first, third - median])
        nearer = sides.min(axis=0)
        # Values that tie but for rounding give no measure of the column.
        sound = nearer > np.finfo(dtype).eps * 16 * np.abs(median)
        limit = (LOPSIDED_SCALE if scale else LOPSIDED) * nearer
        sides = np.where(sound & (sides > limit), nearer, sides)
        return median - sides[0], median, median + sides[1]
