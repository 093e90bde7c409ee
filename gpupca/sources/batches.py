"""Tells a stream of batches from one matrix."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def is_stream(X: Any) -> bool:
    """A list is a stream if it holds matrices, and one matrix if it holds rows."""
    if isinstance(X, list | tuple):
        return len(X) > 0 and len(X[0].shape if hasattr(X[0], "shape") else np.shape(X[0])) == 2
    if hasattr(X, "shape") or hasattr(X, "__array__"):
        return False
    return isinstance(X, Iterable) and not isinstance(X, str | bytes | Mapping)
