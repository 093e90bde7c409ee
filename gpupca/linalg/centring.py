"""Column means and scales, and the errors for values that a pass cannot use."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Backend
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.sources.views import RowSubset

# True for the standard deviation; a spread for each column, where 0 falls back to that; or
# "binomial" for the standard deviation that a genotype's mean implies, if the data is centred.
Scale = bool | np.ndarray | Literal["binomial"]

# Beyond this ratio of squares about the origin to squares about the mean, measure again.
CANCELLATION_LIMIT = 100.0
# Variances, and the sums of them that solvers form, must stay clear of float64's limits.
SMALLEST_VARIANCE, LARGEST_VARIANCE = 1e-280, 1e280


MISSING_REMEDY = (
    'PCA(missing="mean") counts each as its column\'s mean, and ProbabilisticPCA estimates them. '
    "Or drop those rows."
)


@dataclass(frozen=True)
class Columns:
    data: Centred  # centred, scaled and weighted
    weight: float
    mean: np.ndarray
    variance: np.ndarray  # in the input's units
    scale: np.ndarray | None
    cancelled: bool  # the origin was so far from the mean that the variances lost digits

    @property
    def scaled_variance(self) -> np.ndarray:
        return self.variance if self.scale is None else self.variance / self.scale**2

    def recentred(self) -> Centred:
        """The unscaled data about the mean, ready to be measured again."""
        return replace(self.data, origin=self.mean, offset=None, factor=None)


def centres_implicitly(data: Centred, total_variance: float, dtype: np.dtype) -> bool:
    """Whether sparse products may subtract the mean afterwards and still keep the promise."""
    if data.source.stored is None:
        return False
    if data.origin is None:
        return True
    mean = data.origin if data.factor is None else data.origin * data.factor
    return is_near_zero(mean, total_variance, dtype)


def is_near_zero(mean: np.ndarray, total_variance: float, dtype: np.dtype) -> bool:
    """Whether float64 has the digits to spare that subtracting `mean` after a product costs."""
    # Not BLAS, whose threads would go on spinning through the pass that follows.
    return bool(np.square(mean).sum() <= (1e12 if dtype == FLOAT32 else 1e2) * total_variance)


def first_guess(
    backend: Backend, source: Source, center: bool, weights: np.ndarray | None
) -> Centred:
    """About a point near the mean, which equals a constant column's value exactly."""

    def of_part(backend: Backend, part: Source, rows: slice) -> np.ndarray:
        return _sample_mean(backend, part, None if weights is None else weights[rows])

    origin = source.fill if center else None
    if center and origin is None:
        origin = backend.on_part(source, 0 if weights is None else int(weights.argmax()), of_part)
    return Centred(source, origin, root_weights=None if weights is None else np.sqrt(weights))


@np.errstate(invalid="ignore", over="ignore")
def _sample_mean(backend: Backend, source: Source, weights: np.ndarray | None) -> np.ndarray:
    rows = source.sample_rows()
    sample = backend.to_host(source.read(rows)).astype(np.float64)
    if weights is None:
        anchor = sample[0].copy()
        sample -= anchor
        return anchor + np.add.reduce(sample) / len(sample)
    heaviest = int(weights.argmax())
    anchor = backend.to_host(source.read(slice(heaviest, heaviest + 1)))[0].astype(np.float64)
    sample -= anchor
    shares = weights[rows] / (weights[rows].sum() + weights[heaviest])
    return anchor + np.einsum("i,ij->j", shares, sample)


def total_weight(source: Source, weights: np.ndarray | None) -> float:
    return float(source.shape[0] if weights is None else weights.sum())


