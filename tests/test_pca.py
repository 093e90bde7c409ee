"""PCA as a stand-in for scikit-learn's."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
import sklearn.decomposition
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpupca import PCA, IncrementalPCA
from tests.optional import pd
from tests.reference import assert_promise, assert_scores, cloud

WINE = pd.DataFrame(load_wine().data, columns=load_wine().feature_names)
X = cloud(400, np.geomspace(4, 0.5, 12)) + 7


def beyond_the_rank(estimator):
    reason = "with all components, repeating rows changes how many there are"
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(checks, reason) if estimator.n_components is None else {}


@parametrize_with_checks(
    [PCA(), PCA(2), PCA(2, scale=True, whiten=True, svd_solver="randomized")],
    expected_failed_checks=beyond_the_rank,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_every_scikit_learn_parameter_is_accepted():
    theirs = sklearn.decomposition.PCA().get_params()
    assert PCA(**theirs).get_params().items() >= theirs.items()


@pytest.mark.parametrize("n_components", [None, 0, 3, 0.8, "mle"])
@pytest.mark.parametrize("whiten", [False, True])
def test_matches_scikit_learn(backend, n_components, whiten):
    ours = PCA(n_components, whiten=whiten, backend=backend).fit(X)
    theirs = sklearn.decomposition.PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    for name, value in vars(theirs).items():
        if name.endswith("_"):
            np.testing.assert_allclose(getattr(ours, name), value, atol=1e-9, err_msg=name)
    scores = theirs.transform(X)
    np.testing.assert_allclose(ours.transform(X), scores, atol=1e-9)
    np.testing.assert_allclose(ours.fit_transform(X), scores, atol=1e-9)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    if n_components:
        np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    # Whitening changes the scores, not the model; scikit-learn lets it change both.
    theirs.whiten = False
    np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-9)
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-9)
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    assert ours.score(X) == pytest.approx(theirs.score(X))


@pytest.mark.parametrize("seed", range(6))
def test_mle_matches_scikit_learn_on_noisy_data(seed):
    data = cloud(120, np.r_[np.linspace(3, 1.2, 8), np.ones(17)], seed=seed)
    want = sklearn.decomposition.PCA("mle").fit(data).n_components_
    assert PCA("mle").fit(data).n_components_ == want


@pytest.mark.parametrize("shape", [(500, 15), (40, 500)], ids=["tall", "wide"])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_mle_finds_the_rank(backend, shape, noise):
    data = cloud(shape[0], [9, 7, 5], d=shape[1])
    data += noise * np.random.default_rng(5).normal(size=shape)
    assert PCA("mle", backend=backend).fit(data).n_components_ == 3


@pytest.mark.parametrize("fraction", [0.3, 0.9])
def test_krylov_grows_until_the_fraction_is_reached(backend, fraction):
    data = cloud(400, np.arange(1, 151) ** -0.5)
    model = PCA(fraction, svd_solver="randomized", backend=backend).fit(data)
    assert model.n_components_ == sklearn.decomposition.PCA(fraction).fit(data).n_components_
    assert_promise(model, data)


def test_a_scaled_model_speaks_in_the_inputs_units(backend):
    data = WINE.to_numpy()
    model = PCA(scale=True, backend=backend).fit(data)
    np.testing.assert_allclose(model.scale_, data.std(axis=0, ddof=1))
    np.testing.assert_allclose(model.inverse_transform(model.transform(data)), data)
    np.testing.assert_allclose(model.get_covariance(), np.cov(data.T), rtol=1e-8)
    density = scipy.stats.multivariate_normal(data.mean(axis=0), np.cov(data.T))
    np.testing.assert_allclose(model.score_samples(data), density.logpdf(data))
    correlations = np.corrcoef(data.T, model.transform(data).T)[:13, 13:]
    np.testing.assert_allclose(model.loadings_, correlations, atol=1e-9)


def test_the_likelihood_leaves_out_null_directions(backend):
    flat = np.c_[X, np.full(len(X), 3.0), X[:, 0] * 0]
    want = PCA(backend=backend).fit(X).score(X)
    assert PCA(backend=backend).fit(flat).score(flat) == pytest.approx(want)


def test_pipeline_grid_search_and_pickle():
    images, labels = load_digits(return_X_y=True)
    pipeline = make_pipeline(PCA(whiten=True), RidgeClassifier())
    search = GridSearchCV(pipeline, {"pca__n_components": [2, 30]}, cv=3).fit(images, labels)
    assert search.best_params_ == {"pca__n_components": 30}
    assert pickle.loads(pickle.dumps(search)).score(images, labels) > 0.9


@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"scale": True}, {"center": False}])
def test_to_sklearn_is_equivalent_and_needs_no_gpupca(options):
    model = PCA(4, **options).fit(WINE)
    exported = model.to_sklearn()
    scores = model.transform(WINE)
    np.testing.assert_allclose(exported.transform(WINE), scores, atol=1e-9)
    np.testing.assert_allclose(exported.inverse_transform(scores), model.inverse_transform(scores))
    assert b"gpupca" not in pickle.dumps(exported)


def test_summary():
    table = PCA().fit([[3, 0], [-3, 0], [0, 1], [0, -1]]).summary()
    assert [line.split() for line in str(table).splitlines()[1:]] == [
        ["PC1", "2.4495", "0.9000", "0.9000"],
        ["PC2", "0.81650", "0.1000", "1.0000"],
    ]
    assert "<td>PC2</td><td>0.81650</td>" in table._repr_html_()


def spoilt(shape, value, dtype=np.float32):
    data = np.random.default_rng(0).normal(size=shape).astype(dtype)
    data[-1, 2] = value
    return data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (spoilt((9, 4), np.nan), "NaN in column 2.*ProbabilisticPCA"),
        (spoilt((4, 9), np.nan), "NaN in column 2"),
        (spoilt((70_000, 32), np.nan), "NaN in column 2"),
        (spoilt((70_000, 32), -np.inf), "infinity in column 2"),
        (spoilt((9, 4), 1e200, np.float64), "column 2 are too large"),
        (X * 1e-200, "too small"),
        (np.ma.masked_greater(X, 9), "mask"),
        (X * 1j, "Complex"),
        (X[0], "Reshape"),
        (X[:0], "0 sample"),
        (X[:1], "1 sample"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_refused_and_the_last_fit_stands(backend, data, message):
    model = PCA(1, backend=backend).fit(WINE)
    before = model.transform(WINE)
    with pytest.raises(ValueError, match=message):
        model.fit(data)
    np.testing.assert_array_equal(model.transform(WINE), before)


@pytest.mark.parametrize("method", ["transform", "score_samples", "inverse_transform"])
@pytest.mark.parametrize("n", [2, 70_000])
def test_fitted_methods_refuse_bad_data(backend, method, n):
    with pytest.raises(NotFittedError):
        getattr(PCA(), method)(X)
    call = getattr(PCA(backend=backend).fit(X), method)
    with pytest.raises(ValueError, match="NaN in column 2"):
        call(spoilt((n, 12), np.nan))
    with pytest.raises(ValueError, match="X has 11"):
        call(X[:, 1:])


@pytest.mark.parametrize(
    ("name", "value"),
    [("n_components", value) for value in (-1, 13, 1.0, 2.5, "all", True)]
    + [("svd_solver", "qr"), ("scale", "std"), ("backend", "gpu"), ("progress", "yes")],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        PCA(**{name: value}).fit(X)


@pytest.mark.parametrize("shape", [(500, 60), (70_000, 32), (3000, 700)])
def test_concurrent_fits_give_the_same_bits(shape):
    data = cloud(shape[0], np.arange(1, shape[1] + 1) ** -0.5).astype(np.float32)

    def fit(_):
        return PCA(5, backend="cpu").fit(data).components_

    alone = fit(None)
    with ThreadPoolExecutor(3) as pool:
        assert all(np.array_equal(alone, other) for other in pool.map(fit, range(6)))


STEEP = cloud(2000, [1, 1e-2, 1e-6], 6).astype(np.float32)


def test_flipping_and_cutting_components_carries_through_whitening():
    model = PCA(3, whiten=True).fit(STEEP)
    scores = model.transform(STEEP)
    model.components_ *= -1
    np.testing.assert_allclose(model.transform(STEEP), -scores, atol=1e-5)
    model.components_, model.n_components_ = model.components_[:2], 2
    model.explained_variance_ = model.explained_variance_[:2]
    np.testing.assert_allclose(model.transform(STEEP), -scores[:, :2], atol=1e-5)
    assert np.isfinite(model.score(STEEP))


def test_to_sklearn_whitens_a_steep_spectrum():
    model = PCA(3, whiten=True).fit(STEEP)
    exported = model.to_sklearn()
    np.testing.assert_allclose(exported.transform(STEEP), model.transform(STEEP), atol=1e-5)


def test_to_sklearn_scales_sparse_input():
    counts = scipy.sparse.csr_array(np.random.default_rng(0).poisson(0.3, (200, 9)))
    model = PCA(3, scale=True).fit(counts)
    exported = model.to_sklearn()
    np.testing.assert_allclose(exported.transform(counts), model.transform(counts), atol=1e-12)


@pytest.mark.parametrize("estimator", [PCA, IncrementalPCA])
@pytest.mark.parametrize(("count", "shape"), [(2, (400, 3)), (None, (400, 3)), (0.9, (399, 3))])
def test_a_wrong_out_is_refused_before_any_value_is_read(estimator, count, shape):
    with pytest.raises(ValueError, match="out must be a float array of shape"):
        estimator(count).fit_transform(X * np.nan, out=np.empty(shape))


def test_scores_that_cannot_be_held_are_refused_before_the_fit():
    endless = np.broadcast_to(np.nan, (10**13, 4))
    with pytest.raises(MemoryError, match="memmap as out="):
        PCA(2).fit_transform(endless)


def test_a_reconstruction_that_overflows_is_refused():
    model = PCA(2, whiten=True).fit((X * 1e36).astype(np.float32))
    with pytest.raises(ValueError, match="overflows float32"):
        model.inverse_transform(np.full((1, 2), 1e4, np.float32))


def test_weights_too_large_to_sum_are_refused():
    with pytest.raises(ValueError, match="too large to sum"):
        PCA(2).fit(X, sample_weight=np.full(len(X), 1e307))


@pytest.mark.parametrize(("n", "d"), [(1, 8000), (1, 130_000), (3, 500_000), (5, 500_000)])
def test_scores_of_very_long_rows_of_equal_cells(n, d):
    signs = np.float32([[1], [-1], [1.01], [-1.01]])
    model = PCA(1, backend="cpu").fit(signs * np.ones(d, np.float32))
    for value in np.linspace(1, 2, 6, endpoint=False):
        for order in "CF":
            X = np.full((n, d), value, np.float32, order)
            assert_scores(model, X, model.transform(X))


@pytest.mark.parametrize(("d", "repeats"), [(3, 1 << 17), (13, 1 << 16)])
def test_millions_of_repeated_rows(d, repeats):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        rows = rng.standard_normal((64, d))
        rows[:, 1] = rows[:, 0] + 0.008 * rng.standard_normal(64)
        model = PCA(backend="cpu").fit(np.tile(rows, (repeats, 1)))
        assert_promise(model, rows, weights=np.full(64, repeats))


def test_float32_duplicates_far_from_zero_score_as_their_sum():
    n, d, rng = 200, 30, np.random.default_rng(0)
    parts = (rng.normal(size=(n, 2 * d)) + np.repeat([700, 300], d)).astype(np.float32)
    columns, starts = np.tile(np.arange(d), 2 * n), 2 * d * np.arange(n + 1)
    X = scipy.sparse.csr_array((parts.ravel(), columns, starts), (n, d))
    model = PCA(3, backend="cpu").fit(X)
    assert_scores(model, X.toarray(), model.transform(X))


def test_out_may_be_a_matrix_of_another_type():
    X = cloud(100, [3, 2, 1])
    model, out = PCA(2).fit(X), np.zeros((100, 2), np.float32).view(np.matrix)
    model.transform(X, out=out)
    np.testing.assert_allclose(out, model.transform(X), rtol=1e-6)


def test_a_null_remainder_needs_no_refinement():
    X = (cloud(20_000, np.arange(1, 19) ** -0.5, d=72) + 1).astype(np.float32)
    model = PCA(35, backend="cpu").fit(X)
    assert "refinement" not in model.plan_.arithmetic
    assert model.noise_variance_ < 1e-14 * model.explained_variance_[0]
    assert_promise(model, X)


def test_a_model_of_no_components_rebuilds_the_mean():
    X = cloud(50, [3, 2, 1]) + 5
    model = PCA(0).fit(X)
    rebuilt = model.inverse_transform(model.transform(X[:7]))
    np.testing.assert_allclose(rebuilt, np.tile(X.mean(axis=0), (7, 1)))
