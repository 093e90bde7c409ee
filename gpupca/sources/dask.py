"""Dask arrays and frames, as chunks of whole rows."""

import sys
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from gpupca.sources.base import Chunk, Source
from gpupca.sources.checks import check_shape, chunk_dtype
from gpupca.sources.frames import frame_source


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__") and any(
        isinstance(X, getattr(sys.modules.get(module), name, ()))
        for module, name in (("dask.array", "Array"), ("dask.dataframe", "DataFrame"))
    )


class DaskSource(Source):
    """`gpupca.cluster` sends work to the chunks. `read` is for the rest: it fetches rows."""

    def __init__(self, X: Any) -> None:
        # `example` has X's columns and one made-up row, to check them without computing anything.
        if hasattr(X, "columns"):
            from dask.dataframe.utils import make_meta, meta_nonempty

            self.example = meta_nonempty(make_meta(X))
            columns = frame_source(self.example)
            self.labels, self.dtype = columns.labels, columns.dtype
            X = X.astype(self.dtype).to_dask_array()
        else:
            if X.ndim == 2 and np.isnan(X.shape[1]):
                raise ValueError("X has an unknown column count. Call X.compute_chunk_sizes().")
            check_shape([1 if np.isnan(size) else size for size in X.shape])
            self.dtype = chunk_dtype(X.dtype)
            self.example = np.zeros((1, X.shape[1]), self.dtype)
        if X.numblocks[1] > 1:
            X = X.rechunk({1: -1} if np.isnan(X.shape[0]) else {0: "auto", 1: -1})
        self.array = X

    @cached_property
    def sized(self) -> Any:
        """The array with its chunks' heights, which take a pass to count if they are unknown."""
        unknown = np.isnan(self.array.shape[0])
        return self.array.copy().compute_chunk_sizes() if unknown else self.array

    @cached_property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        return check_shape(self.sized.shape)

    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        lazy = self.sized[rows, columns]
        return lazy.map_blocks(_dense_on_host, self.dtype, meta=np.empty((0, 0))).compute()

    def wrap(self, result: Any) -> Any:
        import dask.array

        # Naming the array by its content would read all of it.
        return dask.array.from_array(
            result, chunks=(self.sized.chunks[0], *result.shape[1:]), name=False
        )


def _dense_on_host(chunk: Any, dtype: np.dtype) -> np.ndarray:
    if lies_on_gpu(chunk):
        chunk = chunk.get()
    if scipy.sparse.issparse(chunk):
        chunk = chunk.toarray()
    if np.ma.is_masked(chunk):
        raise ValueError("X has masked cells. Fill them first, with dask.array.ma.filled.")
    return np.asarray(chunk, dtype)


def lies_on_gpu(chunk: Any) -> bool:
    return type(chunk).__module__.startswith("cupy")
