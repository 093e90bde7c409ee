"""KernelPCA's inverse keeps the mean, and both transforms follow the user's signs."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import pairwise_kernels

import gpupca
from gpupca import KernelPCA
from tests.reference import cloud
from tests.stored_models import FOLDER, ROWS

X = cloud(80, [3, 2, 1]) + 30
KERNELS = ["linear", "poly", "rbf", "sigmoid", "cosine"]


def fitted(kernel, landmarks, **options):
    gamma = {"rbf": 0.1}.get(kernel, 1e-4)
    options |= {"kernel": kernel, "gamma": gamma, "n_landmarks": landmarks, "coef0": 0.1}
    return KernelPCA(2, fit_inverse_transform=True, **options).fit(X)


@pytest.mark.parametrize("landmarks", [None, 30])
@pytest.mark.parametrize("kernel", KERNELS)
def test_rebuilt_rows_keep_their_mean(backend, kernel, landmarks):
    model = fitted(kernel, landmarks, backend=backend)
    scores = model.transform(X)
    rebuilt = model.inverse_transform(scores)
    np.testing.assert_allclose(rebuilt.mean(axis=0), X.mean(axis=0), rtol=1e-9)
    settings = {"gamma": model.gamma_, "coef0": 0.1, "filter_params": True}
    K = pairwise_kernels(scores, model.X_transformed_fit_, kernel, **settings)
    np.testing.assert_allclose(K @ model.dual_coef_ + model.intercept_, rebuilt, rtol=1e-8)


def test_the_linear_inverse_is_ridge_regression():
    model = fitted("linear", None, alpha=50)
    scores = model.transform(X)
    want = Ridge(50).fit(scores, X).predict(scores)
    np.testing.assert_allclose(model.inverse_transform(scores), want)


def test_no_penalty_interpolates():
    model = KernelPCA(kernel="rbf", gamma=1, alpha=0, fit_inverse_transform=True)
    np.testing.assert_allclose(model.inverse_transform(model.fit_transform(X[:12])), X[:12])


@pytest.mark.parametrize("landmarks", [None, 30])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_flipped_and_cut_eigenvectors(kernel, landmarks):
    model = fitted(kernel, landmarks)
    scores = model.transform(X)
    rebuilt = model.inverse_transform(scores)
    model.eigenvectors_[:, 0] *= -1
    np.testing.assert_array_equal(model.transform(X), scores * [-1, 1])
    np.testing.assert_allclose(model.inverse_transform(scores * [-1, 1]), rebuilt)
    model.eigenvectors_ = model.eigenvectors_[:, :1]
    np.testing.assert_allclose(model.transform(X), -scores[:, :1], atol=1e-12)


def test_a_model_of_format_1_keeps_its_inverse_and_follows_signs():
    model = gpupca.load(FOLDER / "version1" / "kernel.npz")
    scores = model.transform(ROWS)
    K = pairwise_kernels(scores, model.X_transformed_fit_, "rbf", gamma=model.gamma_)
    np.testing.assert_allclose(model.inverse_transform(scores), K @ model.dual_coef_)
    model.eigenvectors_ *= -1
    np.testing.assert_array_equal(model.transform(ROWS), -scores)
