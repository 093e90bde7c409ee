"""Test data, and the accuracy promise checked against a float64 SVD that shares no code with us."""

import numpy as np
import scipy.sparse


def cloud(n, deviations, d=None, seed=0):
    """Gaussian rows with the given deviations along random orthogonal axes in d dimensions."""
    rng = np.random.default_rng(seed)
    deviations = np.asarray(deviations, float)
    axes, _ = np.linalg.qr(rng.normal(size=(d or deviations.size, deviations.size)))
    return rng.normal(size=(n, deviations.size)) @ (axes * deviations).T


def standardised(X, center=True, scale=False, weights=None):
    """The matrix whose squared singular values are the variances."""
    rows = (X.toarray() if scipy.sparse.issparse(X) else np.asarray(X)).astype(np.float64)
    weights = np.ones(len(rows)) if weights is None else np.asarray(weights, float)
    if center:
        rows = rows - rows[weights.argmax()]
        for _ in range(2):
            rows -= np.average(rows, axis=0, weights=weights)
    rows = rows * np.sqrt(weights / (weights.sum() - 1))[:, None]
    if scale:
        norms = np.linalg.norm(rows, axis=0)
        rows /= np.where(norms > 0, norms, 1)
    return rows


def assert_promise(model, X, center=True, scale=False, weights=None):
    rows = standardised(X, center, scale, weights)
    singular = np.linalg.svd(rows, compute_uv=False)
    axes, variances = model.components_.astype(np.float64), model.explained_variance_
    sigma, largest = singular[: len(axes)], singular[0]
    residuals = np.linalg.norm((axes @ rows.T) @ rows - variances[:, None] * axes, axis=1)
    if X.dtype.itemsize <= 2 or X.dtype == np.float32:
        np.testing.assert_allclose(variances, sigma**2, rtol=1e-4, atol=1e-14 * largest**2)
        allowed, skew = 1e-3 * sigma**2 + 1e-5 * largest**2, 1e-5
    else:
        np.testing.assert_allclose(np.sqrt(variances), sigma, rtol=1e-9, atol=1e-13 * largest)
        allowed, skew = 1e-6 * sigma**2 + 1e-13 * largest**2, 1e-9
    assert (residuals <= allowed).all(), f"residuals up to {(residuals / allowed).max():.2f}x"
    np.testing.assert_allclose(axes @ axes.T, np.eye(len(axes)), atol=skew)
    shares = sigma**2 / (np.sum(singular**2) or 1)
    np.testing.assert_allclose(model.explained_variance_ratio_, shares, rtol=2e-4, atol=1e-13)


def assert_scores(model, X, scores):
    """Unwhitened `scores` of dense `X` against the projection in extended precision."""
    rows = X.astype(np.longdouble) - model.mean_
    if model.scale_ is not None:
        rows /= model.scale_
    share = 1e-5 if model.components_.dtype == np.float32 else 1e-12
    assert scores.dtype == model.components_.dtype
    errors = np.abs(scores - rows @ model.components_.T).max(axis=1)
    assert (errors <= share * np.linalg.norm(rows, axis=1)).all()
