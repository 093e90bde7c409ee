"""Data that stays where it lies: readers, files, shards and columns of vectors."""

import os
import subprocess
import sys
import threading
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from gpupca import PCA, CorrelationPruner, KernelPCA
from gpupca.backends.cpu import CpuBackend
from gpupca.pca.plan import Workload, routes
from gpupca.sources import as_source, base
from tests.containers import CONTAINERS, Reader, backed, counts, netcdf
from tests.optional import anndata, bed_reader, da, dd, h5py, pd, pl, pyarrow, xarray, zarr
from tests.reference import assert_promise, cloud

ALL = slice(None)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(base, "CHUNK_BYTES", 20_000)


@pytest.mark.parametrize("shape", [(900, 20), (30, 900)])
def test_a_reader_is_read_in_blocks_on_the_callers_thread(shape):
    X, seen = cloud(shape[0], np.geomspace(3, 0.1, 10), shape[1]), []

    def look(block):
        seen.append((block.nbytes, threading.get_ident()))
        return block

    assert_promise(PCA(3, backend="cpu").fit(Reader(X, look)), X)
    sizes, threads = zip(*seen, strict=True)
    assert max(sizes) <= 20_000
    assert sum(sizes) < 6 * X.nbytes
    assert set(threads) == {threading.get_ident()}


@pytest.mark.parametrize("shape", [(900, 20), (30, 900)])
def test_a_function_of_whole_rows_gets_whole_rows(shape):
    X = counts(*shape).astype(np.uint8) + 1

    def proportions(block):
        return block / block.sum(axis=1, keepdims=True)

    assert_promise(PCA(3).fit(Reader(X, proportions)), proportions(X))


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda block: block - block.mean(axis=0), ValueError, "depend on the rest of the block"),
        (lambda block: block[:, :3], ValueError, "must honour both slices"),
        (lambda block: block if len(block) > 32 else block.astype("i2"), TypeError, "one dtype"),
        (lambda block: None, TypeError, "NoneType"),
    ],
)
def test_unsound_readers_are_refused(function, error, words):
    with pytest.raises(error, match=words):
        PCA(2).fit(Reader(counts(900, 12), function))


def test_masked_cells_of_a_reader_are_missing():
    X = np.ma.masked_equal(counts(900, 12).astype("i2"), 15)
    X[:100] = 1
    np.testing.assert_array_equal(as_source(Reader(X)).read(ALL), X.astype("f4").filled(np.nan))
    for given in (Reader(X), X):
        with pytest.raises(ValueError, match=r'missing="mean"|NaN'):
            PCA(2).fit(given)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("solver", ["covariance_eigh", "arpack"])
@pytest.mark.parametrize("shape", [(400, 40), (40, 400)])
def test_backed_cells_are_never_loaded_whole(kind, solver, shape, tmp_path, monkeypatch):
    X = kind(counts(*shape).astype("f4"))
    dataset = backed(X, tmp_path)
    monkeypatch.setattr(type(dataset), "to_memory", lambda _: pytest.fail("loaded whole"))
    assert_promise(PCA(3, svd_solver=solver).fit(dataset), X)


def test_other_objects_are_refused_at_once(tmp_path):
    class Rows:
        def __len__(self):
            return 10**9

        def __getitem__(self, index):
            pytest.fail("read a row at a time")

    for X, words in [
        (anndata.AnnData(counts(9, 5)), r"adata\.X"),
        (xarray.Dataset(), "one of its variables"),
        (h5py.File(tmp_path / "X.h5", "w"), "sparse_dataset"),
        (Rows(), "needs shape, dtype, and slicing"),
        ([da.ones((3, 2))], "concatenate"),
        (dd.from_pandas(pd.Series([1.0, 2.0]), 1), "Dask array"),
    ]:
        with pytest.raises(TypeError, match=words):
            PCA(1).fit(X)


def test_three_axes_get_both_reshapes():
    with pytest.raises(
        ValueError, match=r"\(-1, 6\) to fit 40 x 6.*\(len\(X\), -1\) to fit 8 x 30"
    ):
        PCA(2).fit(np.zeros((8, 5, 6)))
    with pytest.raises(ValueError, match=r"stack\(feature=\('lat', 'lon'\)\)"):
        PCA(2).fit(xarray.DataArray(np.zeros((8, 5, 6)), dims=("time", "lat", "lon")))


