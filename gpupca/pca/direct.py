"""PCA through the scatter matrix of the short side (covariance or Gram), or through an SVD.

The scatter is formed in the quickest arithmetic on offer. If the result is in doubt it is formed
again in float64, and what is still in doubt is refined from the data.
"""

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.linalg.eigen import leading_eigenpairs
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.orthogonal import factor_eigenpairs, scatter_factor, triangular_factor
from gpupca.linalg.promise import DOUBLE
from gpupca.linalg.rounding import EIGH_ERROR, doubtful, tail_is_doubtful
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.forming import form_covariance, form_gram
from gpupca.pca.job import Job
from gpupca.pca.selection import count_for_fraction
from gpupca.sources.centred import Centred

# Eigenvalues above this share of the largest are exact enough in float64, and their vectors
# leak too little into the others to disturb a refinement.
REFINE_BELOW = 1e-4


def solve_by_svd(job: Job) -> Decomposition:
    columns = job.columns()
    job.note("float64")
    factor = triangular_factor(job.backend, job.tall_view(columns))
    with job.backend.dense_work(len(factor)):
        pairs = Eigenpairs(*factor_eigenpairs(job.backend, factor))
    return job.finish(columns, *_wanted(job, pairs, float(pairs.values.sum())))


def solve_by_scatter(job: Job, arithmetic: str) -> Decomposition:
    backend, (n, d) = job.backend, job.source.shape
    formed = form_gram(job, arithmetic) if n < d else form_covariance(job, arithmetic)
    if formed is None:
        return solve_by_scatter(job, "float64")
    columns, scatter = formed
    trace = float(scatter.matrix.trace())
    needed = job.selection if isinstance(job.selection, float) else job.count
    found = leading_eigenpairs(backend, scatter.matrix, needed, job.promise)
    pairs, tail = _wanted(job, found, trace)
    in_doubt = doubtful(backend, scatter, pairs, job.promise)
    left_out = min(n - job.center, d) - pairs.vectors.shape[1]
    if not in_doubt and left_out > 0:
        in_doubt = tail_is_doubtful(scatter, tail, left_out, pairs.values[0], job.promise)
    if in_doubt:
        if arithmetic != "float64":
            del formed, scatter, found, pairs
            return solve_by_scatter(job, "float64")
        if found.vectors.shape[1] < min(n, d):
            found = leading_eigenpairs(backend, scatter.matrix, None, job.promise)
        job.note("refinement")
        pairs, tail = _wanted(job, refine(backend, job.tall_view(columns), found), trace)
    return job.finish(columns, pairs, tail, exact=arithmetic == "float64")


def refine(backend: Backend, data: Centred, pairs: Eigenpairs) -> Eigenpairs:
    """Recompute the small pairs of a full float64 eigendecomposition, in one pass.

    The data's scatter along those vectors is nearly diagonal, so its entries are accurate beside
    their own size. Where they span too wide a range for its eigenvalues, an SVD of its factor
    resolves σ down to the rounding of the data.
    """
    xp = backend.xp
    kept = int((pairs.values > REFINE_BELOW * pairs.values[0]).sum())
    if kept == len(pairs.values):
        return pairs
    small = xp.ascontiguousarray(pairs.vectors[:, kept:])

    def projected_scatter(block: Array, _: slice) -> Array:
        scores = block @ small
        return xp.dot(scores.T, scores)  # unlike `@`, it lets other threads run meanwhile

    scatter = backend.fold(data, projected_scatter, FLOAT64)
    with backend.dense_work(len(scatter)):
        values, rotation = backend.eigh(scatter)
        values = np.maximum(values, 0)
        allowed = DOUBLE.variance_error(values[-1:], pairs.values[0])[0]
        if 4 * EIGH_ERROR * values[0] > allowed:
            values, rotation = factor_eigenpairs(backend, scatter_factor(backend, scatter))
        vectors = xp.concatenate([pairs.vectors[:, :kept], small @ rotation], axis=1)
    # Rounding may swap the two values at the seam; they are then equal within the promise.
    return Eigenpairs(np.minimum.accumulate(np.concatenate([pairs.values[:kept], values])), vectors)


def _wanted(job: Job, pairs: Eigenpairs, trace: float) -> tuple[Eigenpairs, float]:
    """The pairs that the result needs, and the sum of the other eigenvalues."""
    values, count = pairs.values, job.count or len(pairs.values)
    if isinstance(job.selection, float):
        count = min(count, count_for_fraction(values, trace, job.selection))
    complete = len(values) == len(pairs.vectors)
    tail = values[count:].sum() if complete else trace - values[:count].sum()
    return Eigenpairs(values, pairs.vectors[:, :count]), float(tail)
