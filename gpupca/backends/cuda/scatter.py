"""BᵀB by batched cuBLAS products of short stretches of rows, summed in float64.

Batches keep the whole device busy on tall data, where `syrk` does not, and bound the error of the
narrow sums. Only the panels on and above the diagonal are multiplied.
"""

from abc import ABC, abstractmethod

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Rounding, Scatter, float_rounding
from gpupca.backends.cuda.centring import RUN, Centring
from gpupca.backends.cuda.chunks import DenseChunk, DeviceChunk
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.launch import Program
from gpupca.backends.cuda.passes import run_pass
from gpupca.sources.centred import Centred

# Tensor cores need rows that start on 16 bytes.
ALIGNMENT = 8
# cuBLAS adds the rows of a batch one after another, and on columns with few distinct values n
# roundings can come to n/8 eps. `float_rounding` allows for this many.
ROUNDED_DEPTH = 512
# Each batch costs a trip to memory, so float64 spends some of its spare digits on longer ones.
DEPTHS = {FLOAT32: ROUNDED_DEPTH, FLOAT64: 4 * ROUNDED_DEPTH}
# The most rows in a float16 batch, for all but large scatters.
HALF_DEPTH = 1024
# Tensor cores truncate as they add. Batches are kept short enough to lose at most this share.
USUAL_TRUNCATION, MOST_TRUNCATION = 1.5e-5, 2e-5
# float16 steps by at most 2⁻¹⁰ of a value, and a dithered step s has a variance of at most s²/4.
DITHER_VARIANCE = 2.0**-22
# The first bet on a column's scale. It holds if the largest cell is between 1/256 and 128.
FIRST_SCALE = 256


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


