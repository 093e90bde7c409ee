from itertools import combinations

import numpy as np
import pytest
import scipy.sparse
import sklearn.decomposition
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.data import Data, generate
from gpupca import SparsePCA
from tests.optional import given, st
from tests.reference import cloud


def planted(n, d, k, seed=0):
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(k, d)) * (rng.random((k, d)) < 0.2)
    return rng.normal(size=(n, k)) @ loadings + 0.3 * rng.normal(size=(n, d))


def objective(X, components, alpha):
    """The best objective for loadings along these rows, by plain descent on explicit scores."""
    B, C = X - X.mean(0), components[components.any(1)].astype(float)
    U = B @ np.linalg.pinv(C)
    lengths = np.linalg.norm(U, axis=0)
    U /= lengths
    for _ in range(200):
        for j in range(len(C)):
            lengths[j] = 0
            target = B @ C[j] - U @ (lengths * (C @ C[j]))
            U[:, j] = target / np.linalg.norm(target)
            lengths[j] = max(np.linalg.norm(target) - alpha * np.abs(C[j]).sum(), 0)
    V = lengths[:, None] * C
    return ((B - U @ V) ** 2).sum() / 2 + alpha * np.abs(V).sum()


@pytest.mark.parametrize(
    ("X", "count", "alpha"),
    [
        (planted(200, 40, 4), 4, 1),
        (planted(20, 600, 3), 3, 1),
        (scale(load_wine().data), 5, 2),
        (cloud(300, np.arange(1, 41) ** -0.5), 5, 2.5),
    ],
    ids=["tall", "wide", "wine", "dying components"],
)
def test_reaches_scikit_learns_objective(backend, X, count, alpha):
    peer = sklearn.decomposition.SparsePCA(count, alpha=alpha, method="cd", random_state=0).fit(X)
    model = SparsePCA(count, alpha=alpha, backend=backend).fit(X)
    reached = objective(X, model.components_, alpha)
    assert reached <= peer.error_[-1] * (1 + 1e-4)
    assert model.error_[-1] == pytest.approx(reached, rel=1e-6)
    assert (np.diff(model.error_) <= 0).all()
    assert model.n_iter_ == len(model.error_)
    assert (model.plan_.passes > 2) == (X.shape[1] == 600)


def test_a_rotation_of_the_axes_leads_to_a_lower_minimum():
    X = generate(Data(2193, 16, seed=2055260495), np).astype(float)
    # scikit-learn ends at 7606.29 after 871 steps, and the two other starts at 7609.07.
    assert objective(X, SparsePCA(4).fit(X).components_, 1) < 7606.29


def test_components_and_scores_match_scikit_learn(backend):
    X, new = planted(200, 30, 3) + 5, planted(7, 30, 3, seed=1)
    peer = sklearn.decomposition.SparsePCA(3, alpha=2, method="cd").fit(X)
    model = SparsePCA(3, alpha=2, backend=backend).fit(X)
    np.testing.assert_allclose(model.components_, peer.components_, atol=1e-3)
    peer.components_ = model.components_
    scores = model.transform(new)
    np.testing.assert_allclose(scores, peer.transform(new), atol=1e-11)
    np.testing.assert_allclose(model.inverse_transform(scores), peer.inverse_transform(scores))


@given(
    n=st.integers(2, 40),
    d=st.integers(1, 12),
    count=st.integers(1, 6),
    share=st.sampled_from([0, 0.05, 0.5, 0.99]),
    unit=st.sampled_from([1e-9, 1, 1e9]),
)
def test_any_shape_and_unit_gives_a_sound_model(n, d, count, share, unit):
    X = unit * planted(n, d, 2, seed=n)
    alpha = share * np.linalg.norm(X - X.mean(0), axis=0).max()
    model = SparsePCA(count, alpha=alpha).fit(X)
    lengths = np.linalg.norm(model.components_, axis=1)
    assert lengths.any()
    np.testing.assert_allclose(lengths[lengths > 0], 1)
    assert model.explained_variance_ratio_.sum() <= 1 + 1e-9
    total = ((X - X.mean(0)) ** 2).sum()
    reached = objective(X / unit, model.components_, alpha / unit) * unit**2
    assert model.error_[-1] == pytest.approx(reached, abs=1e-5 * total)


@pytest.mark.parametrize("options", [{"alpha": 0}, {"n_nonzero": 8}])
def test_without_sparsity_it_is_pca(options):
    X = cloud(100, np.geomspace(3, 0.3, 8))
    peer, model = sklearn.decomposition.PCA(3).fit(X), SparsePCA(3, **options).fit(X)
    np.testing.assert_allclose(model.components_, peer.components_, atol=1e-6)
    np.testing.assert_allclose(model.explained_variance_ratio_, peer.explained_variance_ratio_)


def test_adjusted_variance_is_that_of_the_orthogonalised_projections(backend):
    X = planted(100, 20, 4)
    model = SparsePCA(4, alpha=3, backend=backend).fit(X)
    R = np.linalg.qr((X - X.mean(0)) @ model.components_.T, mode="r")
    np.testing.assert_allclose(model.explained_variance_, R.diagonal() ** 2 / 99)


