"""How to read a range of rows from each sparse format, or from its transpose."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
from scipy import sparse

from gpupca.sources.sorted_runs import SortedRuns, ranges

_DICTIONARY_STEP = 1 << 16


def csr_view(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int) -> Any:
    """SciPy's constructor would copy arrays that are small views of larger ones."""
    matrix = sparse.csr_array((len(indptr) - 1, width))
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr
    return matrix


def csr_rows(matrix: Any, start: int, stop: int, width: int) -> Any:
    """A view of some rows of a CSR matrix."""
    indptr = matrix.indptr[start : stop + 1]
    span = slice(indptr[0], indptr[-1])
    return csr_view(matrix.data[span], matrix.indices[span], indptr - indptr[0], width)


def check_indices(indices: np.ndarray, size: int) -> None:
    """SciPy does not look at the indices it is given, and compiled code would write beyond them."""
    if len(indices) and indices.view(f"u{indices.itemsize}").max() >= size:
        raise ValueError(
            f"The sparse matrix has an index outside 0 to {size - 1}. "
            "Check the shape with which it was built."
        )


class Layout(ABC):
    """The rows of `matrix`, or of its transpose, as a matrix of `shape`."""

    def __init__(self, matrix: Any, transposed: bool, dtype: np.dtype) -> None:
        self.matrix, self.transposed, self.dtype = matrix, transposed, dtype
        self.length, self.width = matrix.shape[::-1] if transposed else matrix.shape

    @abstractmethod
    def count(self, start: int, stop: int) -> int:
        """At least the number of values stored in these rows."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Any:
        """These rows as CSR, perhaps unsorted, with duplicates, or on the user's own memory."""

    def _values(self, where: Any) -> np.ndarray:
        return np.require(self.matrix.data[where], self.dtype, ["C", "A"])

    def _from_entries(self, values: np.ndarray, rows: Any, columns: Any, height: int) -> Any:
        return sparse.coo_array((values, (rows, columns)), (height, self.width)).tocsr()


class Along(Layout):
    """The rows of CSR and the columns of CSC, which lie one after another."""

    def count(self, start: int, stop: int) -> int:
        return int(self.matrix.indptr[stop] - self.matrix.indptr[start])

    def read(self, start: int, stop: int) -> Any:
        rows = csr_rows(self.matrix, start, stop, self.width)
        check_indices(rows.indices, self.width)
        return rows

    def take(self, rows: np.ndarray) -> Any:
        firsts = self.matrix.indptr[rows]
        counts = self.matrix.indptr[rows + 1] - firsts
        found = ranges(firsts, counts)
        indices = self.matrix.indices[found]
        check_indices(indices, self.width)
        return csr_view(self._values(found), indices, np.append(0, counts.cumsum()), self.width)


class Across(Layout):
    """The rows of CSC and the columns of CSR, which have a piece in every stored line."""

    def __init__(self, matrix: Any, transposed: bool, dtype: np.dtype) -> None:
        super().__init__(matrix, transposed, dtype)
        keys = matrix.indices[: matrix.indptr[-1]]
        check_indices(keys, self.length)
        self.runs = SortedRuns(keys, self.width)

    def count(self, start: int, stop: int) -> int:
        return self.runs.count(start, stop)

    def read(self, start: int, stop: int) -> Any:
        matrix, found = self.matrix, self.runs.find(start, stop)
        parts = self._values(found), matrix.indices[found] - start
        indptr = np.searchsorted(found, matrix.indptr).astype(matrix.indptr.dtype)
        return sparse.csc_array((*parts, indptr), (stop - start, self.width)).tocsr()


class Coordinates(Layout):
    def __init__(self, matrix: Any, transposed: bool, dtype: np.dtype) -> None:
        super().__init__(matrix, transposed, dtype)
        self.rows, self.columns = (matrix.row, matrix.col)[:: -1 if transposed else 1]
        self.runs = SortedRuns(self.rows, self.width)

    def count(self, start: int, stop: int) -> int:
        return self.runs.count(start, stop)

    def read(self, start: int, stop: int) -> Any:
        found = self.runs.find(start, stop)
        return self._from_entries(
            self._values(found), self.rows[found] - start, self.columns[found], stop - start
        )


