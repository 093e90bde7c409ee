"""Blocks of B as panels of floats or of narrow integers, with their column sums.

A panel is one vector wide and DEPTH vectors long. An int32 panel holds two rows of int16 in each
vector, or four of int8. Cells that are whole numbers go in as they are. Other columns are scaled
to norms under √2³¹, so that by Cauchy-Schwarz no sum of products overflows, and dithered. The
scales are guessed from the block before, which usually lets one sweep do everything.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from gpupca.kernels.centre import Piece, cell_terms, centred, root_weight, value_at, window_at
from gpupca.kernels.jit import helper, inlined, instruction, kernel
from gpupca.kernels.simd import (
    add_to,
    inverse,
    is_within,
    load,
    load_beside,
    maximum,
    narrow,
    prefetch,
    square_root,
    store,
    unless_nan,
    widen,
    width,
    zeros,
)
from gpupca.kernels.target import VECTOR_BYTES
from gpupca.kernels.tiles import transpose

# A panel takes half of the first-level cache. Deeper float32 sums would lose too many digits.
DEPTH = min(256, (16 << 10) // VECTOR_BYTES)
BREADTH = 256  # the columns of a sweep
UNIT = 8  # the rows that are added up before float64 takes over
NOISE_PERIOD = 1 << 12
PIVOTS = 4  # as in backends/base.py
# A linear congruential generator picks each unit's place in the noise.
MULTIPLIER, INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
# The squares of the largest norm and the largest cell. Both leave room for the dither.
NORM_SQUARED, CELL_SQUARED = 46300.0**2, 32760.0**2
# A guessed scale aims at this share of the range, and is kept unless it fills less than the next.
AIMED_FILL, LEAST_FILL = 0.82, 0.6
# Squares that underflow in float32 go missing from a norm. They add up to less than this.
LOST_SQUARES = 2 * DEPTH * float(np.finfo(np.float32).tiny)
MAGIC = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits of a float32
SUMS, SQUARES, BIAS, GRAIN = range(4)


class Packed(NamedTuple):
    """Blocks of rows, one after another."""

    panels: np.ndarray | None  # None to measure the columns and keep nothing
    steps: np.ndarray  # by block and column: the value of one unit in the panels


class Space(NamedTuple):
    """A thread's memory. Arrays by column are padded to whole vectors."""

    totals: np.ndarray  # SUMS, SQUARES, BIAS and GRAIN of each column
    scales: np.ndarray  # by column
    sums: np.ndarray  # these three for the columns of one sweep
    squares: np.ndarray
    # With dither, the largest sum of squares in a unit, which bounds the largest cell. With whole
    # numbers, the sum of squares of what rounding took off.
    checks: np.ndarray
    turned: np.ndarray  # raw values as floats: a block's rows, one vector wide
    tile: np.ndarray
    noise: np.ndarray  # NOISE_PERIOD values in (−½, ½), and a unit's worth again
    # If conditioned, each cell loses Σ lead·slope: `leads` by the piece's row and then by pivot,
    # and `slopes` by pivot and then by column.
    leads: np.ndarray
    slopes: np.ndarray
    height: int  # the rows of a block
    dithered: bool
    conditioned: bool
    whole: bool  # whether the cells are taken for whole numbers ...
    quads: bool  # ... and fit in int8
    counts: bool  # whether NaN counts as 0, and SQUARES sums the weights of the other cells


