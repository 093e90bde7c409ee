"""How far the eigenpairs of a rounded scatter matrix may lie from the exact ones."""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import Array, Backend, Scatter
from gpupca.backends.rounding import Rounding
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.promise import MARGIN, Promise

EIGH_ERROR = 2e-15  # of the largest eigenvalue
# How many standard deviations out the random part of a lone eigenvalue's error is taken. The
# deviation is itself a bound: that of cells which all lie midway between two steps.
DEVIATIONS = 4.4
# These are bounds and not estimates, so they may use nearly all of a tolerance.
ROOM = 0.95
# The variance left out is no part of the promise, but the likelihood needs two digits of it.
TAIL_RTOL = 1e-2


@dataclass(frozen=True)
class Errors:
    """What rounding may do along each of some vectors. The units are the largest eigenvalue."""

    size: np.ndarray  # the sum of squares along the vector, about the pass's origin
    squares: np.ndarray  # what that would be if the columns were uncorrelated
    bias: np.ndarray  # the part of the error that may lean one way
    grain: np.ndarray  # as in `Rounding`
    variance: np.ndarray  # the whole error of an eigenvalue
    residual: np.ndarray


def errors_along(
    backend: Backend,
    scatter: Scatter,
    vectors: Array,
    values: np.ndarray,
    top: float,
    spectrum: np.ndarray | None = None,
) -> Errors:
    """`values` are the vectors' sums of squares; `spectrum`, the known eigenvalues, descending.

    `scatter.matrix` may have been centred after the pass, as long as `squares` and `sums` still
    describe the values that were rounded: `sums` divided by the root of the total weight.
    """
    rounding, ratios = scatter.rounding, np.maximum(values, 0) / top
    profiles = backend.asarray(np.stack([scatter.squares, rounding.bias, rounding.grain]) / top)
    with backend.dense_work(len(profiles)):
        squares, bias, grain = backend.to_host(profiles @ (vectors * vectors))
        size = ratios + backend.to_host(backend.asarray(scatter.sums) @ vectors) ** 2 / top
        shared_bias, shared_grain = _shared(backend, rounding, vectors) / top
    bias, grain = bias + shared_bias + rounding.relative * size, grain + shared_grain
    noise = 2 * np.sqrt(size * grain)
    crowd = 1 if spectrum is None else crowding(ratios, noise, spectrum / top, len(vectors))
    # Within a cluster the noise mixes the pairs, and adds up as the root of their number.
    variance = bias + (DEVIATIONS + np.sqrt(2 * crowd) - np.sqrt(2)) * noise

    # The residual gathers noise from every direction, and its worst from the largest.
    largest = 1 + scatter.sums @ scatter.sums / top
    most_bias, most_grain = (rounding.most() + np.max([rounding.bias, rounding.grain], 1)) / top
    all_grain = rounding.grain.sum() / top + most_grain
    residual = np.sqrt(scatter.squares.sum() / top * grain + size * all_grain)
    residual += (DEVIATIONS - 1) * np.sqrt(largest * grain + size * most_grain)
    residual += np.sqrt(bias * (rounding.relative * largest + most_bias))
    return Errors(size, squares, bias, grain, variance, residual)


def _shared(backend: Backend, rounding: Rounding, vectors: Array) -> np.ndarray:
    """The bias and the grain along each vector, of the errors that columns share."""
    if rounding.shared is None:
        return np.zeros((2, vectors.shape[1]))
    return np.square(backend.to_host(backend.asarray(rounding.shared) @ vectors)).sum(axis=1)


def crowding(ratios: np.ndarray, noise: np.ndarray, spectrum: np.ndarray, order: int) -> np.ndarray:
    """How many eigenvalues lie within the noise of each of `ratios`, itself included."""
    ascending, reach = spectrum[::-1], 2 * DEVIATIONS * noise
    crowd = ascending.searchsorted(ratios + reach) - ascending.searchsorted(ratios - reach)
    if len(spectrum) < order:
        # A cluster that reaches the last known value may go on beyond it.
        open_ended = (crowd >= min(len(ratios), 4)) & (ratios - reach <= ascending[0])
        crowd = np.where(open_ended, order, crowd)
    return np.maximum(crowd, 1)