class Blocks(Layout):
    """BSR: whole rows of blocks are read, then trimmed."""

    def __init__(self, matrix: Any, transposed: bool, dtype: np.dtype) -> None:
        super().__init__(matrix, transposed, dtype)
        self.height = matrix.blocksize[transposed]
        keys = matrix.indices[: matrix.indptr[-1]]
        check_indices(keys, matrix.shape[1] // matrix.blocksize[1])
        if transposed:
            self.runs = SortedRuns(keys, len(matrix.indptr))

    def count(self, start: int, stop: int) -> int:
        first, last = start // self.height, -(-stop // self.height)
        indptr, (rows, columns) = self.matrix.indptr, self.matrix.blocksize
        blocks = self.runs.count(first, last) if self.transposed else indptr[last] - indptr[first]
        return int(blocks) * rows * columns

    def read(self, start: int, stop: int) -> Any:
        matrix, first, last = self.matrix, start // self.height, -(-stop // self.height)
        shape = ((last - first) * self.height, self.width)
        if self.transposed:
            found = self.runs.find(first, last)
            parts = matrix.indices[found] - first, np.searchsorted(found, matrix.indptr)
            band = sparse.bsr_array((self._values(found), *parts), shape[::-1]).T
        else:
            indptr = matrix.indptr[first : last + 1]
            span = slice(indptr[0], indptr[-1])
            parts = matrix.indices[span], indptr - indptr[0]
            band = sparse.bsr_array((self._values(span), *parts), shape)
        return band.tocsr()[start - first * self.height : stop - first * self.height]


class Diagonals(Layout):
    """DIA, in which data[k, j] is the cell of column j on the diagonal offsets[k]."""

    def count(self, start: int, stop: int) -> int:
        return (stop - start) * len(self._crossing(start, stop))

    def _crossing(self, start: int, stop: int) -> np.ndarray:
        """The diagonals that pass through these rows."""
        shifts = -self.matrix.offsets if self.transposed else self.matrix.offsets
        return np.flatnonzero((shifts > -stop) & (shifts < self.width - start))

    def read(self, start: int, stop: int) -> Any:
        crossing = self._crossing(start, stop)
        data, offsets = self.matrix.data, self.matrix.offsets[crossing]
        lines = np.arange(start, stop)[:, None]
        others = lines - offsets if self.transposed else lines + offsets
        columns = np.broadcast_to(lines, others.shape) if self.transposed else others
        inside = (others >= 0) & (others < self.width) & (columns < data.shape[1])
        rows, diagonals = np.nonzero(inside)
        values = self._values((crossing[diagonals], columns[inside]))
        return self._from_entries(values, rows, others[inside], stop - start)


class Lists(Layout):
    def count(self, start: int, stop: int) -> int:
        if self.transposed:
            return sum(bisect_left(row, stop) - bisect_left(row, start) for row in self.matrix.rows)
        return sum(map(len, self.matrix.rows[start:stop]))

    def read(self, start: int, stop: int) -> Any:
        if self.transposed:
            return self.matrix[:, start:stop].tocsr().T.tocsr()
        return self.matrix[start:stop].tocsr()


class Dictionary(Layout):
    """DOK. Its keys have no order, so every read goes through all of them."""

    def _entries(self, start: int, stop: int) -> Iterator[tuple[np.ndarray, ...]]:
        keys, values = iter(self.matrix.keys()), iter(self.matrix.values())
        for _ in range(0, self.matrix.nnz + 1, _DICTIONARY_STEP):
            pairs = np.fromiter(chain.from_iterable(islice(keys, _DICTIONARY_STEP)), np.int64)
            data = np.fromiter(islice(values, _DICTIONARY_STEP), self.dtype)
            rows, columns = pairs[int(self.transposed) :: 2], pairs[1 - self.transposed :: 2]
            inside = (rows >= start) & (rows < stop)
            yield data[inside], rows[inside] - start, columns[inside]

    def count(self, start: int, stop: int) -> int:
        return sum(len(values) for values, _, _ in self._entries(start, stop))

    def read(self, start: int, stop: int) -> Any:
        values, rows, columns = map(np.concatenate, zip(*self._entries(start, stop), strict=True))
        return self._from_entries(values, rows, columns, stop - start)


# For each of SciPy's formats, the layout of its rows and that of its columns.
LAYOUTS: dict[str, tuple[type[Layout], type[Layout]]] = {
    "csr": (Along, Across),
    "csc": (Across, Along),
    "coo": (Coordinates, Coordinates),
    "bsr": (Blocks, Blocks),
    "dia": (Diagonals, Diagonals),
    "lil": (Lists, Lists),
    "dok": (Dictionary, Dictionary),
}