@instruction
def _put(code: Any, space: Any, panels: Any, at: Any, row: Any, pair: Any, dither: Any) -> None:
    """Store two rows in the panel at `at`. `dither` is their scale and their place in the noise."""
    if panels is None:
        return
    lanes, panel = panels.lanes, code.at(panels.start, at)
    if panels.dtype.kind == "f":
        for i, vector in enumerate(pair):
            code.write(code.at(code.at(panel, code.times(row, lanes)), i * lanes), vector)
        return
    if space.dithered:
        scale, noise = dither[0], code.at(space.noise.start, dither[1])
        shifts = (code.read(code.at(noise, i), lanes) for i in (0, lanes))
        pair = [code.multiply_add(x, scale, next(shifts)) for x in pair]
    whole, bits = code.vector(code.i32, lanes), 8 if space.quads else 16
    low, high = (code.bitcast(code.fadd(x, x.type(MAGIC)), whole) for x in pair)
    both = code.or_(code.and_(low, whole((1 << bits) - 1)), code.shl(high, whole(bits)))
    address = code.at(panel, code.times(code.udiv(row, code.i64(32 // bits)), lanes))
    if space.quads:
        joined = code.or_(code.read(address, lanes), code.shl(both, whole(16)))
        is_second = code.trunc(code.lshr(row, code.i64(1)), code.i1)
        both = code.select(is_second, joined, code.and_(both, whole(0xFFFF)))
    code.write(address, both)


@instruction
def _fraction(code: Any, x: Any) -> Any:
    """Its distance from the nearest whole number."""
    return code.fsub(x, code.fsub(code.fadd(x, x.type(MAGIC)), x.type(MAGIC)))


class _Sweep(NamedTuple):
    """A window of a piece, with its raw values in row-major order."""

    values: np.ndarray
    start: int
    stride: int
    ahead: int  # how far on to prefetch
    window: tuple[int, ...]
    column: int  # of B
    panel: int  # where the first panel goes


@inlined
def _sweep_unit(
    piece: Piece, sweep: _Sweep, unit: tuple[int, ...], space: Space, panels: np.ndarray
) -> None:
    values, start, stride, ahead, window, column, panel = sweep
    first, rows, j, count, draw = unit
    upright, zero = piece.upright, zeros(piece.high)
    terms, scale = cell_terms(piece, upright, window[2] + j, count), load(space.scales, column + j)
    total = square = check = zero
    for i in range(first, first + rows, 2):
        row, at, both = window[0] + i, start + i * stride + j, i + 1 < first + rows
        prefetch(values, at + ahead)
        prefetch(values, at + ahead + stride)
        a = centred(piece, upright, terms, row, values, at, count)
        b = centred(piece, upright, terms, row + 1, values, at + stride, count) if both else zero
        if space.conditioned:
            for pivot in range(PIVOTS):
                slope = load(space.slopes, pivot * len(space.scales) + column + j)
                a = a - slope * space.leads[np.uintp(row * PIVOTS + pivot)]
                b = b - slope * space.leads[np.uintp((row + both) * PIVOTS + pivot)]
            b = b if both else zero
        if piece.upright or space.quads:
            roots = root_weight(piece, row), root_weight(piece, row + both)
            if space.counts:
                square = square + unless_nan(a, zero + roots[0] * roots[0])
                square = square + unless_nan(b, zero + roots[1] * roots[1] * both)
                a, b = unless_nan(a, a), unless_nan(b, b)
            total = total + (a * roots[0] + b * roots[1])
        if not space.counts:
            square = square + a * a + b * b
        if space.whole:
            check = check + _fraction(a) * _fraction(a) + _fraction(b) * _fraction(b)
        dither = scale, draw + (i - first) * width(piece.high)
        _put(space, panels, panel + j * DEPTH, i, (a, b), dither)
    add_to(space.sums, j, widen(total))
    add_to(space.squares, j, widen(square))
    if space.dithered:
        store(space.checks, j, maximum(load(space.checks, j), square))
    if space.whole:
        add_to(space.checks, j, check)


@helper
def _sweep(
    piece: Piece, sweep: _Sweep, span: tuple[int, int], seed: int, space: Space, panels: np.ndarray
) -> None:
    """Measure and pack a span of the sweep's columns."""
    rows, (left, columns) = sweep.window[1], span
    lanes, zero = width(space.checks), zeros(space.checks)
    for j in range(left, columns, lanes):
        store(space.sums, j, widen(zero))
        store(space.squares, j, widen(zero))
        store(space.checks, j, zero)
    state = np.uint64(seed + left) * MULTIPLIER
    state ^= state >> np.uint64(29)
    for i in range(0, rows, UNIT):
        height = min(UNIT, rows - i)
        for j in range(left, columns, lanes):
            state = state * MULTIPLIER + INCREMENT
            draw = np.int64(state >> np.uint64(44)) & (NOISE_PERIOD - 1)
            # A constant count lets whole vectors be read without a mask.
            if j + lanes <= columns:
                _sweep_unit(piece, sweep, (i, height, j, lanes, draw), space, panels)
            else:
                _sweep_unit(piece, sweep, (i, height, j, columns - j, draw), space, panels)


@helper
def _turn(piece: Piece, window: tuple[int, ...], out: np.ndarray) -> None:
    """Copy up to one vector of columns of column-major values in row-major order."""
    row, rows, column, columns = window
    lanes, stride = width(out), piece.stride
    start, whole = column * stride + row, rows // lanes * lanes if columns == lanes else 0
    # The next columns, or after the last, the next rows of the first.
    ahead = lanes * stride if column + lanes < piece.columns else rows - column * stride
    for i in range(0, whole, lanes):
        for j in range(lanes):
            prefetch(piece.values, start + ahead + j * stride + i)
        transpose(out, i * lanes, piece, start + i)
    for j in range(columns):
        for i in range(whole, rows):
            out[np.uintp(i * lanes + j)] = value_at(piece, start + j * stride + i, out)


@inlined
def _finest_steps(space: Space, j: int) -> Any:
    """For a vector of the sweep's columns, the least steps at which nothing can overflow."""
    peaks = widen(load(space.checks, j))
    by_norm = (load_beside(space.squares, j, peaks) + LOST_SQUARES) * (1 / NORM_SQUARED)
    return square_root(maximum(by_norm, (peaks + LOST_SQUARES) * (1 / CELL_SQUARED)))


@helper
def _rescale(space: Space, column: int, j: int, count: int) -> bool:
    """If a guessed scale in this vector is unsafe or wasteful, set them all anew, and say so."""
    steps = _finest_steps(space, j)
    if is_within(steps * widen(load(space.scales, column + j)), count, LEAST_FILL, 1.0):
        return False
    store(space.scales, column + j, narrow(inverse(steps)))
    return True


@helper
def _record(space: Space, sweep: tuple[int, ...], steps: np.ndarray, at: int) -> None:
    """Add up the sweep's sums. With dither, also note its steps, and guess the next block's."""
    (rows, column, columns), totals, padded = sweep, space.totals, len(space.scales)
    for j in range(0, columns, width(space.scales)):
        checks, place = widen(load(space.checks, j)), column + j
        squares = load_beside(space.squares, j, checks)
        if space.dithered:
            used = inverse(widen(load(space.scales, place)))
            store(steps, at + j, used)
            store(space.scales, place, narrow(inverse(_finest_steps(space, j)) * AIMED_FILL))
            variance = used * used * 0.25  # the most that dithered rounding can have
            add_to(totals, BIAS * padded + place, variance * rows)
            grain = load_beside(totals, GRAIN * padded + place, variance)
            store(totals, GRAIN * padded + place, maximum(grain, variance))
        if space.whole:
            add_to(totals, BIAS * padded + place, checks)
            if not is_within(squares, columns - j, 0.0, CELL_SQUARED):
                squares = squares + math.inf
        add_to(totals, SUMS * padded + place, load_beside(space.sums, j, checks))
        add_to(totals, SQUARES * padded + place, squares)


@kernel
def pack(
    piece: Piece, corner: tuple[int, int], rows: tuple[int, int], space: Space, packed: Packed
) -> None:
    """Measure a range of rows of the piece at `corner` of B, and pack it."""
    height, padded = space.height, len(space.scales)
    breadth = BREADTH if piece.row_major else width(space.turned)
    block = -1
    for top in range(rows[0], rows[1], height):
        block += 1
        for left in range(0, piece.columns, breadth):
            window = window_at(piece, top, min(height, rows[1] - top), left, breadth)
            if piece.row_major:
                values, start, stride = piece.values, top * piece.stride + left, piece.stride
                ahead = max(2 * UNIT, 1024 // window[3]) * stride
            else:
                _turn(piece, window, space.turned)
                values, start, stride, ahead = space.turned, 0, breadth, 0
            column = corner[1] + left
            place = block * padded + column
            sweep = _Sweep(values, start, stride, ahead, window, column, place * DEPTH)
            seed = (corner[0] + top) * padded + column
            columns, lanes, kept = window[3], width(space.scales), 0
            _sweep(piece, sweep, (0, columns), seed, space, packed.panels)
            if space.dithered:
                # Sweep each run of vectors whose scales missed again.
                for j in range(0, columns + lanes, lanes):
                    if j >= columns or not _rescale(space, column, j, columns - j):
                        if kept < j:
                            _sweep(
                                piece, sweep, (kept, min(j, columns)), seed, space, packed.panels
                            )
                        kept = j + lanes
            _record(space, (window[1], column, columns), packed.steps, place)
