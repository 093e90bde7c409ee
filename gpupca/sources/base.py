"""The one shape in which backends see a user's data."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

# A 2-D piece of a source, in the source's dtype and on its device: a dense array with any
# strides, or a CSR matrix with sorted indices and no duplicates. Never written to.
Chunk = Any

# The most that a source allocates for one chunk. A view of the user's memory may be larger.
CHUNK_BYTES = 48 << 20
GATHERED_VALUE_BYTES = 40  # about what it takes to gather one value of a sparse chunk
SAMPLE_ROWS = 256
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def working_dtype(dtype: np.dtype) -> np.dtype:
    """float32 for the types that it holds exactly, else float64."""
    narrow = dtype.itemsize <= 2 or (dtype.kind == "f" and dtype.itemsize == 4)
    return FLOAT32 if narrow else FLOAT64


def is_small_integer(dtype: np.dtype) -> bool:
    """Of 8 bits, or bool: the products of such values can be summed exactly."""
    return dtype.itemsize == 1 and dtype.kind in "biu"


def common_dtype(kinds: set[np.dtype]) -> np.dtype:
    """The one type of a set, or else the float type that holds them all."""
    return next(iter(kinds)) if len(kinds) == 1 else np.result_type(*map(working_dtype, kinds))


def stack(chunks: list[Chunk], axis: int = 0) -> Chunk:
    """Chunks joined along an axis: sparse if any is, and None if there are none."""
    if len(chunks) <= 1:
        return chunks[0] if chunks else None
    sparse = [chunk for chunk in chunks if hasattr(chunk, "indptr")]
    if not sparse:
        return np.concatenate(chunks, int(axis))  # NumPy hands CuPy's arrays to CuPy
    on_host = isinstance(sparse[0].data, np.ndarray)
    library = sys.modules["scipy.sparse" if on_host else "cupyx.scipy.sparse"]
    return (library.hstack if axis else library.vstack)(chunks, format="csr")


class Source(ABC):
    """A matrix of real numbers that can be read many times, a chunk at a time.

    Building one checks the container, shape and type, and reads no values. NaN and infinity
    are found by the passes, which read every value anyway.
    """

    shape: tuple[int, int]
    dtype: np.dtype
    device: int | None = None  # the CUDA device that holds the values
    stored: int | None = None  # the count of stored values, if sparse
    by_columns: bool = False  # sparse, and its columns are far quicker to read than its rows
    labels: tuple[Hashable, ...] | None = None  # a frame's column labels
    in_memory: bool = False  # dense chunks are views, so reading any rows is free
    assembled: bool = False  # from shards or lazy blocks: the user's object is no matrix in memory
    distributed: bool = False  # the values lie on a cluster's workers, so reading fetches them
    lazy: bool = False  # results by row are a graph, to be computed later
    missing_code: int | None = None  # the 8-bit value that stands for NaN in the chunks
    fill: np.ndarray | None = None  # by column, in float64: what the passes take a NaN for
    tracked: Any = None  # the user's tensor, if results should carry its gradient

    @property
    def width(self) -> int:
        """The count of columns, without the pass that counting a lazy frame's rows takes."""
        return self.shape[1]

    @property
    def may_wait(self) -> bool:
        """Whether reading may run the user's code, which may wait for other fits."""
        return not self.in_memory

    @property
    def nbytes(self) -> int:
        (n, d), size = self.shape, self.dtype.itemsize
        return n * d * size if self.stored is None else self.stored * (size + 4)

    def read_seconds(self, transposed: bool) -> float:
        """Roughly what one pass spends on getting the chunks into memory."""
        return 0.0

    def product_read_seconds(self) -> float:
        """The same for a product with a few vectors, which reads sparse data as it is stored."""
        n, d = self.shape
        sides = [n < d] if self.stored is None else [False, True]
        return min(map(self.read_seconds, sides))

    @abstractmethod
    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        """The given rows and columns. Only sources in memory are asked for steps above 1."""

    def take(self, indices: np.ndarray, columns: slice = slice(None)) -> Chunk:
        """The rows at `indices`, which is not empty and may have any order, and repeats."""
        wanted, order = np.unique(indices, return_inverse=True)
        parts, done = [], 0
        while done < len(wanted):
            first = int(wanted[done])
            stop = int(np.searchsorted(wanted, self.chunk_end(first)))
            window = self.read(slice(first, int(wanted[stop - 1]) + 1), columns)
            parts.append(window[wanted[done:stop] - first])
            done = stop
        rows = stack(parts)
        return rows if np.array_equal(wanted, indices) else rows[order]

    def chunk_end(self, start: int, transposed: bool = False) -> int:
        """Where the longest read within CHUNK_BYTES ends, if it begins at row `start`."""
        length, width = self.shape[::-1] if transposed else self.shape
        size = width * self.dtype.itemsize
        if self.stored is not None:
            size = GATHERED_VALUE_BYTES * (self.stored // length + 1)
        return min(length, start + max(1, CHUNK_BYTES // size))

    def chunks(self, max_rows: int, transposed: bool = False) -> Iterator[tuple[int, Chunk]]:
        """The matrix or its transpose from top to bottom, as (first row, chunk) pairs."""
        for span in self._spans(max_rows, transposed):
            yield self._chunk(span, transposed)

    def _spans(self, max_rows: int, transposed: bool) -> Iterator[slice]:
        start, length = 0, self.shape[transposed]
        while start < length:
            limit = length if self.in_memory else self.chunk_end(start, transposed)
            span = slice(start, min(limit, start + max_rows))
            yield span
            start = span.stop

    def _chunk(self, span: slice, transposed: bool) -> tuple[int, Chunk]:
        if not transposed:
            return span.start, self.read(span)
        chunk = self.read(slice(None), span).T
        return span.start, chunk if self.stored is None else chunk.tocsr()

    def coded(self) -> "Source":
        """The same matrix in 8 bits with a `missing_code`, if it is stored so. Only passes know
        that code, so this is for callers that read through nothing else."""
        return self

    def dense_if_small(self) -> "Source":
        """The same values, as one array if each pass would take longer to set up than to run."""
        return self

    def for_products(self) -> "Source":
        """The same matrix, whose sparse chunks may be unsorted and repeat a cell."""
        return self

    def sample_rows(self) -> slice:
        """A few rows that are cheap to read, from which to guess the mean."""
        n, d = self.shape
        count = min(n // 32 + 8, n, SAMPLE_ROWS, max(1, CHUNK_BYTES // (32 * d)))
        return slice(0, n, -(-n // count)) if self.in_memory else slice(0, count)

    def wrap(self, result: Any) -> Any:
        """A NumPy or CuPy result, in the kind of container that the user's data came in."""
        return result

    def column_name(self, index: int) -> str:
        return f"column {index if self.labels is None else repr(self.labels[index])}"


class Indexed(Source):
    """A source that picks rows by their indices as readily as by a slice."""

    @abstractmethod
    def read(self, rows: slice | np.ndarray, columns: slice = slice(None)) -> Chunk: ...

    def take(self, indices: np.ndarray, columns: slice = slice(None)) -> Chunk:
        return self.read(indices, columns)
