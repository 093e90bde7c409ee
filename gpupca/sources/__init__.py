"""What users pass, as sources. Libraries are recognised among the modules already loaded."""

import sys
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from gpupca.sources.base import Source
from gpupca.sources.chunked import ChunkedSource
from gpupca.sources.dask import DaskSource, is_dask
from gpupca.sources.dense import DenseSource
from gpupca.sources.device_sparse import DeviceSparse
from gpupca.sources.dlpack import dlpack_source
from gpupca.sources.frames import frame_source
from gpupca.sources.sparse import SparseSource
from gpupca.sources.tensors import tensor_source
from gpupca.sources.views import MaskedAsNan

__all__ = ["Source", "as_source"]


def as_source(X: Any, *, allow_missing: bool = False) -> Source:
    """Check the container, shape and type of `X`. Only nested lists are copied.

    With `allow_missing`, masked cells read as NaN instead of being refused.
    """
    if type(X) is np.ndarray:
        return DenseSource(X)
    if isinstance(X, Source):
        return X
    if issparse(X):
        return SparseSource(X)
    if _is(X, "cupy", "ndarray"):
        return DenseSource(X)
    if "cupyx.scipy.sparse" in sys.modules and sys.modules["cupyx.scipy.sparse"].issparse(X):
        return DeviceSparse(X, X.data.device.id)
    if is_dask(X):
        return DaskSource(X, allow_missing)
    if _is(X, "torch", "Tensor"):
        return tensor_source(X)
    if _is(X, "h5py", "Dataset") or _is(X, "zarr", "Array"):
        return ChunkedSource(X)
    if nw.dependencies.is_into_dataframe(X):
        return frame_source(X)
    if _is(X, "polars", "LazyFrame"):
        raise TypeError("A LazyFrame cannot be read more than once. Pass X.collect().")
    if hasattr(X, "__dlpack_device__") and not isinstance(X, np.ndarray):
        return dlpack_source(X)
    return _array_source(X, allow_missing)


def _is(X: Any, module: str, name: str) -> bool:
    return isinstance(X, getattr(sys.modules.get(module), name, ()))


def _array_source(X: Any, allow_missing: bool) -> Source:
    # np.asarray would drop the masks of a list's rows.
    masked_rows = isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X))
    try:
        array = np.ma.asarray(X) if masked_rows else np.asanyarray(X)
    except ValueError as error:
        raise ValueError(
            "X is not a table whose rows have one length. If it pairs rows with their labels, "
            "as a DataLoader's batches do, pass the rows alone."
        ) from error
    if array.ndim == 0 and not isinstance(X, Number | np.ndarray):
        raise TypeError(
            f"X must be an array, a sparse matrix, a tensor or a frame, not a {type(X).__name__}. "
            "Load a file first, and give an iterable of batches to IncrementalPCA."
        )
    source = DenseSource(array)
    if not np.ma.is_masked(array):
        return source
    if allow_missing:
        return MaskedAsNan(array)
    column = source.column_name(int(np.ma.getmaskarray(array).any(axis=0).argmax()))
    raise ValueError(
        f"X has masked cells in {column}. Fill them, or use ProbabilisticPCA, "
        "which allows missing values."
    )