class BatchedScatter(ABC):
    """The running scatter of a pass, from blocks of `dtype` in batches of up to `depth` rows."""

    def __init__(
        self, device: Device, data: Centred, dtype: np.dtype, depth: int, panel: int
    ) -> None:
        self.device, self.data, self.dtype, self.depth = device, data, dtype, depth
        self.product_dtype = np.promote_types(dtype, FLOAT32)
        self.centring = Centring(device, data, self.product_dtype)
        self.panels = Program("panels.cu", real=self.product_dtype)
        length, self.order = data.shape
        self.pitch = _round_up(self.order, ALIGNMENT)
        self.panel = min(self.pitch, panel)
        self.groups = max(1, min(device.resident_threads // self.order**2, length // depth))
        self.totals = device.xp.zeros((self.groups, self.order, self.order))
        self.moments = self.centring.new_moments()

    def run(self) -> Scatter:
        product_bytes = self.panel * self.product_dtype.itemsize / self.depth
        row_bytes = int(self.pitch * (self.dtype.itemsize + product_bytes))
        run_pass(self.device, self.data, self._add, row_bytes)
        shape = self.order, self.groups
        self.panels.launch(self.device, "symmetrise", self.order**2, *shape, self.totals)
        sums, squares = self.centring.totals(self.moments)
        return Scatter(self.totals[0], sums, squares, self._rounding(squares))

    @abstractmethod
    def _rounding(self, squares: np.ndarray) -> Rounding: ...

    @abstractmethod
    def _fill(self, chunk: DenseChunk, rows: slice, block: Array, moments: Array) -> Array | None:
        """Write the block and its moments, and return any scales that its columns were given."""

    def _add(self, chunk: DeviceChunk, rows: slice) -> None:
        xp = self.device.xp
        batches = -(-chunk.shape[0] // self.depth)
        depth = _round_up(-(-chunk.shape[0] // batches), RUN)
        block = xp.empty((batches * depth, self.pitch), self.dtype)
        products = xp.empty(batches * self.panel * self.pitch, self.product_dtype)
        moments = xp.empty_like(self.moments)
        scales = self._fill(chunk.dense(), rows, block, moments)

        self.moments += moments
        for first in range(0, self.order, self.panel):
            height, length = min(self.panel, self.pitch - first), self.pitch - first
            _multiply_panel(self.device, block, batches, first, height, products)
            self.panels.launch(
                self.device,
                "add_panel",
                self.groups * height * length,
                *(products, batches, height, length, first, scales),
                *(self.order, self.groups, self.totals),
            )


class PlainScatter(BatchedScatter):
    """From blocks centred in float32 or float64."""

    def __init__(self, device: Device, data: Centred, dtype: np.dtype) -> None:
        # Arithmetic sets the pace, and narrow panels waste the least of it below the diagonal.
        panel = 128 if data.shape[1] <= 1024 else 256
        super().__init__(device, data, dtype, DEPTHS[dtype], panel)

    def _rounding(self, squares: np.ndarray) -> Rounding:
        rows = self.data.shape[0]
        usual = float_rounding(squares, rows, self.dtype)
        excess = max(1, min(rows, self.depth) / ROUNDED_DEPTH)
        return Rounding(excess * usual.relative, excess * usual.bias, usual.grain)

    def _fill(self, chunk: DenseChunk, rows: slice, block: Array, moments: Array) -> None:
        self.centring.fill(chunk, rows, block, moments)


class HalfScatter(BatchedScatter):
    """On tensor cores, from blocks dithered to float16.

    `truncation` is the share of a sum that this device may lose for each row in it.
    """

    def __init__(self, device: Device, data: Centred, truncation: float) -> None:
        # Memory sets the pace: each panel reads the block again, and each batch writes a product.
        # But long batches leave more results in doubt, so only large scatters take them.
        if data.shape[1] <= 2048:
            panel, rows = 256, min(HALF_DEPTH, USUAL_TRUNCATION / truncation)
        else:
            panel, rows = 512, MOST_TRUNCATION / truncation
        depth = int(rows) // RUN * RUN
        super().__init__(device, data, np.dtype(np.float16), depth, panel)
        self.truncation = truncation
        self.scales = device.xp.full(self.pitch, FIRST_SCALE, FLOAT32)
        self.peaks = device.xp.zeros(self.pitch, FLOAT32)

    def _rounding(self, squares: np.ndarray) -> Rounding:
        truncation = self.truncation * self.depth
        peaks = self.peaks.get()[: self.order].astype(FLOAT64)
        # The step is the same from one power of two to the next.
        binades = np.ldexp(0.5 * (peaks > 0), np.frexp(peaks)[1])
        bias = (truncation + DITHER_VARIANCE) * squares
        return Rounding(truncation, bias, DITHER_VARIANCE * binades**2)

    def _fill(self, chunk: DenseChunk, rows: slice, block: Array, moments: Array) -> Array:
        xp, centring = self.device.xp, self.centring
        scales, peaks = xp.empty_like(self.scales), xp.zeros_like(self.peaks)
        arguments = *centring.arguments(chunk, rows, block.shape), rows.start
        for repair in (False, True):
            centring.program("pack_half.cu").launch(
                self.device,
                "pack_half",
                centring.stripes * self.pitch,
                *(*arguments, repair, self.scales, scales, peaks, block, moments),
            )
        xp.maximum(self.peaks, peaks, out=self.peaks)
        self.scales = scales
        return scales


def _multiply_panel(
    device: Device, block: Array, batches: int, first: int, height: int, products: Array
) -> None:
    """products[b] = Aᵀ[first : first + height] @ A[:, first:], for each batch A of the rows."""
    cublas, runtime = device.cublas, device.xp.cuda.runtime
    kinds = {2: runtime.CUDA_R_16F, 4: runtime.CUDA_R_32F, 8: runtime.CUDA_R_64F}
    compute = cublas.CUBLAS_COMPUTE_64F if block.itemsize == 8 else cublas.CUBLAS_COMPUTE_32F
    depth, pitch = block.shape[0] // batches, block.shape[1]
    length = pitch - first
    one, zero = np.ones(1, products.dtype), np.zeros(1, products.dtype)
    # cuBLAS is column-major, so it sees each batch and each product transposed.
    operand = block.data.ptr + first * block.itemsize, kinds[block.itemsize], pitch, depth * pitch
    result = products.data.ptr, kinds[products.itemsize], length, height * length
    # CuPy gives the handle the current stream before each call.
    cublas.gemmStridedBatchedEx(
        device.xp.cuda.get_cublas_handle(),
        *(cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_T, length, height, depth),
        *(one.ctypes.data, *operand, *operand, zero.ctypes.data, *result),
        *(batches, compute, cublas.CUBLAS_GEMM_DEFAULT),
    )