@pytest.mark.parametrize("seed", range(4))
def test_n_nonzero_finds_the_best_subset(backend, seed):
    X = cloud(80, np.geomspace(3, 0.5, 12), seed=seed)
    model = SparsePCA(3, n_nonzero=4, backend=backend).fit(X)
    assert (model.components_ != 0).sum(1).tolist() == [4, 4, 4]
    C = np.cov(X.T)
    for component, variance in zip(model.components_, model.explained_variance_, strict=True):
        best = max(np.linalg.eigvalsh(C[np.ix_(s, s)])[-1] for s in combinations(range(12), 4))
        assert variance == pytest.approx(best, rel=1e-8)
        C = C - np.outer(C @ component, C @ component) / variance


def test_n_nonzero_gives_zero_rows_once_nothing_is_left():
    model = SparsePCA(5, n_nonzero=2).fit(cloud(30, [2, 1], d=6))
    assert (model.components_ != 0).sum(1).tolist() == [2, 2, 0, 0, 0]
    assert model.explained_variance_ratio_[2:].tolist() == [0, 0, 0]


@pytest.mark.parametrize("options", [{"alpha": 2}, {"n_nonzero": 5}])
@pytest.mark.parametrize("shape", [(120, 25), (12, 520)])
def test_container_and_offset_change_nothing(backend, options, shape):
    X = np.round(planted(*shape, 2) * 4) * (np.random.default_rng(0).random(shape) < 0.5)
    want = SparsePCA(2, backend="cpu", **options).fit(X)
    for same in (X + 1e9, X.astype(np.int16), scipy.sparse.csr_array(X)):
        model = SparsePCA(2, backend=backend, **options).fit(same)
        np.testing.assert_allclose(model.components_, want.components_, atol=1e-4)
        np.testing.assert_allclose(model.transform(same), want.transform(X), atol=1e-2)


def test_a_penalty_that_zeroes_everything_is_reported_with_one_that_does_not():
    X = 1e-3 * planted(100, 10, 2)
    with pytest.warns(UserWarning, match="makes every loading zero") as caught:
        assert not SparsePCA(2).fit_transform(X).any()
    words = str(caught[0].message).split()
    advised, limit = float(words[6].strip("alph=:")), float(words[words.index("under") + 1])
    for alpha in (advised, 0.9999 * limit):
        assert SparsePCA(2, alpha=alpha).fit(X).components_.any()


@pytest.mark.parametrize("options", [{}, {"n_nonzero": 3}])
def test_constant_data_has_no_loadings(options):
    model = SparsePCA(2, ridge_alpha=0, **options).fit(np.full((9, 4), 0.3))
    assert not model.components_.any()
    assert not model.transform(np.ones((2, 4))).any()


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        assert SparsePCA(4, max_iter=3).fit(planted(100, 20, 4)).n_iter_ == 3


def test_a_given_start_is_used(backend):
    X, rng = planted(60, 15, 3), np.random.default_rng(1)
    start = {"U_init": rng.normal(size=(60, 3)), "V_init": rng.normal(size=(3, 15))}
    for max_iter, tolerance in ((0, 1e-12), (1000, 2e-3)):
        peer = sklearn.decomposition.SparsePCA(3, max_iter=max_iter, method="cd", **start).fit(X)
        model = SparsePCA(3, max_iter=max_iter, backend=backend, **start).fit(X)
        np.testing.assert_allclose(model.components_, peer.components_, atol=tolerance)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, [[1, 2], [3, np.nan]], "NaN in column 1"),
        ({}, [[1, 2]], "1 sample"),
        ({"alpha": -1}, np.eye(3), "'alpha' parameter"),
        ({"n_nonzero": 4}, np.eye(3), "at most n_features=3"),
        ({"n_nonzero": 1.5}, np.eye(3), "'n_nonzero' parameter"),
        ({"V_init": np.eye(3)}, np.eye(3), r"V_init must have shape \(2, 3\)"),
    ],
)
def test_bad_input_is_refused_and_the_model_kept(options, X, message):
    model = SparsePCA(2).fit(planted(40, 6, 2))
    before = model.components_
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X)
    assert model.components_ is before
    assert model.n_features_in_ == 6


def test_too_many_components_are_refused_at_once():
    with pytest.raises(MemoryError, match="Lower n_components"):
        SparsePCA().fit(scipy.sparse.eye_array(10, 2_000_000))


@pytest.mark.filterwarnings("ignore:alpha=")
@pytest.mark.parametrize("options", [{}, {"n_nonzero": 1}])
def test_estimator_checks(options):
    check_estimator(SparsePCA(**options), on_skip=None)


def test_scores_can_be_written_to_out():
    X = np.random.default_rng(0).standard_normal((60, 8))
    model, out = SparsePCA(3, alpha=0.5, ridge_alpha=0).fit(X), np.empty((60, 3))
    assert model.transform(X, out=out) is out
    want = np.linalg.lstsq(model.components_.T, (X - X.mean(axis=0)).T)[0].T
    np.testing.assert_allclose(out, want, atol=1e-10)
