"""Data frames: pandas', and through Narwhals those of Polars, Arrow and others."""

import sys
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpupca.sources import base
from gpupca.sources.base import FLOAT64, Chunk, Indexed, Source, common_dtype, working_dtype
from gpupca.sources.checks import check_shape, chunk_dtype, is_wide_integer, refuse_large_integers
from gpupca.sources.dense import DenseSource

_NAMES_SHOWN = 8
_NUMERIC_OBJECTS = {"boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"}


def frame_source(native: Any) -> Source:
    """A view of the frame's memory if that is one array, else a source that gathers chunks."""
    if nw.dependencies.is_polars_dataframe(native) and (small := _small_polars(native)):
        return small
    source = PandasSource(native) if nw.dependencies.is_pandas_dataframe(native) else None
    gathering = source or NarwhalsSource(nw.from_native(native, eager_only=True))
    array = gathering.view()
    if array is None:
        if gathering.chunk_end(0) < gathering.shape[0]:
            return gathering
        array = gathering.read(slice(None))  # one chunk, gathered once and not for each pass
    dense = DenseSource(array)
    dense.labels = gathering.labels
    return dense


def _small_polars(frame: Any) -> Source | None:
    """Going through Narwhals takes longer than a small fit, and plain floats do not need it."""
    kinds = frame.dtypes
    if not 0 < 8 * frame.height * len(kinds) <= base.CHUNK_BYTES or not kinds[0].is_float():
        return None
    if len(set(map(type, kinds))) > 1:
        return None
    source = DenseSource(frame.to_numpy())
    source.labels = tuple(frame.columns)
    return source


def _common_dtype(labels: Sequence[Hashable], dtypes: Sequence[np.dtype | None]) -> np.dtype:
    """The type that holds every column. None stands for a column that is not numeric."""
    refused = [repr(label) for label, dtype in zip(labels, dtypes, strict=True) if dtype is None]
    if refused:
        names = ", ".join(refused[:_NAMES_SHOWN])
        if len(refused) > _NAMES_SHOWN:
            names += f" and {len(refused) - _NAMES_SHOWN} more"
        raise ValueError(
            f"X must hold numbers, but these columns hold strings or other values: {names}. "
            "Drop or encode them. If one holds a vector for each row, pass that column alone."
        )
    return common_dtype({chunk_dtype(dtype) for dtype in set(dtypes) if dtype is not None})


class _Frame(Indexed):
    wide: list[int]  # the columns whose whole numbers float64 may not hold

    def _checked(self, chunk: np.ndarray, columns: slice) -> Chunk:
        if self.wide:
            left, right, _ = columns.indices(self.shape[1])
            wide = [index for index in self.wide if left <= index < right]
            values = chunk if len(wide) == right - left else chunk[:, np.array(wide, int) - left]
            refuse_large_integers(values, lambda at: self.column_name(wide[at]))
        return chunk


