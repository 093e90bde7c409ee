"""Dense arrays that can be sliced for free: NumPy's, memory maps and CuPy's."""

import sys
from typing import Any

import numpy as np

from gpupca.sources.base import Chunk, Source
from gpupca.sources.checks import check_shape, chunk_dtype

_PLAIN = frozenset({np.dtype(np.float32), np.dtype(np.float64)})


def as_cupy(result: Any, device: int) -> Any:
    """For sources of CuPy's data, whose user has therefore loaded CuPy."""
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(device):
        return cupy.asarray(result)


class DenseSource(Source):
    """Chunks are views, unless the values need converting, which is done a chunk at a time."""

    def __init__(self, array: Any) -> None:
        self.dtype = array.dtype if array.dtype in _PLAIN else chunk_dtype(array.dtype)
        self.shape = check_shape(array.shape)
        self.in_memory = self.dtype == array.dtype
        if isinstance(array, np.ndarray):
            self.array = np.asarray(array)  # a plain view: np.matrix multiplies differently
            self.in_memory &= array.flags.aligned
        else:
            self.array, self.device = array, array.device.id

    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        return self._select(rows, columns)

    def take(self, indices: np.ndarray, columns: slice = slice(None)) -> Chunk:
        return self._select(indices, columns)

    def _select(self, rows: slice | np.ndarray, columns: slice) -> Chunk:
        values = self.array[rows, columns]
        if self.in_memory:
            return values
        try:
            return values.astype(self.dtype)
        except (TypeError, ValueError):
            for index, cells in zip(range(self.shape[1])[columns], values.T, strict=True):
                try:
                    cells.astype(self.dtype)
                except (TypeError, ValueError) as error:
                    raise type(error)(
                        f"X must hold numbers, but in {self.column_name(index)}: {error}. "
                        "Drop or encode that column."
                    ) from None
            raise

    def wrap(self, result: Any) -> Any:
        return result if self.device is None else as_cupy(result, self.device)
