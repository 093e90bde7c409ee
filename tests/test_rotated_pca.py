"""Rotations and the variables table, against R 4.2.2 on scikit-learn's diabetes data.

The figures are those of `varimax(L)` and `promax(L)`, for the first three loadings L of
`prcomp(X, scale. = TRUE)`, with the columns put in order and given this library's signs.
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
        [0.1205289, 0.6837823, 0.0667157],
        [-0.0569291, 0.1747190, -0.5862233],
        [0.1813299, 0.5211494, -0.3683355],
        [0.0259745, 0.7897798, -0.1390524],
        [0.9461128, 0.2570346, 0.0929645],
        [0.9329723, 0.1044651, -0.1217015],
        [-0.0659328, -0.0536422, 0.9359228],
        [0.6222455, 0.1672676, -0.7117445],
        [0.4266037, 0.4981608, -0.3906765],
        [0.2246819, 0.6304339, -0.2701627],
    ],
    "promax": [
        [0.0211716, 0.7851866, 0.2949716],
        [-0.2321403, 0.1155275, -0.6083145],
        [0.0168681, 0.5003295, -0.2432359],
        [-0.1508151, 0.8976132, 0.0919676],
        [1.0166524, 0.0739036, 0.2293290],
        [0.9804387, -0.1405643, -0.0609025],
        [0.1558464, 0.1212605, 1.0344618],
        [0.4885051, -0.0916377, -0.7204043],
        [0.2862637, 0.4057433, -0.2641761],
        [0.0672348, 0.6352217, -0.0963880],
    ],
}
R_FIRST_SCORES = {
    "varimax": [-1.1199123, 0.7821789, -1.0201614],
    "promax": [-0.7991643, 0.7678647, -0.8617776],
}
rotations = pytest.mark.parametrize("rotation", R_LOADINGS)


@parametrize_with_checks([RotatedPCA(), RotatedPCA(2, "promax", scale=True)])
def test_estimator_checks(estimator, check):
    check(estimator)


@rotations
def test_agrees_with_r(backend, rotation):
    model, want = RotatedPCA(3, rotation, scale=True, backend=backend).fit(X), R_LOADINGS[rotation]
    np.testing.assert_allclose(model.loadings_, want, atol=1e-7)
    np.testing.assert_allclose(model.explained_variance_, np.square(want).sum(axis=0), atol=1e-6)
    scores = model.transform(X)
    np.testing.assert_allclose(scores[0], R_FIRST_SCORES[rotation], atol=1e-7)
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


def test_a_constant_column_changes_nothing():
    got = RotatedPCA(3, scale=True).fit(np.column_stack([X, np.full(len(X), 0.1)]))
    np.testing.assert_allclose(got.loadings_[:-1], R_LOADINGS["varimax"], atol=1e-7)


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
