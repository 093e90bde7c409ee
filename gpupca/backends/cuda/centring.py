"""Blocks of B from raw chunks on the device."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Array
from gpupca.backends.cuda.chunks import DenseChunk, FilledChunk, SparseChunk
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.launch import Program
from gpupca.backends.sparse_block import SparseBlock
from gpupca.sources.base import working_dtype
from gpupca.sources.centred import Centred

RUN = 16  # as in cells.cuh
PACKET = 4  # the columns that a thread takes where it can load them at once


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def count_stripes(device: Device, shape: tuple[int, int]) -> int:
    """The threads that share each column of a matrix of this shape."""
    return max(1, min(device.resident_threads // shape[1], -(-shape[0] // RUN)))


@dataclass(frozen=True)
class Cells:
    """Some rows of B as the kernels see them: a raw chunk, and what centres it."""

    device: Device
    values: Array
    vectors: tuple[Array | None, ...]  # as from `Centring.vectors`
    program: Program  # but for its file
    stripes: int
    first_row: int = 0  # which settles the dither

    @staticmethod
    def plain(device: Device, matrix: Array) -> "Cells":
        """A float64 matrix on the device, as it is."""
        zeros, ones = device.xp.zeros(matrix.shape[1]), device.xp.ones(matrix.shape[1])
        vectors, stripes = (zeros, zeros, ones, None, None), count_stripes(device, matrix.shape)
        return Cells(device, matrix, vectors, Program("", FLOAT64), stripes)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def T(self) -> "Cells":
        program = replace(self.program, transposed=not self.program.transposed)
        stripes = count_stripes(self.device, self.shape[::-1])
        return replace(self, values=self.values.T, program=program, stripes=stripes)

    def launch(
        self,
        file: str,
        kernel: str,
        shape: tuple[int, int],
        *arguments: Any,
        threads: int = 0,
        **options: Any,
    ) -> Program:
        """Run a kernel that takes BLOCK_PARAMETERS of cells.cuh, for a block of `shape`."""
        values, size = self.values, self.values.itemsize
        strides = [stride // size for stride in values.strides]
        counts = strides[0], self.shape[1], shape[1], values.data.ptr // size
        packets = strides[1] == 1 and not any(count % PACKET for count in counts)
        options.setdefault("width", PACKET if packets else 1)
        program = replace(self.program, file=file, **options)
        block = values, *strides, *self.shape, *self.vectors, *shape, self.stripes
        threads = threads or self.stripes * shape[1] // program.width
        program.launch(self.device, kernel, threads, *block, *arguments)
        return program

    def fill(self, block: Array | None, moments: Array | None) -> None:
        """Write the rows to `block`, which may be larger, and their sums to `moments`."""
        shape = self.shape if block is None else block.shape
        self.launch("centre.cu", "centre", shape, block, moments)


class Centring:
    """The vectors of a `Centred` on the device, for blocks of `dtype`."""

    def __init__(self, device: Device, data: Centred, dtype: np.dtype) -> None:
        self.device, self.data, self.dtype = device, data, np.dtype(dtype)
        source = data.source
        # Wide values lose their mean before they are narrowed.
        self.real = np.promote_types(working_dtype(source.dtype), dtype)
        factor = np.ones(source.shape[1]) if data.factor is None else data.factor
        with np.errstate(all="ignore"):
            gaps = [] if source.fill is None else [data.gaps(self.real)]
            by_feature = np.array([*data.shifts(self.real), factor, *gaps], self.real)
        self.by_feature = device.xp.asarray(by_feature)
        self.by_sample = self._weights(slice(None)) if data.transposed else None
        self.stripes = count_stripes(device, data.shape)
        self.program = Program(
            "",
            source.dtype,
            self.real,
            self.dtype,
            transposed=data.transposed,
            gaps=bool(gaps),
            missing_code=source.missing_code,
        )

    def _weights(self, samples: slice) -> Array | None:
        weights = self.data.root_weights
        if weights is None:
            return None
        return self.device.xp.asarray(np.ascontiguousarray(weights[samples], self.real))

    def vectors(self, rows: slice) -> tuple[Array, Array, Array, Array | None, Array | None]:
        """The two shifts, factors, values of gaps and root weights for these rows of B."""
        features = rows if self.data.transposed else slice(None)
        high, low, factor, gaps = [*self.by_feature[:, features], None][:4]
        weights = self.by_sample if self.data.transposed else self._weights(rows)
        return high, low, factor, gaps, weights

    def cells(self, chunk: DenseChunk, rows: slice, seed: int = 0) -> Cells:
        vectors, first_row = self.vectors(rows), (seed + rows.start) % 2**32
        return Cells(self.device, chunk.values, vectors, self.program, self.stripes, first_row)

    def new_moments(self) -> Array:
        """Each stripe's sums and squares of the columns."""
        return self.device.xp.zeros((self.stripes, 2, self.data.shape[1]))

    def totals(self, moments: Array) -> tuple[np.ndarray, np.ndarray]:
        """The sums and squares over all stripes. CuPy's `sum` would give this few threads."""
        by_stripe = moments.reshape(len(moments), -1)
        sums, squares = (self.device.xp.ones(len(moments)) @ by_stripe).get().reshape(2, -1)
        return sums, squares

    def dense(self, chunk: DenseChunk, rows: slice) -> Array:
        block = self.device.xp.empty(chunk.shape, self.dtype)
        self.cells(chunk, rows).fill(block, None)
        return block

    def implicit(self, chunk: SparseChunk, rows: slice) -> SparseBlock:
        assert self.real == FLOAT64
        high, low, factor, _, weights = self.vectors(rows)
        transposed, fill = self.data.transposed, self.data.source.fill
        values: Any = chunk
        if fill is not None:
            fill = self.device.xp.asarray(fill[rows] if transposed else fill, FLOAT64)
            values = FilledChunk(chunk, fill, by_row=transposed)
        if transposed:
            return SparseBlock(values, high + low, factor, None, weights)
        return SparseBlock(values, None, weights, high + low, factor)
