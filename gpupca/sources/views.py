"""Sources that show another in a different way, without copying it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gpupca.sources.base import Chunk, Source, working_dtype
from gpupca.sources.checks import check_shape, refuse_large_integers
from gpupca.sources.dense import DenseSource
from gpupca.sources.sparse import chunk_values, end_within

MOST_RUNS, LONG_RUN_CELLS = 8, 1 << 17  # more or shorter ones are quicker to copy together


class RowSubset(Source):
    """The rows of `source` picked by a mask, or by host indices in any order, repeats allowed."""

    def __init__(self, source: Source, indices: Any) -> None:
        n, d = source.shape
        indices = np.asarray(indices)
        if indices.dtype == bool and indices.shape == (n,):
            indices = np.flatnonzero(indices)
        self.shape = check_shape((indices.size, d))
        if indices.ndim != 1 or indices.dtype.kind not in "iu":
            raise ValueError(f"Rows are picked by a vector of integers, or a mask of length {n}.")
        indices = indices.astype(np.int64)
        if (least := indices.min()) < -n or indices.max() >= n:
            raise IndexError(f"Row indices {least} to {indices.max()} exceed {n} rows.")
        self.source, self.indices = source, indices % n if least < 0 else indices
        self.dtype, self.device, self.labels = source.dtype, source.device, source.labels
        self.fill, self.missing_code = source.fill, source.missing_code
        self.distributed = source.distributed
        if source.stored is not None:
            estimate = source.stored * len(indices) // n
            self.stored = estimate if self.distributed else int(self._stored_before[-1])

    @cached_property
    def _stored_before(self) -> np.ndarray:
        counts = np.empty(self.source.shape[0], np.int64)
        for start, chunk in self.source.chunks(len(counts)):
            counts[start : start + chunk.shape[0]] = np.diff(chunk.indptr.tolist())
        return np.concatenate([[0], counts[self.indices].cumsum()])

    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        indices = self.indices[rows]
        if self.source.in_memory and (np.diff(indices) == 1).all():
            return self.source.read(slice(int(indices[0]), int(indices[-1]) + 1), columns)
        return self.source.take(indices, columns)

    def take(self, indices: np.ndarray, columns: slice = slice(None)) -> Chunk:
        return self.source.take(self.indices[indices], columns)

    def chunk_end(self, start: int, transposed: bool = False) -> int:
        if self.stored is None:
            end = super().chunk_end(start, transposed)
            large = self.source.in_memory and (end - start) * self.shape[1] > LONG_RUN_CELLS
            return self._run_end(start, end) if large and not transposed else end
        if transposed:
            return self.source.chunk_end(start, transposed)
        return end_within(self._stored_before, start, chunk_values())

    def _run_end(self, start: int, end: int) -> int:
        """A few long runs of neighbours, as folds leave, are each read as a view."""
        ends = 1 + np.flatnonzero(np.diff(self.indices[start:end]) != 1)
        few = 0 < len(ends) < MOST_RUNS and ends[0] * self.shape[1] >= LONG_RUN_CELLS
        return start + int(ends[0]) if few else end

    def chunks(self, max_rows: int, transposed: bool = False) -> Iterator[tuple[int, Chunk]]:
        if self.stored is None or not transposed:
            yield from super().chunks(max_rows, transposed)
            return
        for start, chunk in self.source.chunks(max_rows, transposed):
            picked = chunk[:, self.indices]
            picked.sort_indices()
            yield start, picked

    def wrap(self, result: Any) -> Any:
        return self.source.wrap(result)


class ColumnSubset(Source):
    """The columns of `source` at ascending host indices."""

    def __init__(self, source: Source, indices: np.ndarray) -> None:
        self.source, self.indices = source, indices
        self.shape = (source.shape[0], len(indices))
        self.dtype, self.device, self.stored = source.dtype, source.device, source.stored
        self.in_memory, self.distributed = source.in_memory, source.distributed
        self.missing_code = source.missing_code
        self.fill = None if source.fill is None else source.fill[indices]
        if source.labels is not None:
            self.labels = tuple(source.labels[index] for index in indices)

    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        wanted = self.indices[columns]
        chunk = self.source.read(rows, slice(int(wanted[0]), int(wanted[-1]) + 1))
        return chunk if chunk.shape[1] == len(wanted) else chunk[:, wanted - wanted[0]]


class MaskedAsNan(DenseSource):
    """A masked array, with NaN in the masked cells whatever lies under them."""

    def __init__(self, array: np.ma.MaskedArray) -> None:
        super().__init__(array.data)
        self.mask = np.ma.getmaskarray(array)
        self.dtype, self.in_memory = working_dtype(self.dtype), False

    def read(self, rows: slice | np.ndarray, columns: slice = slice(None)) -> Chunk:
        values = self.array[rows, columns]
        chunk = np.full(values.shape, np.nan, self.dtype)
        np.copyto(chunk, values, casting="unsafe", where=~self.mask[rows, columns])
        if self._unchecked:
            refuse_large_integers(
                chunk, lambda at: self.column_name(range(self.shape[1])[columns][at])
            )
        return chunk
