"""Dask arrays and frames, as bands of whole rows or of whole columns."""

import math
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from gpupca import sources
from gpupca.sources.base import Chunk, Source, stack
from gpupca.sources.checks import check_shape, chunk_dtype, is_a
from gpupca.sources.frames import frame_source
from gpupca.sources.row_order import RowOrder

# Small chunks share a task, until they outweigh its overhead and the d x d sums that it returns.
BAND_BYTES = 16 << 20, 128 << 20
# Bands across the chunks need a piece of each, and only a cluster can spill those to disk.
GATHERED_BYTES = 2 << 30
COMPUTE_RATE = 1e9  # bytes of chunks a second, for the planner

# Where a band lies along its side of the matrix, and its delayed chunks.
Band = tuple[slice, list[Any]]


def active_client() -> Any:
    """The `distributed.Client` that computes, or None if a scheduler in this process does."""
    import dask.base

    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def is_dask(X: Any) -> bool:
    return is_a(X, "dask.array", "Array") or is_a(X, "dask.dataframe", "DataFrame")


class DaskSource(Source):
    """The cluster backend sends work to the `bands`. `read`, `take` and `chunks` fetch rows."""

    distributed = lazy = True

    def __init__(self, X: Any, allow_missing: bool = False) -> None:
        # `example` has X's columns and one made-up row, to check them without computing anything.
        if hasattr(X, "columns"):
            from dask.dataframe.utils import make_meta, meta_nonempty

            self.example = meta_nonempty(make_meta(X))
            columns = frame_source(self.example)
            self.labels, self.dtype = columns.labels, columns.dtype
            meta = make_meta(X).astype(self.dtype)
            X = X.map_partitions(_as_numbers, self.dtype, meta=meta).to_dask_array()
        else:
            if X.ndim == 2 and np.isnan(X.shape[1]):
                raise ValueError("X has an unknown column count. Call X.compute_chunk_sizes().")
            check_shape([1 if np.isnan(size) else size for size in X.shape])
            self.dtype = chunk_dtype(X.dtype)
            self.example = np.zeros((1, X.shape[1]), self.dtype)
        self.given, self.allow_missing = X, allow_missing
        self._delayed: dict[bool, tuple[tuple[int, ...], list[Any]]] = {}
        self._head: list[Any] = []

    def __getstate__(self) -> dict[str, Any]:
        """A function that captures this source must not take its whole graph to each worker."""
        kept = "shape", "dtype", "labels", "stored", "fill"
        return {name: value for name, value in vars(self).items() if name in kept}

    def __copy__(self) -> "DaskSource":
        twin = object.__new__(DaskSource)
        vars(twin).update(vars(self))
        return twin

    @cached_property
    def array(self) -> Any:
        """X in chunks of whole rows, whose heights may be unknown."""
        return _in_bands(self.given, False)

    @cached_property
    def sized(self) -> Any:
        """`array` with its chunks' heights."""
        return _in_bands(self._counted, False)

    @cached_property
    def _counted(self) -> Any:
        """Heights that are unknown take a pass to count."""
        unknown = np.isnan(self.given.shape[0])
        return self.given.copy().compute_chunk_sizes() if unknown else self.given

    @cached_property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        return check_shape(self._counted.shape)

    @property
    def width(self) -> int:
        return self.example.shape[1]

    @cached_property
    def order(self) -> RowOrder:
        return RowOrder(self.shape, self._counted.numblocks[0])

    @property
    def in_columns(self) -> bool:
        """Whether bands of columns are the cheaper ones to compute."""
        down, across = self._counted.numblocks
        return self.shape[0] < self.shape[1] if (down == 1) == (across == 1) else down == 1

    @cached_property
    def stored(self) -> int | None:  # type: ignore[override]
        """An estimate from the first chunks, since Dask often does not know their kind.

        They are as many as would be computed at once, and are held for the next pass.
        """
        import dask

        if self._is_small:
            return None
        lengths, chunks = self._chunks(self.in_columns)
        count = min(len(chunks), os.cpu_count() or 1)
        self._head[:] = dask.persist(*chunks[:count], optimize_graph=False)
        counts = dask.delayed(_stored_values)(self._head).compute(optimize_graph=False)
        return None if counts is None else counts * sum(lengths) // sum(lengths[:count])

    @property
    def _is_small(self) -> bool:
        """Whether it is one band even if dense, so that its kind is not worth a round trip."""
        return math.prod(self.shape) * self.dtype.itemsize <= BAND_BYTES[0]

    def waves(self, transposed: bool) -> int:
        """The equal runs in which the bands must be computed, each from all of the chunks."""
        crosses = self._counted.numblocks[not transposed] > 1 and transposed != self.in_columns
        return self.nbytes // GATHERED_BYTES + 1 if crosses and active_client() is None else 1

    def read_seconds(self, transposed: bool) -> float:
        return (self.waves(transposed) - 1) * self.nbytes / COMPUTE_RATE

    def product_read_seconds(self) -> float:
        return 0.0  # the cluster's hardware counts each pass's first read

    def release(self) -> None:
        """Let go of the chunks that were computed ahead of the first pass."""
        self._head.clear()

    def bands(self, transposed: bool, merged: bool = True) -> list[Band]:
        """The matrix from top to bottom, or from left to right."""
        least = np.clip(32 * self.shape[not transposed] ** 2, *BAND_BYTES) if merged else 0
        longest = least * self.shape[transposed] / max(self.nbytes, 1)
        lengths, chunks = self._chunks(transposed)
        if transposed == self.in_columns:
            chunks = self._head + chunks[len(self._head) :]
        bands: list[Band] = []
        for stop, length, chunk in zip(np.cumsum(lengths).tolist(), lengths, chunks, strict=True):
            if bands and stop - bands[-1][0].start <= longest:
                span, earlier = bands.pop()
                bands.append((slice(span.start, stop), [*earlier, chunk]))
            else:
                bands.append((slice(stop - length, stop), [chunk]))
        return bands

    def _chunks(self, transposed: bool) -> tuple[tuple[int, ...], list[Any]]:
        """The lengths and the delayed values of those that are not empty."""
        if transposed not in self._delayed:
            sparse = transposed != self.in_columns and (self._is_small or self.stored is not None)
            array = _in_bands(self._counted, transposed, sparse)
            pairs = zip(array.chunks[transposed], array.to_delayed().ravel(), strict=True)
            lengths, chunks = zip(*(pair for pair in pairs if pair[0]), strict=True)
            self._delayed[transposed] = lengths, list(chunks)
        return self._delayed[transposed]

    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        return self._fetch(self._counted[rows, columns])

    def take(self, indices: np.ndarray, columns: slice = slice(None)) -> Chunk:
        return self._fetch(self._counted[:, columns][indices])

    def _fetch(self, lazy: Any) -> Chunk:
        import dask

        tiles = dask.compute(*lazy.to_delayed().tolist())
        rows = [stack([self._on_host(tile) for tile in row if all(tile.shape)], 1) for row in tiles]
        return stack([row for row in rows if row is not None])

    def chunks(self, max_rows: int, transposed: bool = False) -> Iterator[tuple[int, Chunk]]:
        """A chunk is computed once, however it is cut: it may come in a new order each time."""
        import dask

        marks = []
        for span, chunks in self.bands(transposed):
            values = stack(list(map(self._on_host, dask.compute(*chunks))), transposed)
            band = sources.as_source(values)
            marks.append(self.order.grid.mark(band, span, transposed))
            for start, chunk in band.chunks(max_rows, transposed):
                yield span.start + start, chunk
        self.release()
        self.order.check(marks)

    def _on_host(self, chunk: Any) -> Chunk:
        source = chunk_source(chunk.get() if lies_on_gpu(chunk) else chunk, self.allow_missing)
        source.labels = self.labels if source.shape[1] == self.shape[1] else None
        values = source.read(slice(None))
        if self.stored is not None:
            return scipy.sparse.csr_array(values)
        return np.asarray(values if source.stored is None else values.toarray())

    def wrap(self, result: Any) -> Any:
        import dask.array

        # Naming the array by its content would read all of it.
        heights = self.sized.chunks[0] if len(result) == self.shape[0] else "auto"
        return dask.array.from_array(result, chunks=(heights, *result.shape[1:]), name=False)


