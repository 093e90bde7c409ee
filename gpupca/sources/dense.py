"""Dense arrays that can be sliced for free: NumPy's, memory maps and CuPy's."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupca.sources.base import FLOAT32, FLOAT64, Chunk, Indexed
from gpupca.sources.checks import (
    LARGEST_EXACT,
    check_shape,
    chunk_dtype,
    is_wide_integer,
    large_integer_error,
    refuse_large_integers,
)

# NumPy turns these objects into floats without a word.
_NOT_REAL = (np.datetime64, np.timedelta64, np.complexfloating)


def list_as_array(rows: Sequence[Any]) -> np.ndarray:
    try:
        # np.asarray would drop the masks of the rows.
        array = np.ma.asarray(rows) if any(map(np.ma.isMaskedArray, rows)) else np.asarray(rows)
    except ValueError as error:
        raise ValueError(
            "X is not a table whose rows have one length. If it pairs rows with their labels, "
            "as a DataLoader's batches do, pass the rows alone."
        ) from error
    if type(array) is np.ndarray and array.dtype == np.float64 and _is_large(array).any():
        return np.array(rows, object)  # they may have been integers, which reading then refuses
    return array


def _is_large(values: np.ndarray) -> np.ndarray:
    return np.abs(values) >= LARGEST_EXACT


def as_cupy(result: Any, device: int) -> Any:
    """For sources of CuPy's data, whose user has therefore loaded CuPy."""
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(device):
        return cupy.asarray(result)


def _as_type(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if values.dtype != object:
        return values.astype(dtype)
    for kind in set(map(type, values.flat)):
        if issubclass(kind, _NOT_REAL):
            raise TypeError(f"a {kind.__name__} is not a real number")
    converted = values.astype(dtype)
    if any(isinstance(cell, int | np.integer) for cell in values[_is_large(converted)]):
        raise OverflowError
    return converted


class DenseSource(Indexed):
    """Chunks are views, unless the values need converting, which is done a chunk at a time."""

    _unchecked = False  # for integers that float64 would round

    def __init__(self, array: Any) -> None:
        self.dtype = array.dtype
        if self.dtype not in (FLOAT32, FLOAT64):
            self.dtype = chunk_dtype(array.dtype)
            self._unchecked = is_wide_integer(self.dtype)
        self.shape = array.shape if array.ndim == 2 and array.size else check_shape(array.shape)
        self.in_memory = self.dtype == array.dtype
        if isinstance(array, np.ndarray):
            self.array = np.asarray(array)  # a plain view: np.matrix multiplies differently
            self.in_memory &= array.flags.aligned
        else:
            self.array, self.device = array, array.device.id

    def read(self, rows: slice | np.ndarray, columns: slice = slice(None)) -> Chunk:
        if self._unchecked:
            refuse_large_integers(self.array, self.column_name)
            self._unchecked = False
        values = self.array[rows, columns]
        return values if self.in_memory else self._converted(values, columns)

    def _converted(self, values: np.ndarray, columns: slice) -> Chunk:
        try:
            return _as_type(values, self.dtype)
        except (TypeError, ValueError, OverflowError):
            for index, cells in zip(range(self.shape[1])[columns], values.T, strict=True):
                try:
                    _as_type(cells, self.dtype)
                except OverflowError:
                    raise large_integer_error(self.column_name(index)) from None
                except (TypeError, ValueError) as error:
                    raise type(error)(
                        f"X must hold numbers, but in {self.column_name(index)}: {error}. "
                        "Drop or encode that column."
                    ) from None
            raise

    def wrap(self, result: Any) -> Any:
        return result if self.device is None else as_cupy(result, self.device)
