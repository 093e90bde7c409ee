"""Raw chunks in the form that the dense kernels read."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpupca.backends.base import FLOAT32
from gpupca.backends.cpu.blocks import (
    Buffer,
    Centring,
    copy_into,
    is_column_major,
    rows_of,
)
from gpupca.backends.cpu.results import fill, takes_directly
from gpupca.backends.cpu.walk import Walk, cut, moved
from gpupca.kernels.centre import Piece, centre
from gpupca.kernels.target import VECTOR_BYTES
from gpupca.sources.base import Chunk, working_dtype

CONVERSION_CELLS = 1 << 19  # converted at a time: enough to hide Python, and still in the cache
READABLE = frozenset(map(np.dtype, (np.float32, np.float64, np.int8, np.uint8, np.bool_)))
SPARE_CELLS = VECTOR_BYTES // FLOAT32.itemsize


def is_readable(raw: Chunk) -> bool:
    """Whether the kernels can read it where it lies."""
    if not isinstance(raw, np.ndarray) or raw.dtype not in READABLE:
        return False
    line_step, cell_step = raw.strides[::-1] if is_column_major(raw) else raw.strides
    return (
        raw.flags.aligned
        and (cell_step == raw.itemsize or raw.shape[1] == 1)
        and line_step >= 0
        and line_step % raw.itemsize == 0
    )


class Reader:
    """Makes the pieces of one thread, and its blocks in a single sweep."""

    def __init__(self, centring: Centring) -> None:
        self.centring, self.space = centring, Buffer(centring.dtype)
        self.low, self.factor = centring.fused
        self.ones = np.ones(SPARE_CELLS, centring.dtype)
        raw = centring.data.source.dtype
        self.converted = Buffer(raw if raw in READABLE else working_dtype(raw))

    def pieces(
        self, chunk: Chunk, start: int, rows: slice, unit: int
    ) -> Iterator[tuple[slice, Piece]]:
        """Some rows of a chunk as (rows of B, piece). Each piece overwrites the one before."""
        step = unit * max(1, CONVERSION_CELLS // (unit * chunk.shape[1]))
        for part in [rows] if is_readable(chunk) else cut(rows, step):
            yield moved(part, start), self.piece(rows_of(chunk, part), start + part.start)

    def piece(self, raw: Chunk, row: int, column: int = 0) -> Piece:
        """`raw` holds the values of B from this row and column on."""
        if not is_readable(raw):
            raw = copy_into(self.converted.take(raw.shape[0] * raw.shape[1]), raw)
        centring, data, row_major = self.centring, self.centring.data, not is_column_major(raw)
        raw = raw.view(np.uint8) if raw.dtype == np.bool_ else raw
        lines = raw if row_major else raw.T
        stride = lines.strides[0] // raw.itemsize
        length = (len(lines) - 1) * stride + lines.shape[1]
        spans = slice(row, row + raw.shape[0]), slice(column, column + raw.shape[1])
        samples, features = spans[::-1] if data.transposed else spans
        weights = self.ones if data.root_weights is None else data.root_weights[samples]
        return Piece(
            lines.ravel()
            if lines.flags.c_contiguous
            else as_strided(lines, (length,), (raw.itemsize,)),
            stride,
            raw.shape[0],
            raw.shape[1],
            row_major,
            not data.transposed,
            row_major != data.transposed,
            centring.high[features],
            self.low[features],
            self.factor[features],
            None if centring.gaps is None else centring.gaps[features],
            data.source.missing_code,
            weights.astype(centring.dtype),
            int(data.root_weights is not None),
        )

    def block(self, raw: Chunk, rows: slice) -> np.ndarray:
        piece = self.piece(raw, rows.start)
        cells = piece.rows * piece.columns
        space = self.space.take(cells + SPARE_CELLS)
        centre(piece, space)
        return space[:cells].reshape(raw.shape, order="C" if piece.row_major else "F")


def write_pieces(
    walk: Walk,
    writers: Sequence[Callable[[Piece, np.ndarray], bool]],
    dtype: np.dtype,
    unit: int,
    out: np.ndarray,
) -> bool:
    """Fill `out` through each thread's kernel, from pieces of whole units of rows."""
    centring, count = Centring(walk.data, dtype), out.shape[1]
    readers = [Reader(centring) for _ in writers]
    turn_rows = walk.turn_rows(count, unit)
    direct = takes_directly(out, dtype)
    step = turn_rows if direct else unit * max(1, CONVERSION_CELLS // (8 * unit * count))

    def work(thread: int, chunk: Chunk, start: int, mine: slice) -> bool:
        return all(
            fill(out, rows, dtype, partial(writers[thread], piece))
            for part in cut(mine, step)
            for rows, piece in readers[thread].pieces(chunk, start, part, unit)
        )

    return all(list(walk.split(work, len(writers), turn_rows)))
