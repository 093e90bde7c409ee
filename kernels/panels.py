"""Blocks of B as panels of float64, float32 or dithered 16-bit integers, with their column sums.

A panel is one vector wide and DEPTH vectors long. An int32 panel holds two rows in each vector.
Its columns are scaled to norms under √2³¹, so by Cauchy-Schwarz no sum of products overflows.
The scales are guessed from the block before, which usually lets one sweep do everything.
"""

from typing import Any, NamedTuple

import numpy as np
from gpupca.kernels.centre import Piece, cell_terms, centred, root_weight, window_at
from gpupca.kernels.jit import helper, inlined, instruction, kernel
from gpupca.kernels.simd import (
    add_to,
    load,
    load_first,
    maximum,
    prefetch,
    store,
    widen,
    width,
    zeros,
)
from gpupca.kernels.target import VECTOR_BYTES
from gpupca.kernels.tiles import round_pairs, transpose

# A panel takes half of the first-level cache. Deeper float32 sums would lose too many digits.
DEPTH = min(256, (16 << 10) // VECTOR_BYTES)
BREADTH = 256  # the columns of a sweep
UNIT = 8  # the rows that are added up before float64 takes over
NOISE_PERIOD = 1 << 12
# A linear congruential generator picks each unit's place in the noise.
MULTIPLIER, INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
LARGEST_NORM, LARGEST_CELL = 46300.0, 32760.0  # both leave room for the dither
# A guessed scale aims at this share of the range, and is kept unless it fills less than the next.
AIMED_FILL, LEAST_FILL = 0.82, 0.6
# Squares that underflow in float32 go missing from a norm. They add up to less than this.
LOST_SQUARES = 2 * DEPTH * float(np.finfo(np.float32).tiny)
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
    peaks: np.ndarray  # the largest sum of squares in a unit, which bounds the largest cell
    turned: np.ndarray  # raw values: a block's rows, one vector wide
    tile: np.ndarray
    noise: np.ndarray  # NOISE_PERIOD values in (−½, ½) and a unit's worth again; empty for floats


@inlined
def block_rows(space: Space) -> int:
    return 2 * DEPTH if len(space.noise) else DEPTH


@instruction
def _put(
    code: Any, panels: Any, at: Any, row: Any, pair: Any, scale: Any, noise: Any, draw: Any
) -> None:
    """Store two rows in the panel at `at`."""
    if panels is None:
        return
    lanes, panel = panels.lanes, code.at(panels.start, at)
    if panels.dtype == np.int32:
        dither = (code.read(code.at(code.at(noise.start, draw), i), lanes) for i in (0, lanes))
        scaled = (code.multiply_add(x, scale, shift) for x, shift in zip(pair, dither, strict=True))
        code.write(code.at(panel, code.times(row, lanes // 2)), round_pairs(code, *scaled))
        return
    for i, vector in enumerate(pair):
        code.write(code.at(code.at(panel, code.times(row, lanes)), i * lanes), vector)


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
def _read(
    piece: Piece, upright: bool, sweep: _Sweep, terms: Any, i: int, j: int, count: int
) -> Any:
    at = sweep.start + i * sweep.stride + j
    prefetch(sweep.values, at + sweep.ahead)
    x = load_first(sweep.values, at, count, piece.high)
    return centred(piece, upright, terms, sweep.window[0] + i, x)


@inlined
def _sweep_unit(
    piece: Piece,
    upright: bool,
    sweep: _Sweep,
    unit: tuple[int, ...],
    draw: int,
    space: Space,
    panels: np.ndarray,
) -> None:
    first, rows, j, count = unit
    terms = cell_terms(piece, upright, sweep.window[2] + j, count)
    scale = load(space.scales, sweep.column + j)
    total = square = zeros(piece.high)
    for pair in range(0, rows, 2):
        i, both = first + pair, pair + 1 < rows
        a = _read(piece, upright, sweep, terms, i, j, count)
        b = _read(piece, upright, sweep, terms, i + 1, j, count) if both else zeros(piece.high)
        square = square + a * a + b * b
        if upright:
            row = sweep.window[0] + i
            total = total + (a * root_weight(piece, row) + b * root_weight(piece, row + both))
        at = sweep.panel + j * DEPTH
        _put(panels, at, i, (a, b), scale, space.noise, draw + pair * width(piece.high))
    add_to(space.sums, j, widen(total))
    add_to(space.squares, j, widen(square))
    store(space.peaks, j, maximum(load(space.peaks, j), square))


@inlined
def _sweep_units(
    piece: Piece, upright: bool, sweep: _Sweep, state: np.uint64, space: Space, panels: np.ndarray
) -> None:
    _, rows, _, columns = sweep.window
    lanes = width(piece.high)
    for i in range(0, rows, UNIT):
        height = min(UNIT, rows - i)
        for j in range(0, columns, lanes):
            state = state * MULTIPLIER + INCREMENT
            draw = np.int64(state >> np.uint64(44)) & (NOISE_PERIOD - 1)
            if j + lanes <= columns:
                _sweep_unit(piece, upright, sweep, (i, height, j, lanes), draw, space, panels)
            else:
                edge = i, height, j, columns - j
                _sweep_unit(piece, upright, sweep, edge, draw, space, panels)


@helper
def _sweep(piece: Piece, sweep: _Sweep, seed: int, space: Space, panels: np.ndarray) -> None:
    for j in range(0, sweep.window[3], width(space.peaks)):
        store(space.sums, j, widen(zeros(space.peaks)))
        store(space.squares, j, widen(zeros(space.peaks)))
        store(space.peaks, j, zeros(space.peaks))
    state = np.uint64(seed) * MULTIPLIER
    state ^= state >> np.uint64(29)
    # A constant argument gives each case a loop of its own.
    if piece.transposed:
        _sweep_units(piece, np.bool_(False), sweep, state, space, panels)
    else:
        _sweep_units(piece, np.bool_(True), sweep, state, space, panels)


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
        transpose(out, i * lanes, piece.values, start + i, stride)
    for j in range(columns):
        for i in range(whole, rows):
            out[np.uintp(i * lanes + j)] = piece.values[np.uintp(start + j * stride + i)]


@inlined
def _least_step(space: Space, j: int) -> float:
    by_norm = (space.squares[j] + LOST_SQUARES) * LARGEST_NORM**-2
    return np.sqrt(max(by_norm, (space.peaks[j] + LOST_SQUARES) * LARGEST_CELL**-2))


@helper
def _rescale(sweep: _Sweep, space: Space, steps: np.ndarray) -> bool:
    """Find the finest safe steps. If a guessed scale missed, set all to match, and say so."""
    columns, scales = sweep.window[3], space.scales[sweep.column :]
    missed = False
    for j in range(columns):
        steps[j] = _least_step(space, j)
        fill = steps[j] * scales[j]
        missed |= (fill < LEAST_FILL) | (fill > 1)
    if missed:
        for j in range(columns):
            scales[j] = 1 / steps[j]
    return missed


@helper
def _record(sweep: _Sweep, space: Space, steps: np.ndarray) -> None:
    """Trade the finest steps for those used, keeping them as the next block's guess."""
    (_, rows, _, columns), scales = sweep.window, space.scales[sweep.column :]
    bias, grain = space.totals[BIAS, sweep.column :], space.totals[GRAIN, sweep.column :]
    for j in range(columns):
        used = 1 / np.float64(scales[j])
        scales[j], steps[j] = AIMED_FILL / steps[j], used
        variance = used * used / 4  # the most that dithered rounding can have
        bias[j] += rows * variance
        grain[j] = max(grain[j], variance)


@kernel
def pack(
    piece: Piece, corner: tuple[int, int], rows: tuple[int, int], space: Space, packed: Packed
) -> None:
    """Measure a range of rows of the piece at `corner` of B, and pack it."""
    height, padded = block_rows(space), len(space.scales)
    breadth = BREADTH if piece.row_major else width(space.turned)
    for top in range(rows[0], rows[1], height):
        for left in range(0, piece.columns, breadth):
            window = window_at(piece, top, min(height, rows[1] - top), left, breadth)
            if piece.row_major:
                values, start, stride = piece.values, top * piece.stride + left, piece.stride
                ahead = max(2 * UNIT, 1024 // window[3]) * stride
            else:
                _turn(piece, window, space.turned)
                values, start, stride, ahead = space.turned, 0, breadth, 0
            column = corner[1] + left
            panel = ((top - rows[0]) // height * padded + column) * DEPTH
            sweep = _Sweep(values, start, stride, ahead, window, column, panel)
            seed = (corner[0] + top) * padded + column
            _sweep(piece, sweep, seed, space, packed.panels)
            if len(space.noise):
                steps = packed.steps[panel // DEPTH :]
                if _rescale(sweep, space, steps):
                    _sweep(piece, sweep, seed, space, packed.panels)
                _record(sweep, space, steps)
            for j in range(window[3]):
                space.totals[SUMS, column + j] += space.sums[j]
                space.totals[SQUARES, column + j] += space.squares[j]
