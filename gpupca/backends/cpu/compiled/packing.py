"""The memory of the panel kernels, and packing whole chunks into it."""

from functools import cache

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64
from gpupca.backends.cpu.blocks import Buffer, Centring, copy_into, rows_of
from gpupca.backends.cpu.compiled.pieces import CONVERSION_CELLS, Reader, is_readable
from gpupca.backends.cpu.pool import on_threads, share
from gpupca.backends.cpu.walk import Walk, aligned_zeros, cut
from gpupca.kernels import panels
from gpupca.kernels.centre import Piece
from gpupca.kernels.panels import BREADTH, DEPTH, NOISE_PERIOD, PIVOTS, UNIT
from gpupca.kernels.scatter import scatter_rows
from gpupca.kernels.target import VECTOR_BYTES
from gpupca.sources.base import Chunk, working_dtype

ROWS_IN_LANE = {"int16": 2, "grid": 2, "int8": 2, "quads": 4}
NOTHING = np.empty(0, FLOAT32)

# The pivots and slopes of `Backend.conditioned_scatter`.
Regression = tuple[np.ndarray, np.ndarray]


@cache
def _noise() -> np.ndarray:
    """A shuffled even grid, whose rounding errors cancel over a period as random draws' do not."""
    grid = (np.random.default_rng(0).permutation(NOISE_PERIOD) + 0.5) / NOISE_PERIOD - 0.5
    return np.resize(grid, NOISE_PERIOD + UNIT * VECTOR_BYTES // 4).astype(FLOAT32)


class Layout:
    """The sizes of the panels of one pass."""

    def __init__(self, walk: Walk, form: str, regression: Regression | None = None) -> None:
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
        self.pivots, self.slopes = None, NOTHING
        if regression is not None:
            self.pivots, self.slopes = regression[0], aligned_zeros(PIVOTS * self.padded, FLOAT32)
            self.slopes.reshape(PIVOTS, -1)[:, : self.order] = regression[1]

    def leads(self, chunk: Chunk, rows: slice = slice(None)) -> np.ndarray:
        """The pivots' cells in these rows, centred just as the kernel centres them."""
        if self.pivots is None:
            return NOTHING
        return (chunk[rows, self.pivots].astype(FLOAT32) - self.centring.high[self.pivots]).ravel()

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
            noise=_noise() if self.form == "int16" else NOTHING,
            leads=NOTHING,
            slopes=self.slopes,
            height=self.height,
            dithered=self.form == "int16",
            conditioned=self.pivots is not None,
            whole=self.form in ("grid", "int8", "quads"),
            quads=self.form == "quads",
            counts=self.form == "counts",
        )

    def _totals(self) -> np.ndarray:
        return aligned_zeros(4 * self.padded, FLOAT64).reshape(4, -1)

    def packed(self, blocks: int) -> panels.Packed:
        steps = np.tile(1.0 * (np.arange(self.padded) < self.order), blocks)
        return panels.Packed(aligned_zeros(len(steps) * DEPTH, self.cells), steps)


def pack(piece: Piece, corner: tuple[int, int], space: panels.Space, packed: panels.Packed) -> None:
    if packed.panels is None:
        panels.pack(piece, corner, (0, piece.rows), space, packed)
    else:
        scatter_rows(piece, corner, space, packed, np.empty(0))


class ByColumns:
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
        leads = layout.leads(chunk)

        def work(thread: int) -> None:
            mine = share(layout.order, thread, threads, layout.width)
            for columns in [mine] if is_readable(chunk) else cut(mine, step):
                piece = self.readers[thread].piece(chunk[:, columns], start, columns.start)
                corner = self.seed + start, columns.start
                pack(piece, corner, self.spaces[thread]._replace(leads=leads), packed)

        on_threads(work, threads)

    def _densify(self, chunk: Chunk) -> np.ndarray:
        (rows, d), threads = chunk.shape, min(len(self.readers), chunk.shape[0])
        dense = self.dense.take(rows * d)

        def work(thread: int) -> None:
            mine = share(rows, thread, threads)
            copy_into(dense[mine.start * d :], rows_of(chunk, mine))

        on_threads(work, threads)
        return dense.reshape(rows, d)
