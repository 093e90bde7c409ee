"""The scatter and the column sums of dense blocks, on the panel kernels."""

import math
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Scatter, add
from gpupca.backends.cpu.compiled.packing import ByColumns, Layout, Regression, pack
from gpupca.backends.cpu.compiled.pieces import CONVERSION_CELLS, Reader
from gpupca.backends.cpu.pool import on_threads
from gpupca.backends.cpu.walk import BUDGET_BYTES, Walk, aligned_zeros, cut, moved
from gpupca.backends.rounding import Rounding, float_rounding
from gpupca.kernels import panels
from gpupca.kernels.panels import BIAS, DEPTH, GRAIN, SQUARES, SUMS
from gpupca.kernels.scatter import mirror, multiply, scatter_rows
from gpupca.kernels.target import HAS_VNNI
from gpupca.sources.base import Chunk

# Up to this order each thread sums a matrix of its own. Above it they share one, and the panels.
PRIVATE_ORDER = 1024
GRID_RELATIVE = 2e-5  # the part of a grid's error that is charged in proportion to each variance
SUPERBLOCK_BYTES = 8 << 20
CHAIN = 256  # the blocks in one running sum: on repeated rows, its roundings all lean one way


class _Sum:
    """The flat `matrix` that kernels add to. In float64 it is emptied before its chain is long."""

    def __init__(self, layout: Layout) -> None:
        size = (layout.padded + 1) * layout.order + layout.width
        self.matrix, self.settled, self.rows = aligned_zeros(size, FLOAT64), None, 0
        self.most_rows = CHAIN * layout.height if layout.floats == FLOAT64 else math.inf

    def make_room(self, rows: int) -> np.ndarray:
        if self.rows + rows > self.most_rows and self.rows:
            self.settled, self.rows = add(self.settled, self.matrix), 0
            self.matrix.fill(0)
        self.rows += rows
        return self.matrix

    def total(self) -> np.ndarray:
        return self.matrix if self.settled is None else add(self.settled, self.matrix)


def _combined(layout: Layout, spaces: list[panels.Space]) -> np.ndarray:
    totals = np.sum([space.totals for space in spaces], axis=0)
    totals[GRAIN] = np.max([space.totals[GRAIN] for space in spaces], axis=0)
    return totals[:, : layout.order]


def observed_sums(walk: Walk) -> tuple[np.ndarray, np.ndarray]:
    return column_sums(walk, "counts")[::-1]


def column_sums(walk: Walk, form: str = "float64") -> tuple[np.ndarray, np.ndarray]:
    layout = Layout(walk, form)
    nowhere = panels.Packed(None, np.empty(0))
    if layout.order > PRIVATE_ORDER:
        packer = ByColumns(layout, walk.threads)
        rows = min(8 * layout.height, walk.turn_rows(0, 64) * walk.threads)
        for start, chunk in walk.chunks(rows):
            packer.pack(chunk, start, nowhere)
        return packer.totals[SUMS, : layout.order], packer.totals[SQUARES, : layout.order]

    readers = [Reader(layout.centring) for _ in range(walk.threads)]
    spaces = [layout.space() for _ in readers]

    def work(thread: int, chunk: Chunk, start: int, mine: slice) -> None:
        for rows, piece in readers[thread].pieces(chunk, start, mine, layout.height):
            pack(piece, (rows.start, 0), spaces[thread], nowhere)

    list(walk.split(work, walk.threads, walk.turn_rows(0, layout.height), layout.height))
    totals = _combined(layout, spaces)
    return totals[SUMS], totals[SQUARES]


