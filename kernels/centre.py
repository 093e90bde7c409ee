"""Reading raw values as B: centring, scaling and weighting on the way into the cache."""

from typing import Any, NamedTuple

import numpy as np
from gpupca.kernels.jit import helper, inlined, kernel
from gpupca.kernels.simd import load_first, prefetch, store, width


class Piece(NamedTuple):
    """Some rows of B, still raw: a cell of B is ((x − high)·factor − low)·root_weight."""

    values: np.ndarray  # flat, so that every layout has the same numba type
    stride: int  # from one line of memory to the next
    rows: int
    columns: int
    row_major: bool  # whether those lines are rows
    transposed: bool  # whether the rows are features
    high: np.ndarray  # these three by feature, in the type of the arithmetic
    low: np.ndarray
    factor: np.ndarray
    root_weights: np.ndarray  # by sample, or one vector of ones
    weight_step: int  # 1, or 0 for the ones


@inlined
def cell_terms(piece: Piece, cells_are_features: bool, cell: int, count: int) -> tuple[Any, ...]:
    """What all lines share at these cells. Zero factors clear the lanes beyond `count`."""
    like = piece.high
    if cells_are_features:
        high, low = load_first(like, cell, count, like), load_first(piece.low, cell, count, like)
        return high, low, load_first(piece.factor, cell, count, like)
    weights = load_first(piece.root_weights, cell * piece.weight_step, count, like)
    return weights, weights, weights


@inlined
def root_weight(piece: Piece, sample: int) -> float:
    return piece.root_weights[np.uintp(sample * piece.weight_step)]


@inlined
def centred(
    piece: Piece, cells_are_features: bool, terms: tuple[Any, ...], line: int, x: Any
) -> Any:
    high, low, factor = terms
    if cells_are_features:
        return ((x - high) * factor - low) * root_weight(piece, line)
    feature = np.uintp(line)
    return ((x - piece.high[feature]) * piece.factor[feature] - piece.low[feature]) * factor


@inlined
def is_solid(piece: Piece) -> bool:
    """Whether the rows follow each other without gaps, so that one address can prefetch them."""
    return piece.row_major and piece.stride == piece.columns


@inlined
def window_at(piece: Piece, row: int, rows: int, column: int, columns: int) -> tuple[int, ...]:
    """The part of a window that lies in the piece."""
    return row, min(rows, piece.rows - row), column, min(columns, piece.columns - column)


@inlined
def _centre_lines(
    piece: Piece, cells_are_features: bool, window: tuple[int, ...], out: np.ndarray, step: int
) -> None:
    line, lines, cell, cells = window
    lanes = width(out)
    ahead = max(16, 1024 // cells) * piece.stride
    for first in range(0, lines, 4):
        # Last vector first: where it runs over the end of a line, the next line overwrites it.
        whole = cells // lanes * lanes
        if whole < cells:
            terms = cell_terms(piece, cells_are_features, cell + whole, cells - whole)
            for i in range(first, min(first + 4, lines)):
                x = load_first(
                    piece.values, (line + i) * piece.stride + cell + whole, cells - whole, out
                )
                store(out, i * step + whole, centred(piece, cells_are_features, terms, line + i, x))
        for j in range(0, whole, lanes):
            terms = cell_terms(piece, cells_are_features, cell + j, lanes)
            for next_ in range(4):
                i = min(first + next_, lines - 1)
                at = (line + i) * piece.stride + cell + j
                prefetch(piece.values, at + ahead)
                x = load_first(piece.values, at, lanes, out)
                store(out, i * step + j, centred(piece, cells_are_features, terms, line + i, x))


@helper
def centre_window(piece: Piece, window: tuple[int, ...], out: np.ndarray, step: int) -> None:
    """Write the window (row, rows, column, columns) of B in its own order, lines `step` apart."""
    row, rows, column, columns = window
    by_lines = window if piece.row_major else (column, columns, row, rows)
    # A constant argument gives each case a loop of its own.
    if piece.row_major != piece.transposed:
        _centre_lines(piece, np.bool_(True), by_lines, out, step)
    else:
        _centre_lines(piece, np.bool_(False), by_lines, out, step)


@kernel
def centre(piece: Piece, out: np.ndarray) -> None:
    """The whole piece. `out` needs one vector to spare."""
    cells = piece.columns if piece.row_major else piece.rows
    centre_window(piece, (0, piece.rows, 0, piece.columns), out, cells)
