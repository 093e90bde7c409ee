import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from gpupca import TrimmedPCA
from tests.optional import da, pd
from tests.reference import assert_promise, cloud


def contaminated(n, d, kind):
    """Three components and noise, with every fourth row an outlier."""
    rng, size = np.random.default_rng(1), max(1, (d / 50) ** 0.5)
    X = cloud(n, size * np.array([8, 6, 4]), d) + 0.5 * rng.normal(size=(n, d))
    bad, away = np.arange(n) % 4 == 0, 30 * size * rng.normal(size=d) / d**0.5
    X[bad] = {
        "shifted": X[bad] + away,
        "clustered": X[bad] / 100 + away,
        "along": X[bad] + 90 * size * np.linalg.svd(X, full_matrices=False)[2][0],
        "noisy": X[bad] + 3 * rng.normal(size=X[bad].shape),
        "huge": X[bad] * 1e30,
    }[kind]
    return X, bad


@pytest.mark.parametrize("kind", ["shifted", "clustered", "along", "noisy", "huge"])
@pytest.mark.parametrize("shape", [(2200, 20), (60, 700)])
def test_finds_a_quarter_of_outliers_and_fits_the_rest(backend, shape, kind):
    X, bad = contaminated(*shape, kind)
    model = TrimmedPCA(3, backend=backend).fit(X)
    assert model.outlier_mask_[bad].all()
    assert model.outlier_mask_[~bad].mean() < 0.05
    assert model.n_samples_ == (~model.outlier_mask_).sum()
    assert_promise(model, X[~model.outlier_mask_])


@pytest.mark.parametrize(("alpha", "count"), [(0.01, 3), (0.05, 3), (0.01, 6)])
def test_false_alarms_are_near_alpha(alpha, count):
    X = cloud(8000, [8, 6, 4] + [0.5] * 12)
    share = TrimmedPCA(count, alpha=alpha).fit(X).outlier_mask_.mean()
    assert 0.6 * alpha < share < 1.5 * alpha


def test_distances_follow_their_definitions():
    X, _ = contaminated(200, 10, "shifted")
    model = TrimmedPCA(3).fit(X)
    scores = (X - model.mean_) @ model.components_.T
    within = np.sqrt((scores**2 / model.explained_variance_).sum(axis=1))
    across = np.linalg.norm(X - model.mean_ - scores @ model.components_, axis=1)
    np.testing.assert_allclose(model.score_distances_, within)
    np.testing.assert_allclose(model.orthogonal_distances_, across)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [2, 3])
def test_rounding_is_not_an_outlier_but_leaving_an_exact_plane_is(dtype, count):
    X = cloud(300, [3, 2], 8) + 100
    X[:30, 0] += 0.1
    flagged = TrimmedPCA(count).fit(X.astype(dtype)).outlier_mask_
    assert flagged[:30].all()
    assert flagged[30:].mean() < 0.03


def test_constant_rows(backend):
    X = np.ones((30, 4))
    X[5] = 2
    assert np.flatnonzero(TrimmedPCA(backend=backend).fit(X).outlier_mask_).tolist() == [5]


@pytest.mark.parametrize("scale", [True, "robust"])
def test_scaling_makes_units_irrelevant(scale):
    X, bad = contaminated(400, 12, "shifted")
    plain = TrimmedPCA(3, scale=scale).fit(X)
    other = TrimmedPCA(3, scale=scale).fit(X * np.geomspace(1e-5, 1e5, 12) + 3)
    assert plain.outlier_mask_[bad].all()
    np.testing.assert_array_equal(other.outlier_mask_, plain.outlier_mask_)
    np.testing.assert_allclose(other.components_, plain.components_, atol=1e-7)


@pytest.mark.parametrize("wrap", [scipy.sparse.csr_array, pd.DataFrame, da.from_array])
def test_float32_in_other_containers(wrap):
    X = contaminated(2200, 12, "huge")[0].astype(np.float32)
    model = TrimmedPCA(3).fit(wrap(X))
    np.testing.assert_array_equal(model.outlier_mask_, TrimmedPCA(3).fit(X).outlier_mask_)
    assert_promise(model, X[~model.outlier_mask_])


@pytest.mark.parametrize("share", [0, 0.1])
def test_max_outliers_is_a_cap(share):
    X, _ = contaminated(200, 10, "noisy")
    assert TrimmedPCA(3, max_outliers=share).fit(X).outlier_mask_.mean() <= share


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert TrimmedPCA(3, max_iter=1).fit(contaminated(200, 10, "noisy")[0]).n_iter_ == 1


@pytest.mark.parametrize(
    ("options", "cell", "message"),
    [
        ({}, np.nan, "NaN in column 2"),
        ({"n_components": 5}, 0, "at most min"),
        ({"n_components": 0.9}, 0, "an integer"),
        ({"max_outliers": 0.6}, 0, "at most 0.5"),
        ({"alpha": 0}, 0, "'alpha'"),
    ],
)
def test_bad_input(options, cell, message):
    X = cloud(6, np.ones(8))
    X[1, 2] = cell
    with pytest.raises(ValueError, match=message):
        TrimmedPCA(**options).fit(X)


def test_estimator_checks():
    check_estimator(TrimmedPCA(1), on_skip=None)


def test_the_two_limits_describe_the_mask():
    X = np.random.default_rng(0).normal(size=(3000, 8)) * [5, 3, 1, 1, 1, 1, 1, 1]
    X[:100, 0] += 40
    X[100:200, 5] += 10
    model = TrimmedPCA(2).fit(X)
    far = model.score_distances_ > model.score_limit_
    off = model.orthogonal_distances_ > model.orthogonal_limit_
    assert far[:100].all()
    assert off[100:200].all()
    assert ((far | off) != model.outlier_mask_).sum() <= 6
