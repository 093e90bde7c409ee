"""Reading raw values as B: centring, scaling and weighting on the way into the cache."""

from typing import Any, NamedTuple

import numpy as np
from gpupca.kernels.simd import (
    helper,
    inlined,
    keep_first,
    kernel,
    load_first,
    prefetch,
    store,
    width,
)

CACHE_LINE = 64


class Piece(NamedTuple):
    """Some rows of B, still raw. Memory holds them as lines of cells, either rows or columns."""

    values: np.ndarray  # flat and read-only, so that every layout has the same numba type
    stride: int  # from one line to the next
    rows: int
    columns: int
    row_major: bool
    lines_are_samples: bool
    high: np.ndarray  # these three by feature, in the type of the arithmetic
    low: np.ndarray
    factor: np.ndarray
    root_weights: np.ndarray  # by sample, or empty


@inlined
def _centred(piece: Piece, line: int, cell: int, count: int) -> Any:
    high, weights = piece.high, piece.root_weights
    x = load_first(piece.values, line * piece.stride + cell, count, high)
    if piece.lines_are_samples:
        x = (x - load_first(high, cell, count, high)) - load_first(piece.low, cell, count, high)
        x = x * load_first(piece.factor, cell, count, high)
        return x * weights[np.uintp(line)] if len(weights) else x
    feature = np.uintp(line)
    x = keep_first(((x - high[feature]) - piece.low[feature]) * piece.factor[feature], count)
    return x * load_first(weights, cell, count, high) if len(weights) else x


@helper
def centre_window(
    piece: Piece, window: tuple[int, ...], out: np.ndarray, line_step: int, vector_step: int
) -> None:
    """Write the window (row, rows, column, columns) of B, each line padded to whole vectors."""
    line, lines, cell, cells = _by_lines(piece, window)
    lanes = width(out)
    whole, rest = cells // lanes, cells % lanes
    for i in range(lines):
        at = i * line_step
        for j in range(whole):
            store(out, at + j * vector_step, _centred(piece, line + i, cell + j * lanes, lanes))
        if rest:
            last = _centred(piece, line + i, cell + whole * lanes, rest)
            store(out, at + whole * vector_step, last)


@inlined
def _by_lines(piece: Piece, window: tuple[int, ...]) -> tuple[int, ...]:
    row, rows, column, columns = window
    return (row, rows, column, columns) if piece.row_major else (column, columns, row, rows)


@inlined
def window_at(piece: Piece, row: int, rows: int, column: int, columns: int) -> tuple[int, ...]:
    """The part of a window that lies in the piece."""
    return row, min(rows, piece.rows - row), column, min(columns, piece.columns - column)


@inlined
def window_after(piece: Piece, row: int, rows: int, column: int, columns: int) -> tuple[int, ...]:
    """The next window in reading order."""
    if column + columns < piece.columns:
        return window_at(piece, row, rows, column + columns, columns)
    return window_at(piece, row + rows, rows, 0, columns)


@inlined
def fetch_part(piece: Piece, window: tuple[int, ...], part: int, parts: int) -> None:
    """Prefetch a share of a window, so that memory is read while the products run."""
    line, lines, cell, cells = _by_lines(piece, window)
    each = (lines + parts - 1) // parts
    step = CACHE_LINE // piece.values.itemsize
    for i in range(line + part * each, line + min(lines, (part + 1) * each)):
        for j in range(cell, cell + cells, step):
            prefetch(piece.values, i * piece.stride + j)


@kernel
def centre(piece: Piece, out: np.ndarray) -> None:
    """The whole piece, in its own order. `out` needs one vector to spare."""
    cells = piece.columns if piece.row_major else piece.rows
    centre_window(piece, (0, piece.rows, 0, piece.columns), out, cells, width(out))
