"""Raw values on the device, dense or sparse."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Array
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.launch import INT32, Program
from gpupca.sources.checks import extended_type, is_bfloat16

WARP = 32


def carrier(dtype: np.dtype) -> np.dtype:
    """The type of the arrays that hold `dtype`. Only our kernels do arithmetic on bfloat16."""
    return np.dtype(np.int16) if is_bfloat16(dtype) else dtype


def position_dtype(columns: int) -> np.dtype:
    return INT32 if columns < 2**31 else np.dtype(np.int64)


@dataclass(frozen=True)
class DenseChunk:
    """A CuPy array with any strides, whose bits are values of `dtype`."""

    values: Array
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def T(self) -> "DenseChunk":
        return DenseChunk(self.values.T, self.dtype)

    def rows(self, start: int, stop: int) -> "DenseChunk":
        return DenseChunk(self.values[start:stop], self.dtype)

    def dense(self) -> "DenseChunk":
        return self


@dataclass(frozen=True)
class SparseChunk:
    """A CSR matrix whose products, unlike cuSPARSE's, give the same bits on every run."""

    device: Device
    values: Array
    positions: Array
    starts: Array  # int64, from zero
    shape: tuple[int, int]
    dtype: np.dtype

    def launch(self, kernel: str, threads: int, *arguments: Any) -> None:
        program = Program("csr.cu", self.dtype, position=self.positions.dtype)
        matrix = self.values, self.positions, self.starts, self.shape[0]
        program.launch(self.device, kernel, threads, *matrix, *arguments)

    @cached_property
    def T(self) -> "SparseChunk":
        """The transpose as CSR, so that each result of a product again has one owner."""
        xp = self.device.xp
        rows, columns = self.shape
        if not self.values.size:
            return replace(self, starts=xp.zeros(columns + 1, np.int64), shape=(columns, rows))
        order = xp.argsort(self.positions)  # stable, so each column keeps its rows in order
        edges = xp.arange(columns + 1, dtype=self.positions.dtype)
        return replace(
            self,
            values=self.values[order],
            positions=xp.searchsorted(self.starts[1:], order, "right").astype(position_dtype(rows)),
            starts=xp.searchsorted(self.positions[order], edges).astype(np.int64, copy=False),
            shape=(columns, rows),
        )

    def rows(self, start: int, stop: int) -> "SparseChunk":
        if stop - start == self.shape[0]:
            return self
        first, last = int(self.starts[start]), int(self.starts[stop])
        return replace(
            self,
            values=self.values[first:last],
            positions=self.positions[first:last],
            starts=self.starts[start : stop + 1] - first,
            shape=(stop - start, self.shape[1]),
        )

    def dense(self) -> DenseChunk:
        dense = self.device.xp.zeros(self.shape, self.values.dtype)
        self.launch("densify", self.shape[0] * WARP, self.shape[1], WARP, dense)
        return DenseChunk(dense, self.dtype)

    def __matmul__(self, vectors: Array) -> Array:
        return self.times(vectors)

    def times(self, vectors: Array, fill: Array | None = None, by_row: bool = False) -> Array:
        xp = self.device.xp
        rows, columns = self.shape
        if vectors.ndim != 2 or len(vectors) != columns:
            raise ValueError(f"Cannot multiply shapes {self.shape} and {vectors.shape}.")
        count = vectors.shape[1]
        product = xp.empty((rows, count), FLOAT64)
        vectors = xp.ascontiguousarray(vectors, FLOAT64)
        self.launch("multiply", rows * count, fill, by_row, vectors, count, product)
        return product


@dataclass(frozen=True)
class FilledChunk:
    """A sparse chunk in whose products a NaN counts as the `fill` of its column, or of its row."""

    chunk: SparseChunk
    fill: Array
    by_row: bool

    @property
    def T(self) -> "FilledChunk":
        return FilledChunk(self.chunk.T, self.fill, not self.by_row)

    def __matmul__(self, vectors: Array) -> Array:
        return self.chunk.times(vectors, self.fill, self.by_row)


DeviceChunk = DenseChunk | SparseChunk


def borrow_dense(device: Device, array: Any) -> DenseChunk:
    """A CuPy array or another library's CUDA tensor, without a copy."""
    if isinstance(array, device.xp.ndarray):
        return DenseChunk(array, array.dtype)
    # DLPack makes our stream wait for the work that the owner has queued on the tensor.
    if str(array.dtype) == "torch.bfloat16":
        import torch

        bits = device.xp.from_dlpack(array.view(torch.int16))
        return DenseChunk(bits, np.dtype(extended_type("bfloat16")))
    values = device.xp.from_dlpack(array)
    return DenseChunk(values, values.dtype)


def borrow(device: Device, chunk: Any) -> DeviceChunk:
    """A chunk of a source on the device."""
    if not hasattr(chunk, "tocsr"):
        return borrow_dense(device, chunk)
    xp, chunk = device.xp, chunk.tocsr()
    values, positions = xp.ascontiguousarray(chunk.data), xp.ascontiguousarray(chunk.indices)
    return SparseChunk(
        device, values, positions, chunk.indptr.astype(np.int64), chunk.shape, chunk.dtype
    )
