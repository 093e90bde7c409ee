"""Singular triplets from the PCA solvers, and the variances of uncentred scores."""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend, Hardware
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import require_memory
from gpupca.linalg.centring import centres_implicitly, measure_columns
from gpupca.linalg.orthogonal import orthonormalise
from gpupca.linalg.plan import Plan
from gpupca.linalg.promise import Promise
from gpupca.pca.fit import decompose
from gpupca.pca.plan import Workload, pca_seconds
from gpupca.pca.rows import Scores, Standardiser
from gpupca.sources.base import Source, working_dtype

# Where the mean makes up more of a score's square than this, subtracting it loses digits. Since the
# left vectors are orthonormal, fewer than five can.
MOSTLY_MEAN = 0.2
STEEP = 1e-2  # under this σ/σ₁, float32 scores would blur a left vector
LEFT_COPIES = 3  # the scores, and their orthonormal copies in two rounds


@dataclass(frozen=True)
class RightFactor:
    """In float64 on the host."""

    values: np.ndarray
    vectors: np.ndarray  # orthonormal rows
    plan: Plan


def svd_seconds(count: int, source: Source, hardware: Hardware) -> float:
    return pca_seconds(Workload.of(source, count), hardware)


def right_factor(backend: Backend, source: Source, count: int, seed: int) -> RightFactor:
    n = source.shape[0]
    # The solvers divide by the weight less one, so a lone row has to count twice.
    weights = np.full(1, 2.0) if n == 1 else None
    found, plan = decompose(backend, source, count, center=False, weights=weights, seed=seed)
    squares = found.variances * ((found.weight - 1) * n / found.weight)
    return RightFactor(np.sqrt(squares), found.components, plan)


def scores_about_zero(vectors: np.ndarray, dtype: np.dtype, steep: bool = False) -> Scores:
    return Scores(Standardiser(np.zeros(vectors.shape[1])), vectors.T, dtype, 0.0, steep)


def score_variances(
    backend: Backend, source: Source, right: RightFactor
) -> tuple[np.ndarray, float, Plan]:
    """Each score's variance about its own mean, and the columns' total. Both divide by n."""
    n, plan = source.shape[0], right.plan
    if n == 1:
        return np.zeros_like(right.values), 0.0, plan
    columns = measure_columns(backend, source)
    total, squares = float(columns.variance.sum()), right.values**2 / n
    of_mean = np.einsum("kj,j->k", right.vectors, columns.mean) ** 2
    variances = squares - of_mean
    # The scores of null directions are only rounding, whatever their mean.
    live = right.values > Promise.of(source.dtype).null_ratio * right.values[0]
    lossy = live & (of_mean > MOSTLY_MEAN * squares)
    if lossy.any():
        axes = np.ascontiguousarray(right.vectors[lossy].T)
        implicit = centres_implicitly(columns.data, total, working_dtype(source.dtype))
        images = backend.normal_product(columns.data, backend.asarray(axes), implicit=implicit)
        variances[lossy] = (axes * backend.to_host(images)).sum(axis=0) / n
    plan = replace(plan, passes=plan.passes + 1 + int(lossy.any()))
    return np.maximum(variances, 0), total * (n - 1) / n, plan


def require_left_room(backend: Backend, source: Source, count: int) -> None:
    size, holder = LEFT_COPIES * 8 * source.shape[0] * count, _holder(backend, source)
    remedy = "Lower k, or use TruncatedSVD, whose transform can write to a memmap."
    require_memory(size, holder.hardware(), "The left singular vectors", remedy)


def left_factor(backend: Backend, source: Source, right: RightFactor) -> Array:
    """Orthonormal columns, where the source lies.

    Orthonormalising the scores in order takes out what large directions leak into small ones, and
    makes up directions where the scores are all zero.
    """
    dtype, holder = working_dtype(source.dtype), _holder(backend, source)
    scores = backend.empty_result(source, (source.shape[0], len(right.values)), FLOAT64)
    steep = bool(right.values[-1] < STEEP * right.values[0])
    scores_about_zero(right.vectors, dtype, steep).fill(backend, source, scores)
    with holder.dense_work(len(right.values)):
        return orthonormalise(holder, scores).astype(dtype, copy=False)


def _holder(backend: Backend, source: Source) -> Backend:
    return CpuBackend() if source.device is None else backend
