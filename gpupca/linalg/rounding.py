"""Whether the eigenpairs of a rounded scatter matrix may break the promise."""

import numpy as np

from gpupca.backends.base import Backend, Scatter
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.promise import MARGIN, Promise

EIGH_ERROR = 2e-15  # of the largest eigenvalue
# Up to this order, reading the data takes as long as float64 does, so nothing is rounded.
NARROW_ORDER = 8
DEVIATIONS = 4.0  # how far out the random part of the error is taken
# The variance left out is no part of the promise, but the likelihood needs two digits of it.
TAIL_RTOL = 1e-2


def doubtful(backend: Backend, scatter: Scatter, pairs: Eigenpairs, promise: Promise) -> bool:
    """Whether any of the vectors of `pairs`, or its value, is in doubt.

    `scatter.matrix` may have been centred after the pass, as long as `squares` and `sums` still
    describe the values that were rounded: `sums` divided by the root of the total weight.
    """
    rounding, vectors = scatter.rounding, pairs.vectors
    count = vectors.shape[1]
    values, top = pairs.values[:count], float(pairs.values[0])
    if top == 0:
        return bool(scatter.squares.any())
    if _clear_by_far(scatter, float(values[-1]), top, promise):
        return False
    profiles = backend.asarray(np.stack([rounding.bias, rounding.grain]) / top)
    bias, grain = backend.to_host(profiles @ (vectors * vectors))
    share = values / top
    uncentred = share + backend.to_host(backend.asarray(scatter.sums) @ vectors) ** 2 / top
    noise = 2 * np.sqrt(uncentred * grain)

    # Within a cluster the noise mixes the pairs, and adds up as the root of their number.
    ascending = pairs.values[::-1] / top
    reach = 2 * DEVIATIONS * noise
    crowd = ascending.searchsorted(share + reach) - ascending.searchsorted(share - reach)
    if len(ascending) < len(vectors):
        # A cluster that reaches the last known value may go on beyond it.
        open_ended = (crowd >= min(count, 4)) & (share - reach <= ascending[0])
        crowd = np.where(open_ended, len(vectors), crowd)
    error = rounding.relative * uncentred + bias + EIGH_ERROR
    error += (DEVIATIONS + np.sqrt(2 * crowd)) * noise

    trace = scatter.squares.sum() / top
    residual = np.sqrt(trace * grain + uncentred * rounding.grain.sum() / top)
    residual += rounding.relative * uncentred + np.sqrt(bias * rounding.bias.sum() / top)
    return bool(
        (error > MARGIN * promise.variance_error(share, 1.0)).any()
        or (residual > MARGIN * promise.residual(share, 1.0)).any()
    )


def _clear_by_far(scatter: Scatter, smallest: float, top: float, promise: Promise) -> bool:
    """Whether the worst case over all directions passes, which spares a look at the vectors."""
    rounding = scatter.rounding
    error = rounding.relative * (smallest + scatter.sums @ scatter.sums) + rounding.bias.sum()
    allowed = MARGIN * 2 * promise.deviation_rtol * smallest
    return error + EIGH_ERROR * top < allowed and not np.count_nonzero(rounding.grain)


def tail_is_doubtful(
    scatter: Scatter, tail: float, count: int, top: float, promise: Promise
) -> bool:
    """Whether rounding swamps `tail`, the sum of the `count` eigenvalues left out."""
    error = float(scatter.rounding.bias.sum()) + EIGH_ERROR * top
    null = promise.null_ratio**2 * top
    # Their mean is not used where it is sure to be null.
    return error > TAIL_RTOL * tail + null and tail + error > count * null
