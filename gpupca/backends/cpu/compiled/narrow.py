"""The scatter and B·V of dense blocks with a few columns."""

from functools import partial
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Scatter
from gpupca.backends.cpu.blocks import Centring
from gpupca.backends.cpu.compiled.pieces import Reader, write_pieces
from gpupca.backends.cpu.walk import Walk, aligned_zeros
from gpupca.backends.rounding import float_rounding
from gpupca.kernels.narrow import HEIGHT, add_moments, project_rows
from gpupca.kernels.target import VECTOR_BYTES
from gpupca.sources.base import Chunk


def _tiles(walk: Walk, dtype: np.dtype) -> list[np.ndarray]:
    return [aligned_zeros((walk.data.shape[1] + 1) * HEIGHT, dtype) for _ in range(walk.threads)]


def scatter(walk: Walk) -> Scatter:
    """In float64."""
    (n, d), centring, tiles = walk.data.shape, Centring(walk.data, FLOAT64), _tiles(walk, FLOAT64)
    readers = [Reader(centring) for _ in tiles]
    totals = [aligned_zeros(2 * (d + 1) * d * VECTOR_BYTES // 8, FLOAT64) for _ in tiles]

    def work(thread: int, chunk: Chunk, start: int, mine: slice) -> None:
        for _, piece in readers[thread].pieces(chunk, start, mine, HEIGHT):
            add_moments(piece, tiles[thread], totals[thread])

    list(walk.split(work, walk.threads, walk.turn_rows(0, HEIGHT), HEIGHT))
    moments = np.sum(totals, axis=0).reshape(d + 1, d, -1).sum(axis=2)
    matrix, squares = moments[:d] + np.tril(moments[:d], -1).T, moments.diagonal().copy()
    return Scatter(matrix, moments[d], squares, float_rounding(squares, n, FLOAT64, HEIGHT))


def project(walk: Walk, axes: np.ndarray, out: Any) -> bool:
    axes, tiles = np.array(axes, order="C"), _tiles(walk, axes.dtype)
    writers = [partial(project_rows, axes, tile) for tile in tiles]
    return write_pieces(walk, writers, axes.dtype, HEIGHT, out)
