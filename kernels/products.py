"""B·V and Bᵀ(B·V) for a few columns V, centring one window of B at a time.

V, the scores and the totals are stored as panels: one vector of columns, row after row.
"""

from typing import NamedTuple

import numpy as np
from gpupca.kernels.centre import Piece, centre_window, is_solid, window_at
from gpupca.kernels.jit import helper, kernel
from gpupca.kernels.simd import add_to, address_of, is_zero, load, store, widen, width, zeros
from gpupca.kernels.target import VECTOR_BYTES
from gpupca.kernels.tiles import STRIP, multiply_rows, multiply_rows_by_half

ROWS = 2 * STRIP
SIDE = 192  # of a square window, which fits the second-level cache; a multiple of ROWS
# The length of a flat window of ROWS rows, which fits the first-level cache. A longer float32
# sum could lose too many digits.
FLAT_VECTORS = 2048 // VECTOR_BYTES
CARRY_WINDOWS = 64  # summed in float32, which would lose digits over very long rows
FLAT_PANELS = 8  # flat windows stream all of V for each ROWS rows, which pays only for a narrow V


class Space(NamedTuple):
    """A thread's own memory."""

    window: np.ndarray  # SIDE + ROWS lines
    tile: np.ndarray
    scores: np.ndarray  # panels of SIDE rows
    carried: np.ndarray  # the same in float64, for the columns of B that are done
    vectors: int  # the columns of V


@helper
def _read(piece: Piece, window: tuple[int, ...], out: np.ndarray) -> tuple[int, int]:
    """Centre a window. Returns the steps from row to row and from column to column."""
    lanes = width(out)
    cells = window[3] if piece.row_major else window[1]
    stride = ((cells + lanes - 1) // lanes | 1) * lanes  # odd, to use all of the cache's sets
    centre_window(piece, window, out, stride)
    return (stride, 1) if piece.row_major else (1, stride)


@helper
def _score(piece: Piece, top: int, axes: np.ndarray, space: Space) -> None:
    """The scores of the SIDE rows from `top`."""
    scores, cells, lanes, d = space.scores, space.window, width(axes), piece.columns
    panels, height, breadth = (space.vectors + lanes - 1) // lanes, SIDE, SIDE
    if piece.row_major and panels <= FLAT_PANELS:
        breadth = min(d, FLAT_VECTORS * lanes)
        height = min(SIDE, FLAT_VECTORS * lanes // breadth * ROWS)
    # Solid rows are prefetched in the order of memory, one band of SIDE rows ahead.
    address = address_of(piece.values, (top + SIDE) * d)
    solid = is_solid(piece) and d <= 8 * FLAT_VECTORS * lanes
    span = CARRY_WINDOWS * breadth
    for left in range(0, d, breadth):
        if left and left % span == 0:
            for i in range(len(scores)):
                space.carried[i] = scores[i] + (space.carried[i] if left > span else 0)
        for row in range(0, min(SIDE, piece.rows - top), height):
            window = window_at(piece, top + row, min(height, SIDE - row), left, breadth)
            down, across = _read(piece, window, cells)
            walk, add = (down, across, window[3]), left % span > 0
            each = ROWS * window[3] * piece.values.itemsize // panels if solid else 0
            for panel in range(panels):
                right = (panel * d + left) * lanes
                for i in range(0, window[1], ROWS):
                    arrays, coming = (scores, cells, axes), (address, each)
                    places = (panel * SIDE + row + i) * lanes, i * down, right
                    if space.vectors - panel * lanes > lanes // 2:
                        multiply_rows(arrays, places, walk, add, coming)
                    else:
                        multiply_rows_by_half(arrays, places, walk, add, coming)
                    address += each
    if d > span:
        for i in range(len(scores)):
            scores[i] += space.carried[i]


@kernel
def project_rows(axes: np.ndarray, space: Space, piece: Piece, out: np.ndarray) -> bool:
    """Set the C-ordered `out` to B·V. Returns whether it is finite."""
    lanes, count, scores = width(axes), out.shape[1], space.scores
    poison = zeros(scores)  # stays zero unless it meets a NaN or an infinity
    for top in range(0, piece.rows, SIDE):
        _score(piece, top, axes, space)
        rows = min(SIDE, piece.rows - top)
        for i in range(rows):
            line, check = out[top + i], zeros(scores)
            for column in range(0, count, lanes):
                values = load(scores, column * SIDE + i * lanes)
                check = check + values * 0
                # A last vector may run on into the next rows, which are written later.
                if i * count + column + lanes <= rows * count:
                    store(line, column, values)
                else:
                    for j in range(count - column):
                        line[column + j] = scores[column * SIDE + i * lanes + j]
            poison = poison + check
    return is_zero(poison)


@kernel
def normal_rows(piece: Piece, axes: np.ndarray, space: Space, totals: np.ndarray) -> None:
    """Add Bᵀ(B·V) to the float64 `totals`."""
    tile, lanes = space.tile, width(axes)
    for top in range(0, piece.rows, SIDE):
        _score(piece, top, axes, space)
        for left in range(0, piece.columns, SIDE):
            window = window_at(piece, top, SIDE, left, SIDE)
            down, across = _read(piece, window, space.window)
            walk, idle = (across, down, window[1]), (address_of(tile, 0), 0)
            for panel in range(len(space.scores) // (SIDE * lanes)):
                right = panel * SIDE * lanes
                for first in range(0, window[3], ROWS):
                    arrays = tile, space.window, space.scores
                    multiply_rows(arrays, (0, first * across, right), walk, False, idle)
                    at = (panel * piece.columns + left + first) * lanes
                    for i in range(min(ROWS, window[3] - first)):
                        add_to(totals, at + i * lanes, widen(load(tile, i * lanes)))
