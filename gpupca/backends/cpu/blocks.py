"""Blocks of B from pieces of raw slabs."""

import numpy as np
import scipy.sparse

from gpupca.backends.base import FLOAT64
from gpupca.backends.sparse_block import SparseBlock
from gpupca.sources.base import Slab, working_dtype
from gpupca.sources.centred import Centred


def is_column_major(piece: np.ndarray) -> bool:
    return (
        piece.shape[1] > 1
        and piece.shape[0] > 1
        and (abs(piece.strides[0]) < abs(piece.strides[1]))
    )


def _shaped_like(piece: Slab, space: np.ndarray) -> np.ndarray:
    by_columns = isinstance(piece, np.ndarray) and is_column_major(piece)
    cells = piece.shape[0] * piece.shape[1]
    return space[:cells].reshape(piece.shape, order="F" if by_columns else "C")


def copy_into(space: np.ndarray, piece: Slab) -> np.ndarray:
    """A dense copy of `piece` in the flat array `space`, and in its type."""
    block = _shaped_like(piece, space)
    if isinstance(piece, np.ndarray):
        np.copyto(block, piece, casting="unsafe")
        return block
    return piece.astype(space.dtype, copy=False).toarray(out=block)


class Centring:
    """The vectors that turn raw values into B, in the type that the arithmetic needs."""

    def __init__(self, data: Centred, dtype: np.dtype) -> None:
        self.data = data
        # Wide values lose their mean before they are narrowed.
        self.dtype = np.promote_types(working_dtype(data.source.dtype), dtype)
        self.high, self.low = data.shifts(self.dtype)
        self.factor = None if data.factor is None else data.factor.astype(self.dtype)


class Buffer:
    """Flat memory that grows when it must."""

    def __init__(self, dtype: np.dtype) -> None:
        self.array = np.empty(0, dtype)

    def take(self, cells: int) -> np.ndarray:
        if len(self.array) < cells:
            self.array = np.empty(cells, self.array.dtype)
        return self.array[:cells]


class BlockMaker:
    """Makes the blocks of one lane with NumPy. Each overwrites the one before."""

    def __init__(self, centring: Centring) -> None:
        self.centring, self.space = centring, Buffer(centring.dtype)

    def block(self, piece: Slab, rows: slice) -> np.ndarray:
        """These rows of B, laid out like `piece`."""
        centring, data = self.centring, self.centring.data
        space = self.space.take(piece.shape[0] * piece.shape[1])
        if isinstance(piece, np.ndarray) and piece.dtype == centring.dtype:
            block = _shaped_like(piece, space)
        else:
            piece = block = copy_into(space, piece)
        raw, samples_by_features = (piece.T, block.T) if data.transposed else (piece, block)
        samples, features = (slice(None), rows) if data.transposed else (rows, slice(None))
        np.subtract(raw, centring.high[features], out=samples_by_features)
        if centring.low.any():
            samples_by_features -= centring.low[features]
        if centring.factor is not None:
            samples_by_features *= centring.factor[features]
        if data.root_weights is not None:
            samples_by_features *= data.root_weights[samples, None].astype(centring.dtype)
        return block


def sparse_block(data: Centred, piece: Slab, rows: slice) -> SparseBlock:
    """These rows of B as an operator on the stored values."""
    values = scipy.sparse.csr_array(piece, dtype=FLOAT64)
    high, low = data.shifts(FLOAT64)
    shift, factor, weights = high + low, data.factor, data.root_weights
    if data.transposed:
        factor = None if factor is None else factor[rows]
        return SparseBlock(values, shift[rows], factor, None, weights)
    return SparseBlock(values, None, None if weights is None else weights[rows], shift, factor)


def store(out: np.ndarray, rows: slice, values: np.ndarray) -> bool:
    """Returns whether the values are finite as stored."""
    out[rows] = values
    return bool(np.isfinite(out[rows]).all())
