"""B·V and Bᵀ(B·V) for a few columns V, centring one window of B at a time.

V, the scores and the totals are stored as panels: one vector of columns, row after row.
"""

from typing import NamedTuple

import numpy as np
from gpupca.kernels.centre import Piece, centre_window, fetch_part, window_after, window_at
from gpupca.kernels.simd import add_to, helper, kernel, load, store, widen, width, zeros
from gpupca.kernels.tiles import STRIP, multiply_strip

SIDE = 192  # of a window: a multiple of every strip and vector, and at home in the second cache


class Space(NamedTuple):
    """A lane's own memory."""

    window: np.ndarray  # SIDE + STRIP lines
    tile: np.ndarray
    scores: np.ndarray  # panels of SIDE rows


@helper
def _read(piece: Piece, window: tuple[int, ...], out: np.ndarray) -> tuple[int, int]:
    """Centre a window. Returns the steps from row to row and from column to column."""
    lanes = width(out)
    cells = window[3] if piece.row_major else window[1]
    stride = ((cells + lanes - 1) // lanes | 1) * lanes  # odd, to use all of the cache's sets
    centre_window(piece, window, out, stride, lanes)
    return (stride, 1) if piece.row_major else (1, stride)


@helper
def _score(piece: Piece, top: int, axes: np.ndarray, space: Space) -> None:
    """The scores of the SIDE rows from `top`."""
    tile, scores, lanes = space.tile, space.scores, width(axes)
    panels = len(scores) // (SIDE * lanes)
    for left in range(0, piece.columns, SIDE):
        window = window_at(piece, top, SIDE, left, SIDE)
        down, across = _read(piece, window, space.window)
        coming = window_after(piece, top, SIDE, left, SIDE)
        strips, walk = (window[1] + STRIP - 1) // STRIP, (down, across, window[3])
        for panel in range(panels):
            right = (panel * piece.columns + left) * lanes
            for strip in range(strips):
                fetch_part(piece, coming, panel * strips + strip, panels * strips)
                multiply_strip(tile, 0, space.window, strip * STRIP * down, axes, right, walk)
                for i in range(STRIP):
                    at = (panel * SIDE + strip * STRIP + i) * lanes
                    so_far = load(scores, at) if left else zeros(scores)
                    store(scores, at, so_far + load(tile, i * lanes))


@kernel
def project_rows(piece: Piece, axes: np.ndarray, space: Space, out: np.ndarray) -> bool:
    """Set the C-ordered `out` to B·V. Returns whether it is finite."""
    lanes, count, scores = width(axes), out.shape[1], space.scores
    poison = zeros(scores)  # stays zero unless it meets a NaN or an infinity
    for top in range(0, piece.rows, SIDE):
        _score(piece, top, axes, space)
        for i in range(min(SIDE, piece.rows - top)):
            line, check = out[top + i], zeros(scores)
            for column in range(0, count, lanes):
                values = load(scores, column * SIDE + i * lanes)
                check = check + values * 0
                # A last vector may run on into the next rows, which are written later.
                if (top + i) * count + column + lanes <= out.size:
                    store(line, column, values)
                else:
                    for j in range(count - column):
                        line[column + j] = scores[column * SIDE + i * lanes + j]
            poison = poison + check
    store(space.tile, 0, poison)
    finite = True
    for j in range(lanes):
        finite &= space.tile[j] == 0
    return finite


@kernel
def normal_rows(piece: Piece, axes: np.ndarray, space: Space, totals: np.ndarray) -> None:
    """Add Bᵀ(B·V) to the float64 `totals`."""
    tile, lanes = space.tile, width(axes)
    for top in range(0, piece.rows, SIDE):
        _score(piece, top, axes, space)
        for left in range(0, piece.columns, SIDE):
            window = window_at(piece, top, SIDE, left, SIDE)
            down, across = _read(piece, window, space.window)
            walk = (across, down, window[1])
            for panel in range(len(space.scores) // (SIDE * lanes)):
                right = panel * SIDE * lanes
                for first in range(0, window[3], STRIP):
                    multiply_strip(tile, 0, space.window, first * across, space.scores, right, walk)
                    at = (panel * piece.columns + left + first) * lanes
                    for i in range(min(STRIP, window[3] - first)):
                        add_to(totals, at + i * lanes, widen(load(tile, i * lanes)))
