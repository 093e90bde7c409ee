"""Bᵀ(B @ V) for Krylov steps, which are bound by memory, so B is not written out for each."""

from collections.abc import Callable

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array
from gpupca.backends.cuda.centring import RUN, Centring, round_up
from gpupca.backends.cuda.chunks import DenseChunk, DeviceChunk
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.gemm import (
    SCORE_DEPTH,
    add_partials,
    multiply_batches,
    partial_bytes,
    product,
    strided,
)
from gpupca.backends.cuda.launch import Program
from gpupca.backends.cuda.passes import run_pass
from gpupca.backends.cuda.scatter import ALIGNMENT
from gpupca.sources.centred import Centred

# Each part of a sum costs a trip to memory. A float32 part of this length is within 1e-4 even if
# every term is lost beside one outlier, and usually has six digits.
STEP_DEPTHS = {FLOAT32: 1536, FLOAT64: 8192}
HALF_STEP_DEPTH = 8192
# Raw products lose digits by the mean's length over the rows' typical distance from it.
FARTHEST_MEAN, NEGLIGIBLE_MEAN = 4.0, 0.1
# Roundings that lean one way in each column cancel among this many columns that differ.
VARIED_COLUMNS = 64
# A vector of unit length, and B as a whole, are scaled to this length in float16.
HALF_LENGTH = 2.0**15
MOST_CELLS = 1 << 30  # of one product, as cuBLAS is reported to fail at 2³¹


def suits_raw_products(data: Centred) -> bool:
    """Whether the mean may be subtracted after the products, and the promise still hold."""
    source = data.source
    if source.stored is not None or source.dtype not in STEP_DEPTHS or source.fill is not None:
        return False
    mean = np.add(*data.shifts(FLOAT64))
    if data.variance is None or not mean.any():
        return not mean.any()
    factor = 1.0 if data.factor is None else data.factor
    mean, spread = mean * factor, np.sqrt(np.sum(data.variance * factor**2))
    length = np.sqrt(np.square(mean).sum())
    if length <= NEGLIGIBLE_MEAN * spread:
        return True
    sample = mean[:: -(-len(mean) // 1024)] / length
    varied = len(np.unique(np.round(sample * np.sqrt(len(mean)), 4))) >= VARIED_COLUMNS
    return length <= FARTHEST_MEAN * spread and (varied or source.dtype == FLOAT64)


class RawNormalProduct:
    """From two reads of the raw values, as B = diag(a) · (X − u·wᵀ) · diag(c)."""

    def __init__(self, device: Device, data: Centred) -> None:
        self.device, self.data, xp = device, data, device.xp
        factor, roots = (
            None if vector is None else xp.asarray(np.ascontiguousarray(vector, FLOAT64))
            for vector in (data.factor, data.root_weights)
        )
        mean = xp.asarray(np.add(*data.shifts(FLOAT64)))
        sides: list[tuple[Array, Array]] = [(xp.ones(data.source.shape[0]), roots), (mean, factor)]
        (self.u, a), (self.w, self.c) = sides[::-1] if data.transposed else sides
        self.a_squared = None if a is None else a * a

    def __call__(self, vectors: Array) -> Array:
        device, xp, dtype, (order, count) = (
            self.device,
            self.device.xp,
            vectors.dtype,
            vectors.shape,
        )
        if self.c is not None:
            vectors = (vectors * self.c[:, None]).astype(dtype)
        shift, depth, total = self.w @ vectors, STEP_DEPTHS[dtype], None

        def add(chunk: DenseChunk, rows: slice) -> None:
            nonlocal total
            values, u = strided(device, chunk.values), self.u[rows]
            weights = None if self.a_squared is None else self.a_squared[rows]
            scores = product(device, values, vectors, depth, dtype, (u, shift), weights)
            # This sum's error is the same in every column, so it cannot cancel among them.
            sums = product(device, u[None].astype(dtype), scores, SCORE_DEPTH, FLOAT64)[0]
            part = product(device, values.T, scores, depth, FLOAT64, (self.w, sums), self.c)
            total = part if total is None else xp.add(total, part, out=total)

        # There is room to copy a chunk that cuBLAS cannot read where it lies.
        row_bytes = dtype.itemsize * (order + count) + 2 * partial_bytes(order, count, depth)
        run_pass(device, self.data, add, row_bytes)
        return total


def half_normal_product(
    device: Device, data: Centred, squares: np.ndarray
) -> Callable[[Array], Array] | None:
    """`Backend.rounded_normal_product`, on a float16 copy in at most half of the free memory."""
    (length, order), xp = data.shape, device.xp
    height, pitch, norm = round_up(length, RUN), round_up(order, ALIGNMENT), np.sqrt(squares.sum())
    if not 1e-20 < norm < 1e20 or 2 * height * pitch > device.free_bytes() // 2:
        return None
    # No cell and no score is longer than B itself, so none can overflow.
    scale = float(2 ** np.floor(np.log2(HALF_LENGTH / norm)))
    try:
        copy = _half_copy(device, data, (height, pitch), scale)
    except MemoryError:
        return None

    def apply(vectors: Array) -> Array:
        count, width = vectors.shape[1], round_up(vectors.shape[1], ALIGNMENT)
        # In two parts, the vectors keep six digits for no further read of B.
        parts = xp.empty((1, 2 * width, pitch), np.float16)
        vectors = xp.ascontiguousarray(vectors, FLOAT64)
        arguments = vectors, order, count, HALF_LENGTH, width, pitch, parts
        Program("partials.cu").launch(device, "cut_in_halves", width * pitch, *arguments)
        step = min(MOST_CELLS // pitch, device.buffer_bytes() // (16 * width))
        step, total = max(RUN, step // RUN * RUN), None
        for start in range(0, height, step):
            block = copy[start : min(height, start + step)]
            partials = xp.empty((1, 2 * width, len(block)), FLOAT32)
            scores = xp.empty((width, len(block)), np.float16)
            multiply_batches(device, parts, block.T[None], partials, 1 / HALF_LENGTH)
            add_partials(device, partials.reshape(2, *scores.shape), scores)
            part = product(device, block.T, scores.T, HALF_STEP_DEPTH, FLOAT64)
            total = part if total is None else xp.add(total, part, out=total)
        assert total is not None
        return total[:order, :count] / scale**2

    return apply


def _half_copy(device: Device, data: Centred, shape: tuple[int, int], scale: float) -> Array:
    xp, centring, (height, pitch) = device.xp, Centring(device, data, FLOAT32), shape
    # Each chunk's last run is filled up with zeros, which the next chunk overwrites.
    copy = xp.empty((height + RUN, pitch), np.float16)
    copy[data.shape[0] :] = 0
    scales, peaks = xp.full(pitch, scale, FLOAT32), xp.zeros(pitch, FLOAT32)

    def pack(chunk: DeviceChunk, rows: slice) -> None:
        block = copy[rows.start : rows.start + round_up(chunk.shape[0], RUN)]
        arguments = rows.start, scales, None, peaks, block, None
        cells = centring.cells(chunk.dense(), rows)
        cells.launch("pack_half.cu", "pack_half", block.shape, *arguments)

    run_pass(device, data, pack, 0)
    return copy
