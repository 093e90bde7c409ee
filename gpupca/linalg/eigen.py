"""Leading eigenpairs of an explicit matrix, by whichever of LAPACK and Krylov is quicker."""

from functools import partial

import numpy as np

from gpupca.backends.base import Array, Backend
from gpupca.linalg import cost
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.krylov import block_krylov
from gpupca.linalg.promise import Promise

# The part of LAPACK's time that Krylov may still expect to take, and go on.
PATIENCE = 0.5


def leading_eigenpairs(
    backend: Backend, matrix: Array, count: int | float | None, promise: Promise
) -> Eigenpairs:
    """Leading pairs of a positive semidefinite matrix, with `count` as for `Backend.eigh`."""
    order = len(matrix)
    if order >= cost.SMALLEST_KRYLOV_ORDER:
        hardware = backend.hardware()
        if isinstance(count, int):
            product = cost.matrix_product(hardware, order)
            search = cost.krylov_cost(hardware, order, count, promise, product)
            direct = cost.eigh_seconds(hardware, order, count)
            if search.seconds < direct:
                with backend.dense_work(search.block):
                    pairs = block_krylov(
                        backend,
                        partial(backend.matmul, matrix),
                        order,
                        count,
                        promise,
                        block=search.block,
                        patience=PATIENCE * direct / search.step_seconds,
                    )
                if pairs.converged:
                    return pairs
    with backend.dense_work(order):
        values, vectors = backend.eigh(matrix, count)
    return Eigenpairs(np.maximum(values, 0), vectors)
