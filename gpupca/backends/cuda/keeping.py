"""Copying a source to the device, for a caller that will read it more than once."""

from dataclasses import replace
from typing import Any

from gpupca.backends.cuda.chunks import DenseChunk, DeviceChunk, SparseChunk, carrier
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.kept_source import KeptSource
from gpupca.backends.cuda.passes import SPARSE_ENTRY_BYTES, run_pass
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred


def keep(device: Device, source: Source) -> Source:
    """`source` with a copy on the device, if that helps and takes at most half of what is free."""
    n, d = source.shape
    dense = source.stored is None
    if isinstance(source, KeptSource) or (dense and source.device is not None):
        return source
    needed = n * d * source.dtype.itemsize
    if source.stored is not None:
        needed = source.stored * SPARSE_ENTRY_BYTES + 16 * (n + d)
    if needed > device.free_bytes() // 2:
        return source
    try:
        return KeptSource(source, (_dense_copy if dense else _sparse_copy)(device, source))
    except device.xp.cuda.memory.OutOfMemoryError:
        return source


def _dense_copy(device: Device, source: Source) -> DenseChunk:
    values = device.xp.empty(source.shape, carrier(source.dtype))

    def store(chunk: DeviceChunk, rows: slice) -> None:
        values[rows] = chunk.dense().values

    run_pass(device, Centred(source), store, row_bytes=0)
    return DenseChunk(values, source.dtype)


def _sparse_copy(device: Device, source: Source) -> SparseChunk:
    parts: list[Any] = []
    run_pass(device, Centred(source), lambda chunk, _: parts.append(chunk), 0, densified=False)
    xp, starts, stored = device.xp, [parts[0].starts[:1]], 0
    for part in parts:
        starts.append(part.starts[1:] + stored)
        stored += part.values.size
    return replace(
        parts[0],
        values=xp.concatenate([part.values for part in parts]),
        positions=xp.concatenate([part.positions for part in parts]),
        starts=xp.concatenate(starts),
        shape=source.shape,
    )
