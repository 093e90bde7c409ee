"""BᵀB by batched cuBLAS products of short stretches of rows, summed in float64.

Batches keep the whole device busy on tall data, where `syrk` does not, and bound the error of the
narrow sums. Only the panels on and above the diagonal are multiplied.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Scatter
from gpupca.backends.cuda.centring import RUN, Cells, Centring, round_up
from gpupca.backends.cuda.chunks import DeviceChunk
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.gemm import USUAL_DEPTH, multiply_batches
from gpupca.backends.cuda.launch import INT32, Program
from gpupca.backends.cuda.passes import run_pass
from gpupca.backends.cuda.slices import (
    BYTE_ALIGNMENT,
    BYTE_DEPTH,
    SLICES,
    Batches,
    batch_shape,
    split,
)
from gpupca.backends.rounding import Rounding, float_rounding
from gpupca.sources.centred import Centred

# Tensor cores need rows that start on 16 bytes.
ALIGNMENT = 8
# Each batch costs a trip to memory, so float64 spends some of its spare digits on longer ones.
DEPTHS = {FLOAT32: USUAL_DEPTH, FLOAT64: 4 * USUAL_DEPTH}
# The most rows in a float16 batch, for all but large scatters.
HALF_DEPTH, LARGE_ORDER = 1024, 2048
# Tensor cores truncate as they add. Batches are kept short enough to lose at most this ratio.
USUAL_TRUNCATION, MOST_TRUNCATION = 1.5e-5, 2e-5
# float16 steps by at most 2⁻¹⁰ of a value, and a dithered step s has a variance of at most s²/4.
DITHER_VARIANCE = 2.0**-22
# The first bet on a column's scale. It holds if the largest cell is between 1/256 and 128.
FIRST_SCALE = 256
# Of the float64 sums that follow exact products.
EXACT_ROUNDING = 4 * float(np.finfo(FLOAT64).eps)


def half_depth(order: int, truncation: float) -> int:
    """Long batches write less but leave more in doubt, so only large scatters take them."""
    usual = min(HALF_DEPTH, USUAL_TRUNCATION / truncation)
    return int(usual if order <= LARGE_ORDER else MOST_TRUNCATION / truncation) // RUN * RUN


def half_rounding(squares: np.ndarray, peaks: Array, truncation: float) -> Rounding:
    """Of float16 products, from each column's largest cell and the ratio that a batch may lose."""
    peaks = peaks.get()[: len(squares)].view(FLOAT32).astype(FLOAT64)
    # The step is the same from one power of two to the next.
    binades = np.ldexp(0.5 * (peaks > 0), np.frexp(peaks)[1])
    bias = (truncation + DITHER_VARIANCE) * squares
    return Rounding(truncation, bias, DITHER_VARIANCE * binades**2)


