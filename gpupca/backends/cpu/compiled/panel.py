"""The scatter and the column sums of dense blocks, on the panel kernels."""

import math
from functools import cache, partial, reduce
from itertools import pairwise
from operator import iadd

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Rounding, Scatter, add, float_rounding
from gpupca.backends.cpu.blocks import Buffer, Centring, copy_into, rows_of
from gpupca.backends.cpu.compiled.pieces import CONVERSION_CELLS, Reader, is_readable
from gpupca.backends.cpu.pool import on_threads, share
from gpupca.backends.cpu.walk import BUDGET_BYTES, Walk, aligned_zeros, cut
from gpupca.kernels import panels
from gpupca.kernels.panels import BIAS, BREADTH, DEPTH, GRAIN, NOISE_PERIOD, SQUARES, SUMS, UNIT
from gpupca.kernels.scatter import mirror, multiply, scatter_rows
from gpupca.kernels.target import VECTOR_BYTES
from gpupca.sources.base import Chunk, working_dtype

# Up to this order each thread sums a matrix of its own. Above it they share one, and the panels.
PRIVATE_ORDER = 1024
SUPERBLOCK_BYTES = 8 << 20
CHAIN = 256  # the blocks in one running sum: on repeated rows, its roundings all lean one way


@cache
def _noise() -> np.ndarray:
    """A shuffled even grid, whose rounding errors cancel over a period as random draws' do not."""
    grid = (np.random.default_rng(0).permutation(NOISE_PERIOD) + 0.5) / NOISE_PERIOD - 0.5
    return np.resize(grid, NOISE_PERIOD + UNIT * VECTOR_BYTES // 4).astype(FLOAT32)


class _Layout:
    """The sizes of the panels of one pass."""

    def __init__(self, walk: Walk, floats: np.dtype, integer: bool = False) -> None:
        self.floats, self.integer = floats, integer
        self.cells = np.dtype(np.int32) if self.integer else self.floats
        self.centring = Centring(walk.data, self.floats)
        self.raw = working_dtype(walk.data.source.dtype)
        self.order = walk.data.shape[1]
        self.width = VECTOR_BYTES // self.floats.itemsize
        self.height = 2 * DEPTH if self.integer else DEPTH
        self.padded = -(-self.order // self.width) * self.width

    def space(self, beside: panels.Space | None = None) -> panels.Space:
        """Threads with different columns share the arrays by column of a space `beside` them."""
        return panels.Space(
            totals=beside.totals if beside else self._totals(),
            scales=beside.scales if beside else aligned_zeros(self.padded, self.floats),
            sums=aligned_zeros(BREADTH, FLOAT64),
            squares=aligned_zeros(BREADTH, FLOAT64),
            peaks=aligned_zeros(BREADTH, self.floats),
            turned=aligned_zeros(self.height * VECTOR_BYTES // self.raw.itemsize, self.raw),
            tile=aligned_zeros(self.width**2, self.cells),
            noise=_noise() if self.integer else np.empty(0, FLOAT32),
        )

    def _totals(self) -> np.ndarray:
        return aligned_zeros(4 * self.padded, FLOAT64).reshape(4, -1)

    def packed(self, blocks: int) -> panels.Packed:
        columns = blocks * self.padded
        return panels.Packed(aligned_zeros(columns * DEPTH, self.cells), np.ones(columns))


class _Sum:
    """The flat `matrix` that kernels add to. In float64 it is emptied before its chain is long."""

    def __init__(self, layout: _Layout) -> None:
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


class _ByColumns:
    """Packs whole chunks, each thread taking its own columns."""

    def __init__(self, layout: _Layout, threads: int) -> None:
        first = layout.space()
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
                panels.pack(piece, (start, columns.start), (0, rows), self.spaces[thread], packed)

        on_threads(work, threads)

    def _densify(self, chunk: Chunk) -> np.ndarray:
        (rows, d), threads = chunk.shape, min(len(self.readers), chunk.shape[0])
        dense = self.dense.take(rows * d)

        def work(thread: int) -> None:
            mine = share(rows, thread, threads)
            copy_into(dense[mine.start * d :], rows_of(chunk, mine))

        on_threads(work, threads)
        return dense.reshape(rows, d)


def _combined(layout: _Layout, spaces: list[panels.Space]) -> np.ndarray:
    totals = np.sum([space.totals for space in spaces], axis=0)
    totals[GRAIN] = np.max([space.totals[GRAIN] for space in spaces], axis=0)
    return totals[:, : layout.order]


def column_sums(walk: Walk) -> tuple[np.ndarray, np.ndarray]:
    layout = _Layout(walk, FLOAT64)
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
            panels.pack(piece, (rows.start, 0), (0, piece.rows), spaces[thread], nowhere)

    list(walk.split(work, walk.threads, walk.turn_rows(0, layout.height), layout.height))
    totals = _combined(layout, spaces)
    return totals[SUMS], totals[SQUARES]


def _scatter_by_rows(walk: Walk, layout: _Layout) -> tuple[np.ndarray, np.ndarray]:
    readers = [Reader(layout.centring) for _ in range(walk.threads)]
    spaces = [layout.space() for _ in readers]
    blocks, sums = [layout.packed(1) for _ in readers], [_Sum(layout) for _ in readers]

    def work(thread: int, chunk: Chunk, start: int, mine: slice) -> None:
        for part in cut(mine, CHAIN * layout.height):
            for rows, piece in readers[thread].pieces(chunk, start, part, layout.height):
                matrix = sums[thread].make_room(piece.rows)
                scatter_rows(piece, rows.start, spaces[thread], blocks[thread], matrix)

    list(
        walk.split(
            work, walk.threads, walk.turn_rows(layout.order // 2, layout.height), layout.height
        )
    )
    return reduce(iadd, map(_Sum.total, sums)), _combined(layout, spaces)


def _scatter_by_strips(walk: Walk, layout: _Layout) -> tuple[np.ndarray, np.ndarray]:
    blocks = max(1, SUPERBLOCK_BYTES // (layout.padded * DEPTH * layout.cells.itemsize))
    packer, packed, running = _ByColumns(layout, walk.threads), layout.packed(blocks), _Sum(layout)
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
    strips = _strips(len(matrix), threads if len(matrix) > 256 else 1, 8)
    on_threads(lambda thread: mirror(matrix, *strips[thread]), len(strips))


def scatter(walk: Walk, dtype: np.dtype, integer: bool) -> Scatter:
    layout = _Layout(walk, dtype, integer)
    n, d = walk.data.shape
    private = d <= PRIVATE_ORDER and walk.threads * 8 * d * d <= BUDGET_BYTES
    flat, totals = (_scatter_by_rows if private else _scatter_by_strips)(walk, layout)
    matrix, squares = flat[: d * d].reshape(d, d), totals[SQUARES]
    symmetrise(matrix, walk.threads)
    rounding = float_rounding(squares, n, layout.floats)
    if layout.integer:
        # The products and the fold are exact. What remains of the floats' error is the centring's:
        # a cell is off by at most c = 2·eps of itself, and 2c·√(λ·S) ≤ relative·λ + c²·S/relative.
        centring = (2 * float(np.finfo(FLOAT32).eps)) ** 2 / rounding.relative * squares
        rounding = Rounding(rounding.relative, totals[BIAS] + centring, totals[GRAIN])
    return Scatter(matrix, totals[SUMS], squares, rounding)
