"""The mean and the scatter of each member of a batch, in float64 and in one read.

Each panel of rows is centred on its own mean. One more row then joins it to the panels before
(Chan, Golub and LeVeque, 1979), so nothing cancels however far the data lies from zero.
"""

from typing import NamedTuple

import numpy as np
from gpupca.kernels.jit import Strided, helper, kernel
from gpupca.kernels.lockstep import LANES, divide, filled, get, put, read, root, where, write

ROWS = 64
PITCH = ROWS + 1
TILE = 4  # the panel's columns are padded with zeros to a multiple of this


class Space(NamedTuple):
    """A thread's own vectors."""

    panel: np.ndarray  # column after column
    total: np.ndarray
    roots: np.ndarray  # of the panel's weights
    origin: np.ndarray
    sums: np.ndarray
    offset: np.ndarray  # from the origin to the mean so far


@kernel
def moments(
    values: Strided,
    weights: Strided,
    centred: float,
    mean: Strided,
    scatter: Strided,
    space: Space,
) -> None:
    """`mean` comes holding a row of each member, or zeros if `centred` is 0 and not 1."""
    members, n, d = values.shape
    side, zero = (d + TILE - 1) // TILE * TILE, filled(0.0)
    panel, roots, sums, offset = space.panel, space.roots, space.sums, space.offset
    for first in range(0, members, LANES):
        for cell in range(side * side):
            put(space.total, cell, zero)
        for j in range(d):
            put(space.origin, j, read(mean, first, 0, j))
            put(offset, j, zero)
            put(sums, j, zero)
        before = zero
        for top in range(0, n, ROWS):
            rows, weight = min(ROWS, n - top), zero
            for i in range(rows):
                own = read(weights, first, top + i, 0)
                put(roots, i, root(own))
                weight = weight + own
                for j in range(d):
                    x = where(own, read(values, first, top + i, j) - get(space.origin, j), zero)
                    put(panel, j * PITCH + i, x)
                    put(sums, j, get(sums, j) + x * own)
            proportion = divide(weight, before + weight)
            joining, before = root(before * proportion), before + weight
            for j in range(d):
                middle = divide(get(sums, j), weight) * centred
                for i in range(rows):
                    put(panel, j * PITCH + i, (get(panel, j * PITCH + i) - middle) * get(roots, i))
                step = middle - get(offset, j)
                put(panel, j * PITCH + rows, step * joining)
                put(offset, j, get(offset, j) + step * proportion)
                put(sums, j, zero)
            _add_products(space, side, rows + 1)
        for j in range(d):
            write(mean, first, 0, j, get(space.origin, j) + get(offset, j))
            for k in range(d):
                write(scatter, first, j, k, get(space.total, max(j, k) * side + min(j, k)))


@helper
def _add_products(space: Space, side: int, rows: int) -> None:
    """The lower triangle, in tiles of four columns by two."""
    panel, total = space.panel, space.total
    for j in range(0, side, TILE):
        for k in range(0, j + TILE, 2):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = filled(0.0)
            for i in range(rows):
                a, b = get(panel, k * PITCH + i), get(panel, (k + 1) * PITCH + i)
                x = get(panel, j * PITCH + i)
                a0, b0 = a0 + x * a, b0 + x * b
                x = get(panel, (j + 1) * PITCH + i)
                a1, b1 = a1 + x * a, b1 + x * b
                x = get(panel, (j + 2) * PITCH + i)
                a2, b2 = a2 + x * a, b2 + x * b
                x = get(panel, (j + 3) * PITCH + i)
                a3, b3 = a3 + x * a, b3 + x * b
            at = j * side + k
            for a, b in ((a0, b0), (a1, b1), (a2, b2), (a3, b3)):
                put(total, at, get(total, at) + a)
                put(total, at + 1, get(total, at + 1) + b)
                at += side
