"""The eigenpairs of a batch of symmetric matrices: Householder's reduction, then implicit QL.

Every branch of the scalar algorithm is a choice between lanes here, and a lane that has finished
is rotated by exactly nothing. So a member's result does not depend on its neighbours. The
rotations are recorded, and then undone on only the eigenvectors that are wanted.
"""

from typing import Any, NamedTuple

import numpy as np
from gpupca.kernels.jit import Strided, helper, inlined, kernel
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
    write,
)
from gpupca.kernels.simd import is_zero, maximum

NEGLIGIBLE = 2.0**-53  # of the largest cell
BLOCK = 4  # eigenvectors that share each load of a rotation


class Space(NamedTuple):
    """A thread's own memory. From `matrix` on, it holds vectors."""

    order: int
    tops: np.ndarray  # the row at which each sweep of rotations ended
    matrix: np.ndarray  # the upper triangle, and then the reflectors
    rotations: np.ndarray  # the cosine and the sine of each, in order
    block: np.ndarray  # BLOCK cells for each row
    diagonal: np.ndarray
    beside: np.ndarray  # the cells next to the diagonal
    gains: np.ndarray  # 2 / vᵀv of each reflector
    image: np.ndarray


@kernel
def eigenpairs(
    matrices: Strided, tie: float, values: np.ndarray, vectors: np.ndarray, space: Space
) -> None:
    """The largest values, descending, and their vectors as rows. NaN if QL runs out of room.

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
        sweeps, used = _diagonalise(space)
        put(space.image, 0, filled(np.nan) if sweeps == len(space.tops) else size)
        for start in range(0, count, BLOCK):
            width = min(BLOCK, count - start)
            for cell in range(BLOCK * m):
                put(space.block, cell, filled(0.0))
            for lane in range(min(LANES, members - first)):
                for place in range(width):
                    best, largest = 0, -np.inf
                    for i in range(m):
                        value = space.diagonal[i * LANES + lane]
                        best, largest = i if value > largest else best, max(largest, value)
                    space.diagonal[best * LANES + lane] = -np.inf
                    space.block[(best * BLOCK + place) * LANES + lane] = 1
                    values[first + lane, start + place] = max(largest, 0.0) * space.image[lane]
            _rotate_back(space, sweeps, used)
            _reflect_back(space)
            for place in range(width):
                sign = _sign(space, place, tie)
                for j in range(m):
                    write(
                        vectors, first, start + place, j, get(space.block, j * BLOCK + place) * sign
                    )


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
def _diagonalise(space: Space) -> tuple[int, int]:
    """Returns the sweeps made, or len(tops) for too many, and the vectors of `rotations` used.

    Each lane takes Wilkinson's shift from its own first block that is not yet diagonal.
    """
    d, e, m, used = space.diagonal, space.beside, space.order, 0
    zero, one = filled(0.0), filled(1.0)
    for sweep in range(len(space.tops)):
        top, corner, below, link = m, zero, zero, zero
        for i in range(m - 2, -1, -1):
            cell = unless_under(get(e, i), filled(NEGLIGIBLE))
            put(e, i, cell)
            corner, below = where(cell, get(d, i), corner), where(cell, get(d, i + 1), below)
            link, top = where(cell, cell, link), top if is_zero(cell) else i
        if top == m:
            return sweep, used
        space.tops[sweep] = top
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
            put(space.rotations, used, cosine)
            put(space.rotations, used + 1, sine)
            used += 2
        put(d, top, get(d, top) - moved)
        put(e, top, where(joined, g, zero))
    return len(space.tops), used


@helper
def _rotate_back(space: Space, sweeps: int, used: int) -> None:
    """Take the block from the diagonal matrix's eigenvectors to the tridiagonal one's."""
    block, last = space.block, BLOCK * (space.order - 1)
    for sweep in range(sweeps - 1, -1, -1):
        top = BLOCK * space.tops[sweep]
        w, x, y, z = _row(block, top)
        for at in range(top, last, BLOCK):
            used -= 2
            turn = get(space.rotations, used), get(space.rotations, used + 1)
            w, x = _rotate(block, at, w, turn), _rotate(block, at + 1, x, turn)
            y, z = _rotate(block, at + 2, y, turn), _rotate(block, at + 3, z, turn)
        _set_row(block, last, w, x, y, z)


@helper
def _reflect_back(space: Space) -> None:
    """Take the block on to the eigenvectors of the matrix itself."""
    block, m = space.block, space.order
    for step in range(m - 2, -1, -1):
        a = b = c = d = filled(0.0)
        for j in range(step + 1, m):
            v, (w, x, y, z) = get(space.matrix, step * m + j), _row(block, j * BLOCK)
            a, b, c, d = a + v * w, b + v * x, c + v * y, d + v * z
        gain = get(space.gains, step)
        a, b, c, d = a * gain, b * gain, c * gain, d * gain
        for j in range(step + 1, m):
            v, (w, x, y, z) = get(space.matrix, step * m + j), _row(block, j * BLOCK)
            _set_row(block, j * BLOCK, w - v * a, x - v * b, y - v * c, z - v * d)


@helper
def _sign(space: Space, place: int, tie: float) -> Any:
    largest = leading = filled(0.0)
    for j in range(space.order):
        largest = maximum(largest, with_sign(get(space.block, j * BLOCK + place), filled(1.0)))
    for j in range(space.order - 1, -1, -1):
        cell = unless_under(get(space.block, j * BLOCK + place), largest * (1 - tie))
        leading = where(cell, cell, leading)
    return with_sign(filled(1.0), leading)


@inlined
def _rotate(block: np.ndarray, at: int, upper: Any, turn: tuple[Any, Any]) -> Any:
    """Stores the upper cell of a rotated pair, and returns the lower."""
    (cosine, sine), lower = turn, get(block, at + BLOCK)
    put(block, at, cosine * upper + sine * lower)
    return cosine * lower - sine * upper


@inlined
def _row(block: np.ndarray, at: int) -> tuple[Any, Any, Any, Any]:
    return get(block, at), get(block, at + 1), get(block, at + 2), get(block, at + 3)


@inlined
def _set_row(block: np.ndarray, at: int, w: Any, x: Any, y: Any, z: Any) -> None:
    put(block, at, w)
    put(block, at + 1, x)
    put(block, at + 2, y)
    put(block, at + 3, z)
