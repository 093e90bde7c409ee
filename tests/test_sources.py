"""Every way of reading every container gives the values that were put in."""

import subprocess
import sys
from decimal import Decimal

import ml_dtypes
import numpy as np
import pytest
from scipy import sparse

from gpupca.sources import as_source, base, sorted_runs
from gpupca.sources.views import RowSubset
from gpupca.sources.weights import check_weights
from tests.containers import CONTAINERS, SPARSE, Reader, counts, needs_torch
from tests.optional import h5py, pd, pl, zarr

pytestmark = pytest.mark.filterwarnings("ignore:.*([Ss]parse|DIA|matrix subclass)")


@pytest.fixture(params=[1500, base.CHUNK_BYTES], ids=["many chunks", "one chunk"])
def chunk_bytes(request, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_BYTES", request.param)
    monkeypatch.setattr(sorted_runs, "_PIECE", 64)
    return request.param


def values(source, chunk):
    assert chunk.dtype == source.dtype
    if source.stored is None:
        assert type(chunk) is np.ndarray
        return chunk.astype(float)
    assert chunk.format == "csr"
    assert chunk.indices.dtype == chunk.indptr.dtype
    assert sparse.csr_array(
        (chunk.data, chunk.indices, chunk.indptr), chunk.shape
    ).has_canonical_format
    return chunk.toarray()


def assert_reads(source, X):
    assert source.shape == X.shape
    for transposed, want in [(False, X), (True, X.T)]:
        for max_rows in (5, 10**9):
            reached = 0
            for start, chunk in source.chunks(max_rows, transposed):
                assert start == reached
                assert 0 < chunk.shape[0] <= max_rows
                reached += chunk.shape[0]
                np.testing.assert_array_equal(values(source, chunk), want[start:reached])
            assert reached == len(want)
    everything = slice(None)
    for rows in (everything, slice(3, 8), source.sample_rows()):
        for columns in (everything, slice(2, 5)):
            np.testing.assert_array_equal(
                values(source, source.read(rows, columns)), X[rows, columns]
            )


@pytest.mark.parametrize("name", CONTAINERS)
def test_reads_and_row_subsets(name, chunk_bytes, tmp_path):
    X = counts(60, 12)
    source = as_source(CONTAINERS[name](X, tmp_path))
    assert_reads(source, X)
    shuffled = np.random.default_rng(0).integers(-60, 60, 25)
    for picked in (shuffled, np.arange(60) % 3 > 0):
        assert_reads(RowSubset(source, picked), X[picked])


def test_long_runs_of_a_subset_are_read_without_a_copy():
    X = counts(6000, 100)
    picked = np.arange(6000) // 2000 != 1
    chunks = [chunk for _, chunk in RowSubset(as_source(X), picked).chunks(10**9)]
    assert all(np.shares_memory(chunk, X) for chunk in chunks)
    np.testing.assert_array_equal(np.concatenate(chunks), X[picked])


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_chunks_are_sized_by_their_values(name, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_BYTES", 4000)
    X = np.zeros((600, 12))
    X[-60:] = counts(60, 12) + 1
    source = as_source(CONTAINERS[name](X, None))
    for read in (source, RowSubset(source, np.arange(600)[::-1])):
        sizes = [chunk.nnz for _, chunk in read.chunks(10**9)]
        assert max(sizes) <= 100
        assert len(sizes) < 100


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_sparse_without_values(layout, chunk_bytes):
    X = np.zeros((50, 6))
    assert_reads(as_source(sparse.csr_array(X).asformat(layout)), X)


@pytest.mark.parametrize("name", ["csr duplicates", "csc duplicates"])
def test_duplicates_stay_in_the_input(name, chunk_bytes):
    X = CONTAINERS[name](counts(60, 12), None)
    before = [array.copy() for array in (X.data, X.indices, X.indptr)]
    assert_reads(as_source(X), counts(60, 12))
    np.testing.assert_equal([X.data, X.indices, X.indptr], before)


def test_values_stored_beyond_two_to_the_31():
    # The pages of np.zeros cost nothing until touched, and only the last rows are.
    n, d = 2**21 + 2, 1024
    X = sparse.csr_array((n, d), dtype=np.int8)
    X.data, X.indices = np.zeros(n * d, np.int8), np.zeros(n * d, np.int16)
    X.indptr = np.arange(n + 1) * d
    tail = np.random.default_rng(0).integers(1, 100, (4, d))
    X.data[-4 * d :], X.indices[-4 * d :] = tail.ravel(), np.tile(np.arange(d), 4)
    source = as_source(X)
    assert source.stored > 2**31
    assert source.chunk_end(n - 4) == n
    assert source.read(slice(n - 4, n)).indptr.dtype == np.int32
    np.testing.assert_array_equal(source.read(slice(n - 4, n)).toarray(), tail)
    np.testing.assert_array_equal(source.take(np.array([n - 1, n - 4])).toarray(), tail[[3, 0]])


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("index", [-1, 2])
def test_sparse_indices_outside_the_shape(kind, index):
    X = kind(([1.0, 2.0], [0, index], [0, 1, 2]), (2, 2))
    with pytest.raises(ValueError, match="index outside 0 to 1"):
        list(as_source(X).chunks(2))


def test_reads_end_on_the_edges_of_chunks(monkeypatch):
    monkeypatch.setattr(base, "CHUNK_BYTES", 25 * 12 * 8)
    source = as_source(zarr.create_array({}, data=counts(65, 12), chunks=(10, 4)))
    source.array = Reader(source.array)
    assert len(list(source.chunks(3))) == 23
    assert sorted((rows.start, rows.stop) for rows, _ in source.array.keys) == [
        (0, 20),
        (20, 40),
        (40, 65),
    ]


@pytest.mark.parametrize("name", ["memmap", "matrix", "pandas", "dlpack", "torch", "csr"])
def test_chunks_are_views(name, tmp_path):
    source = as_source(CONTAINERS[name](counts(60, 12), tmp_path))
    first, second = (source.read(slice(5, 9)) for _ in range(2))
    if name == "csr":
        first, second = first.data, second.data
    assert np.shares_memory(first, second)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn", "int8", "bool"])
def test_narrow_tensors(dtype):
    torch = needs_torch()
    tensor = torch.tensor(counts(60, 12)).to(getattr(torch, dtype)).T
    source = as_source(tensor)
    assert source.dtype.name == ("float32" if "float8" in dtype else dtype)
    assert_reads(source, tensor.double().numpy())
    assert isinstance(source.wrap(np.ones((3, 2))), torch.Tensor)


def test_masked_cells_read_as_nan(chunk_bytes):
    X = np.ma.masked_equal(counts(60, 12).astype(np.int8), 3)
    want = X.astype(float).filled(np.nan)
    for masked in (X, list(X)):
        assert_reads(as_source(masked, allow_missing=True), want)
    assert_reads(RowSubset(as_source(X, allow_missing=True), np.arange(9)), want[:9])


@pytest.mark.parametrize(
    "dtype", ["Int8", "Int64", "Float32", "boolean", "object", "category", "Sparse[float]"]
)
def test_pandas_nulls_read_as_nan(dtype):
    frame = pd.DataFrame({"a": pd.Series([1, None, 0], dtype=dtype), "b": [True, False, True]})
    np.testing.assert_array_equal(as_source(frame).read(slice(None)), [[1, 1], [np.nan, 0], [0, 1]])


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt64, pl.Float32, pl.Boolean, pl.Decimal(9, 2)])
def test_polars_nulls_read_as_nan(dtype):
    frame = pl.DataFrame({"a": [1, None, 0], "b": [1, 0, 1]}).cast(dtype)
    np.testing.assert_array_equal(as_source(frame).read(slice(None)), [[1, 1], [np.nan, 0], [0, 1]])


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("first", "second", "common"),
    [("i1", "i1", "i1"), ("f4", "i2", "f4"), ("f4", "i4", "f8"), ("u8", "i8", "f8")],
)
def test_mixed_columns_lose_no_digits(library, first, second, common):
    frame = library.DataFrame({"a": np.ones(3, first), "b": np.ones(3, second)})
    assert as_source(frame).dtype == common


