"""Reduce a batch to d x d numbers that keep the promise whatever they are merged with.

A batch cannot be read again once it is gone, and which of its directions will matter is not yet
known. So its scatter is kept only if the rounding is small in every direction: a bound that
survives summing, weighting and column scaling. Any other batch is reduced by QR.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Backend, Scatter
from gpupca.linalg.centring import check_range
from gpupca.linalg.orthogonal import triangular_factor
from gpupca.linalg.precision import NARROW_ORDER
from gpupca.linalg.rounding import DEVIATIONS
from gpupca.sources.base import working_dtype
from gpupca.sources.centred import Centred

# The share of any direction's variance that rounding may take, well inside the promise.
TOLERANCE = {FLOAT32: 5e-5, FLOAT64: 2e-10}
# A bias this small beside the diagonal is under the float32 promise's absolute floor.
FLOOR = 32 * float(np.finfo(np.float64).eps)
# Dither averages out over rows: with fewer than this it seldom passes the test.
FEWEST_ROWS = {"float32": 0, "int16": 1 << 14, "float16": 1 << 18}


@dataclass(frozen=True)
class Condensed:
    """The scatter about `offset`, as a backend `matrix` or else as host `rows` of a factor."""

    offset: np.ndarray
    matrix: Array | None = None
    rows: tuple[np.ndarray, ...] = ()


def condense(
    backend: Backend, data: Centred, dtype: np.dtype, recentre: float | None = None
) -> Condensed:
    """Keep the promise for `dtype`. `recentre` is the total weight, if the origin is a guess."""
    offset = np.zeros(data.shape[1])
    for arithmetic in (*_quick_arithmetic(backend, data), "float64", "float64"):
        result = backend.scatter(data, arithmetic)
        if arithmetic == "float64":
            check_range(backend, data, result.squares)
        elif not np.isfinite(result.squares).all():
            continue
        matrix, squares = result.matrix, result.squares
        if recentre is not None:
            step = result.sums / recentre
            offset = offset + step
            root = backend.asarray(step * np.sqrt(recentre))
            matrix -= root[:, None] * root
            squares = squares - step * result.sums
            data = replace(data, offset=offset)
        if _is_sound(backend, result, matrix, squares, dtype):
            return Condensed(offset, matrix)
        # Only a poor guess of the mean makes a second float64 pass better than the first.
        if arithmetic == "float64" and (result.squares <= 4 * squares).all():
            break
    if dtype == FLOAT32:
        return Condensed(offset, matrix)
    return Condensed(offset, rows=(backend.to_host(triangular_factor(backend, data)),))


def _quick_arithmetic(backend: Backend, data: Centred) -> tuple[str, ...]:
    """The arithmetic to try before float64, if one is quicker and has a fair chance."""
    (n, d), stored = data.shape, data.source.stored
    rates = backend.hardware().rates
    cost = {"float64": 1 / rates["float64"]}
    if working_dtype(data.source.dtype) == FLOAT32 and n >= 12 * d and d > NARROW_ORDER:
        # Sampling leaves a batch's weakest direction the variance of only this many rows.
        rows = (n**0.5 - d**0.5) ** 2
        names = [name for name, fewest in FEWEST_ROWS.items() if rows >= fewest]
        # Real batches often fail the test, so a try must cost little beside float64.
        cost |= {name: 3 / rates[name] for name in names if name in rates}
    if stored is not None and "sparse" in rates:
        cost["sparse"] = (stored / (n * d)) ** 2 / rates["sparse"]
    quickest = min(cost, key=cost.__getitem__)
    return () if quickest == "float64" else (quickest,)


def _is_sound(
    backend: Backend, result: Scatter, matrix: Array, squares: np.ndarray, dtype: np.dtype
) -> bool:
    """Whether the rounding of `matrix`, with diagonal `squares`, is small along every vector."""
    rounding, live = result.rounding, result.squares > 0
    room = TOLERANCE[dtype] - rounding.relative
    # A column whose squares underflowed still shows in its sum.
    if room <= 0 or result.sums[~live].any() or (squares[live] <= 0).any():
        return False
    dithered = rounding.grain.any()
    if dtype == FLOAT32 and not dithered and (rounding.bias <= FLOOR * squares)[live].all():
        return True
    # The dither's error 2z·√(λ·grain) is at most room·λ/2 + 2z²·grain/room.
    least = rounding.bias / room
    if dithered:
        least = 2 * least + rounding.grain * (2 * DEVIATIONS / room) ** 2
    if (least >= squares)[live].any():
        return False
    margin = matrix.copy()
    index = backend.xp.arange(len(margin))
    margin[index, index] += backend.asarray(np.where(live, -least, 1.0))
    return _is_positive_definite(backend, margin)


def _is_positive_definite(backend: Backend, matrix: Array) -> bool:
    # NumPy raises on failure, while CuPy returns NaN.
    try:
        with backend.dense_work(len(matrix)):
            root = backend.xp.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return bool((root.diagonal() > 0).all())
