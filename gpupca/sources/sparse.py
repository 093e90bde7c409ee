"""SciPy's sparse matrices, of every format, as CSR chunks."""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpupca.sources import base
from gpupca.sources.base import Chunk, Source, working_dtype
from gpupca.sources.checks import check_shape, chunk_dtype, is_wide_integer, refuse_large_integers
from gpupca.sources.dense import DenseSource
from gpupca.sources.sparse_layouts import LAYOUTS, Along, Layout, csr_rows, csr_view

SMALL_CELLS = 1 << 18  # one block of a pass, which would make it dense anyway


def chunk_values() -> int:
    """The most values, and rows, in a sparse chunk."""
    return max(1, base.CHUNK_BYTES // base.GATHERED_VALUE_BYTES)


def end_within(stored_before: np.ndarray, start: int, budget: int) -> int:
    """The end of the rows from `start` that store at most `budget` values. One row at least."""
    stop = int(np.searchsorted(stored_before, stored_before[start] + budget, "right")) - 1
    return max(start + 1, stop)


class SparseRows(Source):
    """A source that can give any range of its rows, or of its columns, as a CSR chunk."""

    stored: int

    @abstractmethod
    def _rows(self, start: int, stop: int, transposed: bool) -> Chunk: ...

    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        n, d = self.shape
        (top, bottom, _), (left, right, _) = rows.indices(n), columns.indices(d)
        if right - left == d:
            return self._rows(top, bottom, False)
        if bottom - top == n:
            return self._rows(left, right, True).T.tocsr()
        return self._rows(top, bottom, False)[:, columns]

    def _chunk(self, span: slice, transposed: bool) -> tuple[int, Chunk]:
        return span.start, self._rows(span.start, span.stop, transposed)

    def sample_rows(self) -> slice:
        return slice(0, min(super().sample_rows().stop, self.chunk_end(0)))


class SparseSource(SparseRows):
    """Chunks have 32-bit indices where those suffice, however many values the matrix stores."""

    def __init__(self, matrix: Any) -> None:
        self.dtype = chunk_dtype(matrix.dtype)
        if self.dtype.kind not in "biu":  # SciPy has no 16-bit floats
            self.dtype = working_dtype(self.dtype)
        self.shape = check_shape(matrix.shape)
        self.matrix, self.stored = matrix, int(matrix.nnz)
        self.by_columns = matrix.format == "csc"
        self._layouts: dict[bool, Layout] = {}
        self._wholes: dict[tuple[bool, bool], Chunk] = {}
        self._tidy_places: set[tuple[bool, int, int]] = set()  # chunks that need no second check
        self._tidies = True

    @property
    def may_wait(self) -> bool:
        return False

    def for_products(self) -> Source:
        # Repeats of a narrow integer wrap around as they add, and those of a bool do not add.
        # Those of a float32 are rounded, which shows where the mean is large.
        if working_dtype(self.dtype) == np.float32:
            return self
        loose = copy.copy(self)
        loose._tidies = False
        return loose

    def dense_if_small(self) -> Source:
        if self.shape[0] * self.shape[1] > SMALL_CELLS:
            return self
        dense = DenseSource(self.read(slice(None)).toarray())
        dense.labels, dense.fill = self.labels, self.fill
        return dense

    def take(self, indices: np.ndarray, columns: slice = slice(None)) -> Chunk:
        layout = self._layout(False)
        if not isinstance(layout, Along):
            return super().take(indices, columns)
        rows = tidied(self._viewed(layout.take(indices)))
        return rows if columns == slice(None) else rows[:, columns]

    def chunk_end(self, start: int, transposed: bool = False) -> int:
        layout, budget = self._layout(transposed), chunk_values()
        # Begin from the mean density, and halve where the rows are fuller than that.
        height = (
            budget if self.stored <= budget else 7 * budget * layout.length // (8 * self.stored)
        )
        height = max(1, min(height, budget, layout.length - start))
        while height > 1 and layout.count(start, start + height) > budget:
            height //= 2
        return start + height

    def chunks(self, max_rows: int, transposed: bool = False) -> Iterator[tuple[int, Chunk]]:
        # Gathering has a cost for each column, so it is done for many small chunks at once.
        for start, band in super().chunks(self.shape[transposed], transposed):
            height, width = band.shape
            if height <= max_rows:
                yield start, band
                continue
            for first in range(0, height, max_rows):
                yield start + first, csr_rows(band, first, min(height, first + max_rows), width)

    def _layout(self, transposed: bool) -> Layout:
        if not self._layouts and is_wide_integer(self.dtype):
            self._refuse_large_integers()
        if transposed not in self._layouts:
            self._layouts[transposed] = self._new_layout(transposed)
        return self._layouts[transposed]

    def _refuse_large_integers(self) -> None:
        matrix = self.matrix.tocoo() if self.matrix.format in ("lil", "dok") else self.matrix
        refuse_large_integers(matrix.data.reshape(-1, 1), lambda _: "the sparse matrix")

    def _new_layout(self, transposed: bool) -> Layout:
        if self.stored == 0:
            length, width = self.shape[::-1] if transposed else self.shape
            empty = np.zeros(0, self.dtype), np.zeros(0, np.int32), np.zeros(length + 1, np.int32)
            return Along(csr_view(*empty, width), False, self.dtype)
        layout = LAYOUTS[self.matrix.format][transposed](self.matrix, transposed, self.dtype)
        if isinstance(layout, Along) or max(self.stored, layout.length) > chunk_values():
            return layout
        # One chunk holds it all, so any of its rows can then be viewed.
        return Along(tidied(self._viewed(layout.read(0, layout.length))), False, self.dtype)

    def _rows(self, start: int, stop: int, transposed: bool) -> Chunk:
        key, whole = (transposed, self._tidies), stop - start == self.shape[transposed]
        if whole and key in self._wholes:
            return self._wholes[key]
        place = transposed, start, stop
        chunk = self._viewed(self._layout(transposed).read(start, stop))
        if self._tidies and place not in self._tidy_places:
            if chunk.has_canonical_format:
                self._tidy_places.add(place)
            chunk = tidied(chunk)
        if whole and self.stored <= chunk_values():
            self._wholes[key] = chunk  # later passes need not check or sort it again
        return chunk

    def _viewed(self, rows: Any) -> Chunk:
        index = np.int32 if max(*rows.shape, rows.nnz) < 2**31 else np.int64
        parts = (rows.data, self.dtype), (rows.indices, index), (rows.indptr, index)
        if type(rows) is csr_array and all(a.dtype == t and a.flags.carray for a, t in parts):
            return rows
        data, indices, indptr = (np.require(array, kind, ["C", "A"]) for array, kind in parts)
        return csr_view(data, indices, indptr, rows.shape[1])


def tidied(chunk: Chunk) -> Chunk:
    if not chunk.has_canonical_format:
        chunk = chunk.copy()  # the arrays may be the user's
        chunk.sum_duplicates()
    return chunk
