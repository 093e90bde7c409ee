"""Small inputs take short cuts, which must change the time and nothing else."""

import numpy as np
import pytest
import scipy.sparse

from gpupca import PCA
from gpupca.backends.cpu import CpuBackend, machine
from tests.optional import da
from tests.reference import assert_promise, cloud


def sparse_rows(n, d, dtype):
    rng = np.random.default_rng(0)
    return (rng.integers(1, 9, (n, d)) * (rng.random((n, d)) < 0.2)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(500, 30), (30, 500)])
def test_a_small_fit_never_asks_how_much_memory_is_free(monkeypatch, shape, dtype):
    monkeypatch.setattr(machine, "describe", lambda _: pytest.fail("the hardware was described"))
    X = sparse_rows(*shape, dtype)
    assert_promise(PCA(5, backend="cpu").fit(X), X)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("shape", [(300, 20), (20, 300)])
def test_small_sparse_input_gives_the_result_of_the_dense_array(layout, shape):
    X = sparse_rows(*shape, np.float64)
    X[3, 4] = np.nan
    dense, sparse = (
        PCA(3, missing="mean", backend="cpu").fit(one)
        for one in (X, scipy.sparse.coo_array(X).asformat(layout))
    )
    np.testing.assert_allclose(sparse.components_, dense.components_, atol=1e-13)
    assert_promise(sparse, np.where(np.isnan(X), np.nanmean(X, axis=0), X))


@pytest.mark.parametrize("chunks", [(50, -1), (-1, 7), (10, 7)])
@pytest.mark.parametrize("shape", [(200, 20), (20, 200)])
def test_small_dask_input_may_be_sparse_without_saying_so(chunks, shape):
    X = sparse_rows(*shape, np.float64)
    lazy = da.from_array(X, chunks=chunks).map_blocks(scipy.sparse.csr_matrix, meta=X[:0])
    assert_promise(PCA(3).fit(lazy), X)


def test_float32_is_not_risked_where_it_saves_less_than_mending_takes():
    X = cloud(3500, np.geomspace(1, 1e-3, 130)).astype(np.float32)
    model = PCA(55, backend="cpu").fit(X)
    assert model.plan_.arithmetic == "float64"
    assert_promise(model, X)


@pytest.mark.parametrize("shape", [(1, 64), (600, 8), (600, 64), (3, 5, 7)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_dots_agree_with_plain_sums_on_every_route(shape, order):
    left, right = np.random.default_rng(0).normal(size=(2, *shape))
    left = np.asarray(left, order=order)
    for axis in range(len(shape)):
        np.testing.assert_allclose(CpuBackend().dots(left, right, axis), (left * right).sum(axis))
