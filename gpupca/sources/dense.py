"""Dense arrays that can be sliced for free: NumPy's, memory maps and CuPy's."""

from typing import Any

import numpy as np

from gpupca.sources.base import Slab, Source
from gpupca.sources.checks import check_shape, slab_dtype


class DenseSource(Source):
    """Slabs are views, unless the values need converting, which is done a slab at a time."""

    def __init__(self, array: Any) -> None:
        self.dtype = array.dtype
        if isinstance(array, np.ndarray):
            self.array = np.asarray(array)  # np.matrix and np.memmap slices keep their habits
            if self.dtype not in _PLAIN:
                self.dtype = slab_dtype(array.dtype)
            self.in_memory = self.dtype == array.dtype and array.flags.aligned
        else:
            self.array, self.device, self.in_memory = array, array.device.id, True
            self.dtype = slab_dtype(array.dtype)
        self.shape = check_shape(array.shape)

    def read(self, rows: slice, columns: slice = slice(None)) -> Slab:
        view = self.array[rows, columns]
        return view if self.in_memory else view.astype(self.dtype)


_PLAIN = frozenset({np.dtype(np.float32), np.dtype(np.float64)})
