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


class Centring:
    """The vectors that turn raw values into B, in the type that the arithmetic needs."""

    def __init__(self, data: Centred, dtype: np.dtype) -> None:
        self.data, self.result_dtype = data, np.dtype(dtype)
        # Wide values lose their mean before they are narrowed.
        self.dtype = np.promote_types(working_dtype(data.source.dtype), dtype)
        with np.errstate(all="ignore"):
            self.high, self.low = data.shifts(self.dtype)
            self.factor = None if data.factor is None else data.factor.astype(self.dtype)
        self.has_low = bool(self.low.any())

    def dense(self, piece: Slab, rows: slice, space: np.ndarray) -> np.ndarray:
        """These rows of B, laid out like `piece` in the flat array `space`."""
        data = self.data
        space = space[: piece.shape[0] * piece.shape[1]]
        if isinstance(piece, np.ndarray):
            block = space.reshape(piece.shape, order="F" if is_column_major(piece) else "C")
        else:
            piece = block = piece.astype(self.dtype, copy=False).toarray(
                out=space.reshape(piece.shape)
            )
        if piece.dtype != self.dtype:
            np.copyto(block, piece, casting="unsafe")
            piece = block
        raw, samples_by_features = (piece.T, block.T) if data.transposed else (piece, block)
        samples, features = (slice(None), rows) if data.transposed else (rows, slice(None))
        np.subtract(raw, self.high[features], out=samples_by_features)
        if self.has_low:
            samples_by_features -= self.low[features]
        if self.factor is not None:
            samples_by_features *= self.factor[features]
        if data.root_weights is not None:
            samples_by_features *= data.root_weights[samples, None].astype(self.dtype)
        return block.astype(self.result_dtype, copy=False)


def sparse_block(data: Centred, piece: Slab, rows: slice) -> SparseBlock:
    """These rows of B as an operator on the stored values."""
    values = scipy.sparse.csr_array(piece, dtype=FLOAT64)
    high, low = data.shifts(FLOAT64)
    shift, factor, weights = high + low, data.factor, data.root_weights
    if data.transposed:
        factor = None if factor is None else factor[rows]
        return SparseBlock(values, shift[rows], factor, None, weights)
    return SparseBlock(values, None, None if weights is None else weights[rows], shift, factor)
