"""Dask input: the same answer as in memory, from work done on the chunks."""

import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from gpupca import PCA, PCR, IncrementalPCA
from gpupca.backends.cpu import blas_threads
from gpupca.sources.dask import DaskSource
from tests.local_cluster import local_client
from tests.optional import da, dask, dd, pd
from tests.reference import assert_promise, cloud


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setattr("gpupca.sources.dask.BAND_BYTES", (0, 0))  # a task for each chunk
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def no_gathering(monkeypatch):
    for name in ("read", "take", "chunks"):
        monkeypatch.setattr(DaskSource, name, lambda *_: pytest.fail("rows came to the client"))


def plain(n, d=12):
    return cloud(n, np.geomspace(3, 0.3, d))


def never_computed(*_, **__):
    pytest.fail("a lazy call computed something")


@pytest.mark.usefixtures("no_gathering")
@pytest.mark.parametrize(
    ("dtype", "decades", "shift"), [("f4", 3, 100), ("f8", 9, 0), ("f8", 1, 1e9)]
)
def test_uneven_chunks(backend, dtype, decades, shift):
    X = (cloud(2000, np.logspace(0, -decades, 12)) + shift).astype(dtype)
    for columns in ((12,), (7, 5)):
        lazy = da.from_array(X, chunks=((1, 999, 0, 30, 500, 470), columns))
        model = PCA(backend=backend).fit(lazy)
        assert_promise(model, X)
        assert model.plan_.passes == 1 or decades > 1


@pytest.mark.usefixtures("no_gathering")
@pytest.mark.parametrize("solver", ["auto", "arpack"])
@pytest.mark.parametrize("center", [True, False])
def test_weights_and_scaling(solver, center):
    X, weights = plain(900) + 4, np.random.default_rng(0).uniform(0, 3, 900)
    X[:, 2], weights[300:600] = 0.1, 0
    model = PCA(4, center=center, scale=True, svd_solver=solver)
    model.fit(da.from_array(X, chunks=(300, -1)), sample_weight=da.from_array(weights))
    assert_promise(model, X, center, True, weights)


@pytest.mark.usefixtures("no_gathering")
@pytest.mark.parametrize(("dtype", "decades"), [("f4", 2), ("f8", 12)])
@pytest.mark.parametrize("chunks", [(30, -1), (-1, 200), (40, 250)])
@pytest.mark.parametrize(("solver", "route"), [("auto", "gram"), ("arpack", "krylov")])
def test_wide_data_in_any_chunks(backend, dtype, decades, chunks, solver, route):
    X = (cloud(90, np.logspace(0, -decades, 20), d=600) + 3).astype(dtype)
    model = PCA(12, backend=backend, svd_solver=solver).fit(da.from_array(X, chunks=chunks))
    assert model.plan_.solver == route
    assert_promise(model, X)


