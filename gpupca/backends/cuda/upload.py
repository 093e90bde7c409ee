"""Host chunks to the device: in their own type, through pinned memory, on several threads.

One thread cannot fill the bus, because it must first copy each byte into pinned memory.
"""

import os
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np
import scipy.sparse

from gpupca.backends.base import Array
from gpupca.backends.cuda.chunks import (
    DenseChunk,
    DeviceChunk,
    SparseChunk,
    carrier,
    position_dtype,
)
from gpupca.backends.cuda.device import Device
from gpupca.sources.base import Chunk
from gpupca.threads import ThreadPool

PIECE_BYTES = 4 << 20
MAX_THREADS = 8


def uploaded(
    device: Device, chunks: Iterator[tuple[int, Chunk]]
) -> Generator[tuple[int, DeviceChunk], None, None]:
    """The chunks on the device. Each travels while the caller works on the one before."""
    transfers: list[_Transfer] = []
    threads = min(MAX_THREADS, os.cpu_count() or 1)
    # `transfers` outlives the threads, so no memory returns to the pool while they write to it.
    with ThreadPool(threads, "gpupca-upload") as pool:
        try:
            for start, chunk in chunks:
                transfers.append(_Transfer(device, pool, threads))
                transfers[-1].begin(start, chunk)
                if len(transfers) == 2:
                    yield transfers[0].finish()
                    del transfers[0]
            if transfers:
                yield transfers[0].finish()
        finally:
            for transfer in transfers:
                transfer.abandoned = True


class _Transfer:
    def __init__(self, device: Device, pool: ThreadPool, threads: int) -> None:
        self.device, self.pool, self.threads = device, pool, threads
        self.copies: list[Future[None]] = []
        self.abandoned = False

    def begin(self, start: int, chunk: Chunk) -> None:
        self.start = start
        self.chunk: DeviceChunk
        if scipy.sparse.issparse(chunk):
            chunk = chunk.tocsr()
            values = self._send(chunk.data.view(carrier(chunk.dtype)))
            positions = self._send(chunk.indices, position_dtype(chunk.shape[1]))
            starts = self._send(chunk.indptr, np.dtype(np.int64))
            self.chunk = SparseChunk(
                self.device, values, positions, starts, chunk.shape, chunk.dtype
            )
            return
        # The kernels take any strides, so the host need not transpose.
        values = chunk.view(carrier(chunk.dtype))
        column_major = abs(chunk.strides[0]) < abs(chunk.strides[1]) and chunk.shape[0] > 1
        sent = self._send(values.T).T if column_major else self._send(values)
        self.chunk = DenseChunk(sent, chunk.dtype)

    def finish(self) -> tuple[int, DeviceChunk]:
        for copy in self.copies:
            copy.result()
        return self.start, self.chunk

    def _send(self, host: np.ndarray, dtype: np.dtype | None = None) -> Array:
        xp = self.device.xp
        dtype = host.dtype if dtype is None else dtype
        if host.size * dtype.itemsize <= PIECE_BYTES:
            return xp.asarray(np.ascontiguousarray(host, dtype))
        target = xp.empty(host.shape, dtype)
        # The pool may hand out memory that queued kernels have yet to finish with.
        vacant = xp.cuda.get_current_stream().record()
        pieces = _pieces(np.atleast_2d(host), target.reshape(-1), PIECE_BYTES // dtype.itemsize)
        for thread in range(min(self.threads, len(pieces))):
            self.copies.append(self.pool.submit(self._copy, pieces[thread :: self.threads], vacant))
        return target

    def _copy(self, pieces: list[tuple[np.ndarray, Array]], vacant: Any) -> None:
        cuda = self.device.xp.cuda
        with cuda.Device(self.device.number):
            stream = cuda.Stream(non_blocking=True)
            stream.wait_event(vacant)
            dtype = pieces[0][1].dtype
            pinned = self.device.cupyx.empty_pinned(PIECE_BYTES // dtype.itemsize, dtype)
            for host, target in pieces:
                if self.abandoned:
                    return
                staged = pinned[: host.size]
                np.copyto(staged.reshape(host.shape), host, casting="unsafe")
                target.set(staged, stream=stream)
                stream.synchronize()


def _pieces(host: np.ndarray, flat: Array, limit: int) -> list[tuple[np.ndarray, Array]]:
    """Parts of `host` of at most `limit` values, each with its stretch of the row-major `flat`."""
    rows, width = host.shape
    step, pieces = max(1, limit // width), []
    for row in range(0, rows, step):
        for column in range(0, width, limit):
            piece, first = host[row : row + step, column : column + limit], row * width + column
            pieces.append((piece, flat[first : first + piece.size]))
    return pieces
