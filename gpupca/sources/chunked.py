"""Arrays on disk that are stored, and often compressed, in chunks: h5py's and zarr's."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np

from gpupca.sources.base import Chunk, Source
from gpupca.sources.checks import check_shape, chunk_dtype

READ_AHEAD = 2


class ChunkedSource(Source):
    """Reads end on the edges of chunks, so that a pass decodes each chunk once if it can."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.dtype = chunk_dtype(np.dtype(array.dtype))
        if array.dtype.kind == "O":
            raise ValueError("X must hold numbers, but it holds text or rows of varying length.")
        self.shape = check_shape(array.shape or ())
        self.stored_chunks = array.chunks or (1, 1)

    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        return np.asarray(self._values[rows, columns], self.dtype)

    @cached_property
    def _values(self) -> Any:
        """An array no larger than one chunk is decoded once, not for each pass."""
        return self.array[:] if super().chunk_end(0) >= self.shape[0] else self.array

    def chunk_end(self, start: int, transposed: bool = False) -> int:
        stop = super().chunk_end(start, transposed)
        edge = stop - stop % self.stored_chunks[transposed]
        return edge if start < edge and stop < self.shape[transposed] else stop

    def chunks(self, max_rows: int, transposed: bool = False) -> Iterator[tuple[int, Chunk]]:
        for start, band in self._bands(transposed):
            for first in range(0, len(band), max_rows):
                yield start + first, band[first : first + max_rows]

    def _bands(self, transposed: bool) -> Iterator[tuple[int, Chunk]]:
        """Decoding can take longer than the pass, so the next bands are read meanwhile."""
        spans = list(self._spans(self.shape[transposed], transposed))
        if len(spans) == 1:
            yield self._chunk(spans[0], transposed)
            return
        coming: deque[Future[tuple[int, Chunk]]] = deque()
        with ThreadPoolExecutor(READ_AHEAD, "gpupca-read") as pool:
            for span in spans:
                coming.append(pool.submit(self._chunk, span, transposed))
                if len(coming) == READ_AHEAD:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()
