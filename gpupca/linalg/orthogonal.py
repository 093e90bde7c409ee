"""Orthonormal bases and triangular factors."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from scipy.linalg import lapack

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.sources.centred import Centred


def single_thread() -> AbstractContextManager[Any]:
    """For small algebra on the host, where waking BLAS's threads takes longer than the work."""
    return CpuBackend().dense_work(0)


def cholesky_factors(gram: np.ndarray, shifted: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The upper R with RᵀR = gram, and its inverse. With a shift, `gram` may be singular."""
    norms, count = np.sqrt(gram.diagonal()), len(gram)
    cosines = gram / norms / norms[:, None]
    if shifted:
        cosines.flat[:: count + 1] += 1e-14 * (count + 10)
    with CpuBackend().dense_work(count):
        upper = np.linalg.cholesky(cosines).T
        return upper * norms, lapack.dtrtri(upper)[0] / norms[:, None]


def is_settled(gram: np.ndarray) -> bool:
    """Whether one more round of Cholesky QR leaves the columns orthonormal to the last digits."""
    return bool(np.abs(gram - np.eye(len(gram))).sum(axis=0).max() < 0.5)


def orthonormalise(
    backend: Backend, vectors: Array, against: Array | None = None, *, within: float = 0.0
) -> Array:
    """Gram-Schmidt on float64 columns, in order, after removing the columns of `against`.

    Repeated Cholesky QR with a shift (Fukaya et al., 2020), so the work is matrix products.
    A column that depends on earlier ones is replaced by a random direction. Columns that are
    orthonormal to `within` already are returned as they are.
    """
    (size, count), times = vectors.shape, backend.matmul
    for attempt in range(12):
        if against is not None:
            vectors = vectors - times(against, times(against.T, vectors))
        gram = backend.to_host(times(vectors.T, vectors))
        if np.abs(gram - np.eye(count)).max() < within:
            return vectors
        norms = np.sqrt(gram.diagonal())
        lost = norms <= (1e-10 if attempt else 1e-150)
        # A projection is exact only if it took little off columns of unit length.
        projected = against is None or (attempt > 0 and norms.min() > 0.5)
        norms = np.where(lost, 1.0, norms)
        gram = gram / norms / norms[:, None]
        np.fill_diagonal(gram, 1.0)
        settled = projected and not lost.any() and is_settled(gram)
        upper, inverse = cholesky_factors(gram, shifted=not settled)
        vectors = times(vectors, backend.asarray(inverse / norms[:, None]))
        if settled:
            return vectors
        if attempt:
            lost |= upper.diagonal() < 1e-5
        if lost.any():
            rng = np.random.default_rng((attempt, 0 if against is None else against.shape[1]))
            fresh = rng.standard_normal((size, int(lost.sum()))) / np.sqrt(size)
            vectors[:, backend.asarray(np.flatnonzero(lost))] = backend.asarray(fresh)
    raise np.linalg.LinAlgError(f"There is no room for {count} more orthonormal vectors.")


def scatter_factor(backend: Backend, scatter: Array) -> Array:
    """A square F with FᵀF = scatter. Working on correlations keeps small columns' digits."""
    xp = backend.xp
    norms = xp.sqrt(xp.maximum(scatter.diagonal(), 0))
    divisor = xp.where(norms > 0, norms, 1.0)
    values, vectors = backend.eigh(scatter / divisor / divisor[:, None])
    return backend.asarray(np.sqrt(np.maximum(values, 0)))[:, None] * vectors.T * norms


def triangular_factor(backend: Backend, data: Centred) -> Array:
    """The R of B = QR, from one pass of Householder QR over the blocks."""
    xp = backend.xp

    def shorten(rows: Array) -> Array:
        return xp.linalg.qr(rows, mode="r") if len(rows) > 2 * rows.shape[1] else rows

    def stack(total: Array | None, part: Array) -> Array:
        return part.copy() if total is None else shorten(xp.concatenate([total, part]))

    rows = backend.fold(data, lambda block, _: shorten(block).copy(), FLOAT64, combine=stack)
    return xp.linalg.qr(rows, mode="r")


def factor_eigenpairs(backend: Backend, factor: Array) -> tuple[np.ndarray, Array]:
    """The eigenpairs of FᵀF from an SVD of F, which is accurate in σ rather than in σ²."""
    _, singular, right = backend.xp.linalg.svd(factor, full_matrices=False)
    return backend.to_host(singular) ** 2, right.T
