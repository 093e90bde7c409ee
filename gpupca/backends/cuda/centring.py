"""Blocks of B from raw chunks on the device."""

from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Array
from gpupca.backends.cuda.chunks import DenseChunk, SparseChunk
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.launch import Program
from gpupca.backends.sparse_block import SparseBlock
from gpupca.sources.base import working_dtype
from gpupca.sources.centred import Centred

RUN = 16  # as in cells.cuh


class Centring:
    """The vectors of a `Centred` on the device, and the kernels' view of a chunk."""

    def __init__(self, device: Device, data: Centred, dtype: np.dtype) -> None:
        self.device, self.data, self.dtype = device, data, np.dtype(dtype)
        # Wide values lose their mean before they are narrowed.
        self.real = np.promote_types(working_dtype(data.source.dtype), dtype)
        factor = np.ones(data.source.shape[1]) if data.factor is None else data.factor
        with np.errstate(all="ignore"):
            self.by_feature = device.xp.asarray(
                np.array([*data.shifts(self.real), factor], self.real)
            )
        self.by_sample = self._weights(slice(None)) if data.transposed else None
        length, width = data.shape
        self.stripes = max(1, min(device.resident_threads // width, -(-length // RUN)))

    def _weights(self, samples: slice) -> Array | None:
        weights = self.data.root_weights
        if weights is None:
            return None
        return self.device.xp.asarray(np.ascontiguousarray(weights[samples], self.real))

    def vectors(self, rows: slice) -> tuple[Array, Array, Array, Array | None]:
        """The two shifts, the factors and the root weights that apply to these rows of B."""
        features = rows if self.data.transposed else slice(None)
        high, low, factor = (self.by_feature[index, features] for index in range(3))
        return high, low, factor, self.by_sample if self.data.transposed else self._weights(rows)

    def program(self, file: str) -> Program:
        data = self.data
        return Program(file, data.source.dtype, self.real, self.dtype, transposed=data.transposed)

    def arguments(self, chunk: DenseChunk, rows: slice, shape: tuple[int, int]) -> tuple[Any, ...]:
        """BLOCK_PARAMETERS of cells.cuh, for a block of `shape`."""
        values = chunk.values
        strides = (stride // values.itemsize for stride in values.strides)
        return values, *strides, *chunk.shape, *self.vectors(rows), *shape, self.stripes

    def new_moments(self) -> Array:
        """Each stripe's sums and squares of the columns."""
        return self.device.xp.zeros((self.stripes, 2, self.data.shape[1]))

    def totals(self, moments: Array) -> tuple[np.ndarray, np.ndarray]:
        """The sums and squares over all stripes. CuPy's `sum` would give this few threads."""
        by_stripe = moments.reshape(len(moments), -1)
        sums, squares = (self.device.xp.ones(len(moments)) @ by_stripe).get().reshape(2, -1)
        return sums, squares

    def fill(
        self, chunk: DenseChunk, rows: slice, block: Array | None, moments: Array | None
    ) -> None:
        """Write these rows of B to `block`, which may be larger, and their sums to `moments`."""
        shape = chunk.shape if block is None else block.shape
        arguments = *self.arguments(chunk, rows, shape), block, moments
        self.program("centre.cu").launch(self.device, "centre", self.stripes * shape[1], *arguments)

    def dense(self, chunk: DenseChunk, rows: slice) -> Array:
        block = self.device.xp.empty(chunk.shape, self.dtype)
        self.fill(chunk, rows, block, None)
        return block

    def implicit(self, chunk: SparseChunk, rows: slice) -> SparseBlock:
        assert self.real == FLOAT64
        high, low, factor, weights = self.vectors(rows)
        if self.data.transposed:
            return SparseBlock(chunk, high + low, factor, None, weights)
        return SparseBlock(chunk, None, weights, high + low, factor)
