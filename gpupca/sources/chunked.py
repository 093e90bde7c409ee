"""Arrays on disk that are stored, and often compressed, in chunks: h5py's and zarr's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpupca.sources.base import Slab, Source
from gpupca.sources.checks import check_shape, slab_dtype


class ChunkedSource(Source):
    """Reads end on the edges of chunks, so that a pass decodes each chunk once if it can."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.dtype = slab_dtype(np.dtype(array.dtype))
        if array.dtype.kind == "O":
            raise ValueError("X must hold numbers, but it holds text or rows of varying length.")
        self.shape = check_shape(array.shape or ())
        self.chunks = array.chunks or (1, 1)

    def read(self, rows: slice, columns: slice = slice(None)) -> Slab:
        return np.asarray(self.array[rows, columns], self.dtype)

    def slab_end(self, start: int, transposed: bool = False) -> int:
        stop = super().slab_end(start, transposed)
        edge = stop - stop % self.chunks[transposed]
        return edge if start < edge and stop < self.shape[transposed] else stop

    def slabs(self, max_rows: int, transposed: bool = False) -> Iterator[tuple[int, Slab]]:
        for start, band in super().slabs(self.shape[transposed], transposed):
            for first in range(0, len(band), max_rows):
                yield start + first, band[first : first + max_rows]
