"""PCA through the scatter matrix of the short side (covariance or Gram), or through an SVD.

The scatter is formed in the cheapest arithmetic on offer. What that leaves in doubt is mended from
the data, or formed again more precisely where that costs less.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Backend, Scatter
from gpupca.linalg.centring import Columns
from gpupca.linalg.conditioning import Conditioning
from gpupca.linalg.cost import eigen_seconds, eigh_seconds
from gpupca.linalg.eigen import leading_eigenpairs
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.grid import Grid
from gpupca.linalg.mending import Mending
from gpupca.linalg.orthogonal import factor_eigenpairs, scatter_factor, triangular_factor
from gpupca.linalg.precision import EXACT, Doubt, scatter_costs, settle, takes_float64
from gpupca.linalg.promise import Promise
from gpupca.linalg.rounding import EIGH_ERROR, doubtful, errors_along, tolerances
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.forming import form_covariance, form_gram, prepared_ways
from gpupca.pca.job import Job
from gpupca.pca.selection import count_for_fraction
from gpupca.sources.centred import Centred

# Eigenvalues above this ratio to the largest are exact enough in float64, and their vectors
# leak too little into the others to disturb a refinement.
REFINE_BELOW = 1e-4
REFINE_FLOAT32_BELOW = 1e-7  # likewise, for the float32 tolerances

Outcome = Decomposition | Doubt[Decomposition] | None


def solve_by_svd(job: Job) -> Decomposition:
    columns = job.columns()
    job.note("float64")
    factor = triangular_factor(job.backend, job.tall_view(columns))
    with job.backend.dense_work(len(factor)):
        pairs = Eigenpairs(*factor_eigenpairs(job.backend, factor))
    return job.finish(columns, *_wanted(job, pairs))


def solve_by_scatter(job: Job) -> Decomposition:
    costs = _costs(job)
    ways = prepared_ways(job) if "int16" in costs else {}
    if ways:
        costs = dict.fromkeys(ways, costs["int16"]) | costs  # they win the tie
    found = settle(costs, partial(_attempt, job, ways), job)
    assert found is not None  # what float64 leaves in doubt is refined
    return found


def _costs(job: Job) -> dict[str, float]:
    source, (n, d) = job.source, job.source.shape
    kind = (max(n, d), min(n, d)), source.dtype, source.stored
    if takes_float64(*kind):
        return {"float64": 0.0}
    # The columns' scatter is scaled afterwards, and the rows' cannot be.
    whole = job.weights is None and source.fill is None and (n >= d or job.scale is False)
    count = 0 if isinstance(job.selection, float) else job.count or min(n, d)
    costs = scatter_costs(job.backend.hardware(), *kind, whole=whole, count=count)
    if n <= d and count == n:
        # There is a null direction to mend, and the axes of so many need exact scores.
        return {name: cost for name, cost in costs.items() if name in EXACT}
    return costs


def _attempt(job: Job, ways: dict[str, Grid | Conditioning], arithmetic: str) -> Outcome:
    (n, d), way = job.source.shape, ways.get(arithmetic)
    formed = form_gram(job, arithmetic) if n < d else form_covariance(job, arithmetic, way)
    if formed is None:
        return None
    needed = job.selection if isinstance(job.selection, float) else job.count
    found = leading_eigenpairs(job.backend, formed[1].matrix, needed, job.promise)
    return _Trial(job, arithmetic, *formed, found).judge()


@dataclass
class _Trial:
    """The eigenpairs of a scatter that was formed in one arithmetic."""

    job: Job
    arithmetic: str
    columns: Columns
    scatter: Scatter
    found: Eigenpairs

    def __post_init__(self) -> None:
        self.wanted = self._wanted(self.found)

    def judge(self) -> Outcome:
        job, order = self.job, len(self.scatter.matrix)
        pairs, tail = self.wanted
        if not doubtful(job.backend, self.scatter, pairs, job.promise, tail, self._rest(pairs)):
            return self._finish(pairs, tail)
        final = self.arithmetic in EXACT and self.arithmetic != "sparse"
        if not final and (job.promise.dtype != FLOAT32 or self.found.values[0] == 0):
            return None
        complete = self.found.vectors.shape[1] == order
        if final:
            # Those left out were judged by the worst that they could be, and may hold one by one.
            if complete and not doubtful(job.backend, self.scatter, self.found, job.promise, 0, 0):
                return self._finish(pairs, tail)
            return Doubt(self._refined if complete else self._completed)
        # One spare, since mending may move the count that a fraction asks for.
        count = pairs.vectors.shape[1] + isinstance(job.selection, float)
        count, data = min(count, self.found.vectors.shape[1]), job.tall_view(self.columns)
        mending = Mending(job.backend, data, self.scatter, self.found, job.promise, count)
        seconds, tail = mending.seconds - self._redo_saved(), tail / self.found.values[0]
        if mending.needs_all or (
            not complete and mending.outside.doubtful(job.promise, tail, self._rest(pairs))
        ):
            return Doubt(self._completed, seconds + eigh_seconds(job.backend.hardware(), order))
        return Doubt(partial(self._mended, mending), seconds)

    def _redo_saved(self) -> float:
        """Beside its products, a redo would solve the eigenproblem again."""
        job = self.job
        order = len(self.scatter.matrix)
        return eigen_seconds(job.backend.hardware(), order, job.count, job.promise)

    def _completed(self) -> Outcome:
        found = leading_eigenpairs(self.job.backend, self.scatter.matrix, None, self.job.promise)
        return replace(self, found=found).judge()

    def _mended(self, mending: Mending) -> Decomposition | None:
        if mending.arithmetics:
            count = int((mending.rough | mending.exact).sum())
            self.job.note(f"{' and '.join(mending.arithmetics)} to mend {count}")
        if (mended := mending.run(self._data_to_mend())) is None:
            return None
        pairs, tail = self._wanted(mended.pairs)
        holds = mended.holds(pairs.vectors.shape[1], self._rest(pairs), self.job.promise)
        return self._finish(pairs, tail) if holds else None

    def _refined(self) -> Decomposition:
        job = self.job
        job.note("refinement")
        data = self._data_to_mend()
        refined = refine(job.backend, data, self.scatter, self.found, job.promise)
        return self._finish(*self._wanted(refined))

    def _data_to_mend(self) -> Centred:
        job, data = self.job, self.job.tall_view(self.columns)
        # A rule such as "mle" has yet to choose its count.
        if job.early is None or job.promise.dtype != FLOAT32 or isinstance(job.selection, str):
            return data
        return job.early.tap(job.backend, data, self.wanted[0].vectors)

    def _wanted(self, pairs: Eigenpairs) -> tuple[Eigenpairs, float]:
        if len(pairs.values) == len(pairs.vectors):
            return _wanted(self.job, pairs)
        unknown = float(self.scatter.matrix.trace()) - float(self.found.values.sum())
        return _wanted(self.job, pairs, unknown)

    def _rest(self, pairs: Eigenpairs) -> int:
        n, d = self.job.source.shape
        return min(n - self.job.center, d) - pairs.vectors.shape[1]

    def _finish(self, pairs: Eigenpairs, tail: float) -> Decomposition:
        return self.job.finish(self.columns, pairs, tail, exact=self.arithmetic in EXACT)


def refine(
    backend: Backend, data: Centred, scatter: Scatter, pairs: Eigenpairs, promise: Promise
) -> Eigenpairs:
    """Recompute the small pairs of a full float64 eigendecomposition, in one pass.

    The data's scatter along those vectors is nearly diagonal, so its entries are accurate beside
    their own size. Where they span too wide a range for its eigenvalues, an SVD of its factor
    resolves σ down to the rounding of the data.
    """
    xp, top = backend.xp, float(pairs.values[0]) or 1.0
    errors = errors_along(backend, scatter, pairs.vectors, pairs.values, top)
    least = top * (REFINE_BELOW if promise.dtype == FLOAT64 else REFINE_FLOAT32_BELOW)
    sound = (pairs.values > least) & (errors.variance <= tolerances(promise, pairs.values / top)[0])
    if sound.all():
        return pairs
    kept = int(sound.argmin())
    small = xp.ascontiguousarray(pairs.vectors[:, kept:])
    if backend.exact_arithmetic(data, small.shape[1]) == "float64":
        inner = backend.projected_scatter(data, small)[0]
    else:
        # Each entry is taken from the product with the smaller of its two vectors.
        inner = xp.triu(small.T @ backend.exact_normal_product(data, small))
        inner = inner + xp.triu(inner, 1).T
    with backend.dense_work(len(inner)):
        values, rotation = backend.eigh(inner)
        values = np.maximum(values, 0)
        if 4 * EIGH_ERROR * values[0] > promise.variance_error(values, top).min():
            values, rotation = factor_eigenpairs(backend, scatter_factor(backend, inner))
        vectors = xp.concatenate([pairs.vectors[:, :kept], small @ rotation], axis=1)
    # Rounding may swap the two values at the seam; they are then equal within the promise.
    return Eigenpairs(np.minimum.accumulate(np.concatenate([pairs.values[:kept], values])), vectors)


def _wanted(job: Job, pairs: Eigenpairs, unknown: float = 0.0) -> tuple[Eigenpairs, float]:
    """The pairs that the result needs, and the sum of the other values, known and `unknown`."""
    values, count = pairs.values, job.count or len(pairs.values)
    if isinstance(job.selection, float):
        count = min(count, count_for_fraction(values, values.sum() + unknown, job.selection))
    tail = float(values[count:].sum()) + unknown
    return Eigenpairs(values, pairs.vectors[:, :count], pairs.steps), tail
