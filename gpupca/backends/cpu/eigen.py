"""Some eigenvectors of a symmetric matrix, from LAPACK's own steps.

Its drivers either turn back every vector of the tridiagonal form, or find a few by bisection,
which is slow for more than a handful.
"""

import numpy as np
from scipy.linalg import lapack

# With at most one vector in this many, inverse iteration beats divide and conquer.
FEW_VECTORS = 5
FEW_VALUES = 24  # likewise for bisection, against finding every value
LEAST_GAP = 1e-10  # of the norm: among closer values, inverse iteration loses digits
BLOCK = 64
PANEL = 8  # columns reduced at a time: LAPACK's usual 32 are slower, by a quarter at order 128


def partial_eigh(matrix: np.ndarray, count: int | float) -> tuple[np.ndarray, np.ndarray] | None:
    """As `Backend.eigh`, or None where a driver should do it."""
    order = len(matrix)
    # Near the ends of float64's range these steps need the scaling that a driver would do.
    if not 1e-100 < matrix.diagonal().max() < 1e100:
        return None
    reflectors, diagonal, beside, factors, _ = lapack.dsytrd(matrix.T, 1, PANEL * order)
    few = isinstance(count, int) and FEW_VECTORS * count <= order
    found = _by_inverse_iteration(diagonal, beside, int(count)) if few else None
    values, vectors, failed = found or lapack.dstevd(diagonal, beside)
    if failed:
        return None
    values, vectors = values[::-1], vectors[:, ::-1]
    if isinstance(count, float):
        # One spare, in case the caller's sums round the other way.
        count = int((values.cumsum() <= count * diagonal.sum()).sum()) + 2
    vectors = vectors[:, :count]
    space = BLOCK * (count + BLOCK + 1)
    turned = lapack.dormqr("L", "N", reflectors[1:, :-1], factors, vectors[1:], space)[0]
    return values, np.concatenate([vectors[:1], turned])


def _by_inverse_iteration(
    diagonal: np.ndarray, beside: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, int] | None:
    """The last `count` vectors, and more values. None unless their values stand apart."""
    order = len(diagonal)
    if FEW_VALUES * (count + 1) <= order:
        found, values, *_, failed = lapack.dstebz(
            diagonal, beside, 2, 0, 0, order - count, order, 0, "E"
        )
        values, failed = values[: count + 1], failed or found != count + 1
    else:
        values, failed = lapack.dsterf(diagonal, beside)
    gaps = values[-count:] - values[-count - 1 : -1]
    if failed or gaps.min() <= LEAST_GAP * max(values[-1], -diagonal.min()):
        return None
    blocks, ends = np.ones(order, np.int32), np.full(order, order, np.int32)
    vectors, failed = lapack.dstein(diagonal, beside, values[-count:], blocks, ends)
    return None if failed else (values, vectors, 0)
