"""One column whose cells are vectors of one length, in Arrow, Polars, pandas or NumPy."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gpupca.sources.base import Source, working_dtype
from gpupca.sources.checks import chunk_dtype, is_a
from gpupca.sources.dense import list_as_array
from gpupca.sources.lazy import LazySource


class _Column:
    """`rows` gives a range of the vectors as a matrix, which is a view where it can be."""

    def __init__(self, shape: tuple[int, int], rows: Callable[[int, int], np.ndarray]) -> None:
        self.shape, self._rows = shape, rows

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        return self._rows(key[0].start, key[0].stop)


def vector_source(X: Any) -> Source | None:
    """None if X is not such a column."""
    if is_a(X, "pandas", "Series"):
        in_arrow = hasattr(X.dtype, "pyarrow_dtype")
        X = sys.modules["pyarrow"].array(X) if in_arrow else X.to_numpy()
    if is_a(X, "polars", "Series"):
        return _of_polars(X)
    if is_a(X, "pyarrow", "Array") or is_a(X, "pyarrow", "ChunkedArray"):
        return _of_arrow(X)
    if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype == object:
        return _of_objects(X)
    return None


def _source(
    lengths: np.ndarray, dtype: np.dtype, has_nulls: bool, rows: Callable[[int, int], np.ndarray]
) -> Source:
    """`lengths` is −1 for a cell that holds no vector."""
    if len(lengths) and lengths.min() < 0:
        raise ValueError(
            f"Row {lengths.argmin():,} holds no vector ({(lengths < 0).sum():,} rows in all). "
            "Drop those rows first."
        )
    width = int(lengths[0]) if len(lengths) else 0
    if (lengths != width).any():
        row = int((lengths != width).argmax())
        raise ValueError(
            f"The vectors must have one length, but row 0 has {width:,} values and row {row:,} has "
            f"{lengths[row]:,}. Drop the odd rows, or pad them."
        )
    dtype = chunk_dtype(dtype)
    dtype = working_dtype(dtype) if has_nulls else dtype

    def converted(start: int, stop: int) -> np.ndarray:
        values = rows(start, stop).reshape(stop - start, width)
        return values.astype(dtype, copy=False) if has_nulls else values

    source = LazySource(_Column((len(lengths), width), converted), dtype)
    source.whole_lines = True
    return source


def _of_arrow(column: Any) -> Source | None:
    arrow = sys.modules["pyarrow"]
    chunks = getattr(column, "chunks", [column])
    kind = getattr(column.type, "storage_type", column.type)  # a tensor column is stored as lists
    if not hasattr(kind, "value_field") or arrow.types.is_map(kind):
        return None
    column = arrow.chunked_array([getattr(chunk, "storage", chunk) for chunk in chunks], kind)
    lengths = [chunk.value_lengths().fill_null(-1).to_numpy() for chunk in column.chunks]
    has_nulls = any(chunk.flatten().null_count for chunk in column.chunks)
    if arrow.types.is_nested(kind.value_type):
        raise ValueError("Each cell holds a matrix. Flatten each into one vector first.")
    dtype = arrow.array([], kind.value_type).to_numpy(zero_copy_only=False).dtype

    def rows(start: int, stop: int) -> np.ndarray:
        pieces = [chunk.flatten() for chunk in column[start:stop].chunks if len(chunk)]
        values = [piece.to_numpy(zero_copy_only=False) for piece in pieces]
        return values[0] if len(values) == 1 else np.concatenate(values)

    return _source(np.concatenate([np.zeros(0, np.int32), *lengths]), dtype, has_nulls, rows)


def _of_polars(column: Any) -> Source | None:
    polars = sys.modules["polars"]
    if column.dtype == polars.Object:
        return _of_objects(column.to_numpy())
    if not isinstance(column.dtype, polars.Array | polars.List):
        return None
    if column.dtype.inner.is_nested():
        raise ValueError("Each cell holds a matrix. Flatten each into one vector first.")
    cells = column.arr if isinstance(column.dtype, polars.Array) else column.list
    lengths = cells.len().cast(polars.Int64).fill_null(-1).to_numpy()
    dtype = polars.Series(dtype=column.dtype.inner).to_numpy().dtype
    has_nulls = dtype.kind in "biu" and cells.count_matches(None).sum() > 0
    return _source(
        lengths, dtype, has_nulls, lambda start, stop: column[start:stop].explode().to_numpy()
    )


def _of_objects(column: np.ndarray) -> Source | None:
    def length(cell: Any) -> int:
        is_vector = isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) == 1
        return len(cell) if is_vector else -1

    lengths = np.fromiter(map(length, column), np.int64, len(column))
    if not (lengths >= 0).any():
        return None
    kinds = {getattr(cell, "dtype", np.float64) for cell in column[lengths >= 0]}
    dtype = np.result_type(*(kind if isinstance(kind, np.dtype) else np.float64 for kind in kinds))
    return _source(lengths, dtype, False, lambda a, b: list_as_array(column[a:b].tolist()))
