"""Whole fits on devices that round as badly as cuBLAS may: every sum in sequence."""

import numpy as np
import pytest

from gpupca import PCA
from tests import emulation
from tests.cuda.matrices import normal
from tests.emulation import products


def two_clusters(n, d):
    return np.repeat([[2.3], [4.5]], n // 2, axis=0) * np.ones(d) + 1e-3 * (normal(n, d) > 2)


def one_outlier(n, d):
    X = normal(n, d) * np.geomspace(1, 0.1, d) + np.linspace(0, 1, d)
    X[0, 0] = 4500  # beside its square, each of the others' is under half a unit of float32
    return X


def one_large_unit(n, d):
    X = normal(n, 1) + 0.1 * normal(n, d, seed=1)
    X[:, 0] *= 4200
    return X


def pixels(n, d):
    return (128 + 40 * normal(n, 3) @ normal(3, d) + normal(n, d)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("model", [emulation.H100, emulation.RTX_4090], ids=lambda one: one.name)
@pytest.mark.parametrize("solver", ["covariance_eigh", "randomized"])
@pytest.mark.parametrize("shape", [(4200, 64), (64, 4200)], ids=["tall", "wide"])
@pytest.mark.parametrize("make", [two_clusters, one_outlier, one_large_unit, pixels])
def test_variances_and_scores(monkeypatch, make, shape, solver, model):
    monkeypatch.setattr(products, "in_sequence", True)
    X = make(*shape)
    X = X if X.dtype == np.uint8 else X.astype(np.float32)
    with emulation.install(model) as cupy:
        pca = PCA(2, svd_solver=solver)
        scores = pca.fit_transform(cupy.asarray(X)).get()
    B, V = X - X.mean(axis=0, dtype=float), pca.components_.T.astype(float)
    want = np.linalg.svd(B, compute_uv=False)[:2] ** 2
    got = pca.explained_variance_ * (len(X) - 1.0)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-14 * want[0])
    assert (np.linalg.norm(B.T @ (B @ V) - V * want, axis=0) <= 1e-3 * want + 1e-5 * want[0]).all()
    assert (abs(scores - B @ V).max(axis=1) <= 1e-5 * np.linalg.norm(B, axis=1)).all()