def test_xarray_stays_where_it_is(tmp_path):
    X = counts(900, 12)
    assert as_source(xarray.DataArray(X)).in_memory
    assert as_source(xarray.DataArray(da.from_array(X, chunks=300))).distributed
    in_file = netcdf(X, tmp_path)
    assert_promise(PCA(3).fit(in_file), X)
    assert not in_file.variable._in_memory


def test_a_grid_in_another_order_is_refused():
    field = xarray.DataArray(
        counts(30, 12).reshape(30, 3, 4),
        {"lat": [0, 1, 2], "lon": range(4)},
        ("time", "lat", "lon"),
    )
    model = PCA(2).fit(field.stack(cell=("lat", "lon")))
    with pytest.raises(ValueError, match="order"):
        model.transform(field[:, ::-1].stack(cell=("lat", "lon")))


def test_a_record_batch_keeps_its_names():
    batch = pyarrow.record_batch(dict(zip("abcd", counts(30, 4).T.copy(), strict=True)))
    model = PCA(2).fit(batch)
    assert list(model.feature_names_in_) == list("abcd")
    with pytest.raises(ValueError, match="order"):
        model.transform(batch.select(list("dcba")))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: [np.ones((2, 3)), np.ones((2, 4))], r"shard 1 has \(2, 4\)"),
        (lambda: [np.ones((2, 3)), np.ones(2)], "pass the rows alone"),
        (lambda: [np.ones((0, 3))] * 2, "0 sample"),
        (lambda: [pd.DataFrame(np.eye(2), columns=list(c)) for c in ("ab", "ba")], "other column"),
        (lambda: pd.Series([[1, 2], [3]]), "row 1 has 1"),
        (lambda: pd.Series([[1, 2], None]), "Row 1 holds no vector"),
        (lambda: pl.Series([[1, 2], [3]]), "row 1 has 1"),
        (lambda: pl.Series([[1, 2], None]), "Row 1 holds no vector"),
        (lambda: pl.Series([[1, 2], [3, None]]), "NaN in column 1"),
        (lambda: pyarrow.array([[1, 2], [3]]), "row 1 has 1"),
        (lambda: pyarrow.array([[1, 2], None]), "Row 1 holds no vector"),
        (lambda: pyarrow.array([[1, 2], [3, None]]), "NaN in column 1"),
        (lambda: pyarrow.array([["a"], ["b"]]), "must hold numbers"),
        (lambda: pyarrow.array([[[1]], [[2]]]), "Flatten"),
        (lambda: pyarrow.array([1, 2]), "Reshape"),
        (lambda: pd.DataFrame({"id": [1, 2], "v": [[1], [2]]}), "pass that column alone"),
    ],
)
def test_bad_shards_and_vectors(make, words):
    with pytest.raises(ValueError, match=words):
        PCA(1).fit(make())


def test_vectors_keep_their_type_and_their_memory():
    X = counts(900, 12).astype("f4")
    column = pyarrow.FixedSizeListArray.from_arrays(X.ravel(), 12)
    assert np.shares_memory(as_source(column).read(slice(5, 9)), X)
    in_pandas = pd.Series(pd.arrays.ArrowExtensionArray(column))
    tensors = pyarrow.FixedShapeTensorArray.from_numpy_ndarray(X)
    for given in (
        in_pandas,
        tensors,
        pl.Series(X),
        pyarrow.table({"v": column}),
        pd.Series(list(X)),
    ):
        np.testing.assert_array_equal(as_source(given).read(ALL), X, strict=True)


@pytest.mark.parametrize("name", ["h5ad csc", "shards on disk", "polars vectors", "reader"])
def test_the_pruner_takes_columns_of_lazy_data(name, tmp_path):
    X = counts(600, 12)
    given, pruner = CONTAINERS[name](X, tmp_path), CorrelationPruner(0.35).fit(X)
    kept = pruner.transform(given)
    assert 0 < kept.shape[1] < 12
    np.testing.assert_array_equal(sparse.csr_array(kept).toarray(), pruner.transform(X))