class BatchedScatter(ABC):
    """The running scatter of a pass. A subclass says how cells are packed, and what that loses."""

    real: np.dtype = FLOAT32  # the least type in which cells are centred
    product_dtype: np.dtype = FLOAT32
    cell_bytes: int
    slices, alignment = 1, ALIGNMENT
    depth: int  # the most rows in a batch
    panel: int  # the columns of one product

    def __init__(self, device: Device, data: Centred) -> None:
        self.device, self.data = device, data
        self.centring = Centring(device, data, self.real)
        self.panels = Program("panels.cu", real=self.product_dtype, slices=self.slices)
        length, self.order = data.shape
        self.pitch = round_up(self.order, self.alignment)
        self.panel = min(self.pitch, self.panel)
        self.groups = max(1, min(device.resident_threads // self.order**2, length // self.depth))
        self.totals = device.xp.zeros((self.groups, self.order, self.order))
        self.moments = self.centring.new_moments()

    def run(self, seed: int = 0) -> Scatter:
        def add(chunk: DeviceChunk, rows: slice) -> None:
            self._add(self.centring.cells(chunk.dense(), rows, seed))

        product_bytes = self.panel * self.slices**2 * self.product_dtype.itemsize / self.depth
        run_pass(self.device, self.data, add, int(self.pitch * (self.cell_bytes + product_bytes)))
        shape = self.order, self.groups
        self.panels.launch(self.device, "symmetrise", self.order**2, *shape, self.totals)
        sums, squares = self.centring.totals(self.moments)
        return Scatter(self.totals[0], sums, squares, self._rounding(squares))

    @abstractmethod
    def _rounding(self, squares: np.ndarray) -> Rounding: ...

    @abstractmethod
    def _pack(self, cells: Cells, batches: int, depth: int, moments: Array) -> Batches:
        """The cells in that many batches of that many rows. Also sets their `moments`."""

    def _add(self, cells: Cells) -> None:
        xp, slices = self.device.xp, self.slices
        batches, depth = batch_shape(cells.shape[0], self.depth)
        space = xp.empty(batches * self.panel * self.pitch * slices**2, self.product_dtype)
        moments = xp.empty_like(self.moments)
        packed = self._pack(cells, batches, depth, moments)

        self.moments += moments
        for first in range(0, self.order, self.panel):
            height, length = min(self.panel, self.pitch - first), self.pitch - first
            rest = packed.columns[:, first * slices :]
            products = space[: batches * height * length * slices**2]
            products = products.reshape(batches, height * slices, length * slices)
            multiply_batches(self.device, rest[:, : height * slices], rest.swapaxes(1, 2), products)
            self.panels.launch(
                self.device,
                "add_panel",
                self.groups * height * length,
                *(products, batches, height, length, first, True, packed.units, packed.units),
                *(self.order, self.order, self.groups, self.totals),
            )


class PlainScatter(BatchedScatter):
    """From blocks centred in float32 or float64."""

    def __init__(self, device: Device, data: Centred, dtype: np.dtype) -> None:
        self.real = self.product_dtype = dtype
        self.cell_bytes, self.depth = dtype.itemsize, DEPTHS[dtype]
        # Arithmetic sets the pace, and narrow panels waste the least of it below the diagonal.
        self.panel = 128 if data.shape[1] <= 1024 else 256
        super().__init__(device, data)

    def _rounding(self, squares: np.ndarray) -> Rounding:
        return float_rounding(squares, self.data.shape[0], self.real, self.depth)

    def _pack(self, cells: Cells, batches: int, depth: int, moments: Array) -> Batches:
        block = self.device.xp.empty((batches * depth, self.pitch), self.real)
        cells.fill(block, moments)
        return Batches(block.reshape(batches, depth, self.pitch).swapaxes(1, 2))


class HalfScatter(BatchedScatter):
    """On tensor cores, from blocks dithered to float16.

    `truncation` is the ratio of a sum that this device may lose for each row in it.
    """

    cell_bytes = 2

    def __init__(self, device: Device, data: Centred, truncation: float) -> None:
        # Memory sets the pace, and each panel reads the block again.
        self.panel = 256 if data.shape[1] <= LARGE_ORDER else 512
        self.depth, self.truncation = half_depth(data.shape[1], truncation), truncation
        super().__init__(device, data)
        self.scales = device.xp.full(self.pitch, FIRST_SCALE, FLOAT32)
        self.peaks = device.xp.zeros(self.pitch, FLOAT32)

    def _rounding(self, squares: np.ndarray) -> Rounding:
        return half_rounding(squares, self.peaks, self.truncation * self.depth)

    def _pack(self, cells: Cells, batches: int, depth: int, moments: Array) -> Batches:
        xp, shape = self.device.xp, (batches * depth, self.pitch)
        block = xp.empty((batches, depth, self.pitch), np.float16)
        scales, peaks = xp.empty_like(self.scales), xp.zeros_like(self.peaks)
        for repaired in (None, scales):
            arguments = cells.first_row, self.scales, repaired, peaks, block, moments
            cells.launch("pack_half.cu", "pack_half", shape, *arguments)
        xp.maximum(self.peaks, peaks, out=self.peaks)
        self.scales = scales
        return Batches(block.swapaxes(1, 2), 1 / scales.astype(FLOAT64))


def half_scatter(device: Device, data: Centred, truncation: float, seed: int = 0) -> Scatter:
    return HalfScatter(device, data, truncation).run(seed)


class SplitScatter(BatchedScatter):
    """The exact scatter of cells dithered to 31 bits."""

    real, product_dtype, cell_bytes = FLOAT64, INT32, SLICES
    slices, alignment, depth, panel = SLICES, BYTE_ALIGNMENT // SLICES, BYTE_DEPTH, 128

    def __init__(self, device: Device, data: Centred) -> None:
        super().__init__(device, data)
        self.grain = self.bias = device.xp.zeros(self.pitch)

    def _rounding(self, squares: np.ndarray) -> Rounding:
        bias, grain = self.device.xp.stack([self.bias, self.grain]).get()[:, : self.order]
        return Rounding(EXACT_ROUNDING, bias + EXACT_ROUNDING * squares, grain)

    def _pack(self, cells: Cells, batches: int, depth: int, moments: Array) -> Batches:
        xp, packed = self.device.xp, split(cells, moments)
        variance = xp.square(packed.units) / 4
        self.grain = xp.maximum(self.grain, variance)
        self.bias = self.bias + cells.shape[0] * variance
        return packed


class WholeScatter(BatchedScatter):
    """Exactly, for 8-bit integers less a whole origin. They are multiplied as signed bytes."""

    product_dtype, cell_bytes = INT32, 1
    alignment, depth, panel = BYTE_ALIGNMENT, BYTE_DEPTH, 256

    def __init__(self, device: Device, data: Centred) -> None:
        super().__init__(device, data)
        self.shift = 128 if data.source.dtype == np.uint8 else 0

    def run(self, seed: int = 0) -> Scatter:
        """The bytes are Q = B + 1cᵀ, or B + c1ᵀ if transposed, so c is taken out of QᵀQ."""
        raw, xp, data = super().run(), self.device.xp, self.data
        matrix, centre = raw.matrix, data.shifts(FLOAT64)[0] - self.shift
        if data.transposed:
            # The diagonal is known, and shows what the origin adds to each row and column.
            excess = (matrix.diagonal() - xp.asarray(raw.squares)) / 2
            matrix -= excess[:, None] + excess
        else:
            half = xp.outer(xp.asarray(centre), xp.asarray(raw.sums + data.shape[0] / 2 * centre))
            matrix -= half + half.T
        return replace(raw, matrix=matrix)

    def _rounding(self, squares: np.ndarray) -> Rounding:
        return Rounding(EXACT_ROUNDING, EXACT_ROUNDING * squares, np.zeros_like(squares))

    def _pack(self, cells: Cells, batches: int, depth: int, moments: Array) -> Batches:
        block = self.device.xp.empty((self.pitch, batches, depth), np.int8)
        shape = batches * depth, self.pitch
        cells.launch("pack_bytes.cu", "pack_whole", shape, self.shift, block, moments)
        return Batches(block.swapaxes(0, 1))
