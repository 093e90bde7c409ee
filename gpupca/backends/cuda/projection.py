"""B @ axes for float64 data without writing B out, where that loses no accuracy.

Centring a block costs about as much as a narrow product does. X @ axes − mean @ axes skips it, but
its error grows with the mean's length, while scores must be right relative to each row's distance
from the mean. The scores themselves bound that distance from below, so the shortcut checks itself.
"""

from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array
from gpupca.backends.cuda.centring import Centring
from gpupca.backends.cuda.chunks import DenseChunk
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.gemm import SCORE_DEPTH, partial_bytes, product
from gpupca.backends.cuda.launch import Program
from gpupca.backends.cuda.passes import run_pass
from gpupca.backends.cuda.results import Results
from gpupca.sources.centred import Centred

# Smaller inputs are bound by launches, of which the shortcut has more.
LEAST_CELLS = 1 << 22
# With more axes the product takes so much longer than centring that there is little to gain.
MOST_AXES = 256
# The mean may be this many times as long as a row's distance from it, since equal terms leave a
# sum of DEPTH of them 4e-14 of the raw row's length off.
REACH, DEPTH = 16.0, 1024


def score_bytes(axes: Array) -> int:
    """What the parts of one row's scores take."""
    depth = SCORE_DEPTH if axes.dtype == FLOAT32 else DEPTH
    return axes.itemsize // 4 * partial_bytes(len(axes), axes[0].size, depth)


def scores_of(device: Device, block: Array, axes: Array) -> Array:
    """`Backend.scores`."""
    depth = SCORE_DEPTH if axes.dtype == FLOAT32 else 16 * DEPTH
    if len(axes) <= depth or block.dtype != axes.dtype or not (block.size and axes.size):
        return block @ axes
    scores = product(device, block, axes.reshape(len(axes), -1), depth, axes.dtype)
    return scores.reshape(len(block), *axes.shape[1:])


def suits_shortcut(data: Centred, axes: Array, out: Any) -> bool:
    source, (n, d) = data.source, data.shape
    return (
        source.stored is None
        and source.fill is None
        and source.dtype == axes.dtype == FLOAT64
        and out.dtype.itemsize >= axes.itemsize
        and data.root_weights is None
        and not data.transposed
        and (data.factor is None or data.factor.min() > 1e-20)  # or the scaled axes underflow
        and n * d >= LEAST_CELLS
        and axes.ndim == 2
        and 0 < axes.shape[1] <= MOST_AXES
    )


def project_by_shortcut(device: Device, data: Centred, axes: Array, out: Any) -> bool:
    """`Backend.project`, which centres the chunks only once the shortcut has failed."""
    shortcut, centring = _Shortcut(device, data, axes), Centring(device, data, axes.dtype)
    results = Results(device, out)

    def consume(chunk: DenseChunk, rows: slice) -> None:
        scores = results.space(rows, axes.dtype)
        if shortcut.fill(chunk, scores):
            results.store_finite(rows, scores)
        else:
            results.store(rows, scores_of(device, centring.dense(chunk, rows), axes))

    row_bytes = results.row_bytes + data.shape[1] * axes.itemsize + score_bytes(axes)
    run_pass(device, data, consume, row_bytes, max_rows=results.max_rows)
    return bool(results.finite)


class _Shortcut:
    """Scores of raw chunks, until a chunk has a row too near the mean."""

    def __init__(self, device: Device, data: Centred, axes: Array) -> None:
        self.device = device
        xp, d = device.xp, data.shape[1]
        mean = np.add(*data.shifts(FLOAT64))
        factor = np.ones(d) if data.factor is None else data.factor
        self.axes = axes * xp.asarray(factor)[:, None]
        self.shift = xp.asarray(mean) @ self.axes

        gram = (axes.T @ axes).get()
        with np.errstate(all="ignore"):
            inverse = np.where(gram.diagonal() > 0, 1 / np.sqrt(gram.diagonal()), 0)
            # Gershgorin's bound on how far the axes, at unit length, can stretch a squared length.
            stretch = abs(gram * inverse * inverse[:, None]).sum(axis=1).max()
            self.to_distance = xp.asarray(inverse**2 / stretch)
            self.least_distance = float(np.square(mean * factor).sum() / REACH**2)
        self.holds = True

    def fill(self, chunk: DenseChunk, scores: Array) -> bool:
        """Set the row-major `scores`, all finite, or return False if the chunk must be centred."""
        if self.holds:
            device = self.device
            product(device, chunk.values, self.axes, DEPTH, scores, (None, self.shift))
            threads = min(scores.size, device.resident_threads)
            doubt = device.xp.zeros((), "uint32")
            arguments = *scores.shape, threads, self.to_distance, self.least_distance, doubt
            program = Program("partials.cu", output=FLOAT64)
            program.launch(device, "check_scores", threads, scores, *arguments)
            self.holds = not doubt
        return self.holds
