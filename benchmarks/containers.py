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
# What a container needs beyond gpupca's own dependencies.
PACKAGES = {name: name for name in ("pandas", "polars", "torch", "h5py", "zarr", "dask")}


def contain(X: Any, container: str, folder: Path) -> Any:
    """`container` is one of HOST_CONTAINERS, or "cupy" for dense or sparse data on the GPU."""
    if container != "cupy":
        return HOST_CONTAINERS[container](host(X), folder)
    import cupy
    import cupyx.scipy.sparse

    if scipy.sparse.issparse(X):
        return cupyx.scipy.sparse.csr_matrix(scipy.sparse.csr_matrix(X))
    return cupy.asarray(X)
