"""Holding off TF32, with which CuPy's float32 products keep only three digits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

DEFAULT, TF32 = 1, 7  # CuPy's compute types

# CuPy has one setting for the process, so it is put back when the last of our calls ends.
_lock = threading.Lock()
_calls: set[object] = set()


@contextmanager
def without_tf32(cupy: Any) -> Iterator[None]:
    call, core = object(), cupy._core
    try:
        with _lock:
            if _calls or core.get_compute_type(np.float32) == TF32:
                _calls.add(call)
                core.set_compute_type(np.float32, DEFAULT)
        yield
    finally:
        with _lock:
            if _calls == {call}:
                core.set_compute_type(np.float32, TF32)
            _calls.discard(call)