def columns_from_sums(
    data: Centred, sums: np.ndarray, squares: np.ndarray, weight: float, scale: Scale
) -> Columns:
    """Read a pass over unscaled `data`. Data without an origin is not centred."""
    if data.origin is None:
        mean, offset, centred = np.zeros_like(sums), None, squares
    else:
        offset = sums / weight
        mean, centred = data.origin + offset, np.maximum(squares - sums * offset, 0)
    variance = centred / (weight - 1)
    divisor = None
    if isinstance(scale, str):
        divisor = _binomial_std(data.source, mean)
    elif scale is not False:
        divisor = np.where(variance > 0, np.sqrt(variance), 1.0)
        if scale is not True:
            divisor = np.where(scale > 0, scale, divisor)
    factor = None if divisor is None else 1 / divisor
    cancelled = bool(np.count_nonzero(squares > CANCELLATION_LIMIT * centred))
    data = Centred(data.source, data.origin, offset, factor, data.root_weights, variance=variance)
    return Columns(data, weight, mean, variance, divisor, cancelled)


def _binomial_std(source: Source, mean: np.ndarray) -> np.ndarray:
    outside = np.abs(mean - 1) > 1 + 1e-6
    if outside.any():
        column = int(outside.argmax())
        raise ValueError(
            f"scale='binomial' takes allele counts from 0 to 2, but {source.column_name(column)} "
            f"has a mean of {mean[column]:g}. Set missing calls to NaN, or use scale=True."
        )
    variance = mean * (1 - mean / 2)
    return np.sqrt(np.where(variance > 1e-12, variance, 1.0))


def measure_columns(
    backend: Backend,
    source: Source,
    *,
    center: bool = True,
    scale: Scale = False,
    weights: np.ndarray | None = None,
) -> Columns:
    """Validate the values and measure each column in float64, nearly always in one pass."""
    data = first_guess(backend, source, center, weights)
    for _ in range(2):
        sums, squares = backend.column_sums(data)
        check_range(backend, data, squares, each=scale is not False)
        columns = columns_from_sums(data, sums, squares, total_weight(source, weights), scale)
        if not columns.cancelled:
            break
        data = columns.recentred()
    return columns


def without_weightless_gaps(backend: Backend, source: Source, weights: np.ndarray | None) -> Source:
    """The source, in which rows of weight 0 are repeats of another if any of them is not finite."""
    if weights is None or weights.all() or not weights.any():
        return source
    if np.isfinite(backend.column_sums(Centred(RowSubset(source, weights == 0)))[1]).all():
        return source
    return RowSubset(source, np.where(weights > 0, np.arange(len(weights)), weights.argmax()))


def check_range(backend: Backend, data: Centred, squares: np.ndarray, each: bool = False) -> None:
    """Refuse data whose float64 `squares` are not finite, or too extreme to work with.

    Tiny columns matter only where all are tiny, or where `each` is to be scaled up.
    """
    source, largest = data.source, squares.max()
    if not largest < LARGEST_VARIANCE:
        refuse_non_finite(backend, source)
        name = source.column_name(int(np.argmin(squares < LARGEST_VARIANCE)))
        raise ValueError(
            f"The values in {name} are too large: their variance is beyond what float64 can "
            "work with. Divide the data by a constant first."
        )
    if (squares.min() if each else largest) < SMALLEST_VARIANCE:
        xp = backend.xp
        sizes = backend.fold(data, lambda block, _: xp.abs(block, out=block).sum(axis=0), FLOAT64)
        lost = (squares < SMALLEST_VARIANCE) & (backend.to_host(sizes) > 0)
        if lost.any():
            raise ValueError(
                f"The values in {source.column_name(int(lost.argmax()))} are too small: their "
                "variance is beyond what float64 can work with. Multiply the data by a "
                "constant first."
            )


def refuse_non_finite(backend: Backend, source: Source) -> None:
    """Raise an error that names the first column with a NaN or an infinity, if there is one."""
    xp = backend.xp

    def count(block: Array, _: slice) -> tuple[Array, Array]:
        return xp.isnan(block).sum(axis=0), xp.isinf(block).sum(axis=0)

    nans, infinities = map(backend.to_host, backend.fold(Centred(source), count, FLOAT64))
    for counts, kind, remedy in (
        (nans, "NaN", MISSING_REMEDY),
        (infinities, "infinity", "Drop those rows or replace the values."),
    ):
        if counts.any():
            raise ValueError(
                f"Input X contains {kind} in {source.column_name(int((counts > 0).argmax()))} "
                f"({int(counts.sum()):,} of all cells). {remedy}"
            )
