"""The refusals that all containers share, in the words that scikit-learn's checks look for."""

import math
import sys
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np

# From here on, float64 skips whole numbers.
LARGEST_EXACT = 2.0**53
SCANNED_CELLS = 1 << 16  # at a time, so that the second look at them finds them in the cache

# Objects that hold a matrix, or could make one, and how to get it.
REMEDIES = {
    ("anndata", "AnnData"): "Pass its matrix: adata.X, or one of adata.layers.",
    ("polars", "LazyFrame"): "It cannot be read more than once: pass X.collect().",
    ("dask.dataframe", "Series"): "Pass a Dask array or frame, with a column for each feature.",
    ("xarray", "Dataset"): "Pass one of its variables, stacked to two dimensions.",
    ("h5py", "Group"): "Pass one of its datasets, or anndata.io.sparse_dataset(X) if it is sparse.",
    ("zarr", "Group"): "Pass one of its arrays, or anndata.io.sparse_dataset(X) if it is sparse.",
}


def is_a(X: Any, module: str, name: str) -> bool:
    return isinstance(X, getattr(sys.modules.get(module), name, ()))


def remedy_for(X: Any) -> str | None:
    return next((text for kind, text in REMEDIES.items() if is_a(X, *kind)), None)


def unreadable(X: Any) -> TypeError | None:
    """The refusal of an object that NumPy would read a cell at a time, or not at all."""
    remedy = remedy_for(X)
    if remedy is None:
        protocols = "__array__", "__array_interface__", "__array_struct__"
        if isinstance(X, Number | memoryview) or any(hasattr(X, name) for name in protocols):
            return None
        remedy = (
            "Load a file first, and give an iterable of batches to IncrementalPCA. An object of "
            "your own needs shape, dtype, and slicing as X[rows, columns]."
        )
    return TypeError(
        "X must be an array, a sparse matrix, a tensor or a frame, but its type is "
        f"{type(X).__name__}. {remedy}"
    )


def is_wide_integer(dtype: np.dtype) -> bool:
    return dtype.itemsize == 8 and dtype.kind in "iu"


def refuse_large_integers(values: Any, name: Callable[[int], str]) -> None:
    """`values` are integers, or floats that were. NumPy's, CuPy's and JAX's will do."""
    by_columns = isinstance(values, np.ndarray) and values.flags.f_contiguous
    lines = values.T if by_columns else values
    step = max(1, SCANNED_CELLS // max(1, lines.shape[1]))
    step = step if isinstance(values, np.ndarray) else max(1, len(lines))
    for start in range(0, len(lines) if lines.shape[1] else 0, step):
        block = lines[start : start + step]
        if float(block.min()) > -LARGEST_EXACT and float(block.max()) < LARGEST_EXACT:
            continue
        large = (block >= LARGEST_EXACT) | (block <= -LARGEST_EXACT)  # false for a NaN
        if large.any():
            index = int((large.sum(int(by_columns)) > 0).tolist().index(True)) + start * by_columns
            raise large_integer_error(name(index))


def large_integer_error(column: str) -> ValueError:
    return ValueError(
        f"X has integers beyond 2**53 in {column}, and float64 would round away their last "
        "digits. Subtract an origin first, such as the earliest timestamp, and the same one "
        "before transform. If those digits do not matter, convert the values to floats."
    )


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.type.__name__ == "bfloat16"


def extended_type(name: str) -> Any:
    """One of ml_dtypes' scalar types, or None. Importing it takes over half a second."""
    import ml_dtypes

    return getattr(ml_dtypes, name, None)


def check_shape(shape: Sequence[int]) -> tuple[int, int]:
    shape = tuple(map(int, shape))
    if len(shape) != 2:
        remedy = "X.reshape(-1, 1) if it has one feature, or X.reshape(1, -1) if it is one sample"
        if len(shape) > 2:
            remedy = (
                f"X.reshape(-1, {shape[-1]}) to fit {math.prod(shape[:-1]):,} x {shape[-1]:,}, if "
                "the last axis holds the features, as for tokens or the pixels of an image cube; "
                f"or with X.reshape(len(X), -1) to fit {shape[0]:,} x {math.prod(shape[1:]):,}, if "
                "each item is one sample, as for a stack of images"
            )
        raise ValueError(
            f"Expected a 2D array, got a {len(shape)}D array of shape {shape}. "
            f"Reshape your data with {remedy}."
        )
    n, d = shape
    if n == 0 or d == 0:
        raise ValueError(
            f"X is empty: it has 0 {'feature' if n else 'sample'}(s) (shape={shape}) "
            "while a minimum of 1 is required."
        )
    return n, d


def chunk_dtype(dtype: np.dtype) -> np.dtype:
    """The native type in which values stored as `dtype` reach the backends."""
    if dtype.kind == "c":
        raise ValueError(
            "Complex data not supported. Pass X.real, abs(X), or the real and imaginary parts "
            "as separate columns."
        )
    if is_bfloat16(dtype):
        return dtype
    if dtype.kind == "O" or (dtype.kind == "f" and dtype.itemsize > 8):
        return np.dtype(np.float64)
    if dtype.type.__module__ == "ml_dtypes" and np.can_cast(dtype, np.float32):
        return np.dtype(np.float32)
    if dtype.kind not in "biuf":
        raise ValueError(
            f"X must hold numbers, but its dtype is {dtype}. Convert or encode strings, dates "
            "and records as numeric columns first."
        )
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")
