"""Products of float32 data as good as float64's, from exact products of bytes.

Each column is dithered to 31-bit integers, and those are cut into four signed bytes. Tensor cores
add up products of bytes without any rounding, hundreds of times as fast as a workstation GPU
multiplies float64. This is the scheme of Ozaki and others, with every pair of slices kept.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Array
from gpupca.backends.cuda.centring import RUN, Cells, Centring, round_up
from gpupca.backends.cuda.chunks import DeviceChunk
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.gemm import multiply_batches
from gpupca.backends.cuda.launch import INT32, Program
from gpupca.backends.cuda.passes import run_pass
from gpupca.backends.cuda.results import Results
from gpupca.sources.centred import Centred

SLICES = 4
# Sums of up to 2¹⁷ products fit in 32 bits. Shorter batches give more of them to share out.
BYTE_DEPTH = 8192
# Tensor cores need sides that are multiples of 16 bytes.
BYTE_ALIGNMENT = 16


def batch_shape(rows: int, most: int) -> tuple[int, int]:
    """The count and the length of equal batches, of whole runs, that hold `rows`."""
    batches = -(-rows // most)
    return batches, round_up(-(-rows // batches), RUN)


@dataclass(frozen=True)
class Batches:
    """The columns of a matrix, ready for cuBLAS."""

    columns: Array  # batches x (columns, padded, times their slices) x rows
    units: Array | None = None  # by column, in float64: what a 1 stands for


def split(cells: Cells, moments: Array | None = None) -> Batches:
    xp, pitch = cells.device.xp, round_up(cells.shape[1], BYTE_ALIGNMENT // SLICES)
    batches, depth = batch_shape(cells.shape[0], BYTE_DEPTH)
    block = xp.empty((pitch * SLICES, batches, depth), np.int8)
    peaks, units, shape = xp.zeros(pitch, np.uint32), xp.empty(pitch), (batches * depth, pitch)
    options = {"slices": SLICES, "width": 1}
    cells.launch("pack_bytes.cu", "find_peaks", shape, peaks, **options)
    arguments = cells.first_row, peaks, units, block, moments
    cells.launch("pack_bytes.cu", "pack_split", shape, *arguments, **options)
    return Batches(block.swapaxes(0, 1), units)


def _inner_products(device: Device, left: Batches, right: Batches, shape: tuple[int, int]) -> Array:
    """leftᵀ @ right, without their padding."""
    xp, (batches, height, _), length = device.xp, left.columns.shape, right.columns.shape[1]
    products, total = xp.empty((batches, height, length), INT32), xp.zeros(shape)
    multiply_batches(device, left.columns, right.columns.swapaxes(1, 2), products)
    height, length = height // SLICES, length // SLICES
    Program("panels.cu", real=INT32, slices=SLICES).launch(
        device,
        "add_panel",
        height * length,
        *(products, batches, height, length, 0, False, left.units, right.units, *shape, 1, total),
    )
    return total


def split_normal_product(device: Device, data: Centred, vectors: Array) -> Array:
    """Bᵀ(B @ vectors). Each score errs at random, by about 1e-9 of its row's length."""
    centring, (order, count) = Centring(device, data, FLOAT64), vectors.shape
    axes, total = split(Cells.plain(device, vectors)), device.xp.zeros(vectors.shape)

    def add(chunk: DeviceChunk, rows: slice) -> None:
        # The two products run along different sides, so each needs the cells laid out its own way.
        cells = centring.cells(chunk.dense(), rows)
        scores = _inner_products(device, split(cells.T), axes, (chunk.shape[0], count))
        scores = split(Cells.plain(device, scores))
        device.xp.add(total, _inner_products(device, split(cells), scores, total.shape), out=total)

    run_pass(device, data, add, _row_bytes(order, count))
    return total


def split_project(device: Device, data: Centred, axes: Array, out: Any) -> bool:
    """`Backend.project`. Each score errs at random, by about 1e-9 of its row's largest cell."""
    xp, (order, count) = device.xp, axes.shape
    centring, results = Centring(device, data, FLOAT64), Results(device, out)
    # Whitening may magnify a score 1e7 times, so the axes go in two parts, of which one is exact.
    unit = xp.ldexp(xp.ones(count), xp.frexp(xp.abs(axes).max(axis=0))[1] - 24)
    coarse = xp.rint(axes / unit) * unit
    parts = split(Cells.plain(device, xp.concatenate([coarse, axes - coarse], axis=1)))

    def store(chunk: DeviceChunk, rows: slice) -> None:
        cells = split(centring.cells(chunk.dense(), rows).T)
        scores = _inner_products(device, cells, parts, (chunk.shape[0], 2 * count))
        results.store(rows, scores[:, :count] + scores[:, count:])

    row_bytes = _row_bytes(order, 2 * count) + results.row_bytes
    run_pass(device, data, store, row_bytes, max_rows=results.max_rows)
    return bool(results.finite)


def _row_bytes(order: int, count: int) -> int:
    """A row's slices, their products with those of `count` vectors, and its scores."""
    return (
        SLICES * order + 4 * SLICES**2 * round_up(count, 4) * -(-order // BYTE_DEPTH) + 16 * count
    )
