"""The same float64 values in every container. Each maker takes the values and a folder."""

import numpy as np
import pytest
from scipy import sparse

from tests.optional import anndata, h5py, pd, pl, pyarrow, xarray, zarr


def counts(n, d, seed=0):
    """Small correlated integers, which every type holds, with an empty row and column."""
    rng = np.random.default_rng(seed)
    X = rng.poisson(rng.gamma(1, 1, (n, 3)) @ rng.gamma(0.5, 0.7, (3, d))).clip(0, 15)
    X[7], X[:, 3] = 0, 0
    return X.astype(float)


def needs_torch():
    return pytest.importorskip("torch")


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def memmap(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def unaligned(X, _):
    return np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)


def hdf5(X, folder, **options):
    return h5py.File(folder / "X.h5", "w").create_dataset("X", data=X, **options)


def with_duplicates(matrix):
    """Each value as two halves, and each line in a shuffled order."""
    lines = np.repeat(np.arange(len(matrix.indptr) - 1), 2 * np.diff(matrix.indptr))
    order = np.lexsort((np.random.default_rng(0).random(len(lines)), lines))
    parts = np.repeat(matrix.data / 2, 2)[order], np.repeat(matrix.indices, 2)[order]
    return type(matrix)((*parts, 2 * matrix.indptr), matrix.shape)


def shuffled_coo(X, _):
    matrix = sparse.coo_array(X)
    order = np.random.default_rng(0).permutation(2 * matrix.nnz) // 2
    return sparse.coo_array(
        (matrix.data[order] / 2, (matrix.row[order], matrix.col[order])), X.shape
    )


def wide_indices(X, _):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def uncoalesced(X, _):
    torch, matrix = needs_torch(), shuffled_coo(X, None)
    return torch.sparse_coo_tensor(np.array(matrix.coords, np.int64), matrix.data, X.shape)


class Reader:
    """The least that a user's own reader offers. `function` is applied to each block."""

    def __init__(self, values, function=lambda block: block.copy()):
        self.values, self.function, self.keys = values, function, []
        self.shape, self.dtype = values.shape, values.dtype

    def __getitem__(self, key):
        self.keys.append(key)
        return self.function(self.values[key])


def backed(matrix, folder):
    anndata.AnnData(matrix).write_h5ad(folder / "X.h5ad")
    return anndata.read_h5ad(folder / "X.h5ad", backed="r").X


def sparse_zarr(X, folder):
    group = zarr.open_group(folder / "X.zarr", zarr_format=2)
    anndata.io.write_elem(group, "X", sparse.csr_matrix(X))
    return anndata.io.sparse_dataset(group["X"])


def npy_files(X, folder):
    paths = [folder / f"{index}.npy" for index in range(3)]
    for path, shard in zip(paths, np.array_split(X, 3), strict=True):
        np.save(path, shard)
    return paths


def arrow_vectors(X, _):
    column = pyarrow.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])
    return pyarrow.chunked_array([column[:7], column[7:7], column[7:]])


def netcdf(X, folder):
    xarray.DataArray(X, dims=("time", "cell"), name="X").to_netcdf(folder / "X.nc", engine="scipy")
    return xarray.open_dataarray(folder / "X.nc", engine="scipy")


