"""The forms in which users hold a matrix. Each takes the values and a folder for its files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.data import host

CHUNK_BYTES = 1 << 25


def _chunks(X: np.ndarray) -> tuple[int, int]:
    return min(len(X), max(1, CHUNK_BYTES // X[0].nbytes)), X.shape[1]


def _memmap(X: np.ndarray, folder: Path) -> Any:
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def _pandas(X: np.ndarray, folder: Path) -> Any:
    import pandas

    return pandas.DataFrame(X).add_prefix("x")


def _polars(X: np.ndarray, folder: Path) -> Any:
    import polars

    return polars.DataFrame(X, orient="row")


def _torch(X: np.ndarray, folder: Path) -> Any:
    import torch

    if X.dtype.name == "bfloat16":
        return torch.from_numpy(X.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(X)


def _h5py(X: np.ndarray, folder: Path) -> Any:
    import h5py

    with h5py.File(folder / "X.h5", "w") as file:
        file["X"] = X
    return h5py.File(folder / "X.h5")["X"]


def _zarr(X: np.ndarray, folder: Path) -> Any:
    import zarr

    return zarr.create_array(folder / "X.zarr", data=X, chunks=_chunks(X))


def _dask(X: np.ndarray, folder: Path) -> Any:
    import dask.array

    return dask.array.from_array(X, chunks=_chunks(X))


def _dask_csr(X: scipy.sparse.csr_array, folder: Path) -> Any:
    import dask.array

    chunks = dask.array.from_array(scipy.sparse.csr_matrix(X), (1000, -1), asarray=False)
    return chunks.persist()


def _h5ad(X: scipy.sparse.csr_array, folder: Path) -> Any:
    import anndata

    anndata.AnnData(scipy.sparse.csr_matrix(X)).write_h5ad(folder / "X.h5ad")
    return anndata.read_h5ad(folder / "X.h5ad", backed="r").X


def _bed(X: np.ndarray, folder: Path) -> Any:
    import bed_reader

    names = {"chromosome": ["1"] * X.shape[1], "bp_position": np.arange(1, X.shape[1] + 1)}
    bed_reader.to_bed(folder / "X.bed", X, names)
    return bed_reader.open_bed(folder / "X.bed")


def _shards(X: np.ndarray, folder: Path) -> Any:
    paths = [folder / f"{number}.npy" for number in range(10)]
    for path, shard in zip(paths, np.array_split(X, len(paths)), strict=True):
        np.save(path, shard)
    return [np.load(path, mmap_mode="r") for path in paths]


def _arrow(X: np.ndarray, folder: Path) -> Any:
    import pyarrow

    return pyarrow.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])


def _xarray(X: np.ndarray, folder: Path) -> Any:
    import xarray

    return xarray.DataArray(_dask(X, folder), dims=("time", "place"))


# Those that scikit-learn takes too.
HOST_CONTAINERS: dict[str, Callable[[Any, Path], Any]] = {
    "numpy": lambda X, folder: X,
    "fortran": lambda X, folder: np.asfortranarray(X),
    "strided": lambda X, folder: np.repeat(X, 2, axis=1)[:, ::2],
    "csr": lambda X, folder: scipy.sparse.csr_array(X),
    "csc": lambda X, folder: scipy.sparse.csc_array(X),
    "memmap": _memmap,
    "pandas": _pandas,
    "polars": _polars,
    "torch": _torch,
    "h5py": _h5py,
    "zarr": _zarr,
    "dask": _dask,
}
OWN_CONTAINERS = {
    "dask-csr": _dask_csr,
    "h5ad": _h5ad,
    "bed": _bed,
    "shards": _shards,
    "arrow": _arrow,
    "xarray": _xarray,
}
# What a container needs beyond gpupca's own dependencies.
PACKAGES = {name: (name,) for name in ("pandas", "polars", "torch", "h5py", "zarr", "dask")}
PACKAGES |= {"dask-csr": ("dask",), "h5ad": ("anndata",), "bed": ("bed_reader",)}
PACKAGES |= {"arrow": ("pyarrow",), "xarray": ("xarray", "dask")}


def contain(X: Any, container: str, folder: Path) -> Any:
    """`container` is named in one of the tables, or is "cupy" for data on the GPU."""
    if container != "cupy":
        return (HOST_CONTAINERS | OWN_CONTAINERS)[container](host(X), folder)
    import cupy
    import cupyx.scipy.sparse

    if scipy.sparse.issparse(X):
        return cupyx.scipy.sparse.csr_matrix(scipy.sparse.csr_matrix(X))
    return cupy.asarray(X)
