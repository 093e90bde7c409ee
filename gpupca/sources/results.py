"""Where row-by-row results go: into the user's `out`, or into a graph that computes them later."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from gpupca.sources.base import Source
from gpupca.sources.checks import is_a
from gpupca.sources.dask import DaskSource, lies_on_gpu
from gpupca.sources.shards import Shards


def deferred(
    source: Source, function: Callable[[Any], Any], shape: tuple[int, ...], dtype: np.dtype
) -> Any:
    """A Dask array of `function` of each chunk, which gives a result of `shape` for each row."""
    import dask
    from dask.array.utils import meta_from_array

    assert isinstance(source, DaskSource)
    array, empty = source.array, np.empty((0, *shape), dtype)
    if lies_on_gpu(chunk := meta_from_array(array)):
        empty = np.asarray(empty, like=chunk.data if hasattr(chunk, "tocsr") else chunk)
    return array.map_blocks(
        _gpupca_rows,
        dask.delayed(function, traverse=False),  # one copy of the model in the graph
        empty,
        chunks=(array.chunks[0], *((size,) for size in shape)),
        drop_axis=() if shape else 1,
        meta=empty,
    )


def _gpupca_rows(chunk: Any, function: Callable[[Any], Any], empty: Any) -> Any:
    return function(chunk) if chunk.shape[0] else empty


def is_lazy_frame(X: Any) -> bool:
    return hasattr(X, "__dask_graph__") and hasattr(X, "columns")


def by_partition(frame: Any, function: Callable[[Any], Any]) -> Any:
    """One pandas frame from `function` of each partition of a Dask frame.

    Rows and index must come from one task, since a shuffled frame has a new order in each.
    """
    import dask

    once = dask.delayed(function, traverse=False)
    parts = dask.compute(*(dask.delayed(_gpupca_rows)(p, once, None) for p in frame.to_delayed()))
    return sys.modules["pandas"].concat(parts)


def writable(out: Any, shape: tuple[int, ...], source: Source) -> Any:
    """`out`, once checked, as a NumPy or CuPy array on the same memory."""
    array = _view(out)
    if array.shape != shape or array.dtype.kind != "f":
        raise ValueError(
            f"out must be a float array of shape {shape}, not {out.dtype} of shape {array.shape}."
        )
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ValueError("out is read-only. Open it for writing, with mode 'r+' or 'w+'.")
    shards = source.parts if isinstance(source, Shards) else [source]
    if any(_overlaps(part, array) for part in shards):
        raise ValueError("out overlaps X, which is never changed. Pass a separate array.")
    return array


def _overlaps(source: Source, array: Any) -> bool:
    if not source.in_memory or (source.device is None) != isinstance(array, np.ndarray):
        return False
    xp = np if source.device is None else sys.modules["cupy"]
    return xp.may_share_memory(_on_same_memory(source.read(slice(None))), array)


def _view(array: Any) -> Any:
    if isinstance(array, np.ndarray) or is_a(array, "cupy", "ndarray"):
        return array
    if not is_a(array, "torch", "Tensor"):
        raise TypeError(
            "out must be a NumPy array or memmap, a CuPy array or a torch tensor, "
            f"not {type(array).__module__}.{type(array).__name__}."
        )
    if getattr(array, "requires_grad", False):
        raise ValueError("out is part of an autograd graph. Pass out.detach(), or a new tensor.")
    return _on_same_memory(array)


def _on_same_memory(array: Any) -> Any:
    if not hasattr(array, "is_cuda"):
        return array
    if array.dtype == sys.modules["torch"].bfloat16:  # neither library takes it by DLPack
        array = array.view(sys.modules["torch"].int16)
    return import_module("cupy").from_dlpack(array) if array.is_cuda else array.numpy()