SPARSE = {
    "csr": lambda X, _: sparse.csr_array(X),
    "csr matrix": lambda X, _: sparse.csr_matrix(X),
    "csr duplicates": lambda X, _: with_duplicates(sparse.csr_array(X)),
    "csr int64": wide_indices,
    "csc": lambda X, _: sparse.csc_array(X),
    "csc duplicates": lambda X, _: with_duplicates(sparse.csc_matrix(X)),
    "coo": lambda X, _: sparse.coo_array(X),
    "coo by column": lambda X, _: sparse.csc_matrix(X).tocoo(),
    "coo shuffled": shuffled_coo,
    "bsr": lambda X, _: sparse.bsr_array(X, blocksize=(3, 2)),
    "dia": lambda X, _: sparse.dia_array(X),
    "lil": lambda X, _: sparse.lil_array(X),
    "dok": lambda X, _: sparse.dok_array(X),
    "torch coo": uncoalesced,
    "torch csr": lambda X, _: needs_torch().tensor(X).to_sparse_csr(),
    "torch csc": lambda X, _: needs_torch().tensor(X).bfloat16().to_sparse_csc(),
    "torch bsr": lambda X, _: needs_torch().tensor(X).to_sparse_bsr((3, 2)),
}
CONTAINERS = SPARSE | {
    "list": lambda X, _: X.tolist(),
    "fortran": lambda X, _: np.asfortranarray(X),
    "reversed": lambda X, _: X[::-1, ::-1].copy()[::-1, ::-1],
    "memmap": memmap,
    "matrix": lambda X, _: np.matrix(X),
    "byte-swapped": lambda X, _: X.astype(X.dtype.newbyteorder()),
    "unaligned": unaligned,
    "long double": lambda X, _: X.astype(np.longdouble),
    "object": lambda X, _: X.astype(object),
    "nothing masked": lambda X, _: np.ma.array(X, mask=False),
    "dlpack": lambda X, _: OnlyDLPack(X),
    "torch": lambda X, _: needs_torch().tensor(X, requires_grad=True),
    "torch bfloat16": lambda X, _: needs_torch().tensor(X).bfloat16(),
    "h5py": lambda X, folder: hdf5(X.astype(">f8"), folder),
    "h5py chunks": lambda X, folder: hdf5(X, folder, chunks=(7, 5), compression="gzip"),
    "zarr": lambda X, _: zarr.create_array({}, data=X, chunks=(len(X) // 2, 7)),
    "pandas": lambda X, _: pd.DataFrame(X).add_prefix("x"),
    "pandas mixed": lambda X, _: pd.DataFrame(X).astype({0: "i1", 1: "f4", 3: bool}),
    "pandas nullable": lambda X, _: pd.DataFrame(X).astype({0: "Int8", 1: "Float32", 3: "boolean"}),
    "polars": lambda X, _: pl.DataFrame(X, orient="row"),
    "record batch": lambda X, _: pyarrow.record_batch({f"x{i}": x for i, x in enumerate(X.T)}),
    "reader": lambda X, _: Reader(X),
    "reader of whole rows": lambda X, _: Reader(X, lambda block: block * np.ones(X.shape[1])),
    "reader of sparse": lambda X, _: Reader(sparse.csr_array(X)),
    "reader of masked": lambda X, _: Reader(np.ma.array(X.astype("i4"), mask=False)),
    "h5ad csr": lambda X, folder: backed(sparse.csr_matrix(X), folder),
    "h5ad csc": lambda X, folder: backed(sparse.csc_matrix(X), folder),
    "zarr csr": sparse_zarr,
    "xarray": lambda X, _: xarray.DataArray(X, {"cell": range(X.shape[1])}, ("time", "cell")),
    "netcdf": netcdf,
    "shards": lambda X, _: np.split(X, [1, 1, 2, 4, 20]),
    "shards sparse": lambda X, _: [sparse.csr_array(X[:1]), sparse.csc_array(X[1:])],
    "shards mixed": lambda X, _: [X[:2].astype("u1"), sparse.csr_array(X[2:9]), X[9:]],
    "shards on disk": npy_files,
    "arrow vectors": arrow_vectors,
    "arrow lists": lambda X, _: pyarrow.array([X[0], *X])[1:],
    "pandas vectors": lambda X, _: pd.Series(list(X)),
    "pandas lists": lambda X, _: pd.DataFrame({"embedding": X.tolist()}),
    "polars vectors": lambda X, _: pl.Series(X),
    "polars lists": lambda X, _: pl.Series(X.tolist()),
    "polars mixed": lambda X, _: pl.DataFrame(X, orient="row").cast({"column_0": pl.UInt8}),
}
