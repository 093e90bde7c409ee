"""One pass over the chunks of a source, shared out among threads."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.backends.cpu.blas_threads import blas_mode
from gpupca.backends.cpu.pool import on_threads, share
from gpupca.sources.base import Chunk
from gpupca.sources.centred import Centred

# What the threads' blocks may take together, and likewise their partial results.
BUDGET_BYTES = 64 << 20
# A thread's share of a chunk, in multiply-adds: tens of milliseconds, so that Ctrl-C lands soon.
TURN_WORK = 1 << 32
CELL_WORK = 64  # reading a cell takes about as long as this many multiply-adds


@dataclass(slots=True)
class Walk:
    data: Centred
    threads: int
    compiled: bool  # whether the data is large enough for the kernels
    shares_blas: bool  # whether the caller takes part in the turns at BLAS's thread count

    def threads_within_budget(self, bytes_each: int) -> int:
        return max(1, min(self.threads, BUDGET_BYTES // bytes_each))

    def turn_rows(self, cell_work: int, unit: int) -> int:
        """The rows of a thread's share of a chunk, a multiple of `unit`."""
        return max(1, TURN_WORK // ((cell_work + CELL_WORK) * self.data.shape[1] * unit)) * unit

    def chunks(self, max_rows: int) -> Iterator[tuple[int, Chunk]]:
        source, chunks = self.data.source, self.data.chunks(max_rows)
        while True:
            with blas_mode(None) if self.shares_blas and source.may_wait else nullcontext():
                item = next(chunks, None)
            if item is None:
                return
            yield item

    def split(
        self,
        work: Callable[[int, Chunk, int, slice], Any],
        threads: int,
        turn_rows: int,
        unit: int = 1,
    ) -> Iterator[Any]:
        """work(thread, chunk, the chunk's first row, the thread's rows in it), in row order."""
        for start, chunk in self.chunks(turn_rows * threads):
            yield from _split_chunk(work, chunk, start, threads, unit)


def _split_chunk(
    work: Callable[..., Any], chunk: Chunk, start: int, threads: int, unit: int
) -> list[Any]:
    threads = min(threads, -(-chunk.shape[0] // unit))
    return on_threads(
        lambda thread: work(thread, chunk, start, share(chunk.shape[0], thread, threads, unit)),
        threads,
    )


def cut(rows: slice, step: int) -> Iterator[slice]:
    for first in range(rows.start, rows.stop, step):
        yield slice(first, min(rows.stop, first + step))


def moved(rows: slice, by: int) -> slice:
    return slice(rows.start + by, rows.stop + by)


def aligned_zeros(size: int, dtype: Any) -> np.ndarray:
    """Starts on a cache line, so that no vector straddles two and no threads share one."""
    dtype = np.dtype(dtype)
    raw = np.zeros(size * dtype.itemsize + 128, np.uint8)
    return raw[-raw.ctypes.data % 64 :][: size * dtype.itemsize].view(dtype)
