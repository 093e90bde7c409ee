"""The float16 scatter of a few columns, by a kernel that multiplies the rows as it reads them."""

from dataclasses import replace

import numpy as np

from gpupca.backends.base import FLOAT32, Scatter
from gpupca.backends.cuda.centring import PACKET, Centring, round_up
from gpupca.backends.cuda.chunks import DeviceChunk
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.launch import BLOCK_THREADS
from gpupca.backends.cuda.passes import run_pass
from gpupca.backends.cuda.scatter import half_depth, half_rounding
from gpupca.sources.centred import Centred

TILE, WIDEST, BLOCKS = 16, 128, 2  # as in the kernel, whose bounds give BLOCKS a multiprocessor
STATE_SHARE = 8  # the blocks' totals take at most this part of the buffers


def fused_scatter(device: Device, data: Centred, truncation: float, seed: int = 0) -> Scatter:
    """As `half_scatter`, for up to WIDEST columns."""
    (length, order), xp = data.shape, device.xp
    centring, pitch = Centring(device, data, FLOAT32), round_up(order, TILE)
    depth = half_depth(order, truncation)
    runs, slots = BLOCK_THREADS * PACKET // pitch, (pitch // TILE // 2 + 1) * 8 * BLOCK_THREADS
    resident = min(BLOCKS * device.multiprocessors, device.resident_threads // BLOCK_THREADS)
    room = device.buffer_bytes() // STATE_SHARE // (8 * (slots + 2 * runs * order))
    groups = max(1, min(resident, room, -(-length // depth)))
    totals, peaks = xp.zeros((groups, slots)), xp.zeros(pitch, np.uint32)
    moments = xp.zeros((groups * runs, 2, order))

    gather = replace(centring.program, file="fused_scatter.cu")

    def add(chunk: DeviceChunk, rows: slice) -> None:
        nonlocal gather
        cells = centring.cells(chunk.dense(), rows, seed)
        arguments = (chunk.shape[0], pitch), cells.first_row, depth, groups, peaks, totals, moments
        # Either width has the same second kernel, so the one that is compiled already serves.
        gather = cells.launch(
            gather.file, "fused_scatter", *arguments, threads=groups * BLOCK_THREADS
        )

    run_pass(device, data, add, 0)
    matrix = xp.empty((order, order))
    gather.launch(device, "gather_slots", slots, totals, groups, order, matrix)
    sums, squares = centring.totals(moments)
    return Scatter(matrix, sums, squares, half_rounding(squares, peaks, truncation * depth))
