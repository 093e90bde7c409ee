"""Leading eigenpairs of an explicit matrix, by whichever of LAPACK and Krylov is quicker."""

from functools import partial

import numpy as np

from gpupca.backends.base import Array, Backend, Hardware
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.krylov import EXTRA, block_krylov, expected_steps
from gpupca.linalg.promise import Promise

SMALLEST_KRYLOV_ORDER = 384


def krylov_block(
    count: int, seconds_per_vector: float, fixed_seconds: float, least: int = 16
) -> int:
    """Narrow blocks need fewer products in all, wide ones fewer steps: balance the two costs."""
    best = np.sqrt(0.4 * count * fixed_seconds / seconds_per_vector)
    return 8 * round(min(max(best, count * least / 64, least), count + EXTRA) / 8)


def _direct_seconds(hardware: Hardware, order: int, count: int | None = None) -> float:
    share = 1.0 if count is None else min(1.0, hardware.partial_eigh + 2 * count / order)
    return share * (order**3 / hardware.eigh_rate + order * hardware.eigh_latency)


def _krylov_plan(
    hardware: Hardware, order: int, count: int, promise: Promise
) -> tuple[int, float, float]:
    """The block width, the seconds a step, and the seconds in all."""
    per_vector = order * (order + 12 * count) / hardware.rates["float64"]
    fixed = 8 * order**2 / hardware.read_rate + hardware.step_latency
    # The Ritz problems, which grow with the basis, weigh more here than the products do.
    block = krylov_block(count, 5 * per_vector, fixed, least=8)
    step, steps = block * per_vector + fixed, expected_steps(count, block, promise)
    return block, step, steps * step + 2 * _direct_seconds(hardware, int(steps * block))


def eigen_seconds(hardware: Hardware, order: int, count: int | None, promise: Promise) -> float:
    direct = _direct_seconds(hardware, order, count)
    if count is None or order < SMALLEST_KRYLOV_ORDER:
        return direct
    return min(direct, _krylov_plan(hardware, order, count, promise)[2])


def leading_eigenpairs(
    backend: Backend, matrix: Array, count: int | float | None, promise: Promise
) -> Eigenpairs:
    """Leading pairs of a positive semidefinite matrix, with `count` as for `Backend.eigh`."""
    order = len(matrix)
    if isinstance(count, int) and order >= SMALLEST_KRYLOV_ORDER:
        hardware = backend.hardware()
        block, step, seconds = _krylov_plan(hardware, order, count, promise)
        direct = _direct_seconds(hardware, order, count)
        if seconds < direct:
            with backend.dense_work(block):
                pairs = block_krylov(
                    backend,
                    partial(backend.matmul, matrix),
                    order,
                    count,
                    promise,
                    block=block,
                    patience=0.5 * direct / step,
                )
            if pairs.converged:
                return pairs
    with backend.dense_work(order):
        values, vectors = backend.eigh(matrix, count)
    return Eigenpairs(np.maximum(values, 0), vectors)
