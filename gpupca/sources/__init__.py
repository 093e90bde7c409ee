"""What users pass, as sources. Libraries are recognised among the modules already loaded."""

import sys
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from gpupca.sources.base import Source
from gpupca.sources.checks import check_shape, is_a, remedy_for, unreadable
from gpupca.sources.dask import DaskSource, is_dask
from gpupca.sources.dense import DenseSource, list_as_array
from gpupca.sources.device_sparse import DeviceSparse
from gpupca.sources.dlpack import dlpack_source
from gpupca.sources.frames import frame_source
from gpupca.sources.genotypes import Genotypes
from gpupca.sources.lazy import Reader, is_sliceable
from gpupca.sources.shards import is_shard, shards_source
from gpupca.sources.sparse import SparseSource
from gpupca.sources.stores import BackedSparse, ChunkedArray, xarray_source
from gpupca.sources.tensors import tensor_source
from gpupca.sources.vectors import vector_source
from gpupca.sources.views import MaskedAsNan

__all__ = ["Source", "as_source"]


def as_source(X: Any, *, allow_missing: bool = False) -> Source:
    """Check the container, shape and type of `X`. Only nested lists are copied.

    With `allow_missing`, masked cells read as NaN instead of being refused.
    """
    if type(X) is np.ndarray and X.ndim == 2:
        return DenseSource(X)
    if isinstance(X, Source):
        return X
    return _held(X) or _lazy(X, allow_missing) or _converted(X, allow_missing)


def block_source(block: Any) -> Source:
    """What a lazy array gave for a slice. If that is lazy in turn, it is loaded."""
    return _held(block) or _converted(block, allow_missing=True)


def _held(X: Any) -> Source | None:
    """Containers in memory, but for NumPy's."""
    if isinstance(X, np.ndarray | list):
        return None
    if issparse(X):
        return SparseSource(X)
    if is_a(X, "sparse", "SparseArray"):
        return _pydata_source(X)
    if is_a(X, "cupy", "ndarray"):
        return DenseSource(X)
    if "cupyx.scipy.sparse" in sys.modules and sys.modules["cupyx.scipy.sparse"].issparse(X):
        return DeviceSparse(X, X.data.device.id)
    if is_a(X, "torch", "Tensor"):
        return tensor_source(X)
    if is_a(X, "pyarrow", "RecordBatch"):
        X = sys.modules["pyarrow"].Table.from_batches([X])
    if nw.dependencies.is_into_dataframe(X):
        return (X.shape[1] == 1 and _only_column(X)) or frame_source(X)
    return vector_source(X) or (dlpack_source(X) if hasattr(X, "__dlpack_device__") else None)


def _only_column(frame: Any) -> Source | None:
    return vector_source(nw.from_native(frame, eager_only=True)[:, 0].to_native())


def _pydata_source(X: Any) -> Source:
    if X.fill_value != 0:
        raise ValueError(
            f"The sparse array's fill value is {X.fill_value}, and only 0 can be left out. "
            "Pass X.todense()."
        )
    check_shape(X.shape)
    return SparseSource((X if hasattr(X, "to_scipy_sparse") else X.to_coo()).to_scipy_sparse())


def _lazy(X: Any, allow_missing: bool) -> Source | None:
    if isinstance(X, np.ndarray):
        return vector_source(X)
    if isinstance(X, list | tuple):
        return shards_source(X, allow_missing) if X and is_shard(X[0]) else None
    if is_a(X, "xarray", "DataArray") or is_a(X, "xarray", "Variable"):
        return xarray_source(X, allow_missing)
    if is_dask(X):
        return DaskSource(X, allow_missing)
    if is_a(X, "h5py", "Dataset") or is_a(X, "zarr", "Array"):
        return ChunkedArray(X)
    if is_a(X, "anndata.abc", "CSRDataset") or is_a(X, "anndata.abc", "CSCDataset"):
        return BackedSparse(X)
    if is_a(X, "bed_reader", "open_bed"):
        return Genotypes(X)
    return Reader(X) if is_sliceable(X) and remedy_for(X) is None else None


def _converted(X: Any, allow_missing: bool) -> Source:
    if isinstance(X, Sequence) and not isinstance(X, str | bytes | memoryview):
        array = list_as_array(X)
    elif (error := unreadable(X)) is None:
        array = np.asanyarray(X)
    else:
        raise error
    source = DenseSource(array)
    if not np.ma.is_masked(array):
        return source
    if allow_missing:
        return MaskedAsNan(np.ma.asarray(array))
    column = source.column_name(int(np.ma.getmaskarray(array).any(axis=0).argmax()))
    raise ValueError(
        f'X has masked cells in {column}. Use PCA(missing="mean") to count them as their '
        "column's mean, or ProbabilisticPCA to estimate them, or fill them first."
    )
