"""Reading raw values as B: centring, scaling and weighting on the way into the cache."""

from typing import Any, NamedTuple

import numpy as np
from gpupca.kernels.jit import helper, inlined, instruction, kernel
from gpupca.kernels.simd import prefetch, read_first, store, width


class Piece(NamedTuple):
    """Some rows of B, still raw: a cell of B is ((x − high)·factor − low)·root_weight."""

    values: np.ndarray  # floats or 8-bit integers; flat, so that strides need no compiling
    stride: int  # from one line of memory to the next
    rows: int
    columns: int
    row_major: bool  # whether those lines are rows
    upright: bool  # whether the rows are samples
    sample_major: bool  # whether the lines are samples
    high: np.ndarray  # these four by feature, in the type of the arithmetic
    low: np.ndarray
    factor: np.ndarray
    gaps: np.ndarray | None  # what a NaN is, once centred and scaled
    missing_code: int | None  # the integer that stands for NaN
    root_weights: np.ndarray  # by sample, or one vector of ones
    weight_step: int  # 1, or 0 for the ones


def as_floats(code: Any, piece: Any, array: Any, raw: Any, like: Any, among: Any = None) -> Any:
    """A vector read from `array`, in the type of the array `like`. `among` masks its lanes."""
    floats = code.convert(raw, like.start.type.pointee, array.dtype.kind == "i")
    if array.dtype.kind == "f" or piece.missing_code is None:
        return floats
    marker = code.splat(code.trunc(piece.missing_code, code.i8), raw.type.count)
    missing = code.icmp_signed("==", raw, marker)
    missing = missing if among is None else code.and_(missing, among)
    return code.select(missing, floats.type(np.nan), floats)


@instruction
def value_at(code: Any, piece: Any, at: Any, like: Any) -> Any:
    raw = code.read(code.at(piece.values.start, at), 1)
    return code.extract_element(as_floats(code, piece, piece.values, raw, like), code.i32(0))


def _by_feature(piece: Any) -> list[Any]:
    arrays = piece.high, piece.low, piece.factor, piece.gaps
    return [array for array in arrays if array is not None]


def _root_weight(code: Any, piece: Any, sample: Any) -> Any:
    return code.load(code.at(piece.root_weights.start, code.mul(sample, piece.weight_step)))


root_weight = instruction(_root_weight)


@instruction
def cell_terms(code: Any, piece: Any, features: bool, cell: Any, count: Any) -> tuple[Any, ...]:
    """What all lines share at these cells, which are `features` or else samples.

    Zero factors clear the lanes beyond `count`.
    """
    arrays = _by_feature(piece) if features else [piece.root_weights]
    at = cell if features else code.mul(cell, piece.weight_step)
    return tuple(read_first(code, array, at, count, array.lanes) for array in arrays)


@instruction
def centred(
    code: Any, piece: Any, features: bool, terms: Any, line: Any, values: Any, at: Any, count: Any
) -> Any:
    """A vector of B from `count` raw values of a line."""
    like = piece.high
    raw = read_first(code, values, at, count, like.lanes)
    x = as_floats(code, piece, values, raw, like, code.first_lanes(count, like.lanes))
    if features:
        weights = code.splat(_root_weight(code, piece, line), like.lanes)
    else:
        weights, cells = terms[0], (code.at(array.start, line) for array in _by_feature(piece))
        terms = [code.splat(code.load(cell), like.lanes) for cell in cells]
    high, low, factor, *gaps = terms
    result = code.multiply_add(code.fsub(x, high), factor, code.fneg(low))
    if gaps:
        result = code.select(code.fcmp_unordered("uno", x, x), gaps[0], result)
    return code.fmul(result, weights, flags=["contract"])


@inlined
def is_solid(piece: Piece) -> bool:
    """Whether the rows follow each other without gaps, so that one address can prefetch them."""
    return piece.row_major and piece.stride == piece.columns


@inlined
def window_at(piece: Piece, row: int, rows: int, column: int, columns: int) -> tuple[int, ...]:
    """The part of a window that lies in the piece."""
    return row, min(rows, piece.rows - row), column, min(columns, piece.columns - column)


@helper
def centre_window(piece: Piece, window: tuple[int, ...], out: np.ndarray, step: int) -> None:
    """Write the window (row, rows, column, columns) of B in its own order, lines `step` apart."""
    if piece.row_major:
        line, lines, cell, cells = window
    else:
        cell, cells, line, lines = window
    values, stride, features, lanes = piece.values, piece.stride, piece.sample_major, width(out)
    ahead, whole = max(16, 1024 // cells) * stride, cells // lanes * lanes
    for first in range(0, lines, 4):
        # Last vector first: where it runs over the end of a line, the next line overwrites it.
        if whole < cells:
            terms = cell_terms(piece, features, cell + whole, cells - whole)
            for i in range(first, min(first + 4, lines)):
                at = (line + i) * stride + cell + whole
                vector = centred(piece, features, terms, line + i, values, at, cells - whole)
                store(out, i * step + whole, vector)
        for j in range(0, whole, lanes):
            terms = cell_terms(piece, features, cell + j, lanes)
            for next_ in range(4):
                i = min(first + next_, lines - 1)
                at = (line + i) * stride + cell + j
                prefetch(values, at + ahead)
                store(
                    out, i * step + j, centred(piece, features, terms, line + i, values, at, lanes)
                )


@kernel
def centre(piece: Piece, out: np.ndarray) -> None:
    """The whole piece. `out` needs one vector to spare."""
    cells = piece.columns if piece.row_major else piece.rows
    centre_window(piece, (0, piece.rows, 0, piece.columns), out, cells)