class PandasSource(_Frame):
    """Read directly: Narwhals refuses repeated labels, and turns mixed columns into objects."""

    def __init__(self, frame: Any) -> None:
        self.frame, self.shape = frame, check_shape(frame.shape)
        self.labels = tuple(frame.columns.tolist())
        self.declared = frame.dtypes.tolist()
        self.wide = []
        dtypes = [self._column_dtype(index, dtype) for index, dtype in enumerate(self.declared)]
        self.dtype = _common_dtype(self.labels, dtypes)
        self.plain = all(isinstance(t, np.dtype) and t.kind != "O" for t in self.declared)

    def _column_dtype(self, index: int, declared: Any) -> np.dtype | None:
        pandas, held, dtype = sys.modules["pandas"], declared, None
        if isinstance(declared, np.dtype) and declared.kind in "biufc":
            dtype = declared
        elif isinstance(declared, pandas.CategoricalDtype):
            held = declared.categories.dtype
            dtype = FLOAT64 if held.kind in "biuf" else None
        elif declared.kind in "biuf":  # nullable, Arrow or sparse, so it may need NaN
            held = getattr(declared, "subtype", None) or declared.numpy_dtype
            dtype = working_dtype(held)
        elif declared.kind == "O":
            kind = pandas.api.types.infer_dtype(self.frame.iloc[:, index], skipna=True)
            dtype = FLOAT64 if kind in _NUMERIC_OBJECTS else None
            held = np.dtype(np.int64 if "integer" in kind or kind == "decimal" else np.float64)
        if dtype is not None and is_wide_integer(held):
            self.wide.append(index)
        return dtype

    def view(self) -> np.ndarray | None:
        if not self.plain or len(set(self.declared)) > 1:
            return None
        # Two conversions share memory only if neither had to copy.
        row = self.frame.iloc[:1]
        return (
            self.frame.to_numpy() if np.may_share_memory(row.to_numpy(), row.to_numpy()) else None
        )

    def read(self, rows: slice | np.ndarray, columns: slice = slice(None)) -> Chunk:
        part = self.frame.iloc[:, columns].iloc[rows]
        if self.plain:
            return self._checked(part.to_numpy(self.dtype), columns)
        chunk = np.empty(part.shape, self.dtype, order="F")
        for index, (_, column) in enumerate(part.items()):
            if column.dtype == "category":  # its to_numpy cannot put NaN among integers
                column = column.astype(self.dtype)
            chunk[:, index] = column.to_numpy(self.dtype, na_value=np.nan)
        return self._checked(chunk, columns)


class NarwhalsSource(_Frame):
    def __init__(self, frame: nw.DataFrame) -> None:
        self.frame, self.shape = frame, check_shape(frame.shape)
        self.labels = tuple(frame.columns)
        # Narwhals' schema is slow on many columns, and where Polars' are alike one will do.
        alike = frame.implementation.is_polars() and len(set(frame.to_native().dtypes)) == 1
        self.declared = (frame[:, :1] if alike else frame).schema.dtypes()
        self.declared *= self.shape[1] // len(self.declared)
        # Narwhals' types are slow to compare, and most frames have few kinds.
        kinds = {type(declared): declared for declared in self.declared}
        as_numpy = {kind: _numpy_dtype(declared) for kind, declared in kinds.items()}
        dtypes = [as_numpy[type(declared)] for declared in self.declared]
        self.dtype = _common_dtype(self.labels, dtypes)
        whole = {
            kind for kind, one in kinds.items() if as_numpy[kind] == FLOAT64 and not one.is_float()
        }
        whole |= {nw.Int64, nw.UInt64} & kinds.keys()
        self.wide = (
            [at for at, one in enumerate(self.declared) if type(one) in whole] if whole else []
        )
        if self.dtype.kind != "f" and any(frame.null_count().row(0)):
            self.dtype = working_dtype(self.dtype)
        self.uniform = all(dtype == self.dtype for dtype in dtypes) and all(
            dtype.is_float() or self.dtype.kind != "f" for dtype in kinds.values()
        )

    def view(self) -> np.ndarray | None:
        if self.uniform and self.frame.implementation.is_polars():
            with suppress(RuntimeError):  # Polars' way of saying that it would have to copy
                return self.frame.to_native().to_numpy(allow_copy=False)
        return None

    def read(self, rows: slice | np.ndarray, columns: slice = slice(None)) -> Chunk:
        return self._checked(self._as_array(self.frame[:, columns][rows]), columns)

    def _as_array(self, part: nw.DataFrame) -> Chunk:
        if not self.uniform and part.implementation.is_pyarrow():
            # Arrow's checked cast would refuse large integers in words of its own.
            table, target = part.to_native(), sys.modules["pyarrow"].from_numpy_dtype(self.dtype)
            return np.array([column.cast(target, safe=False) for column in table.columns]).T
        if not self.uniform:
            part = part.select(nw.all().cast(nw.Float64 if self.dtype == FLOAT64 else nw.Float32))
        return np.asarray(part.to_numpy(), self.dtype)


def _numpy_dtype(declared: Any) -> np.dtype | None:
    if declared == nw.Boolean:
        return np.dtype(bool)
    if declared in (nw.Decimal, nw.Int128, nw.UInt128):
        return FLOAT64
    return np.dtype(type(declared).__name__.lower()) if declared.is_numeric() else None
