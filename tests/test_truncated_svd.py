"""TruncatedSVD and svd, against NumPy's float64 SVD and scikit-learn."""

import numpy as np
import pytest
import scipy.sparse
import sklearn.decomposition
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpupca
from gpupca import TruncatedSVD, svd
from tests import emulation
from tests.optional import da, pd, torch
from tests.reference import cloud

COUNTS = np.random.default_rng(0).poisson(np.exp(cloud(300, np.geomspace(2, 0.1, 40))) / 3)


def dense(A):
    return (A.toarray() if scipy.sparse.issparse(A) else np.asarray(A)).astype(np.float64)


def assert_factors(A, U, s, Vt):
    single, A, k = s.dtype == np.float32, dense(A), len(s)
    want = np.linalg.svd(A, compute_uv=False)
    rtol, floor, skew = (5e-5, 1e-7, 1e-5) if single else (1e-9, 1e-13, 1e-9)
    np.testing.assert_allclose(s, want[:k], rtol=rtol, atol=floor * want[0])
    U, s, Vt = map(dense, (U, s, Vt))
    np.testing.assert_allclose(U.T @ U, np.eye(k), atol=skew)
    np.testing.assert_allclose(Vt @ Vt.T, np.eye(k), atol=skew)
    best = np.append(want, 0)[k]
    assert np.linalg.norm(A - (U * s) @ Vt, 2) <= 1.001 * best + 20 * floor * want[0]


@parametrize_with_checks([TruncatedSVD()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_every_scikit_learn_parameter_is_accepted():
    theirs = sklearn.decomposition.TruncatedSVD().get_params()
    assert TruncatedSVD().get_params().items() >= theirs.items()


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("wide", [False, True])
def test_matches_scikit_learn(backend, kind, wide):
    X = kind((COUNTS.T if wide else COUNTS).astype(float))
    ours = TruncatedSVD(6, backend=backend)
    theirs = sklearn.decomposition.TruncatedSVD(6, algorithm="arpack", random_state=0)
    scores = theirs.fit_transform(X)
    np.testing.assert_allclose(ours.fit_transform(X), scores, atol=1e-8)
    np.testing.assert_allclose(ours.transform(X), scores, atol=1e-8)
    for name, value in vars(theirs).items():
        if name.endswith("_"):
            np.testing.assert_allclose(getattr(ours, name), value, atol=1e-9, err_msg=name)
    rebuilt = theirs.inverse_transform(scores)
    np.testing.assert_allclose(ours.inverse_transform(scores), rebuilt, atol=1e-8)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 1e3), (np.float64, 1e7)])
def test_variances_keep_their_digits_far_from_zero(backend, dtype, offset):
    X = (cloud(500, np.geomspace(3, 0.5, 12)) + offset).astype(dtype)
    model = TruncatedSVD(4, backend=backend).fit(X)
    _, values, axes = np.linalg.svd(dense(X), full_matrices=False)
    centred = dense(X) - dense(X).mean(axis=0)
    variances = np.var(centred @ axes[:4].T, axis=0)
    rtol = 1e-4 if dtype == np.float32 else 1e-7
    np.testing.assert_allclose(model.singular_values_, values[:4], rtol=rtol)
    np.testing.assert_allclose(model.explained_variance_, variances, rtol=rtol)
    ratios = variances / centred.var(axis=0).sum()
    np.testing.assert_allclose(model.explained_variance_ratio_, ratios, rtol=rtol)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_data_too_large_for_a_scatter(backend, dtype):
    rng = np.random.default_rng(0)
    cells = rng.integers(1500, size=20_000), (2500 * rng.random(20_000) ** 3).astype(int)
    X = scipy.sparse.csr_array((rng.random(20_000).astype(dtype), cells), shape=(1500, 2500))
    model = TruncatedSVD(10, backend=backend).fit(X)
    want = scipy.sparse.linalg.svds(X.astype(float), 10, return_singular_vectors=False)
    assert model.plan_.solver == "krylov" or backend == "cuda"
    rtol = 5e-5 if dtype == np.float32 else 1e-9
    np.testing.assert_allclose(model.singular_values_, np.sort(want)[::-1], rtol=rtol)
    variances = dense(model.transform(X)).var(axis=0)
    np.testing.assert_allclose(model.explained_variance_, variances, rtol=2 * rtol)


