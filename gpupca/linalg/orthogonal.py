"""Orthonormal bases and triangular factors."""

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.sources.centred import Centred


def orthonormalise(
    backend: Backend, vectors: Array, against: Array | None = None, *, removed: bool = False
) -> Array:
    """Gram-Schmidt on float64 columns, in order, after removing the columns of `against`.

    Repeated Cholesky QR with a shift (Fukaya et al., 2020), so the work is matrix products.
    A column that depends on earlier ones is replaced by a random direction. `removed` says that
    the caller has already taken `against` out once, which saves one of two projections.
    """
    size, count = vectors.shape
    identity, times = np.eye(count), backend.matmul
    for attempt in range(12):
        if against is not None and (attempt or not removed):
            vectors = vectors - times(against, times(against.T, vectors))
        gram = backend.to_host(times(vectors.T, vectors))
        norms = np.sqrt(gram.diagonal())
        lost = norms <= (1e-10 if attempt else 1e-150)
        # A projection is exact only if it took little off columns of unit length.
        projected = against is None or (attempt > 0 and norms.min() > 0.5)
        norms = np.where(lost, 1.0, norms)
        gram = gram / norms / norms[:, None]
        settled = projected and not lost.any() and np.abs(gram - identity).sum(axis=0).max() < 0.5
        lower = np.linalg.cholesky(gram if settled else gram + 1e-14 * (count + 10) * identity)
        vectors = times(vectors, backend.asarray(np.linalg.inv(lower).T / norms[:, None]))
        if settled:
            return vectors
        if attempt:
            lost |= lower.diagonal() < 1e-5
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