def test_labels_keep_their_type_and_may_repeat():
    frame = pd.DataFrame([[1.5, Decimal(2), 3]], columns=[900, 902, 900])
    source = as_source(frame)
    assert source.labels == (900, 902, 900)
    np.testing.assert_array_equal(source.read(slice(None)), [[1.5, 2, 3]])


@pytest.mark.parametrize(
    ("X", "error", "words"),
    [
        (np.ones(3), ValueError, "Reshape your data"),
        (pd.Series([1.0]), ValueError, "Reshape your data"),
        (sparse.coo_array(np.ones(3)), ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), ValueError, "3D"),
        (np.ones((0, 3)), ValueError, r"0 sample\(s\)"),
        (pd.DataFrame(index=[1]), ValueError, r"0 feature\(s\)"),
        (np.ones((2, 2), complex), ValueError, "Complex"),
        (sparse.eye_array(2, dtype=complex), ValueError, "Complex"),
        (pd.DataFrame([[1j, 1]]), ValueError, "Complex"),
        ([["1", "2"]], ValueError, "must hold numbers"),
        ([[1, 2], [3]], ValueError, "one length"),
        (np.array([[1, "a"]], object), ValueError, "column 1"),
        (np.array([[1, {}]], object), TypeError, "column 1"),
        (np.ma.masked_equal([[1, 2]], 2), ValueError, "masked cells in column 1"),
        ([np.ma.masked_equal([1, 2], 2)], ValueError, "masked cells in column 1"),
        (pd.DataFrame({"x": [1], "kind": ["1"]}), ValueError, "values: 'kind'"),
        (pd.DataFrame({"kind": pd.Categorical(["a"])}), ValueError, "'kind'"),
        (pd.DataFrame({"day": pd.to_datetime(["2020-01-01"])}), ValueError, "'day'"),
        (pl.DataFrame({"x": [1], "kind": ["a"]}), ValueError, "values: 'kind'"),
        (pl.LazyFrame({"x": [1]}), TypeError, "collect"),
        ("data.csv", TypeError, "Load a file"),
        (iter([np.ones((2, 2))]), TypeError, "IncrementalPCA"),
    ],
)
def test_refusals(X, error, words):
    with pytest.raises(error, match=words):
        as_source(X).read(slice(None))


