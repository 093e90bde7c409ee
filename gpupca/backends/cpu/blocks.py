"""Blocks of B from pieces of raw chunks."""

from functools import cached_property

import numpy as np

from gpupca.backends.base import FLOAT64
from gpupca.backends.sparse_block import SparseBlock
from gpupca.sources.base import Chunk, working_dtype
from gpupca.sources.centred import Centred
from gpupca.sources.sparse_layouts import csr_rows, csr_view

# NumPy copies rows shorter than this through a buffer, and is slow on very short ones.
LONG_ROW = 8192


def is_column_major(piece: np.ndarray) -> bool:
    return min(piece.shape) > 1 and abs(piece.strides[0]) < abs(piece.strides[1])


def _shaped_like(piece: Chunk, space: np.ndarray) -> np.ndarray:
    by_columns = isinstance(piece, np.ndarray) and is_column_major(piece)
    cells = piece.shape[0] * piece.shape[1]
    return space[:cells].reshape(piece.shape, order="F" if by_columns else "C")


def copy_into(space: np.ndarray, piece: Chunk) -> np.ndarray:
    """A dense copy of `piece` in the flat array `space`, and in its type."""
    block = _shaped_like(piece, space)
    if isinstance(piece, np.ndarray):
        np.copyto(block, piece, casting="unsafe")
        return block
    return _with_values(piece, piece.data.astype(space.dtype, copy=False)).toarray(out=block)


def _with_values(piece: Chunk, values: np.ndarray) -> Chunk:
    """SciPy's `astype` would also copy and check the indices."""
    return csr_view(values, piece.indices, piece.indptr, piece.shape[1])


def rows_of(chunk: Chunk, rows: slice) -> Chunk:
    """A view. SciPy's own slices are copies."""
    if isinstance(chunk, np.ndarray):
        return chunk[rows]
    if rows.stop - rows.start == chunk.shape[0]:
        return chunk
    return csr_rows(chunk, rows.start, rows.stop, chunk.shape[1])


class RowOperation:
    """A ufunc of each row and one vector. Short rows are taken many at a time."""

    def __init__(self, operation: np.ufunc, vector: np.ndarray, rows: int) -> None:
        self.operation, self.vector = operation, vector
        repeats = min(-(-LONG_ROW // len(vector)), rows // 8)
        worthwhile = repeats > 1 and rows >= 512
        self.tiled = vector[None].repeat(repeats, axis=0).ravel() if worthwhile else None

    def apply(self, source: np.ndarray, target: np.ndarray, columns: slice = slice(None)) -> None:
        tiled = self.tiled if source.shape[1] == len(self.vector) else None
        if tiled is None or not (source.flags.c_contiguous and target.flags.c_contiguous):
            self.operation(source, self.vector[columns], out=target)
            return
        source, target, rest = source.reshape(-1), target.reshape(-1), source.size % len(tiled)
        self.operation(source[:rest], tiled[:rest], out=target[:rest])
        shape = -1, len(tiled)
        self.operation(source[rest:].reshape(shape), tiled, out=target[rest:].reshape(shape))


class Centring:
    """The vectors that turn raw values into B, in the type that the arithmetic needs."""

    def __init__(self, data: Centred, dtype: np.dtype) -> None:
        self.data = data
        # Wide values lose their mean before they are narrowed.
        self.dtype = np.promote_types(working_dtype(data.source.dtype), dtype)
        self.high, self.low = data.shifts(self.dtype)
        self.factor = None if data.factor is None else data.factor.astype(self.dtype)
        self.gaps = data.gaps(self.dtype)

    @cached_property
    def fused(self) -> tuple[np.ndarray, np.ndarray]:
        """The kernels' low and factor, which they apply in one multiply-add."""
        factor = np.ones_like(self.high) if self.factor is None else self.factor
        return self.low * factor, factor

    def steps(self) -> list[RowOperation]:
        """What NumPy has to do along the features."""
        rows, steps = self.data.source.shape[0], []
        for shift in (self.high, self.low):
            if np.count_nonzero(shift):
                steps.append(RowOperation(np.subtract, shift, rows))
        if self.factor is not None:
            steps.append(RowOperation(np.multiply, self.factor, rows))
        return steps


class Buffer:
    """Flat memory that grows when it must."""

    def __init__(self, dtype: np.dtype) -> None:
        self.array = np.empty(0, dtype)

    def take(self, cells: int) -> np.ndarray:
        if len(self.array) < cells:
            self.array = np.empty(cells, self.array.dtype)
        return self.array[:cells]


class BlockMaker:
    """Makes the blocks of one thread with NumPy. Each overwrites the one before."""

    def __init__(self, centring: Centring) -> None:
        self.centring, self.space, self.steps = centring, Buffer(centring.dtype), centring.steps()

    def block(self, piece: Chunk, rows: slice) -> np.ndarray:
        """These rows of B, laid out like `piece`."""
        centring, data = self.centring, self.centring.data
        space, code = self.space.take(piece.shape[0] * piece.shape[1]), data.source.missing_code
        if isinstance(piece, np.ndarray) and piece.dtype == centring.dtype and self.steps:
            block = _shaped_like(piece, space)
        else:
            piece = block = copy_into(space, piece)
            if code is not None:
                block[block == code] = np.nan
        source, target = (piece.T, block.T) if data.transposed else (piece, block)
        samples, features = (slice(None), rows) if data.transposed else (rows, slice(None))
        missing = None if centring.gaps is None else np.isnan(source)
        for step in self.steps:
            step.apply(source, target, features)
            source = target
        if centring.gaps is not None:
            np.copyto(target, centring.gaps[features], where=missing)
        if data.root_weights is not None:
            target *= data.root_weights[samples, None].astype(centring.dtype)
        return block


def stored_gaps(data: Centred, chunk: Chunk, rows: slice, start: int) -> tuple[np.ndarray, ...]:
    """The place among the values, the sample and the feature of each NaN that these rows store."""
    first = chunk.indptr[rows.start]
    places = np.flatnonzero(np.isnan(chunk.data[first : chunk.indptr[rows.stop]]))
    lines = start + chunk.indptr.searchsorted(first + places, "right") - 1
    cells = chunk.indices[first + places]
    return (places, cells, lines) if data.transposed else (places, lines, cells)


def stored_values(data: Centred, chunk: Chunk, rows: slice, start: int) -> np.ndarray:
    """Of some rows of a sparse chunk that begins at row `start` of B, with NaN filled in."""
    values = chunk.data[chunk.indptr[rows.start] : chunk.indptr[rows.stop]]
    if data.source.fill is not None:
        places, _, features = stored_gaps(data, chunk, rows, start)
        values = values.astype(FLOAT64)
        values[places] = data.source.fill[features]
    return values


def sparse_block(data: Centred, piece: Chunk, rows: slice) -> SparseBlock:
    """These rows of B as an operator on the stored values."""
    cells = stored_values(data, piece, slice(0, piece.shape[0]), rows.start)
    values = _with_values(piece, cells.astype(FLOAT64, copy=False))
    high, low = data.shifts(FLOAT64)
    shift, factor, weights = high + low, data.factor, data.root_weights
    if data.transposed:
        factor = None if factor is None else factor[rows]
        return SparseBlock(values, shift[rows], factor, None, weights)
    return SparseBlock(values, None, None if weights is None else weights[rows], shift, factor)