def chunk_source(chunk: Any, allow_missing: bool) -> Source:
    if type(chunk) is np.ndarray:
        # One that has crossed the network may be unaligned, and would be read another way.
        chunk = np.require(chunk, requirements="A")
    return sources.as_source(chunk, allow_missing=allow_missing)


def _as_numbers(frame: Any, dtype: np.dtype) -> Any:
    """A partition in one type, through the checks that a frame in memory gets."""
    values = frame_source(frame).read(slice(None)) if len(frame) else np.empty(frame.shape)
    return type(frame)(values.astype(dtype, copy=False), frame.index, frame.columns, copy=False)


def _in_bands(array: Any, transposed: bool, sparse: bool = False) -> Any:
    along, across = int(transposed), int(not transposed)
    if array.numblocks[across] == 1:
        return array
    sizes = {across: -1} if np.isnan(array.shape[along]) else {along: "auto", across: -1}
    # Dask's peer-to-peer method takes only dense chunks.
    return array.rechunk(sizes, method="tasks" if sparse else None)


def _stored_values(chunks: list[Any]) -> int | None:
    sparse = all(hasattr(chunk, "nnz") for chunk in chunks)
    return int(sum(chunk.nnz for chunk in chunks)) if sparse else None


def lies_on_gpu(chunk: Any) -> bool:
    return type(chunk).__module__.startswith("cupy")
