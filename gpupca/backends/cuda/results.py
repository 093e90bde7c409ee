"""The array that a pass fills row by row, on the host or the device."""

import math
from typing import Any

from gpupca.backends.base import Array
from gpupca.backends.cuda.device import Device
from gpupca.backends.cuda.transfer import download

# The most that one block of results takes on its way to a host array.
DOWNLOAD_BYTES = 64 << 20


class Results:
    """`out`, of any float type and layout, and whether all that was stored in it is finite."""

    def __init__(self, device: Device, out: Any) -> None:
        self.device, self.xp, self.out = device, device.xp, out
        self.on_device = isinstance(out, self.xp.ndarray)
        widest = 8 * max(1, math.prod(out.shape[1:]))
        self.row_bytes = 2 * widest  # a result and its narrowed copy
        self.max_rows = len(out) if self.on_device else max(1, DOWNLOAD_BYTES // widest)
        self.finite: Any = True

    def holds(self, dtype: Any) -> bool:
        """Whether row-major results of this type can be written straight to `out`."""
        return self.on_device and self.out.dtype == dtype and self.out.flags.c_contiguous

    def space(self, rows: slice, dtype: Any) -> Array:
        """A row-major device array for these rows: part of `out` itself, where that will do."""
        if self.holds(dtype):
            return self.out[rows]
        return self.xp.empty((rows.stop - rows.start, *self.out.shape[1:]), dtype)

    def store(self, rows: slice, result: Array) -> None:
        # Narrowing first leaves fewer bytes to move, and lets an overflow show.
        if self.out.dtype.kind == "f" and self.out.dtype.itemsize < result.itemsize:
            result = result.astype(f"f{self.out.dtype.itemsize}")
        self.finite = self.xp.isfinite(result).all() & self.finite
        self.store_finite(rows, result)

    def store_finite(self, rows: slice, result: Array) -> None:
        if self.on_device:
            self.out[rows] = result  # CuPy skips the copy if it is already this part of `out`
        else:
            download(self.device, result, self.out[rows])
