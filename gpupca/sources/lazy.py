"""Anything with `shape`, `dtype` and slicing, read in blocks along the side it is stored by."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpupca import sources
from gpupca.sources import base
from gpupca.sources.base import Chunk, Source, stack, working_dtype
from gpupca.sources.checks import check_shape
from gpupca.sources.sparse import end_within
from gpupca.sources.weights import on_host
from gpupca.threads import ThreadPool

ALL = slice(None)
# Bytes a second, for the planner: copied from a file or the page cache, and decompressed.
COPY_RATE, DECODE_RATE = 2e9, 2e8
SPARSE_VALUE_BYTES = 12
# What a reader that we do not know is asked for, to learn what it gives.
PROBED_LINES, PROBED_PLACES = 32, 8


def is_sliceable(X: Any) -> bool:
    return all(hasattr(X, name) for name in ("shape", "dtype", "__getitem__"))


class LazySource(Source):
    """Blocks are `array[rows, columns]`, by two slices. A line is a row, or a column if the array
    is stored `in_columns`. Masked cells read as NaN. A subclass says how its arrays are stored."""

    assembled = True
    in_columns = False
    whole_lines = False  # whether a block must hold all of each line that it touches
    tile = (1, 1)  # what is stored and decoded as one
    rate = COPY_RATE
    block_ratio = 1.0  # of CHUNK_BYTES, for a dense block
    read_ahead = 0  # the blocks that other threads may be reading; 0 if that is not known safe
    stored_before: np.ndarray | None = None  # for each line of a sparse array, if known

    def __init__(self, array: Any, dtype: np.dtype) -> None:
        self.array, self.dtype, self.shape = array, dtype, check_shape(array.shape or ())
        self._lock = Lock()

    def read(self, rows: slice, columns: slice = ALL) -> Chunk:
        if self._whole is not None:
            return self._whole.read(rows, columns)
        return self._block(rows, columns).read(ALL)

    def chunk_end(self, start: int, transposed: bool = False) -> int:
        length = self.shape[transposed]
        if self.stored is None:
            size = int(base.CHUNK_BYTES * self.block_ratio)
            stop = min(length, start + max(1, size * length // self.nbytes))
            edge = stop - stop % self.tile[transposed]
            return edge if start < edge and stop < length else stop
        budget = max(1, base.CHUNK_BYTES // SPARSE_VALUE_BYTES)
        if self.stored_before is not None and transposed == self.in_columns:
            return min(start + budget, end_within(self.stored_before, start, budget))
        return min(length, start + max(1, budget * length // max(length, self.stored)))

    def chunks(self, max_rows: int, transposed: bool = False) -> Iterator[tuple[int, Chunk]]:
        for start, band in self._bands(transposed):
            for first, chunk in band.chunks(max_rows, transposed):
                yield start + first, chunk

    def sample_rows(self) -> slice:
        return slice(0, min(super().sample_rows().stop, self.chunk_end(0)))

    def read_seconds(self, transposed: bool) -> float:
        length, size = self.shape[transposed], self.nbytes
        if size <= base.CHUNK_BYTES:
            return 0.0
        across = self.whole_lines and transposed != self.in_columns
        decoded = length if across else min(length, self.tile[transposed])
        return size / self.rate * max(1, decoded * size / (length * base.CHUNK_BYTES))

    @cached_property
    def _whole(self) -> Source | None:
        """An array no larger than one block is read once, not for each pass."""
        return self._sliced(ALL, ALL) if self.nbytes <= base.CHUNK_BYTES else None

    def _bands(self, transposed: bool) -> Iterator[tuple[int, Source]]:
        if self._whole is not None:
            yield 0, self._whole
            return

        def band(span: slice) -> tuple[int, Source]:
            return span.start, self._block(*((ALL, span) if transposed else (span, ALL)))

        spans = self._spans(self.shape[transposed], transposed)
        if not self.read_ahead:
            yield from map(band, spans)
            return
        # Decoding can take longer than the pass, so the next bands are read meanwhile.
        coming: deque[Future[tuple[int, Source]]] = deque()
        with ThreadPool(self.read_ahead, "gpupca-read") as pool:
            for span in spans:
                coming.append(pool.submit(band, span))
                if len(coming) == self.read_ahead:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()

    def _block(self, rows: slice, columns: slice) -> Source:
        side, order = self.in_columns, -1 if self.in_columns else 1
        along, across = (rows, columns)[::order]
        width = self.shape[not side]
        if not self.whole_lines or across.indices(width) == (0, width, 1):
            return self._sliced(rows, columns)
        (start, stop, _), pieces = along.indices(self.shape[side]), []
        while start < stop:
            end = min(stop, self.chunk_end(start, side))
            lines, kept = self._sliced(*(slice(start, end), ALL)[::order]), (ALL, across)[::order]
            matrix: Any = getattr(lines, "matrix", None)
            cuts_itself = issparse(matrix) and matrix.format in ("csr", "csc")
            pieces.append(matrix[kept] if cuts_itself else lines.read(*kept).copy())
            start = end
        return sources.as_source(stack(pieces, side))

    def _sliced(self, rows: slice, columns: slice) -> Source:
        block = self._opened(self._values(rows, columns), rows, columns)
        if (block.stored is None) != (self.stored is None) or not np.can_cast(
            block.dtype, self.dtype
        ):
            raise TypeError(
                f"The blocks of this {type(self.array).__name__} differ in kind or in dtype "
                f"({self.dtype}, then {block.dtype}). Make all dense or all sparse, in one dtype."
            )
        if block.dtype != self.dtype:
            return sources.as_source(block.read(ALL).astype(self.dtype))
        return block

    def _values(self, rows: slice, columns: slice) -> Any:
        # The stored side always gets both its bounds, and the other none if it is wanted whole.
        key = [rows, columns]
        key[self.in_columns] = slice(*key[self.in_columns].indices(self.shape[self.in_columns])[:2])
        with nullcontext() if self.read_ahead else self._lock:
            return self.array[tuple(key)]

    def _opened(self, values: Any, rows: slice, columns: slice) -> Source:
        block = sources.block_source(values)
        (n, d), name = self.shape, type(self.array).__name__
        expected = len(range(n)[rows]), len(range(d)[columns])
        if block.shape != expected:
            raise ValueError(
                f"This {name} has shape {self.shape}, but gave a block of shape {block.shape} "
                f"where {expected} was asked for. X[rows, columns] must honour both slices."
            )
        if block.labels is None:  # so that errors count columns as in the whole
            block.labels = (self.labels or range(d))[columns]  # type: ignore[assignment]
        return block


class Reader(LazySource):
    """An object of the user's own, or of a library that we do not know, so a few lines are read to
    learn what it gives. Its code runs on the caller's thread, or one call at a time."""

    def __init__(self, array: Any) -> None:
        super().__init__(array, np.dtype(np.float64))
        side = self.in_columns = getattr(array, "format", None) == "csc"
        length, width = self.shape[::-1] if side else self.shape
        height = max(1, min(length, PROBED_LINES, base.CHUNK_BYTES // (64 * width)))
        values, first = self._probe(slice(0, height))
        self.device, self.labels = first.device, None if side else _own_labels(first)
        self.dtype = working_dtype(first.dtype) if np.ma.isMaskedArray(values) else first.dtype
        if first.stored is not None:
            starts = np.linspace(0, length - height, PROBED_PLACES).astype(int).tolist()
            counts = [self._probe(slice(start, start + height))[1].stored for start in starts]
            self.stored = int(np.mean(np.array(counts)) * length / height)
        self.by_columns, self.whole_lines = side and self.stored is not None, True
        if not self._agrees(first, slice(height // 2, height), ALL):
            raise ValueError(
                f"This {type(array).__name__} gives other values for the same rows when they are "
                "asked for in another block. Its slices must not be random, nor depend on the "
                "rest of the block, as they do if each block has its own mean taken off."
            )
        if self.stored is None and width > 1:
            # A function of whole lines, such as dividing by their sums, fails or differs here.
            with suppress(Exception):
                self.whole_lines = not self._agrees(
                    first, slice(0, height), slice(width // 2, None)
                )

    def _probe(self, along: slice, across: slice = ALL) -> tuple[Any, Source]:
        key = (across, along) if self.in_columns else (along, across)
        try:
            values = self._values(*key)
        except Exception as error:
            error.add_note(f"gpupca reads a {type(self.array).__name__} as X[{key[0]}, {key[1]}].")
            raise
        return values, self._opened(values, *key)

    def _agrees(self, first: Source, along: slice, across: slice) -> bool:
        key = (across, along) if self.in_columns else (along, across)
        before, again = _dense(first.read(*key)), _dense(self._probe(along, across)[1].read(ALL))
        # A matrix product may round in another way for another block.
        slack = 1e-3 * np.abs(before[np.isfinite(before)]).max(initial=0)
        return bool(np.allclose(before, again, 0, slack, equal_nan=True))


def _own_labels(block: Source) -> Any:
    return block.labels if isinstance(block.labels, tuple) else None


def _dense(chunk: Chunk) -> np.ndarray:
    return np.array(on_host(chunk.toarray() if hasattr(chunk, "indptr") else chunk), np.float64)
