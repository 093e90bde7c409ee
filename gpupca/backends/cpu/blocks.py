"""Blocks of B from pieces of raw slabs."""

import math
from functools import cached_property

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
        # NumPy is slow on short rows, so several are taken as one.
        n, d = data.shape
        self.repeats = 64 if d < 512 and n >= 1024 and not data.transposed else 1

    @cached_property
    def fused(self) -> tuple[np.ndarray, np.ndarray]:
        """The kernels' low and factor, which they apply in one multiply-add."""
        factor = np.ones_like(self.high) if self.factor is None else self.factor
        return self.low * factor, factor

    @cached_property
    def steps(self) -> list[tuple[np.ufunc, np.ndarray]]:
        """What NumPy has to do along the features, each vector laid out `repeats` times."""
        steps: list[tuple[np.ufunc, np.ndarray]] = [(np.subtract, self.high)]
        if np.count_nonzero(self.low):
            steps.append((np.subtract, self.low))
        if self.factor is not None:
            steps.append((np.multiply, self.factor))
        if self.repeats == 1:
            return steps
        return [(operation, np.tile(vector, self.repeats)) for operation, vector in steps]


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
        samples, cells = (slice(None), rows) if data.transposed else (rows, slice(raw.shape[1]))
        source, target = raw, samples_by_features
        if centring.repeats > 1 and raw.flags.c_contiguous and target.flags.c_contiguous:
            cells = slice(math.gcd(len(raw), centring.repeats) * raw.shape[1])
            source, target = raw.reshape(-1, cells.stop), target.reshape(-1, cells.stop)
        for operation, vector in centring.steps:
            source = operation(source, vector[cells], out=target)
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
