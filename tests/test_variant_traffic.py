"""How often the robust and sparse variants wait for a GPU, and that they run on Dask's workers."""

import numpy as np
import pytest

from gpupca import PCA, RobustPCA, SparsePCA, TrimmedPCA
from gpupca.linalg import quantiles
from gpupca.sources.dask import DaskSource
from tests import emulation
from tests.optional import da
from tests.reference import cloud
from tests.test_robust_pca import planted


def counted(model, X):
    with emulation.install() as cupy:
        X = cupy.asarray(X)
        PCA(1).fit(X)  # the device's self-check has work of its own
        with emulation.counting() as counts:
            model.fit(X)
    return counts


def test_quantiles_wait_no_more_often_for_more_blocks(monkeypatch):
    monkeypatch.setattr(quantiles, "SORTED_ROWS", 0)
    monkeypatch.setattr("gpupca.backends.cuda.backend.FLOAT32_SUM_ROWS", 500)
    X = cloud(8000, [3, 2, 1]).astype(np.float32)
    few, many = (counted(PCA(1, scale="robust"), rows) for rows in (X[:500], X))
    assert many.launches > 3 * few.launches
    assert many.synchronisations == few.synchronisations < 50


def test_trimming_has_no_narrow_reduction_and_sorts_only_a_sample(monkeypatch):
    lengths, sort = [], np.sort

    def recorded(values, axis=-1):
        lengths.append(np.shape(values)[axis])
        return sort(values, axis)

    monkeypatch.setattr(np, "sort", recorded)
    monkeypatch.setattr("gpupca.variants.trimmed.fit.LIMIT_SAMPLE", 2048)
    model = TrimmedPCA(2)
    counts = counted(model, cloud(10_000, [5, 3, 1, 1, 1]))
    assert counts.narrow_reductions == 0
    assert max(lengths) == 2048
    assert model.outlier_mask_.mean() == pytest.approx(0.01, abs=0.005)


def test_a_step_of_pursuit_waits_for_two_factorisations_and_one_download():
    X, short, long = planted(100, 90, 3)[0], RobustPCA(noise=0, tol=1e-3), RobustPCA(noise=0)
    extra = counted(long, X).synchronisations - counted(short, X).synchronisations
    assert extra == 3 * (long.n_iter_ - short.n_iter_) > 0


@pytest.mark.parametrize("sparsity", [{"alpha": 2}, {"n_nonzero": 5}])
def test_a_small_scatter_is_multiplied_on_the_host(sparsity):
    model = SparsePCA(4, **sparsity)
    counts = counted(model, cloud(300, np.geomspace(3, 0.3, 40)))
    assert counts.synchronisations < 15 < model.n_iter_


@pytest.mark.parametrize("model", [RobustPCA(), SparsePCA(3)], ids=repr)
def test_auto_stays_on_the_cpu_where_waiting_would_dominate(model):
    with emulation.install():
        assert model.fit(planted(300, 200, 3)[0]).plan_.backend == "cpu"


@pytest.mark.parametrize(
    "model",
    [TrimmedPCA(2, scale="robust"), SparsePCA(2, alpha=3), PCA(2, scale="robust")],
    ids=repr,
)
def test_dask_rows_stay_on_the_workers(model, monkeypatch):
    X = cloud(600, [5, 3, 1, 0.5, 0.3])
    X[:30] += 20
    expected = model.fit(X).components_
    for method in ("read", "chunks"):
        monkeypatch.setattr(DaskSource, method, None)
    model.fit(da.from_array(X, chunks=(200, 5)))
    assert model.plan_.backend.startswith("dask")
    np.testing.assert_allclose(model.components_, expected, atol=1e-6)


@pytest.mark.parametrize("model", [SparsePCA(2), RobustPCA(), TrimmedPCA(2)], ids=repr)
def test_a_model_is_restored_from_its_arrays(model):
    X = planted(80, 50, 2, noise=0.1)[0]
    restored = type(model.fit(X))(**model.get_params())
    for name in ("components_", "mean_", "explained_variance_", "noise_variance_"):
        if hasattr(model, name):
            setattr(restored, name, getattr(model, name))
    np.testing.assert_allclose(restored.transform(X), model.transform(X), atol=1e-12)