@pytest.mark.parametrize("X", [np.zeros((5, 3)), np.ones((5, 3)), np.array([[3.0, 0, 4]])])
def test_data_without_variance(X):
    model = TruncatedSVD(2).fit(X)
    assert model.n_components_ == min(2, len(X))
    np.testing.assert_allclose(model.singular_values_[0], np.linalg.norm(X))
    np.testing.assert_allclose(model.explained_variance_, 0, atol=1e-25)
    assert not model.explained_variance_ratio_.any()


def test_a_model_saved_or_assigned_gives_the_same_scores(tmp_path):
    model, rebuilt = TruncatedSVD(3).fit(COUNTS), TruncatedSVD(3)
    gpupca.save(model, tmp_path / "model.npz")
    rebuilt.components_ = model.components_
    for other in (gpupca.load(tmp_path / "model.npz"), rebuilt):
        np.testing.assert_array_equal(other.transform(COUNTS), model.transform(COUNTS))
    matrix, bias = model.to_affine()
    np.testing.assert_allclose(COUNTS @ matrix + bias, model.transform(COUNTS), atol=1e-10)


def test_scores_go_to_out_which_is_checked_first():
    out, model = np.empty((300, 3)), TruncatedSVD(3)
    with pytest.raises(ValueError, match="shape"):
        model.fit_transform(COUNTS, out=out[:, :2])
    assert not hasattr(model, "components_")
    assert model.fit_transform(COUNTS, out=out) is out
    np.testing.assert_allclose(out, COUNTS @ model.components_.T, atol=1e-10)


@pytest.mark.parametrize("count", [0, 41, 0.5, None, True])
def test_a_count_out_of_range_is_refused(count):
    with pytest.raises(ValueError, match="n_components"):
        TruncatedSVD(count).fit(COUNTS)
    with pytest.raises(ValueError, match=r"'k'|k=41"):
        svd(COUNTS, count)


def test_nan_is_refused():
    with pytest.raises(ValueError, match="NaN"):
        svd([[1, np.nan], [0, 1]], 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(400, 30), (30, 400), (30, 30)])
@pytest.mark.parametrize(("rank", "k"), [(30, 4), (30, 30), (3, 20)])
def test_factors(backend, dtype, shape, rank, k):
    A = cloud(shape[0], np.geomspace(1, 1e-9, 30)[:rank], shape[1]).astype(dtype)
    U, s, Vt = svd(A, k, backend=backend)
    assert (U.dtype, s.dtype, Vt.dtype) == (dtype,) * 3
    assert_factors(A, U, s, Vt)


@pytest.mark.parametrize(
    "A",
    [np.zeros((6, 4)), np.ones((4, 4)), np.eye(5), np.ones((1, 5)), np.ones((5, 1))],
    ids=["zeros", "ones", "identity", "row", "column"],
)
def test_factors_of_degenerate_matrices(A):
    assert_factors(A, *svd(A, min(A.shape)))


@pytest.mark.parametrize(
    "kind",
    [
        scipy.sparse.coo_array,
        np.asfortranarray,
        lambda A: A.astype(np.uint8),
        lambda A: pd.DataFrame(A),
        lambda A: da.from_array(A, (100, 40)),
    ],
    ids=["sparse", "by columns", "uint8", "frame", "dask"],
)
def test_host_containers_give_arrays(kind):
    A = np.minimum(COUNTS, 200)
    factors = svd(kind(A), 5)
    lazy = hasattr(kind(A), "compute")
    assert {type(factor) for factor in factors} == {da.Array if lazy else np.ndarray}
    factors = [np.asarray(factor) for factor in factors]
    assert_factors(A, *factors)
    model = TruncatedSVD(5).fit(kind(A))
    np.testing.assert_allclose(model.explained_variance_, np.var(A @ factors[2].T, axis=0), 1e-4)


def test_tensors_give_tensors():
    factors = svd(torch.tensor(COUNTS, dtype=torch.float32), 5)
    assert {(type(factor), factor.dtype) for factor in factors} == {(torch.Tensor, torch.float32)}
    assert_factors(COUNTS, *(factor.numpy() for factor in factors))


def test_device_arrays_give_device_arrays():
    with emulation.install() as cupy:
        factors = svd(cupy.asarray(COUNTS.astype(np.float32)), 5)
        assert all(isinstance(factor, cupy.ndarray) for factor in factors)
        assert_factors(COUNTS, *(factor.get() for factor in factors))
