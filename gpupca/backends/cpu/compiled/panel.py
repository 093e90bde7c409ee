"""The scatter and the column sums of dense blocks, on the panel kernels."""

import math
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Scatter, add
from gpupca.backends.cpu.blocks import Buffer, Centring, copy_into, rows_of
from gpupca.backends.cpu.compiled.pieces import CONVERSION_CELLS, Reader, is_readable
from gpupca.backends.cpu.pool import on_threads, share
from gpupca.backends.cpu.walk import BUDGET_BYTES, Walk, aligned_zeros, cut
from gpupca.backends.rounding import Rounding, float_rounding
from gpupca.kernels import panels
from gpupca.kernels.centre import Piece
from gpupca.kernels.panels import BIAS, BREADTH, DEPTH, GRAIN, NOISE_PERIOD, SQUARES, SUMS, UNIT
from gpupca.kernels.scatter import mirror, multiply, scatter_rows
from gpupca.kernels.target import HAS_VNNI, VECTOR_BYTES
from gpupca.sources.base import Chunk, working_dtype

# Up to this order each thread sums a matrix of its own. Above it they share one, and the panels.
PRIVATE_ORDER = 1024
ROWS_IN_LANE = {"int16": 2, "grid": 2, "int8": 2, "quads": 4}
GRID_RELATIVE = 2e-5  # the part of a grid's error that is charged in proportion to each variance
SUPERBLOCK_BYTES = 8 << 20
CHAIN = 256  # the blocks in one running sum: on repeated rows, its roundings all lean one way


