"""Arrays that a user assigns over a fitted model, or writes into it."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from scipy.stats import multivariate_normal

import gpupca
from gpupca import PCA, IncrementalPCA, RotatedPCA
from tests.optional import pd
from tests.reference import cloud

FULL = cloud(300, [4, 3, 2, 1, 0.5], seed=1) + 1
DEFICIENT = cloud(300, [4, 1], 5) + 2
STEEP = cloud(2000, [1, 1e-2, 1e-4, 1e-5], 5, seed=2)
ARRAYS = ("components_", "mean_", "explained_variance_")
PAIRS = {
    "live over null": (DEFICIENT, FULL),
    "null over live": (FULL, DEFICIENT),
    "small over large": (1e12 * FULL, FULL),
    "flat over steep": (STEEP.astype(np.float32), FULL),
    "steep over flat": (FULL, STEEP),
}


def assign(model, donor, names=ARRAYS):
    for name in names:
        setattr(model, name, getattr(donor, name))
    return model


def whitened(donor, rows):
    variances = donor.explained_variance_
    factors = np.where(variances > 1e-20, variances, np.inf) ** -0.5
    return (rows - donor.mean_) @ donor.components_.T * factors


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, gpupca.TrimmedPCA])
@pytest.mark.parametrize("pair", PAIRS)
def test_whitening_follows_assigned_arrays(kind, pair):
    old, new = PAIRS[pair]
    model, donor = kind(4, whiten=True).fit(old), PCA(4).fit(new)
    model.transform(old)
    assign(model, donor)
    matrix, bias = model.to_affine()
    for scores in (model.transform(new), model.to_sklearn().transform(new), new @ matrix + bias):
        np.testing.assert_allclose(scores, whitened(donor, new), atol=1e-8)


@pytest.mark.parametrize("pair", ["live over null", "null over live", "small over large"])
def test_whitening_follows_arrays_that_are_written_into(pair):
    old, new = PAIRS[pair]
    model, donor = PCA(4, whiten=True).fit(old), PCA(4).fit(new)
    model.transform(old)
    for name in ARRAYS:
        getattr(model, name)[:] = getattr(donor, name)
    np.testing.assert_allclose(model.transform(new), whitened(donor, new), atol=1e-8)


def test_reordered_components_keep_their_own_null_directions():
    model = PCA(4, whiten=True).fit(DEFICIENT)
    scores = model.transform(FULL)
    model.components_ = model.components_[::-1]
    model.explained_variance_ = model.explained_variance_[::-1]
    np.testing.assert_allclose(model.transform(FULL), scores[:, ::-1])


@pytest.mark.parametrize(("count", "columns"), [(1, 5), (4, 5), (3, 4)])
def test_a_model_of_another_shape_is_used_and_stored(count, columns, tmp_path):
    rows = FULL[:, :columns]
    donor = PCA(count).fit(rows)
    model = assign(PCA(2, whiten=True).fit(DEFICIENT), donor)
    gpupca.save(model, tmp_path / "model.npz")
    for one in (model, gpupca.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        scores = one.transform(rows)
        np.testing.assert_allclose(scores, whitened(donor, rows))
        want = donor.inverse_transform(donor.transform(rows))
        np.testing.assert_allclose(one.inverse_transform(scores), want)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, gpupca.ProbabilisticPCA])
def test_the_likelihood_follows_an_assigned_noise(kind):
    donor = PCA(2).fit(FULL)
    model = assign(kind(2).fit(DEFICIENT), donor, (*ARRAYS, "noise_variance_"))
    want = multivariate_normal(donor.mean_, donor.get_covariance()).logpdf(FULL)
    np.testing.assert_allclose(model.score_samples(FULL), want)


def test_missing_cells_count_as_the_assigned_mean():
    model = assign(PCA(2, missing="mean").fit(DEFICIENT), PCA(2).fit(FULL))
    np.testing.assert_allclose(model.transform(np.full((1, 5), np.nan)), 0, atol=1e-12)


def test_sparse_rows_far_from_zero_keep_their_digits_under_assigned_arrays():
    rows = FULL + 1e9
    donor = PCA(2).fit(rows)
    model = assign(PCA(2).fit(1e12 * FULL), donor)
    want = (rows - donor.mean_) @ donor.components_.T
    np.testing.assert_allclose(model.transform(scipy.sparse.csr_array(rows)), want, atol=1e-11)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA, gpupca.SparsePCA])
def test_an_array_that_would_broadcast_is_refused_until_it_is_mended(kind):
    model = kind(2).fit(FULL)
    mean, scores = model.mean_, model.transform(FULL)
    model.mean_ = mean[:1]
    for one in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match="mean_ has shape"):
            one.transform(FULL)
    model.mean_ = mean.tolist()
    np.testing.assert_array_equal(model.transform(FULL), scores)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
def test_more_components_need_their_variances_to_whiten(kind):
    model = kind(1, whiten=True).fit(FULL)
    model.components_ = PCA(3).fit(FULL).components_
    with pytest.raises(ValueError, match="Assign explained_variance_"):
        model.transform(FULL)


def test_cut_components_keep_the_names_and_the_rest_of_the_fit():
    frame = pd.DataFrame(FULL, columns=list("abcde"))
    model = IncrementalPCA(4, whiten=True).fit(frame)
    scores, correlation = model.transform(frame), model.variables().correlation
    model.components_ = -model.components_[:2]
    np.testing.assert_allclose(model.transform(frame), -scores[:, :2])
    np.testing.assert_allclose(model.variables().correlation, -correlation[:, :2])
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[list("edcba")])


@pytest.mark.parametrize("rotation", ["varimax", "promax"])
def test_a_rotated_model_takes_only_its_own_components(rotation):
    model = RotatedPCA(3, rotation).fit(FULL)
    scores = model.transform(FULL)
    model.components_ = -model.components_[:2]
    np.testing.assert_allclose(model.transform(FULL), -scores[:, :2])
    assign(model, PCA(2).fit(DEFICIENT))
    with pytest.raises(ValueError, match="cannot be rebuilt"):
        model.transform(FULL)
