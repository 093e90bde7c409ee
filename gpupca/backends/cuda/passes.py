"""One pass over a source in blocks that fit the device."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from gpupca.backends.cuda.chunks import DeviceChunk, borrow
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.kept_source import KeptSource
from gpupca.backends.cuda.transfer import uploaded
from gpupca.progress import Stage
from gpupca.sources.centred import Centred

# Keeps cuBLAS's sizes within 32 bits and its batch counts within 16, however narrow the data is.
MAX_ROWS = 1 << 24
# A stored value with its position, its transposed copies, and the sort that makes them.
SPARSE_ENTRY_BYTES = 64


def run_pass(
    device: Device,
    data: Centred,
    consume: Callable[[Any, slice], None],
    row_bytes: int,
    *,
    max_rows: int | None = None,
    densified: bool = True,
) -> None:
    """Give `consume` each raw chunk of `data` and its rows, in order.

    `consume` needs `row_bytes` a row, and makes sparse chunks dense if `densified`. If memory runs
    out, the pass goes on from the same row with less, so `consume` allocates before it adds.
    """
    source, (length, _) = data.source, data.shape
    row_bytes += _chunk_row_bytes(data, densified)
    step = max(1, min(device.buffer_bytes() // max(1, row_bytes), max_rows or length, MAX_ROWS))
    stage, done = Stage("reading", length), 0

    # A function of its own, so that a failed attempt lets go of its chunks.
    def attempt() -> None:
        nonlocal done
        with closing(_device_chunks(device, data, step, done)) as chunks:
            for start, chunk in chunks:
                consume(chunk, slice(start, start + chunk.shape[0]))
                done = start + chunk.shape[0]
                del chunk  # so that its memory serves the next upload
                stage.reach(done)

    while True:
        try:
            return attempt()
        except device.xp.cuda.memory.OutOfMemoryError as error:
            if isinstance(source, KeptSource) and source.copy is not None:
                source.release()
            elif min(step, length - done) > 1:
                step = max(1, min(step, length - done) // 4)
            else:
                raise MemoryError(
                    f"CUDA device {device.number} is full, with no room for even one row of this "
                    f'pass ({error}) Free some of its memory, or use backend="cpu".'
                ) from None


def _chunk_row_bytes(data: Centred, densified: bool) -> int:
    source, (length, width) = data.source, data.shape
    dense = width * source.dtype.itemsize
    if source.stored is not None:
        return densified * dense + SPARSE_ENTRY_BYTES * (1 + source.stored // length)
    # One chunk is in use while the next arrives. A kept source is cut the same way, so that it
    # gives the same bits.
    return 2 * dense if source.device is None else 0


def _device_chunks(
    device: Device, data: Centred, step: int, done: int
) -> Generator[tuple[int, DeviceChunk], None, None]:
    source = data.source
    if isinstance(source, KeptSource) and source.copy is not None:
        yield from source.blocks(step, data.transposed)
        return
    remaining = (
        (max(start, done), chunk[done - start :] if start < done else chunk)
        for start, chunk in source.chunks(step, data.transposed)
        if start + chunk.shape[0] > done
    )
    if source.device is None:
        yield from uploaded(device, remaining)
        return
    for start, chunk in remaining:
        yield start, borrow(device, chunk)
        if not source.in_memory:
            # The chunk may be a copy made by another library, which would reuse its memory at
            # once, on a stream of its own.
            device.xp.cuda.get_current_stream().synchronize()