def tolerances(
    promise: Promise, ratios: np.ndarray, searched: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """What rounding may take of each variance and residual, beside LAPACK's or a search's part."""
    room = ROOM - MARGIN * searched
    variance = room * promise.variance_error(ratios, 1.0) - EIGH_ERROR
    return variance, room * promise.residual(ratios, 1.0)


def doubtful(
    backend: Backend, scatter: Scatter, pairs: Eigenpairs, promise: Promise, tail: float, rest: int
) -> bool:
    """Whether any of the vectors of `pairs` or its value is in doubt, or else `tail`: the sum of
    the `rest` eigenvalues that are left out."""
    values, top = pairs.values[: pairs.vectors.shape[1]], float(pairs.values[0])
    if top == 0:
        return bool(scatter.squares.any())
    if _clear_by_far(scatter, float(values[-1]), top, promise):
        return tail_is_doubtful(scatter.rounding.bias.sum() / top, tail / top, rest, promise)
    errors = errors_along(backend, scatter, pairs.vectors, values, top, pairs.values)
    variance, residual = tolerances(promise, values / top, searched=pairs.steps > 0)
    if (errors.variance > variance).any() or (errors.residual > residual).any():
        return True
    return Outside.of(backend, scatter, pairs).doubtful(promise, tail / top, rest)


@dataclass(frozen=True)
class Outside:
    """The directions beyond the vectors that were found, in the units of `Errors`."""

    count: int
    last: float  # the smallest value found
    largest: float  # of theirs, at most
    bias: float  # the most along any of them
    total_bias: float
    total_grain: float

    @staticmethod
    def of(backend: Backend, scatter: Scatter, pairs: Eigenpairs) -> "Outside":
        (order, count), top, rounding = pairs.vectors.shape, pairs.values[0], scatter.rounding
        last, largest = pairs.values[count - 1] / top, pairs.values[: count + 1][-1] / top
        if count == order:
            return Outside(0, last, 0.0, 0.0, 0.0, 0.0)
        # By column, the part that lies in these directions.
        part = np.maximum(1 - backend.to_host(backend.dots(pairs.vectors, pairs.vectors, 1)), 0)
        # Any level bounds the bias, with what the columns above it have left.
        ranks = np.argsort(-rounding.bias)
        levels, left = rounding.bias[ranks] / top, part[ranks]
        bias = (levels * (1 - left.cumsum()) + (levels * left).cumsum()).min()
        shared = np.maximum(rounding.most() - _shared(backend, rounding, pairs.vectors).sum(1), 0)
        totals = (shared + np.stack([rounding.bias, rounding.grain]) @ part) / top
        bias += shared[0] / top + rounding.relative * largest
        return Outside(order - count, last, largest, bias, *totals)

    def doubtful(self, promise: Promise, tail: float, rest: int) -> bool:
        """Whether one may really be larger than the last one found, or their sum be swamped."""
        hidden = self.largest + self.bias - self.last > tolerances(promise, np.array(self.last))[0]
        return bool(self.count and hidden) or tail_is_doubtful(self.total_bias, tail, rest, promise)


def _clear_by_far(scatter: Scatter, smallest: float, top: float, promise: Promise) -> bool:
    """Whether the worst case over all directions passes, which spares a look at the vectors."""
    rounding = scatter.rounding
    error = rounding.relative * (smallest + scatter.sums @ scatter.sums) + rounding.bias.sum()
    allowed = MARGIN * 2 * promise.deviation_rtol * smallest
    return error + EIGH_ERROR * top < allowed and not np.count_nonzero(rounding.grain)


def tail_is_doubtful(error: float, tail: float, rest: int, promise: Promise) -> bool:
    """Whether `error` swamps `tail`, the sum of `rest` eigenvalues, all as ratios to the first."""
    error, null = error + EIGH_ERROR, promise.null_ratio**2
    # Their mean is not used where it is sure to be null.
    return rest > 0 and error > TAIL_RTOL * tail + null and tail + error > rest * null
