"""CSR, CSC and COO matrices on a CUDA device, as CuPy CSR chunks."""

import sys
from typing import Any

import numpy as np

from gpupca.sources.base import Chunk, working_dtype
from gpupca.sources.checks import check_shape, chunk_dtype, is_wide_integer, refuse_large_integers
from gpupca.sources.dense import as_cupy
from gpupca.sources.sparse import SparseRows, end_within, tidied

CHUNK_VALUES = 1 << 24
SCAN_VALUES = 1 << 27


class DeviceSparse(SparseRows):
    """Rows that do not lie together are found by a scan, which is quick on a device.

    `matrix` has SciPy's attribute names, and holds CuPy arrays or arrays that speak DLPack.
    """

    device: int

    def __init__(self, matrix: Any, device: int) -> None:
        self.dtype = working_dtype(chunk_dtype(matrix.dtype))  # cuSPARSE has only floats
        self.shape = check_shape(matrix.shape)
        if matrix.format not in ("csr", "csc", "coo"):
            raise TypeError(
                f"The {matrix.format} format cannot be read on a GPU. Convert X to CSR."
            )
        self.matrix, self.device, self.stored = matrix, device, int(matrix.nnz)
        self._offsets: dict[bool, np.ndarray] = {}

    @property
    def _xp(self) -> Any:
        return sys.modules["cupy"]  # only the CUDA backend reads device data, and it loads CuPy

    def _array(self, name: str) -> Any:
        array = getattr(self.matrix, name)
        return array if isinstance(array, self._xp.ndarray) else self._xp.from_dlpack(array)

    def _lies_together(self, transposed: bool) -> bool:
        return self.matrix.format == ("csc" if transposed else "csr")

    def _row_of_each_value(self, transposed: bool) -> Any:
        by_coordinates = "col" if transposed else "row"
        return self._array(by_coordinates if self.matrix.format == "coo" else "indices")

    def _stored_before(self, transposed: bool) -> np.ndarray:
        if not self._offsets and is_wide_integer(self.matrix.dtype):
            refuse_large_integers(self._array("data")[:, None], lambda _: "the sparse matrix")
        if transposed not in self._offsets:
            if self._lies_together(transposed):
                self._offsets[transposed] = self._array("indptr").get().astype(np.int64)
            else:
                keys, length = self._row_of_each_value(transposed), self.shape[transposed]
                counts = np.zeros(length + 1, np.int64)
                for first in range(0, self.stored, SCAN_VALUES):
                    piece = keys[first : first + SCAN_VALUES]
                    # Weights keep CuPy off CUB's histogram, which overruns with many bins.
                    ones = self._xp.broadcast_to(self._xp.ones(1), piece.shape)
                    counts[1:] += self._xp.bincount(piece, ones, length).get().astype(np.int64)
                self._offsets[transposed] = counts.cumsum()
        return self._offsets[transposed]

    def chunk_end(self, start: int, transposed: bool = False) -> int:
        return end_within(self._stored_before(transposed), start, CHUNK_VALUES)

    def _rows(self, start: int, stop: int, transposed: bool) -> Chunk:
        xp, library = self._xp, sys.modules["cupyx.scipy.sparse"]
        shape, data = (stop - start, self.shape[not transposed]), self._array("data")
        first, last = map(int, self._stored_before(transposed)[[start, stop]])
        if first == last:
            return library.csr_matrix(shape, dtype=self.dtype)
        if self._lies_together(transposed):
            indptr = self._array("indptr")[start : stop + 1] - first
            values = data[first:last].astype(self.dtype, copy=False)
            chunk = library.csr_matrix((values, self._array("indices")[first:last], indptr), shape)
            return tidied(chunk)
        keys, parts = self._row_of_each_value(transposed), []
        for offset in range(0, self.stored, SCAN_VALUES):
            piece = keys[offset : offset + SCAN_VALUES]
            parts.append(xp.flatnonzero((piece >= start) & (piece < stop)) + offset)
        found = xp.concatenate(parts)
        if self.matrix.format == "coo":
            columns = self._row_of_each_value(not transposed)[found]
        else:
            columns = xp.searchsorted(self._array("indptr")[1:], found, "right")
        entries = data[found].astype(self.dtype), (keys[found] - start, columns)
        return library.coo_matrix(entries, shape).tocsr()

    def wrap(self, result: Any) -> Any:
        return as_cupy(result, self.device)
