"""Rotations and the variables table, against R 4.2.2 on scikit-learn's diabetes data.

The figures are those of `varimax(L, eps = 1e-15)`, and of `promax(L)` on that varimax, for the
first three loadings L of `prcomp(X, scale. = TRUE)`, in this library's order and signs.
"""

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_diabetes
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpupca
from gpupca import PCA, RotatedPCA
from tests.optional import da, pd
from tests.reference import cloud

X = load_diabetes(scaled=False).data
R_LOADINGS = {
    "varimax": [
        [0.1206234, 0.6837652, 0.0667200],
        [-0.0568964, 0.1747291, -0.5862234],
        [0.1814079, 0.5211254, -0.3683310],
        [0.0260868, 0.7897767, -0.1390491],
        [0.9461473, 0.2569021, 0.0929788],
        [0.9329886, 0.1043353, -0.1216880],
        [-0.0659535, -0.0536365, 0.9359216],
        [0.6222789, 0.1671834, -0.7117351],
        [0.4266788, 0.4981027, -0.3906687],
        [0.2247737, 0.6304035, -0.2701572],
    ],
    "promax": [
        [0.0211790, 0.7851869, 0.2949741],
        [-0.2321388, 0.1155245, -0.6083191],
        [0.0168758, 0.5003227, -0.2432366],
        [-0.1508079, 0.8976152, 0.0919681],
        [1.0166684, 0.0738750, 0.2293366],
        [0.9804536, -0.1405953, -0.0608969],
        [0.1558434, 0.1212716, 1.0344685],
        [0.4885169, -0.0916642, -0.7204053],
        [0.2862748, 0.4057282, -0.2641754],
        [0.0672439, 0.6352151, -0.0963875],
    ],
}
R_FIRST_SCORES = {
    "varimax": [-1.1197886, 0.7823391, -1.0201744],
    "promax": [-0.7991218, 0.7678783, -0.8617906],
}
rotations = pytest.mark.parametrize("rotation", R_LOADINGS)


@parametrize_with_checks([RotatedPCA(), RotatedPCA(2, "promax", scale=True)])
def test_estimator_checks(estimator, check):
    check(estimator)


@rotations
def test_agrees_with_r(backend, rotation):
    model, want = RotatedPCA(3, rotation, scale=True, backend=backend).fit(X), R_LOADINGS[rotation]
    np.testing.assert_allclose(model.loadings_, want, atol=1e-6)
    np.testing.assert_allclose(model.explained_variance_, np.square(want).sum(axis=0), atol=1e-6)
    scores = model.transform(X)
    np.testing.assert_allclose(scores[0], R_FIRST_SCORES[rotation], atol=1e-6)
    np.testing.assert_allclose(np.cov(scores.T), model.score_correlation_, atol=1e-9)
    assert model.plan_.backend == backend


@rotations
def test_the_model_of_the_data_is_that_of_pca(rotation):
    model, pca = RotatedPCA(3, rotation).fit(X), PCA(3).fit(X)
    rebuilt = pca.inverse_transform(pca.transform(X))
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), rebuilt)
    np.testing.assert_allclose(pca.loadings_ @ model.rotation_matrix_, model.loadings_, atol=1e-12)
    np.testing.assert_allclose(model.score_samples(X), pca.score_samples(X))
    limits = [gpupca.Monitor(one).fit(X).spe_limit_ for one in (model, pca)]
    assert limits[0] == pytest.approx(limits[1])


@rotations
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("unit", [1, 1e-25])
def test_steep_data_with_null_directions(rotation, dtype, unit):
    rows = np.column_stack([cloud(500, np.geomspace(1, 1e-3, 4), 6), np.zeros(500)])
    rows = (rows * unit).astype(dtype)
    model = RotatedPCA(6, rotation).fit(rows)
    scores = model.transform(rows)
    assert scores.dtype == dtype
    np.testing.assert_allclose(scores.var(axis=0, ddof=1), [1, 1, 1, 1, 0, 0], atol=1e-3)
    assert not model.loadings_[-1].round(9).any()
    np.testing.assert_allclose(model.variables().contribution.sum(axis=0), 1)


@pytest.mark.parametrize("columns", [[0, 1], [4, 5], [6, 7], [0, 2, 3], [2, 4, 6, 8]])
def test_varimax_does_not_stop_short_on_few_features(columns):
    """Two scaled features start at the criterion's minimum, where its gradient vanishes."""
    unit = RotatedPCA(2, scale=True).fit(X[:, columns]).loadings_ @ [1, 1j]
    turned = np.outer(np.exp(1j * np.linspace(0, np.pi / 2, 500)), unit / abs(unit))
    criterion = (turned.real**2).var(axis=1) + (turned.imag**2).var(axis=1)
    assert criterion[0] == pytest.approx(criterion.max(), abs=1e-12)


def test_a_constant_column_changes_nothing():
    got = RotatedPCA(3, scale=True).fit(np.column_stack([X, np.full(len(X), 0.1)]))
    np.testing.assert_allclose(got.loadings_[:-1], R_LOADINGS["varimax"], atol=1e-6)


@pytest.mark.parametrize("convert", [scipy.sparse.csr_array, lambda X: da.from_array(X, (99, 10))])
def test_containers_and_weights(convert):
    weights = np.arange(len(X)) % 3
    want = RotatedPCA(3, "promax").fit(X.repeat(weights, axis=0)).transform(X)
    got = RotatedPCA(3, "promax").fit_transform(convert(X), sample_weight=weights)
    np.testing.assert_allclose(got, want, atol=1e-6)


def test_scores_follow_a_flipped_sign():
    model = RotatedPCA(3, "promax").fit(X)
    scores, correlation = model.transform(X), model.variables().correlation
    model.components_[1] *= -1
    np.testing.assert_allclose(model.transform(X), scores * [1, -1, 1])
    np.testing.assert_allclose(model.variables().correlation, correlation * [1, -1, 1])


def test_an_unknown_rotation_is_refused():
    with pytest.raises(ValueError, match="'varimax', 'promax'"):
        RotatedPCA(2, "oblimin").fit(X)


@pytest.mark.parametrize(
    "model",
    [
        PCA(3),
        PCA(3, scale="robust", whiten=True),
        gpupca.IncrementalPCA(3, scale=True),
        gpupca.ProbabilisticPCA(3),
        RotatedPCA(3),
        RotatedPCA(3, "promax", scale=True),
    ],
    ids=repr,
)
def test_variables_are_correlations_with_the_scores(model):
    table, scores = model.fit(X).variables(), model.transform(X)
    want = np.corrcoef(X.T, scores.T)[:10, 10:]
    np.testing.assert_allclose(table.correlation, want, atol=1e-7)
    np.testing.assert_allclose(table.cos2, want**2, atol=1e-7)
    squares = model.loadings_**2
    np.testing.assert_allclose(table.contribution, squares / squares.sum(axis=0))


def test_variables_show_as_text_that_stays_text():
    frame = pd.DataFrame(cloud(50, np.ones(40)), columns=["<b>$x$", *map(str, range(39))])
    table = RotatedPCA(9).fit(frame.assign(**{"0": 1.0})).variables()
    assert not table.correlation[1].any()
    assert str(table).split()[:3] == ["correlation", "RC1", "RC2"]
    assert "<b>$x$" in str(table)
    assert "10 more" in str(table)
    assert "<b>" not in table._repr_html_()
