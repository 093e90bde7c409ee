"""Leading eigenpairs of an explicit matrix, by LAPACK or by a search if that is quicker."""

from functools import partial

import numpy as np

from gpupca.backends.base import Array, Backend
from gpupca.linalg import cost
from gpupca.linalg.chebyshev import filtered_eigenpairs
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.krylov import block_krylov
from gpupca.linalg.promise import Promise

# The part of LAPACK's time that a search may still expect to take, and go on.
PATIENCE = 0.5


def leading_eigenpairs(
    backend: Backend, matrix: Array, count: int | float | None, promise: Promise
) -> Eigenpairs:
    """Leading pairs of a positive semidefinite matrix, with `count` as for `Backend.eigh`."""
    order = len(matrix)
    large = order >= cost.SMALLEST_KRYLOV_ORDER
    if large and isinstance(count, int) and (pairs := _searched(backend, matrix, count, promise)):
        return pairs
    with backend.dense_work(order):
        values, vectors = backend.eigh(matrix, count)
    return Eigenpairs(np.maximum(values, 0), vectors)


def _searched(backend: Backend, matrix: Array, count: int, promise: Promise) -> Eigenpairs | None:
    """None where LAPACK would be quicker, which may show only during the search."""
    order, hardware = len(matrix), backend.hardware()
    direct = cost.eigh_seconds(hardware, order, count)
    krylov, filtered = cost.search_costs(hardware, order, count, promise)
    search = min(krylov, filtered, key=lambda one: one.seconds)
    if search.seconds >= direct:
        return None
    patience, apply = PATIENCE * direct / search.step_seconds, partial(backend.matmul, matrix)
    with backend.dense_work(search.block):
        if search is filtered:
            return filtered_eigenpairs(backend, matrix, count, promise, patience)
        pairs = block_krylov(
            backend, apply, order, count, promise, block=search.block, patience=patience
        )
    return pairs if pairs.converged else None
