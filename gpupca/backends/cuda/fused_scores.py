"""float32 scores by a kernel that centres and multiplies the rows as it reads them."""

from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT32, Array
from gpupca.backends.cuda.centring import Centring, round_up
from gpupca.backends.cuda.chunks import WARP, DeviceChunk
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.gemm import SCORE_DEPTH, add_partials, partial_bytes
from gpupca.backends.cuda.passes import run_pass
from gpupca.backends.cuda.results import Results
from gpupca.sources.centred import Centred

STEP, TILE, GROUP = 32, 8, 64  # as in the kernel
SPAN = SCORE_DEPTH * STEP  # the columns that float32 adds up


def fused_scores(device: Device, data: Centred, axes: Array, out: Any) -> bool:
    """`Backend.project`, for a float32 matrix of axes."""
    xp, (order, count), spans = device.xp, axes.shape, -(-len(axes) // SPAN)
    centring, results = Centring(device, data, FLOAT32), Results(device, out)
    padded = xp.zeros((round_up(order, STEP), round_up(count, TILE)), FLOAT32)
    padded[:order, :count] = axes
    tiled = xp.ascontiguousarray(padded.reshape(-1, 16, padded.shape[1]).swapaxes(1, 2))
    flag = xp.zeros((), np.uint32)

    def consume(chunk: DeviceChunk, rows: slice) -> None:
        scores = results.space(rows, FLOAT32)
        parts = scores if spans == 1 else xp.empty((spans, *scores.shape), FLOAT32)
        threads = spans * -(-count // GROUP) * round_up(len(scores), WARP)
        arguments = chunk.shape, tiled, count, padded.shape[1], SPAN, parts, flag
        cells = centring.cells(chunk.dense(), rows)
        cells.launch("fused_scores.cu", "fused_scores", *arguments, threads=threads)
        if spans > 1:
            add_partials(device, parts, scores)
        # The kernel's flag misses an overflow in adding the spans, or in narrowing.
        unchanged = spans == 1 and out.dtype.itemsize >= FLOAT32.itemsize
        (results.store_finite if unchanged else results.store)(rows, scores)

    in_place = spans == 1 and results.holds(FLOAT32)
    row_bytes = 0 if in_place else results.row_bytes + partial_bytes(order, count, SPAN)
    run_pass(device, data, consume, row_bytes, max_rows=results.max_rows)
    return not flag and bool(results.finite)
