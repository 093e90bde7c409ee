"""The refusals that all containers share, in the words that scikit-learn's checks look for."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.type.__name__ == "bfloat16"


def extended_type(name: str) -> Any:
    """One of ml_dtypes' scalar types, or None. Importing it takes over half a second."""
    import ml_dtypes

    return getattr(ml_dtypes, name, None)


def check_shape(shape: Sequence[int]) -> tuple[int, int]:
    shape = tuple(map(int, shape))
    if len(shape) != 2:
        remedy = (
            "X.reshape(len(X), -1) to make each sample one row"
            if len(shape) > 2
            else "X.reshape(-1, 1) if it has one feature, or X.reshape(1, -1) if it is one sample"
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