def test_text_on_disk_is_refused(tmp_path):
    with h5py.File(tmp_path / "text.h5", "w") as file:
        X = file.create_dataset("X", (2, 2), h5py.string_dtype())
        with pytest.raises(ValueError, match="must hold numbers"):
            as_source(X)


@pytest.mark.parametrize("picked", [[60], [-61], [0.5], [[1]], [], [True]])
def test_bad_row_subsets(picked):
    with pytest.raises((ValueError, IndexError), match=r"[Rr]ow|empty"):
        RowSubset(as_source(counts(60, 12)), picked)


@pytest.mark.parametrize(
    "weights",
    [[1, 0, 2], pd.Series([1, 0, 2], dtype="Int8"), np.array([1, 0, 2], ml_dtypes.bfloat16)],
)
def test_weights(weights):
    np.testing.assert_array_equal(check_weights(weights, 3), np.array([1.0, 0, 2]), strict=True)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ([1, -1, 1], "row 1 has -1"),
        ([1, 1, np.nan], "row 2 has nan"),
        ([np.inf, 1, 1], "row 0 has inf"),
        ([0, 0, 0], "zero"),
        ([1, 1], "3 rows"),
        ([[1], [1], [1]], "shape"),
        ([1j, 1, 1], "real"),
        (np.ma.masked_equal([1, 2, 3], 2), "masked"),
    ],
)
def test_bad_weights(weights, words):
    with pytest.raises(ValueError, match=words):
        check_weights(weights, 3)


def test_no_container_library_is_imported():
    code = """
import sys
from gpupca.sources import as_source
before = set(sys.modules)
as_source([[1, 2]])
assert not {"torch", "cupy", "h5py", "zarr", "dask", "polars"} & set(sys.modules)
assert "pandas" not in set(sys.modules) - before
"""
    subprocess.run([sys.executable, "-c", code], check=True)
