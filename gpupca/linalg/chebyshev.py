"""Leading eigenpairs of a formed matrix by Chebyshev-filtered subspace iteration.

It needs more products than Lanczos does, but few waits and one small Ritz problem, which is what
counts on a GPU. Each round applies a polynomial that is small below the subspace's last value,
and orthonormalises the columns in order (Rutishauser, 1970).
"""

import math

import numpy as np

from gpupca.backends.base import Array, Backend
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.krylov import EXTRA, FLOAT64_NOISE
from gpupca.linalg.orthogonal import cholesky_factors, orthonormalise
from gpupca.linalg.promise import Promise
from gpupca.linalg.stopping import RitzPairs

# These are natural logarithms. The first eigenvector may swamp a column by this much, and one
# round of Cholesky QR still take it out ...
SWAMPING = 12.0
# ... having begun as far down as the round before left it, but no lower than rounding does.
ROUNDING = 32.0
# A random start is about this far from the last wanted vector.
START = 3.0
ROUND_PRODUCTS = 6  # as many take as long as the rest of a round


def subspace_width(count: int) -> int:
    return 8 * math.ceil((count + max(count / 2, 2 * EXTRA)) / 8)


def filtered_eigenpairs(
    backend: Backend, matrix: Array, count: int, promise: Promise, patience: float
) -> Eigenpairs | None:
    """For a positive semidefinite matrix. None once it expects over `patience` more products."""
    order, width, times = len(matrix), subspace_width(count), backend.matmul
    unit = float(matrix.trace())
    if not 1e-100 < unit < 1e100:
        return None
    vectors = _straightened(backend, times(matrix, backend.uniform((order, width), 0)))
    missing, lead, steps = START - math.log(promise.residual_rtol), 0.0, 1
    while vectors is not None:
        images = times(matrix, vectors)
        values = np.sort(backend.to_host(backend.dots(vectors, images, 0)))[::-1]
        edge = max(values[-1], FLOAT64_NOISE * unit)
        fastest, slowest = (math.acosh(2 * max(values[at] / edge, 1) - 1) for at in (0, count - 1))
        most = max(1, int((lead + SWAMPING) / max(fastest, 0.1)))
        # The first round's values come from a nearly random subspace, and say little of the gap.
        if steps > 1 and missing * (1 + ROUND_PRODUCTS / most) > patience * slowest:
            return None
        degree = min(most, math.ceil((missing + 1) / slowest) if steps > 1 else 3)
        vectors = _straightened(backend, _filtered(backend, matrix, vectors, images, edge, degree))
        lead, steps = min(ROUNDING, lead + degree * fastest), steps + degree
        missing -= math.log(math.cosh(degree * slowest))
        patience -= (degree + ROUND_PRODUCTS) / 2  # so that a search that keeps slipping ends
        if missing > 0 or vectors is None:
            continue

        values, vectors, residuals = _ritz_pairs(backend, matrix, vectors)
        tracked, top = count + EXTRA, max(values[0], 1e-280)
        scales = top / unit, FLOAT64_NOISE * top / unit
        pairs = RitzPairs(
            values[:tracked] / unit, residuals[:tracked] / unit, count, width, promise, *scales
        )
        excess = pairs.excess(order).max()
        if excess <= 1:
            return Eigenpairs(np.maximum(values[:count], 0), vectors[:, :count], steps)
        missing = 2 + math.log(excess)
    return None


def _filtered(
    backend: Backend, matrix: Array, vectors: Array, images: Array, edge: float, degree: int
) -> Array:
    """Chebyshev's polynomial for the interval from 0 to `edge`, of the matrix, times `vectors`."""
    previous, vectors = vectors, images * (2 / edge) - vectors
    for _ in range(degree - 1):
        following = backend.matmul(matrix, vectors * (4 / edge))
        following -= previous
        following -= 2 * vectors
        previous, vectors = vectors, following
    return vectors


def _straightened(backend: Backend, vectors: Array) -> Array | None:
    """One round of Cholesky QR, which leaves the columns nearly orthonormal. None if one is 0."""
    gram = backend.to_host(backend.matmul(vectors.T, vectors))
    if not gram.diagonal().min() > 1e-290:
        return None
    return backend.matmul(vectors, backend.asarray(cholesky_factors(gram, shifted=True)[1]))


def _ritz_pairs(
    backend: Backend, matrix: Array, vectors: Array
) -> tuple[np.ndarray, Array, np.ndarray]:
    times, vectors = backend.matmul, orthonormalise(backend, vectors)
    images = times(matrix, vectors)
    values, mixes = backend.eigh(times(vectors.T, images))
    mixes = backend.xp.ascontiguousarray(mixes)
    vectors = times(vectors, mixes)
    rest = times(images, mixes) - vectors * backend.asarray(values)
    return values, vectors, np.sqrt(backend.to_host(backend.dots(rest, rest, 0)))
