"""Inputs for the passes, and what the passes should make of them, in plain float64."""

import numpy as np
import scipy.sparse

from gpupca.sources import as_source
from gpupca.sources.centred import Centred


def centred_pair(X, given=None, *, transposed=False, plain=False):
    """A `Centred` of `given` (by default X) with every step in use, and its matrix B."""
    values = (X.toarray() if scipy.sparse.issparse(X) else X).astype(np.float64)
    source = as_source(X if given is None else given)
    if plain:
        return Centred(source, transposed=transposed), values.T if transposed else values
    rng, (n, d) = np.random.default_rng(1), X.shape
    origin = values[:9].mean(axis=0)
    offset, factor = (values - origin).mean(axis=0), rng.uniform(0.5, 2, d)
    roots = rng.uniform(0.5, 2, n) * (np.arange(n) % 7 != 3)
    B = roots[:, None] * ((values - origin) - offset) * factor
    return Centred(source, origin, offset, factor, roots, transposed), B.T if transposed else B


def blocks_of(backend, data, dtype=np.float64):
    out = np.empty(data.shape, dtype)
    assert backend.map(data, lambda block, _: block, np.dtype(dtype), out)
    return out


def assert_near(got, want, tolerance):
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * abs(want).max())


def assert_within_rounding(backend, scatter, B):
    """The contract of `Rounding`, along each eigenvector, each axis, and the diagonal direction."""
    lengths = np.linalg.norm(B, axis=0)
    live = np.where(lengths > 0, lengths, 1)
    graded = np.linalg.eigh((B / live).T @ (B / live))[1] / live[:, None]
    V = np.hstack([np.linalg.eigh(B.T @ B)[1], graded, np.eye(len(live)), np.ones((len(live), 1))])
    matrix, rounding = backend.to_host(scatter.matrix), scatter.rounding
    exact = np.square(B @ V).sum(axis=0)
    allowed = rounding.relative * exact + rounding.bias @ V**2
    allowed += 4 * 2 * np.sqrt(exact * (rounding.grain @ V**2))
    assert (abs(np.einsum("ij,ij->j", V, matrix @ V) - exact) <= allowed).all()
    np.testing.assert_array_equal(matrix, matrix.T)
    np.testing.assert_allclose(scatter.squares, lengths**2, rtol=2e-6)


def normal(n, d, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d)).astype(dtype)


def counts(n, d, density, dtype=np.float32):
    """Sparse, with empty rows and an empty column."""
    rng = np.random.default_rng(0)
    values = rng.integers(1, 9, (n, d)) * (rng.random((n, d)) < density)
    values[:, 2] = values[n // 3 : n // 2] = 0
    return scipy.sparse.csr_array(values.astype(dtype))
