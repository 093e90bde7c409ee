"""A fitted model's row-by-row result, as a Dask array that is yet to be computed."""

import copy
from typing import Any

import numpy as np

from gpupca.linalg.projection import overflow_error
from gpupca.sources.dask import DaskSource, lies_on_gpu


def map_rows(source: DaskSource, method: Any) -> Any:
    """`method` is a model's bound method, which takes a chunk to an array with as many rows."""
    import dask
    from dask.array.utils import meta_from_array

    # One row on the client, which may have no GPU, checks the columns and shows the result's form.
    local, array = copy.copy(method.__self__), source.array
    local.backend = "cpu"
    empty = getattr(local, method.__name__)(np.zeros((1, array.shape[1]), source.dtype))[:0]
    if lies_on_gpu(chunk := meta_from_array(array)):
        empty = np.asarray(empty, like=chunk.data if hasattr(chunk, "tocsr") else chunk)
    return array.map_blocks(
        _gpupca_rows,
        dask.delayed(method.__self__),  # one copy of the model in the graph, not one a chunk
        method.__name__,
        empty,
        chunks=(array.chunks[0], *((size,) for size in empty.shape[1:])),
        drop_axis=() if empty.ndim == 2 else 1,
        meta=empty,
    )


def store_rows(result: Any, out: np.ndarray) -> np.ndarray:
    """Compute `result` into a client's array, a chunk at a time."""
    source = DaskSource(result)
    for start, chunk in source.chunks(len(out)):
        try:
            with np.errstate(over="raise"):
                out[start : start + len(chunk)] = chunk
        except FloatingPointError:
            raise overflow_error(out.dtype) from None
    return out


def _gpupca_rows(chunk: Any, model: Any, method: str, empty: Any) -> Any:
    return getattr(model, method)(chunk) if chunk.shape[0] else empty