@cache
def _noise() -> np.ndarray:
    """A shuffled even grid, whose rounding errors cancel over a period as random draws' do not."""
    grid = (np.random.default_rng(0).permutation(NOISE_PERIOD) + 0.5) / NOISE_PERIOD - 0.5
    return np.resize(grid, NOISE_PERIOD + UNIT * VECTOR_BYTES // 4).astype(FLOAT32)


class Layout:
    """The sizes of the panels of one pass."""

    def __init__(self, walk: Walk, form: str) -> None:
        """`form` is an arithmetic, "quads" for int8 four to a lane, or "counts" for no panels."""
        self.form, self.floats = form, FLOAT64 if form in ("float64", "counts") else FLOAT32
        rows_in_lane = ROWS_IN_LANE.get(form, 1)
        self.cells = np.dtype(np.int32) if rows_in_lane > 1 else self.floats
        self.centring = Centring(walk.data, self.floats)
        if form == "counts":
            self.centring.gaps = None
        self.raw = working_dtype(walk.data.source.dtype)
        self.order = walk.data.shape[1]
        self.width = VECTOR_BYTES // self.floats.itemsize
        self.height = rows_in_lane * DEPTH
        self.padded = -(-self.order // self.width) * self.width

    def space(self, beside: panels.Space | None = None) -> panels.Space:
        """Threads with different columns share the arrays by column of a space `beside` them."""
        return panels.Space(
            totals=beside.totals if beside else self._totals(),
            scales=beside.scales if beside else aligned_zeros(self.padded, self.floats),
            sums=aligned_zeros(BREADTH, FLOAT64),
            squares=aligned_zeros(BREADTH, FLOAT64),
            checks=aligned_zeros(BREADTH, self.floats),
            turned=aligned_zeros(self.height * VECTOR_BYTES // self.raw.itemsize, self.raw),
            tile=aligned_zeros(self.width**2, self.cells),
            noise=_noise() if self.form == "int16" else np.empty(0, FLOAT32),
            height=self.height,
            dithered=self.form == "int16",
            whole=self.form in ("grid", "int8", "quads"),
            quads=self.form == "quads",
            counts=self.form == "counts",
        )

    def _totals(self) -> np.ndarray:
        return aligned_zeros(4 * self.padded, FLOAT64).reshape(4, -1)

    def packed(self, blocks: int) -> panels.Packed:
        steps = np.tile(1.0 * (np.arange(self.padded) < self.order), blocks)
        return panels.Packed(aligned_zeros(len(steps) * DEPTH, self.cells), steps)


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


def _pack(
    piece: Piece, corner: tuple[int, int], space: panels.Space, packed: panels.Packed
) -> None:
    if packed.panels is None:
        panels.pack(piece, corner, (0, piece.rows), space, packed)
    else:
        scatter_rows(piece, corner, space, packed, np.empty(0))


class _ByColumns:
    """Packs whole chunks, each thread taking its own columns."""

    def __init__(self, layout: Layout, threads: int, seed: int = 0) -> None:
        first, self.seed = layout.space(), seed
        self.layout, self.totals = layout, first.totals
        self.readers = [Reader(layout.centring) for _ in range(threads)]
        self.spaces = [first, *(layout.space(first) for _ in range(1, threads))]
        self.dense = Buffer(layout.raw)

    def pack(self, chunk: Chunk, start: int, packed: panels.Packed) -> None:
        layout, rows = self.layout, chunk.shape[0]
        chunk = chunk if isinstance(chunk, np.ndarray) else self._densify(chunk)
        threads = min(len(self.readers), layout.padded // layout.width)
        step = BREADTH * max(1, CONVERSION_CELLS // (BREADTH * rows))

        def work(thread: int) -> None:
            mine = share(layout.order, thread, threads, layout.width)
            for columns in [mine] if is_readable(chunk) else cut(mine, step):
                piece = self.readers[thread].piece(chunk[:, columns], start, columns.start)
                corner = self.seed + start, columns.start
                _pack(piece, corner, self.spaces[thread], packed)

        on_threads(work, threads)

    def _densify(self, chunk: Chunk) -> np.ndarray:
        (rows, d), threads = chunk.shape, min(len(self.readers), chunk.shape[0])
        dense = self.dense.take(rows * d)

        def work(thread: int) -> None:
            mine = share(rows, thread, threads)
            copy_into(dense[mine.start * d :], rows_of(chunk, mine))

        on_threads(work, threads)
        return dense.reshape(rows, d)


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
        packer = _ByColumns(layout, walk.threads)
        for start, chunk in walk.chunks(
            min(8 * layout.height, walk.turn_rows(0, 64) * walk.threads)
        ):
            packer.pack(chunk, start, nowhere)
        return packer.totals[SUMS, : layout.order], packer.totals[SQUARES, : layout.order]

    readers = [Reader(layout.centring) for _ in range(walk.threads)]
    spaces = [layout.space() for _ in readers]

    def work(thread: int, chunk: Chunk, start: int, mine: slice) -> None:
        for rows, piece in readers[thread].pieces(chunk, start, mine, layout.height):
            _pack(piece, (rows.start, 0), spaces[thread], nowhere)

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
                scatter_rows(piece, (seed + rows.start, 0), spaces[thread], blocks[thread], matrix)

    list(
        walk.split(
            work, walk.threads, walk.turn_rows(layout.order // 2, layout.height), layout.height
        )
    )
    return reduce(iadd, map(_Sum.total, sums)), _combined(layout, spaces)


def scatter_by_strips(walk: Walk, layout: Layout, seed: int) -> tuple[np.ndarray, np.ndarray]:
    blocks = max(1, SUPERBLOCK_BYTES // (layout.padded * DEPTH * layout.cells.itemsize))
    packer, packed, running = (
        _ByColumns(layout, walk.threads, seed),
        layout.packed(blocks),
        _Sum(layout),
    )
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


def _lower_triangle(walk: Walk, form: str, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """And the totals of the columns."""
    layout, d = Layout(walk, form), walk.data.shape[1]
    private = d <= PRIVATE_ORDER and walk.threads * 8 * d * d <= BUDGET_BYTES
    flat, totals = (_scatter_by_rows if private else scatter_by_strips)(walk, layout, seed)
    return flat[: d * d].reshape(d, d), totals


def _by_quads(walk: Walk) -> tuple[np.ndarray, np.ndarray]:
    """The scatter about the middle of the type's range, moved to the origin. All of it is exact."""
    data, (n, d) = walk.data, walk.data.shape
    middle = 128.0 * (data.source.dtype == np.uint8)
    signed = replace(data, origin=np.full(data.source.shape[1], middle))
    matrix, totals = _lower_triangle(replace(walk, data=signed), "quads")
    sums, shift = (
        totals[SUMS].copy(),
        np.full(d, middle) - (0 if data.origin is None else data.origin),
    )
    totals[SUMS] += n * shift
    totals[SQUARES] += shift * (sums + totals[SUMS])
    # The kernel's right factors were 128 too high.
    for rows in cut(slice(0, d), max(1, CONVERSION_CELLS // 8 // d)):
        matrix[rows] += np.outer(sums[rows], shift - 128) + np.outer(shift[rows], totals[SUMS])
    return matrix, totals


def scatter(walk: Walk, arithmetic: str, seed: int) -> Scatter:
    data = walk.data
    if arithmetic == "int8" and HAS_VNNI and not (data.transposed and data.origin is not None):
        matrix, totals = _by_quads(walk)
    else:
        matrix, totals = _lower_triangle(walk, arithmetic, seed)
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
