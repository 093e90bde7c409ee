"""missing="mean", given and binomial scales, and rows or batches that count for nothing."""

import numpy as np
import pytest
import scipy.sparse

from gpupca import PCA, IncrementalPCA
from tests.optional import da, pd, torch
from tests.reference import assert_promise, cloud


def rows(n, d, dtype="f8", shift=280):
    return (cloud(n, np.geomspace(3, 0.3, min(n, d, 30)), d=d) + shift).astype(dtype)


def with_gaps(X, proportion=0.05):
    return np.where(np.random.default_rng(0).random(X.shape) < proportion, np.nan, X).astype(
        X.dtype
    )


def mean_filled(X, weights=None):
    seen, X = ~np.isnan(X), X.astype(float)
    weights = seen * (1.0 if weights is None else weights[:, None])
    sums = (np.where(seen, X, 0) * weights).sum(axis=0)
    return np.where(seen, X, sums / np.maximum(weights.sum(axis=0), 1e-300))


def assert_like_filled(model, X, filled, **settings):
    """Beside NumPy's SVD of the filled matrix, to the float32 tolerances."""
    B = filled - (filled.mean(axis=0) if settings.get("center", True) else 0)
    values = np.linalg.svd(B, compute_uv=False)[: model.n_components_] ** 2 / (len(B) - 1)
    np.testing.assert_allclose(model.explained_variance_, values, rtol=1e-4, atol=1e-14 * values[0])
    misses = np.asarray(model.transform(X)) - B @ model.components_.T
    assert (np.abs(misses).max(axis=1) <= 1e-5 * np.linalg.norm(B, axis=1)).all()


@pytest.mark.parametrize("solver", ["auto", "arpack", "full"])
@pytest.mark.parametrize("shape", [(1500, 40), (60, 900)])
@pytest.mark.parametrize("center", [True, False])
def test_missing_cells_count_as_the_mean(backend, shape, solver, center):
    X = with_gaps(rows(*shape, "f4", 280 if center else 2))
    X[:, 3:6] = np.nan
    model = PCA(4, center=center, missing="mean", svd_solver=solver, backend=backend).fit(X)
    assert_like_filled(model, X, mean_filled(X), center=center)
    assert not model.components_[:, 3:6].any()
    assert not model.mean_[3:6].any()


def test_missing_cells_in_the_compiled_kernels():
    X = with_gaps(rows(44_000, 48, "f4"))
    assert_like_filled(PCA(4, missing="mean", backend="cpu").fit(X), X, mean_filled(X))


CONTAINERS = {
    "masked": lambda X: np.ma.masked_array(np.nan_to_num(X, nan=1e9), np.isnan(X)),
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_array,
    "nullable": lambda X: pd.DataFrame(X).astype("Float64"),
    "tensor": lambda X: torch.tensor(X),
    "dask": lambda X: da.from_array(X, chunks=(70, -1)),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_missing_cells_in_any_container(backend, name):
    X = with_gaps(np.maximum(rows(200, 12, shift=0), 0))
    model, data = PCA(3, missing="mean", backend=backend), CONTAINERS[name](X)
    scores = np.asarray(model.fit_transform(data))
    assert_promise(model, mean_filled(X))
    np.testing.assert_allclose(scores, model.transform(mean_filled(X)), atol=1e-11)


@pytest.mark.parametrize("scale", [True, "robust"])
def test_missing_cells_with_weights_and_a_constant_column(backend, scale):
    X, weights = with_gaps(rows(300, 8)), np.arange(300) % 3
    X[:, 2] = np.where(np.isnan(X[:, 2]), np.nan, 0.1)
    model = PCA(4, scale=scale, missing="mean", backend=backend).fit(X, sample_weight=weights)
    filled = mean_filled(X, weights)
    filled[:, 2] = 0.1
    want = PCA(4, scale=scale).fit(np.repeat(filled, weights, axis=0))
    assert model.scale_[2] == 1
    np.testing.assert_allclose(model.explained_variance_, want.explained_variance_, rtol=1e-9)


def test_an_empty_column_is_in_no_component_and_is_ignored():
    X = rows(100, 6)
    X[:, 1], X[:, 4] = np.nan, 7
    model = PCA(missing="mean").fit(X)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(5), atol=1e-12)
    np.testing.assert_array_equal(model.transform(X), model.transform(np.nan_to_num(X, nan=1e6)))
    with pytest.raises(ValueError, match="at most 5"):
        PCA(6, missing="mean").fit(X)


