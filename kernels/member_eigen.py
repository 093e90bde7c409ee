"""The eigenpairs of a batch of symmetric matrices: Householder's reduction, then implicit QL.

Every branch of the scalar algorithm is a choice between lanes here, and a lane that has finished
is rotated by exactly nothing. So a member's result does not depend on its neighbours.
"""

from typing import NamedTuple

import numpy as np
from gpupca.kernels.jit import Strided, helper, kernel
from gpupca.kernels.lockstep import (
    LANES,
    divide,
    filled,
    get,
    put,
    read,
    root,
    unless_under,
    where,
    with_sign,
)
from gpupca.kernels.simd import is_zero, maximum

NEGLIGIBLE = 2.0**-53  # of the largest cell
SWEEPS_EACH = 30


class Space(NamedTuple):
    """A thread's own vectors."""

    matrix: np.ndarray  # the upper triangle, and then the reflectors
    axes: np.ndarray  # rows
    diagonal: np.ndarray
    beside: np.ndarray  # the cells next to the diagonal
    gains: np.ndarray  # 2 / vᵀv of each reflector
    image: np.ndarray
    order: int


@kernel
def eigenpairs(
    matrices: Strided, tie: float, values: np.ndarray, vectors: np.ndarray, space: Space
) -> None:
    """The largest values, descending, and their vectors as rows. NaN if QL does not converge.

    The first cell within the ratio `tie` of a vector's largest is positive.
    """
    (members, count), m = values.shape, space.order
    for first in range(0, members, LANES):
        size = filled(0.0)
        for i in range(m):
            size = maximum(size, read(matrices, first, i, i))
        unit = divide(filled(1.0), size)
        for i in range(m):
            for j in range(i, m):
                put(space.matrix, i * m + j, read(matrices, first, i, j) * unit)
        _tridiagonalise(space)
        _multiply_reflectors(space)
        if not _diagonalise(space):
            size = filled(np.nan)
        _orient(space, tie)
        put(space.image, 0, size)
        for lane in range(min(LANES, members - first)):
            for place in range(count):
                best, largest = 0, -np.inf
                for i in range(m):
                    value = space.diagonal[i * LANES + lane]
                    best, largest = i if value > largest else best, max(largest, value)
                space.diagonal[best * LANES + lane] = -np.inf
                values[first + lane, place] = max(largest, 0.0) * space.image[lane]
                for j in range(m):
                    vectors[first + lane, place, j] = space.axes[(best * m + j) * LANES + lane]


@helper
def _tridiagonalise(space: Space) -> None:
    a, image, m, zero = space.matrix, space.image, space.order, filled(0.0)
    for step in range(m - 1):
        v, squares = step * m, zero
        for j in range(step + 1, m):
            squares = squares + get(a, v + j) * get(a, v + j)
            put(image, j, zero)
        head = get(a, v + step + 1)
        length = with_sign(unless_under(root(squares), filled(NEGLIGIBLE)), head)
        gain = divide(filled(1.0), length * (length + head))
        put(a, v + step + 1, head + length)
        put(space.gains, step, gain)
        put(space.beside, step, zero - length)
        along = zero
        for i in range(step + 1, m):
            own = get(a, v + i)
            total = get(image, i) + get(a, i * m + i) * own
            for j in range(i + 1, m):
                cell = get(a, i * m + j)
                total = total + cell * get(a, v + j)
                put(image, j, get(image, j) + cell * own)
            put(image, i, total * gain)
            along = along + total * gain * own
        for i in range(step + 1, m):
            put(image, i, get(image, i) - along * gain * 0.5 * get(a, v + i))
        for i in range(step + 1, m):
            own, other = get(a, v + i), get(image, i)
            for j in range(i, m):
                put(a, i * m + j, get(a, i * m + j) - own * get(image, j) - other * get(a, v + j))
    for i in range(m):
        put(space.diagonal, i, get(a, i * m + i))


@helper
def _multiply_reflectors(space: Space) -> None:
    a, axes, m = space.matrix, space.axes, space.order
    for cell in range(m * m):
        put(axes, cell, filled(0.0))
    for i in range(m):
        put(axes, i * m + i, filled(1.0))
    for step in range(m - 2, -1, -1):
        for i in range(step + 1, m):
            along = filled(0.0)
            for j in range(step + 1, m):
                along = along + get(axes, i * m + j) * get(a, step * m + j)
            along = along * get(space.gains, step)
            for j in range(step + 1, m):
                put(axes, i * m + j, get(axes, i * m + j) - along * get(a, step * m + j))


@helper
def _diagonalise(space: Space) -> bool:
    """Each lane takes Wilkinson's shift from its own first block that is not yet diagonal."""
    d, e, axes, m = space.diagonal, space.beside, space.axes, space.order
    zero, one = filled(0.0), filled(1.0)
    for _ in range(SWEEPS_EACH * m):
        top, corner, below, link = m, zero, zero, zero
        for i in range(m - 2, -1, -1):
            cell = unless_under(get(e, i), filled(NEGLIGIBLE))
            put(e, i, cell)
            corner, below = where(cell, get(d, i), corner), where(cell, get(d, i + 1), below)
            link, top = where(cell, cell, link), top if is_zero(cell) else i
        if top == m:
            return True
        half = (below - corner) * 0.5
        shift = corner - divide(
            link * link, half + with_sign(root(half * half + link * link), half)
        )

        # The bulge is chased upwards, and starts anew above each zero. `joined` is the last link.
        joined, sine, cosine, moved, g = zero, one, one, zero, zero
        for i in range(m - 2, top - 1, -1):
            link, g = get(e, i), where(joined, g, get(d, i + 1) - shift)
            f, b = where(joined, sine, one) * link, cosine * link
            length = root(f * f + g * g)
            put(e, i + 1, where(joined, where(link, length, g), zero))
            inverse = divide(one, length)
            sine, cosine, joined = f * inverse, where(link, g * inverse, one), link
            g = get(d, i + 1) - moved
            length = (get(d, i) - g) * sine + cosine * b * 2.0
            moved = sine * length
            put(d, i + 1, g + moved)
            g = cosine * length - b
            for j in range(i * m, i * m + m):
                upper, lower = get(axes, j), get(axes, j + m)
                put(axes, j + m, sine * upper + cosine * lower)
                put(axes, j, cosine * upper - sine * lower)
        put(d, top, get(d, top) - moved)
        put(e, top, where(joined, g, zero))
    return False


@helper
def _orient(space: Space, tie: float) -> None:
    axes, m, one = space.axes, space.order, filled(1.0)
    for start in range(0, m * m, m):
        largest = leading = filled(0.0)
        for j in range(start, start + m):
            largest = maximum(largest, with_sign(get(axes, j), one))
        for j in range(start + m - 1, start - 1, -1):
            cell = unless_under(get(axes, j), largest * (1 - tie))
            leading = where(cell, cell, leading)
        for j in range(start, start + m):
            put(axes, j, get(axes, j) * with_sign(one, leading))
