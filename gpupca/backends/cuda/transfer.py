"""Between the host and the device: in the values' own type, through pinned memory, on threads.

One thread cannot fill the bus, because it must copy each byte to or from pinned memory.
"""

import os
from collections.abc import Callable, Generator, Iterator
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
THREADS = min(8, os.cpu_count() or 1)

Pieces = list[tuple[np.ndarray, Array]]


def uploaded(
    device: Device, chunks: Iterator[tuple[int, Chunk]]
) -> Generator[tuple[int, DeviceChunk], None, None]:
    """The chunks on the device. Each travels while the caller works on the one before."""
    transfers: list[_Transfer] = []
    # `transfers` outlives the threads, so no memory returns to the pool while they write to it.
    with ThreadPool(THREADS, "gpupca-upload") as pool:
        try:
            for start, chunk in chunks:
                transfers.append(_Transfer(device, pool))
                transfers[-1].begin(start, chunk)
                if len(transfers) == 2:
                    yield transfers[0].finish()
                    del transfers[0]
            if transfers:
                yield transfers[0].finish()
        finally:
            for transfer in transfers:
                transfer.abandoned = True


def download(device: Device, array: Array, out: np.ndarray | None = None) -> np.ndarray:
    """`array` on the host, in a new array or in `out`, which may have any type and layout."""
    if array.nbytes <= 2 * PIECE_BYTES or (out is not None and out.ndim > 2):
        if out is None:
            return array.get()
        out[...] = array.get()
        return out
    out = np.empty(array.shape, array.dtype) if out is None else out
    host = np.atleast_2d(out) if out.ndim <= 2 else out.reshape(1, -1)
    pieces = _pieces(host, device.xp.ascontiguousarray(array))
    ready = device.xp.cuda.get_current_stream().record()
    with ThreadPool(THREADS, "gpupca-download") as pool:
        copies = [pool.submit(_stage, device, own, ready, _receive) for own in _shared(pieces)]
    for copy in copies:
        copy.result()
    return out


class _Transfer:
    def __init__(self, device: Device, pool: ThreadPool) -> None:
        self.device, self.pool = device, pool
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
        for own in _shared(_pieces(np.atleast_2d(host), target)):
            self.copies.append(self.pool.submit(_stage, self.device, own, vacant, self._dispatch))
        return target

    def _dispatch(self, host: np.ndarray, staged: np.ndarray, there: Array, stream: Any) -> None:
        if not self.abandoned:
            np.copyto(staged.reshape(host.shape), host, casting="unsafe")
            there.set(staged, stream=stream)
            stream.synchronize()


def _receive(host: np.ndarray, staged: np.ndarray, there: Array, stream: Any) -> None:
    there.get(stream, out=staged)
    np.copyto(host, staged.reshape(host.shape), casting="unsafe")


def _stage(device: Device, pieces: Pieces, event: Any, move: Callable[..., None]) -> None:
    """`move` each piece through a pinned buffer, on a stream that first waits for `event`."""
    cuda, dtype = device.xp.cuda, pieces[0][1].dtype
    with cuda.Device(device.number):
        stream = cuda.Stream(non_blocking=True)
        stream.wait_event(event)
        pinned = device.cupyx.empty_pinned(PIECE_BYTES // dtype.itemsize, dtype)
        for host, there in pieces:
            move(host, pinned[: host.size], there, stream)


def _shared(pieces: Pieces) -> list[Pieces]:
    return [pieces[thread::THREADS] for thread in range(min(THREADS, len(pieces)))]


def _pieces(host: np.ndarray, there: Array) -> Pieces:
    """Parts of `host` that fit a pinned buffer, each with its stretch of the row-major `there`."""
    flat, limit = there.reshape(-1), PIECE_BYTES // there.itemsize
    rows, width = host.shape
    step, pieces = max(1, limit // width), []
    for row in range(0, rows, step):
        for column in range(0, width, limit):
            piece, first = host[row : row + step, column : column + limit], row * width + column
            pieces.append((piece, flat[first : first + piece.size]))
    return pieces