@pytest.mark.usefixtures("no_gathering")
@pytest.mark.parametrize("shape", [(1200, 40), (100, 700)])
def test_sparse_chunks(shape):
    X = scipy.sparse.random_array(shape, density=0.05, format="csr", rng=0)
    lazy = da.from_array(X, chunks=(shape[0] // 3, -1), asarray=False)
    model = PCA(3, scale=True).fit(lazy)
    assert_promise(model, X, scale=True)
    np.testing.assert_allclose(model.transform(lazy).compute(), model.transform(X), atol=1e-10)


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
def test_results_are_lazy_and_outlive_a_refit(estimator):
    X = plain(700).astype("float32")
    lazy = da.from_array(X, chunks=((300, 0, 400), (12,)))
    model = estimator(4, whiten=True).fit(lazy)
    assert_promise(model, X)
    with dask.config.set(scheduler=never_computed):
        scores = model.transform(lazy)
        results = scores, model.inverse_transform(scores), model.score_samples(lazy)
    wanted = model.transform(X), model.inverse_transform(model.transform(X)), model.score_samples(X)
    assert model.score(lazy) == pytest.approx(model.score(X), rel=1e-5)
    model.fit(X[:50] * 3)
    for result, want in zip(results, wanted, strict=True):
        assert (result.shape, result.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(result.compute(), want, rtol=1e-5, atol=1e-5)


def test_fit_transform_and_out():
    X, out = plain(700), np.empty((700, 3))
    lazy, want = da.from_array(X, chunks=200), PCA(3).fit_transform(X)
    np.testing.assert_allclose(PCA(3).fit_transform(lazy).compute(), want, atol=1e-10)
    assert PCA(3).fit_transform(lazy, out=out) is out
    np.testing.assert_allclose(out, want, atol=1e-10)


def test_frames_of_unknown_length():
    frame = pd.DataFrame(plain(800, 3), columns=list("abc"))
    frame["count"] = pd.array(np.arange(800) % 7, dtype="Int64")
    lazy = dd.from_pandas(frame, npartitions=4)
    lazy, frame = lazy[lazy.a > -1], frame[frame.a > -1]
    model = PCA(2).fit(lazy)
    assert_promise(model, frame.to_numpy(float))
    assert list(model.feature_names_in_) == list(frame.columns)
    with dask.config.set(scheduler=never_computed):
        scores = model.transform(lazy)
        with pytest.raises(ValueError, match="same order"):
            model.transform(lazy[["b", "a", "c", "count"]])
        with pytest.raises(ValueError, match="'name'"):
            PCA().fit(lazy.assign(name="text"))
    np.testing.assert_allclose(scores.compute(), model.transform(frame), atol=1e-10)
    with pytest.raises(ValueError, match="NaN in column 'b'"):
        model.fit(lazy.assign(b=lazy.b.where(lazy.a < 0)))


def test_bad_arrays_are_refused():
    model = PCA(2).fit(plain(50))
    for X, words in (
        (da.ones(9), "2D"),
        (da.ones((0, 3)), "0 sample"),
        (da.ones((1, 3)), "1 sample"),
        (da.ones((9, 3), dtype=complex), "Complex"),
        (da.ma.masked_greater(da.from_array(plain(50)), 2), "masked"),
    ):
        with pytest.raises(ValueError, match=words):
            PCA(1).fit(X)
    with pytest.raises(ValueError, match="3 features"):
        model.transform(da.ones((9, 3)))
    with pytest.raises(ValueError, match="2 components"):
        model.inverse_transform(da.ones((9, 3)))


def test_other_work_reads_chunks():
    X = plain(600)
    lazy, y = da.from_array(X, chunks=200), X @ np.arange(12)
    np.testing.assert_allclose(PCR(12).fit(lazy, y).predict(lazy).compute(), y, atol=1e-9)
    robust = [PCA(3, scale="robust").fit(data).explained_variance_ for data in (lazy, X)]
    np.testing.assert_allclose(*robust, rtol=1e-9)


@pytest.mark.parametrize(
    "model",
    [PCA(3), PCA(3, svd_solver="arpack"), PCA(3, scale="robust"), IncrementalPCA(3)],
    ids=["summary", "krylov", "chunks", "stream"],
)
def test_workers_in_this_process_never_wait_for_their_caller(model):
    X, caller, held = plain(900), threading.get_ident(), []

    def look(chunk):
        held.append(blas_threads._gate.holders.get(caller))
        assert threading.get_ident() != caller
        assert not any(held), "the caller holds a BLAS mode while it waits for a worker"
        return chunk

    with dask.config.set(scheduler="threads"):
        model.fit(da.from_array(X, chunks=(300, -1)).map_blocks(look, meta=X[:0]))
    assert len(held) >= 3
    assert model.n_components_ == 3


def test_a_cluster_that_loses_a_worker_gives_the_same_bits(tmp_path):
    X, marker = plain(8000) + 1e6, str(tmp_path / "killed")

    def dies_once(chunk, block_id=None):
        if block_id[0] == 5 and not Path(marker).exists():
            Path(marker).write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    lazy = da.from_array(X, chunks=(500, -1))
    wide = cloud(60, np.geomspace(3, 0.1, 10), d=600)
    with local_client(tmp_path) as client, dask.config.set(scheduler="distributed"):
        workers = client.run(os.getpid).values()
        model = PCA(5).fit(lazy.map_blocks(dies_once, meta=X[:0]))
        assert int(Path(marker).read_text()) in workers
        assert_promise(model, X)
        np.testing.assert_array_equal(model.components_, PCA(5).fit(lazy).components_)
        np.testing.assert_allclose(model.transform(lazy).compute(), model.transform(X), atol=1e-9)
        krylov = PCA(3, svd_solver="randomized")
        assert_promise(krylov.fit(da.from_array(wide, chunks=(20, -1))), wide)


def test_lazy_scores_outlive_an_edit_of_the_model():
    X = cloud(100, [3, 2, 1])
    model = PCA(2).fit(X)
    lazy, want = model.transform(da.from_array(X, chunks=50)), model.transform(X)
    model.components_ *= -1
    np.testing.assert_allclose(lazy.compute(), want, atol=1e-12)


def test_scores_that_overflow_out_are_refused():
    X = da.from_array(cloud(100, [3e6, 2, 1]), chunks=50)
    with pytest.raises(ValueError, match="overflows float16"):
        PCA(2).fit_transform(X, out=np.empty((100, 2), np.float16))


def test_steep_float32_is_whitened_as_in_memory():
    X = cloud(1500, np.geomspace(1, 3e-8, 30)).astype(np.float32)
    model = PCA(whiten=True).fit(da.from_array(X, chunks=(500, 30)))
    variances = model.transform(X).var(axis=0, ddof=1, dtype=float)
    np.testing.assert_allclose(variances[variances > 0], 1, atol=1e-3)
