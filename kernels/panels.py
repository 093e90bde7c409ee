"""Blocks of B as panels of float64, float32 or dithered 16-bit integers, with their column sums.

A panel is one vector wide and DEPTH vectors long. An int32 panel
holds two rows in each vector. Each of its columns is scaled to a norm under 2¹⁵, so by
Cauchy-Schwarz no sum overflows, whatever the data.
"""

from typing import Any, NamedTuple

import numpy as np
from gpupca.kernels.centre import Piece, centre_window, fetch_part, window_after, window_at
from gpupca.kernels.simd import (
    OPTIONS,
    VECTOR_BYTES,
    add_to,
    helper,
    inlined,
    kernel,
    load,
    store,
    widen,
    width,
    zeros,
)
from gpupca.kernels.tiles import round_pairs, transpose
from numba import types
from numba.extending import overload

DEPTH = (16 << 10) // VECTOR_BYTES  # a panel takes half of the first-level cache
WINDOW = 4  # the panels that are centred together
NOISE_PERIOD = 1 << 14
LARGEST_NORM = 32700.0  # leaves room for the dither
# Squares that underflow in float32 go missing from a norm. They add up to less than this.
LOST_SQUARES = 2 * DEPTH * float(np.finfo(np.float32).tiny)
SUMS, SQUARES, BIAS, GRAIN = range(4)


class Packed(NamedTuple):
    """Blocks of rows, one after another."""

    panels: np.ndarray
    steps: np.ndarray  # by block and column: the value of one unit in the panels


class Space(NamedTuple):
    """A lane's own memory."""

    floats: np.ndarray  # WINDOW + 1 panels of centred values, with two spare vectors each
    tile: np.ndarray
    scales: np.ndarray  # one vector
    squares: np.ndarray  # of one panel, in float64
    totals: np.ndarray  # SUMS, SQUARES, BIAS and GRAIN of each column, padded to whole vectors
    noise: np.ndarray  # NOISE_PERIOD values in (−½, ½) and a panel's worth again; empty for floats


@inlined
def block_rows(space: Space) -> int:
    return 2 * DEPTH if len(space.noise) else DEPTH


@helper
def _read_panels(piece: Piece, window: tuple[int, ...], floats: np.ndarray, span: int) -> None:
    """Centre a window into panels `span` apart, with zeros up to a multiple of four rows."""
    row, rows, column, columns = window
    lanes = width(floats)
    if piece.row_major:
        centre_window(piece, window, floats, lanes, span)
    for first in range(0, columns, lanes):
        at = first // lanes * span
        if not piece.row_major:
            lines, count, stride = (
                floats[WINDOW * span :],
                min(lanes, columns - first),
                span // lanes,
            )
            centre_window(piece, (row, rows, column + first, count), lines, stride, lanes)
            for i in range(count * stride, lanes * stride):
                lines[i] = 0
            for i in range(0, rows, lanes):
                transpose(floats, at + i * lanes, lines, i, stride)
        for i in range(rows, (rows + 3) // 4 * 4):
            store(floats, at + i * lanes, zeros(floats))


@helper
def _measure(
    floats: np.ndarray, rows: int, weights: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> None:
    """Add to a panel's `sums` and set its `squares`. Only four rows meet before float64."""
    lanes = width(floats)
    total = square = widen(zeros(floats))
    for i in range(0, rows, 4):
        a, b = load(floats, i * lanes), load(floats, (i + 1) * lanes)
        c, d = load(floats, (i + 2) * lanes), load(floats, (i + 3) * lanes)
        square = square + widen(a * a + b * b + c * c + d * d)
        if len(weights):
            last = rows - 1
            a, b = a * weights[i], b * weights[min(i + 1, last)]
            c, d = c * weights[min(i + 2, last)], d * weights[min(i + 3, last)]
        total = total + widen((a + b) + (c + d))
    add_to(sums, 0, total)
    store(squares, 0, square)


@helper
def _quantise(
    floats: np.ndarray,
    rows: int,
    column: int,
    seed: int,
    space: Space,
    panel: np.ndarray,
    steps: np.ndarray,
) -> None:
    lanes, totals = width(floats), space.totals
    for j in range(lanes):
        space.scales[j] = LARGEST_NORM / np.sqrt(space.squares[j] + LOST_SQUARES)
        steps[j] = 1.0 / space.scales[j]
        variance = steps[j] * steps[j] / 4  # the most that dithered rounding can have
        totals[BIAS, column + j] += rows * variance
        totals[GRAIN, column + j] = max(totals[GRAIN, column + j], variance)
    mixed = np.uint64(seed) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    noise = space.noise[np.int64(mixed >> np.uint64(40)) % NOISE_PERIOD :]
    scale = load(space.scales, 0)
    for i in range((rows + 1) // 2):
        first, second = 2 * i * lanes, (2 * i + 1) * lanes
        a = load(floats, first) * scale + load(noise, first)
        b = load(floats, second) * scale + load(noise, second)
        store(panel, i * lanes, round_pairs(a, b))


def _deposit(
    floats: Any, rows: Any, column: Any, seed: Any, space: Any, panel: Any, steps: Any
) -> None:
    """Move centred values into a panel. Floats go as they are, and keep their steps of 1."""
    for i in range(rows):
        store(panel, i * width(floats), load(floats, i * width(floats)))


@overload(_deposit, jit_options=OPTIONS, strict=False)
def _deposit_by_type(
    floats: Any, rows: Any, column: Any, seed: Any, space: Any, panel: Any, steps: Any
) -> Any:
    return _quantise if panel.dtype == types.int32 else _deposit


@kernel
def pack(
    piece: Piece, corner: tuple[int, int], rows: tuple[int, int], space: Space, packed: Packed
) -> None:
    """Measure a range of rows of the piece at `corner` of B, and pack it if `packed` has room."""
    lanes, height, padded = width(space.floats), block_rows(space), space.totals.shape[1]
    span, breadth = (height + 1) * lanes, WINDOW * lanes
    weighted = piece.row_major == piece.lines_are_samples
    for top in range(rows[0], rows[1], height):
        count, block = min(height, rows[1] - top), (top - rows[0]) // height * padded
        weights = piece.root_weights[top : top + count * weighted]
        for left in range(0, piece.columns, breadth):
            window = window_at(piece, top, count, left, breadth)
            _read_panels(piece, window, space.floats, span)
            coming = window_after(piece, top, height, left, breadth)
            parts = (window[3] + lanes - 1) // lanes
            for part in range(parts):
                if coming[0] < rows[1]:
                    fetch_part(piece, coming, part, parts)
                column, floats = corner[1] + left + part * lanes, space.floats[part * span :]
                _measure(floats, count, weights, space.totals[SUMS, column:], space.squares)
                for j in range(lanes):
                    space.totals[SQUARES, column + j] += space.squares[j]
                if len(packed.panels):
                    at, seed = block + column, (corner[0] + top) * padded + column
                    panel, steps = packed.panels[at * DEPTH :], packed.steps[at:]
                    _deposit(floats, count, column, seed, space, panel, steps)