def test_gradients_reach_each_shard():
    torch, X = pytest.importorskip("torch"), counts(60, 12)
    model, shards = PCA(2).fit(X), [torch.tensor(x, requires_grad=True) for x in np.split(X, 2)]
    model.transform(shards)[:, 0].sum().backward()
    for shard in shards:
        np.testing.assert_allclose(shard.grad, np.tile(model.components_[0], (30, 1)), atol=1e-12)


def test_a_plink_file(backend, tmp_path):
    calls = np.random.default_rng(0).binomial(2, 0.3, (41, 700)).astype("f4")
    bed_reader.to_bed(tmp_path / "whole.bed", calls)
    assert_promise(PCA(3, backend=backend).fit(bed_reader.open_bed(tmp_path / "whole.bed")), calls)
    calls[5, 600] = np.nan
    bed_reader.to_bed(tmp_path / "gap.bed", calls)
    bed = bed_reader.open_bed(tmp_path / "gap.bed")
    coded = np.nan_to_num(calls, nan=-127).astype("i1")
    np.testing.assert_array_equal(as_source(bed).coded().read(ALL), coded, strict=True)
    for model in (PCA(3, backend=backend), KernelPCA(3, backend=backend)):
        with pytest.raises(ValueError, match="NaN in column 600"):
            model.fit(bed)


@pytest.mark.parametrize("major", ["SNP", "individual"])
@pytest.mark.parametrize("count_A1", [True, False])
def test_genotypes_are_those_that_bed_reader_gives(count_A1, major, tmp_path):
    calls = np.random.default_rng(0).choice([0, 1, 2, np.nan], (43, 600))
    with bed_reader.create_bed(tmp_path / "X.bed", *calls.shape, major=major) as writer:
        for line in calls.T if major == "SNP" else calls:
            writer.write(line.copy())
    bed = bed_reader.open_bed(tmp_path / "X.bed", count_A1=count_A1)
    for source in (as_source(bed), as_source(bed).coded()):
        for key in (np.s_[:, :], np.s_[5:6, 7:90], np.s_[3:42, 599:], np.s_[40:, :]):
            np.testing.assert_array_equal(source.read(*key), bed.read(key, source.dtype.name))


def test_slow_reading_steers_the_plan_to_fewer_passes(monkeypatch):
    monkeypatch.setattr(base, "CHUNK_BYTES", 48 << 20)
    on_disk = zarr.create_array({}, shape=(100_000, 6000), chunks=(1000, 6000), dtype="f4")
    solvers = [
        routes(Workload.of(as_source(X), 5), CpuBackend(2).hardware())[0].solver
        for X in (np.broadcast_to(np.float32(1), on_disk.shape), on_disk)
    ]
    assert solvers == ["krylov", "covariance"]


def test_pydata_sparse_whole_and_in_chunks():
    library, X = pytest.importorskip("sparse"), counts(90, 12)
    for given in (library.COO(X), library.GCXS(X), library.DOK(X)):
        assert_promise(PCA(3).fit(given), X)
    for values in (X, X.T):
        lazy = da.from_array(values, chunks=(30, 6)).map_blocks(library.COO)
        model = PCA(3).fit(lazy)
        assert_promise(model, values)
        np.testing.assert_allclose(model.transform(lazy), model.transform(values), atol=1e-9)
    with pytest.raises(ValueError, match="fill value"):
        PCA(3).fit(library.COO(X) + 1)


def test_sharded_jax_arrays():
    """In a process of its own, since JAX fixes its count of devices when it starts."""
    if find_spec("jax") is None:
        pytest.skip("needs jax")
    code = """
import jax
from gpupca import PCA
from gpupca.sources import base
from tests.containers import counts
from tests.reference import assert_promise

base.CHUNK_BYTES, mesh = 5000, jax.make_mesh((2, 2), ("i", "j"))
for X in (counts(300, 12).astype("f4"), counts(12, 300).astype("f4")):
    for spec in (("i", None), (None, "j"), ("i", "j"), ()):
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))
        assert_promise(PCA(3).fit(jax.device_put(X, sharding)), X)
"""
    devices = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    root = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | devices, cwd=root)