def test_what_missing_cannot_mend():
    X = with_gaps(rows(100, 6))
    with pytest.raises(ValueError, match=r'cells\)\. PCA\(missing="mean"\)'):
        PCA(2).fit(X)
    with pytest.raises(ValueError, match="Every cell"):
        PCA(2, missing="mean").fit(X * np.nan)
    X[5, 3] = np.inf
    with pytest.raises(ValueError, match="infinity in column 3"):
        PCA(2, missing="mean").fit(X)


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
@pytest.mark.parametrize("shape", [(600, 20), (30, 200)])
def test_given_scales(backend, estimator, shape):
    X, scales = rows(*shape, shift=5), np.geomspace(0.1, 10, shape[1])
    model = estimator(4, scale=list(scales), backend=backend).fit(X)
    np.testing.assert_array_equal(model.scale_, scales)
    B = (X - X.mean(axis=0)) / scales
    want = np.linalg.svd(B, compute_uv=False)[:4] ** 2 / (len(X) - 1)
    np.testing.assert_allclose(model.explained_variance_, want, rtol=1e-9)
    np.testing.assert_allclose(model.transform(X), B @ model.components_.T, atol=1e-10)


def test_a_sketch_ranks_directions_in_the_given_scales():
    X = np.random.default_rng(0).normal(size=(900, 300))
    scales = np.where(np.arange(300) < 2, 0.01, 1) * np.where(np.arange(300) < 2, 1e-3, 1)
    X[:, :2] *= 1e-3
    model = IncrementalPCA(2, scale=scales, sketch=True).fit(np.split(X, 9))
    want = np.linalg.eigvalsh(np.cov((X / scales).T))[:-3:-1]
    np.testing.assert_allclose(model.explained_variance_, want, rtol=1e-4)


@pytest.mark.parametrize("bad", [[1, 2], [1, 0, 1], [1, np.nan, 1], [1, -1, 1], 2.0, "unit", None])
def test_bad_scales(bad):
    with pytest.raises(ValueError, match="scale"):
        PCA(2, scale=bad).fit(rows(20, 3))


@pytest.mark.parametrize("shape", [(500, 40), (40, 500)])
def test_binomial_scales(backend, shape):
    random = np.random.default_rng(0)
    calls = random.binomial(2, random.uniform(0.02, 0.98, shape[1]), shape).astype("i1")
    calls[:, 0], calls[:, 1], calls[:, 2] = 0, 1, 2
    p = calls.mean(axis=0) / 2
    spread = np.where(p % 1 > 0, np.sqrt(2 * p * (1 - p)), 1)
    model = PCA(5, scale="binomial", backend=backend).fit(calls)
    np.testing.assert_allclose(model.scale_, spread, rtol=1e-6)
    want = np.linalg.svd((calls - 2 * p) / spread, compute_uv=False)[:5] ** 2 / (len(calls) - 1)
    np.testing.assert_allclose(model.explained_variance_, want, rtol=1e-4)
    with pytest.raises(ValueError, match="allele counts"):
        model.fit(calls - 9)


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_rows_of_weight_zero_may_hold_anything(backend, estimator, bad):
    X, weights = rows(900, 5), np.arange(900) % 3
    model = estimator(backend=backend)
    model.fit(np.where(weights[:, None] > 0, X, bad), sample_weight=weights)
    assert_promise(model, X, weights=weights)
    assert model.n_samples_ == 900


@pytest.mark.parametrize("forget", [0, 0.5])
def test_batches_that_add_nothing(forget):
    first, second = np.split(rows(200, 4), 2)
    want = IncrementalPCA(2, forget=forget).fit([first, second]).explained_variance_
    batches = [first[:0], first * np.nan, first, first[:0], first * np.nan, second]
    weights = [np.full(len(batch), np.isfinite(batch).all()) for batch in batches]
    whole = IncrementalPCA(2, forget=forget).fit(batches, sample_weight=weights)
    piecewise = IncrementalPCA(2, forget=forget)
    for batch, weight in zip(batches, weights, strict=True):
        piecewise.partial_fit(batch, sample_weight=weight)
    for model in (whole, piecewise):
        np.testing.assert_allclose(model.explained_variance_, want, rtol=1e-12)
    with pytest.raises(ValueError, match="0 sample"):
        IncrementalPCA().fit([first[:0]])


def test_binomial_scales_of_uncentred_columns_that_hardly_vary(backend):
    rng = np.random.default_rng(0)
    calls, weights = rng.binomial(2, 0.3, (5000, 66)).astype(np.float32), rng.uniform(1, 2, 5000)
    calls[:, :8] = 2
    calls[0, 4:8] = 1
    model = PCA(3, center=False, scale="binomial", backend=backend)
    model.fit(calls, sample_weight=weights)
    p = np.average(calls.astype(np.float64), axis=0, weights=weights)[4:] / 2
    np.testing.assert_allclose(model.scale_, np.r_[np.ones(4), np.sqrt(2 * p * (1 - p))], 1e-6)
