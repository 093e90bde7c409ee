"""A source with a copy on the device."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpupca.backends.cuda.chunks import DeviceChunk
from gpupca.sources.base import Chunk, Source


class KeptSource(Source):
    """A source that passes read from a copy on the device. All else sees the original."""

    def __init__(self, original: Source, copy: DeviceChunk) -> None:
        self.original = original
        self.copy: DeviceChunk | None = copy
        self.shape, self.dtype, self.labels = original.shape, original.dtype, original.labels
        self.device, self.stored = original.device, original.stored
        self.in_memory, self.fill = original.in_memory, original.fill
        self.missing_code = original.missing_code
        self._cut: tuple[int, bool] | None = None
        self._blocks: list[tuple[int, DeviceChunk]] = []

    def blocks(self, max_rows: int, transposed: bool) -> list[tuple[int, DeviceChunk]]:
        """The same objects while the cut is the same, so a sparse block is transposed once."""
        assert self.copy is not None
        if self._cut != (max_rows, transposed):
            whole = self.copy.T if transposed else self.copy
            length = whole.shape[0]
            self._blocks = [
                (start, whole.rows(start, min(length, start + max_rows)))
                for start in range(0, length, max_rows)
            ]
            self._cut = max_rows, transposed
        return self._blocks

    def release(self) -> None:
        self.copy, self._blocks = None, []

    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        return self.original.read(rows, columns)

    def take(self, indices: np.ndarray, columns: slice = slice(None)) -> Chunk:
        return self.original.take(indices, columns)

    def chunk_end(self, start: int, transposed: bool = False) -> int:
        return self.original.chunk_end(start, transposed)

    def chunks(self, max_rows: int, transposed: bool = False) -> Iterator[tuple[int, Chunk]]:
        return self.original.chunks(max_rows, transposed)

    def sample_rows(self) -> slice:
        return self.original.sample_rows()

    def wrap(self, result: Any) -> Any:
        return self.original.wrap(result)