def _scatter_by_rows(walk: Walk, layout: Layout, seed: int) -> tuple[np.ndarray, np.ndarray]:
    readers = [Reader(layout.centring) for _ in range(walk.threads)]
    spaces = [layout.space() for _ in readers]
    blocks, sums = [layout.packed(1) for _ in readers], [_Sum(layout) for _ in readers]

    def work(thread: int, chunk: Chunk, start: int, mine: slice) -> None:
        for part in cut(mine, CHAIN * layout.height):
            for rows, piece in readers[thread].pieces(chunk, start, part, layout.height):
                matrix = sums[thread].make_room(piece.rows)
                space = spaces[thread]._replace(leads=layout.leads(chunk, moved(rows, -start)))
                scatter_rows(piece, (seed + rows.start, 0), space, blocks[thread], matrix)

    turn_rows = walk.turn_rows(layout.order // 2, layout.height)
    list(walk.split(work, walk.threads, turn_rows, layout.height))
    return reduce(iadd, map(_Sum.total, sums)), _combined(layout, spaces)


def scatter_by_strips(walk: Walk, layout: Layout, seed: int) -> tuple[np.ndarray, np.ndarray]:
    blocks = max(1, SUPERBLOCK_BYTES // (layout.padded * DEPTH * layout.cells.itemsize))
    packer, packed = ByColumns(layout, walk.threads, seed), layout.packed(blocks)
    running = _Sum(layout)
    strips = _strips(layout.order, walk.threads, layout.width)

    def work(shape: tuple[int, int], matrix: np.ndarray, thread: int) -> None:
        multiply(
            shape, strips[thread], (matrix.ctypes.data, 0), packer.spaces[thread], packed, matrix
        )

    for start, chunk in walk.chunks(blocks * layout.height):
        packer.pack(chunk, start, packed)
        on_threads(partial(work, chunk.shape, running.make_room(chunk.shape[0])), walk.threads)
    return running.total(), packer.totals[:, : layout.order]


def _strips(order: int, threads: int, unit: int) -> list[tuple[int, int]]:
    """Ranges of rows that hold equal parts of the lower triangle."""
    edges = [round(order * (thread / threads) ** 0.5) // unit * unit for thread in range(threads)]
    return list(pairwise([*edges, order]))


def symmetrise(matrix: np.ndarray, threads: int) -> None:
    strips = _strips(len(matrix), threads if len(matrix) > 640 else 1, 8)
    on_threads(lambda thread: mirror(matrix, *strips[thread]), len(strips))


def _lower_triangle(
    walk: Walk, form: str, seed: int = 0, regression: Regression | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """And the totals of the columns."""
    layout, d = Layout(walk, form, regression), walk.data.shape[1]
    private = d <= PRIVATE_ORDER and walk.threads * 8 * d * d <= BUDGET_BYTES
    flat, totals = (_scatter_by_rows if private else scatter_by_strips)(walk, layout, seed)
    return flat[: d * d].reshape(d, d), totals


def _by_quads(walk: Walk) -> tuple[np.ndarray, np.ndarray]:
    """The scatter about the middle of the type's range, moved to the origin. All of it is exact."""
    data, (n, d) = walk.data, walk.data.shape
    middle = 128.0 * (data.source.dtype == np.uint8)
    signed = replace(data, origin=np.full(data.source.shape[1], middle))
    matrix, totals = _lower_triangle(replace(walk, data=signed), "quads")
    sums = totals[SUMS].copy()
    shift = np.full(d, middle) - (0 if data.origin is None else data.origin)
    totals[SUMS] += n * shift
    totals[SQUARES] += shift * (sums + totals[SUMS])
    # The kernel's right factors were 128 too high.
    for rows in cut(slice(0, d), max(1, CONVERSION_CELLS // 8 // d)):
        matrix[rows] += np.outer(sums[rows], shift - 128) + np.outer(shift[rows], totals[SUMS])
    return matrix, totals


def scatter(
    walk: Walk, arithmetic: str, seed: int, regression: Regression | None = None
) -> Scatter:
    data = walk.data
    if arithmetic == "int8" and HAS_VNNI and not (data.transposed and data.origin is not None):
        matrix, totals = _by_quads(walk)
    else:
        matrix, totals = _lower_triangle(walk, arithmetic, seed, regression)
    symmetrise(matrix, walk.threads)
    return Scatter(
        matrix, totals[SUMS], totals[SQUARES], _rounding(arithmetic, totals, data.shape[0])
    )


def _rounding(arithmetic: str, totals: np.ndarray, rows: int) -> Rounding:
    """Integer products and their sums are exact, which leaves the errors of the cells.

    If those have the sum of squares E, then λ is off by 2√(λ·E) ≤ relative·λ + E/relative.
    """
    squares, eps = totals[SQUARES], float(np.finfo(FLOAT32).eps)
    if arithmetic == "grid":
        missed = totals[BIAS] + eps**2 / 4 * squares
        return Rounding(GRID_RELATIVE, missed / GRID_RELATIVE, np.zeros_like(squares))
    if arithmetic == "int16":
        centring = (2 * eps) ** 2 / (32 * eps) * squares
        return Rounding(32 * eps, totals[BIAS] + centring, totals[GRAIN])
    if arithmetic == "int8":
        return float_rounding(squares, rows, FLOAT64, chain=1)
    return float_rounding(squares, rows, np.dtype(arithmetic))
