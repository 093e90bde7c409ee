"""PLINK's .bed files, as opened by bed-reader: counts of an allele, two bits a call."""

import copy
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.sources.base import Source
from gpupca.sources.lazy import LazySource

MISSING = -127  # bed-reader's 8-bit call for a missing genotype
BY_VARIANT = b"\x6c\x1b\x01"  # how a file begins if each variant's calls lie together
DECODED_BYTES = 1 << 16  # at a time: NumPy widens them to indices, which should stay in the cache


class Genotypes(LazySource):
    """Calls are float32 with NaN for a missing one, or once `coded`, int8.

    A local file is mapped and decoded by table, eight times quicker than bed-reader reads it,
    since a fit decodes it for every pass. Other files are left to bed-reader.
    """

    in_columns = True
    read_ahead = 2
    block_ratio = 1 / 3

    def __init__(self, bed: Any) -> None:
        super().__init__(bed, np.dtype(np.float32))
        (n, d), path, self._packed = self.shape, bed.location, None
        width = -(-n // 4)
        if isinstance(path, Path) and path.stat().st_size == len(BY_VARIANT) + d * width:
            file = np.asarray(np.memmap(path, np.uint8, "r"))
            if file[: len(BY_VARIANT)].tobytes() == BY_VARIANT:
                self._packed = file[len(BY_VARIANT) :].reshape(d, width)

    def coded(self) -> Source:
        calls = copy.copy(self)
        vars(calls).pop("_whole", None)
        calls.dtype, calls.missing_code = np.dtype(np.int8), MISSING
        return calls

    def _values(self, rows: slice, columns: slice) -> Any:
        if self._packed is None:
            return self.array.read((rows, columns), self.dtype.name)
        gap = np.nan if self.missing_code is None else self.missing_code
        calls = np.array([2, gap, 1, 0] if self.array.count_A1 else [0, gap, 1, 2], self.dtype)
        # Each byte's four calls as one item, the first in its lowest bits.
        table = calls[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]
        table = table.view(np.int32 if self.dtype == np.int8 else np.complex128).ravel()
        top, bottom, _ = rows.indices(self.shape[0])
        packed = self._packed[columns, top // 4 : -(-bottom // 4)]
        block, step = np.empty(packed.shape, table.dtype), DECODED_BYTES // packed.shape[1] + 1
        for start in range(0, len(packed), step):
            table.take(packed[start : start + step], out=block[start : start + step], mode="wrap")
        return block.view(self.dtype)[:, top % 4 : top % 4 + bottom - top].T
