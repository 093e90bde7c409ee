"""The libraries whose lazy arrays we know how to read best: HDF5, zarr, AnnData and xarray."""

from typing import Any

import numpy as np

from gpupca import sources
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.checks import check_shape, chunk_dtype
from gpupca.sources.lazy import COPY_RATE, DECODE_RATE, LazySource, Reader

READ_AHEAD = 2


def _rate(dataset: Any) -> float:
    """h5py names a dataset's filter, and zarr lists its codecs."""
    packed = getattr(dataset, "compression", None) or getattr(dataset, "compressors", None)
    return DECODE_RATE if packed else COPY_RATE


class ChunkedArray(LazySource):
    """h5py's and zarr's. Reads end on the edges of chunks, so that a pass decodes each once."""

    read_ahead = READ_AHEAD

    def __init__(self, array: Any) -> None:
        if array.dtype.kind == "O":
            raise ValueError("X must hold numbers, but it holds text or rows of varying length.")
        super().__init__(array, chunk_dtype(np.dtype(array.dtype)))
        self.tile, self.rate = array.chunks or (1, 1), _rate(array)


class BackedSparse(LazySource):
    """AnnData's CSR and CSC datasets, which load everything if sliced across their lines."""

    whole_lines = True
    read_ahead = READ_AHEAD

    def __init__(self, dataset: Any) -> None:
        dtype = chunk_dtype(np.dtype(dataset.dtype))
        super().__init__(dataset, dtype if dtype.kind in "biu" else working_dtype(dtype))
        self.in_columns = self.by_columns = dataset.format == "csc"
        self.stored_before = np.asarray(dataset.group["indptr"][...], np.int64)
        self.stored, self.rate = int(self.stored_before[-1]), _rate(dataset.group["data"])


def xarray_source(X: Any, allow_missing: bool) -> Source:
    """A `DataArray` or `Variable`. The coordinates of its second dimension are its labels."""
    if X.ndim > 2:
        first, *rest = X.dims
        raise ValueError(
            f"Expected a 2D array, got a {X.ndim}D array with dimensions {X.dims}. Put those of "
            f"one sample together: X.stack(feature={tuple(rest)}) makes each {first!r} a row."
        )
    check_shape(X.shape)
    variable = getattr(X, "variable", X)
    corners = [variable[:1, :1].data for _ in range(2)]
    # `data` would load a variable that is still in its file. Two reads of that share no memory.
    in_file = isinstance(corners[0], np.ndarray) and not np.may_share_memory(*corners)
    source = Reader(variable) if in_file else sources.as_source(X.data, allow_missing=allow_missing)
    if X.dims[1] in getattr(X, "indexes", ()):
        source.labels = tuple(X.indexes[X.dims[1]].tolist())
    return source
