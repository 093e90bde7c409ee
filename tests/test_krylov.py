"""The Krylov solver on operators whose eigenvalues are known, above all clustered ones."""

import numpy as np
import pytest
import scipy.sparse

from gpupca import PCA, IncrementalPCA
from gpupca.backends.cpu import CpuBackend
from gpupca.linalg.eigen import leading_eigenpairs
from gpupca.linalg.krylov import block_krylov
from gpupca.linalg.promise import DOUBLE, SINGLE


def search(values, count, promise=SINGLE, **options):
    """A random start has no favourite axes, so a diagonal operator is as hard as any."""
    backend = CpuBackend()
    with backend.dense_work(1):
        return block_krylov(
            backend, lambda block: values[:, None] * block, len(values), count, promise, **options
        )


def assert_leading(pairs, values, promise):
    want, vectors = np.sort(values)[::-1][: len(pairs.values)], pairs.vectors
    single = promise is SINGLE
    assert pairs.converged
    np.testing.assert_allclose(pairs.values, want, rtol=1e-4 if single else 2e-9)
    residuals = np.linalg.norm((values[:, None] - pairs.values) * vectors, axis=0)
    assert (residuals <= (1e-3 * want + 1e-5 * want[0] if single else 1.1e-6 * want)).all()
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(len(want)), atol=1e-12)


def clustered(rng, tolerance, size=1500):
    """Clusters of any size and width, with a few values just above some, over a smooth bulk."""
    parts, level = [], 1.0
    for _ in range(rng.integers(1, 5)):
        members = rng.choice([1, 3, 7, 8, 9, 16, 17, 30, 300, 1000])
        width = rng.choice([0, 0, 0.1, 3, 30]) * tolerance
        parts.append(level * (1 - width * rng.random(members)))
        parts.append(level * (1 + tolerance * 10 ** rng.uniform(0.1, 2, rng.integers(0, 3))))
        level *= rng.choice([0.95, 0.5, 0.1])
    bulk = level * rng.random(max(100, size - sum(map(len, parts)))) ** rng.choice([1, 4])
    return rng.permutation(np.concatenate([*parts, bulk]))


def check_clustered(seed):
    rng = np.random.default_rng(seed)
    promise, tolerance = (DOUBLE, 2e-9) if seed % 4 == 0 else (SINGLE, 1e-4)
    values, count = clustered(rng, tolerance), int(rng.choice([1, 2, 5, 12, 24]))
    pairs = search(values, count, promise, block=[None, 8, 16][seed % 3], seed=seed)
    assert_leading(pairs, values, promise)
    return pairs.steps


@pytest.mark.parametrize("seed", range(5, 41))
def test_clustered_spectra(seed):
    check_clustered(seed)


@pytest.mark.parametrize("above", [2e-4, 1e-3, 1e-2])
@pytest.mark.parametrize(("count", "block"), [(1, None), (2, 16), (12, 8)])
def test_a_value_just_above_a_large_tie(above, count, block):
    distinct = 4.0 - np.arange(max(0, count - 3)) / 4
    values = np.r_[distinct, 1 + above, np.ones(3000), np.linspace(0, 0.5, 1000)]
    assert_leading(search(values, count, block=block), values, SINGLE)


@pytest.mark.parametrize(("power", "most"), [(2, 8), (1, 10), (0.5, 13)])
def test_ordinary_spectra_pay_nothing_for_ties(power, most):
    values = np.arange(1.0, 3001) ** -power
    pairs = search(values, 16, block=16)
    assert_leading(pairs, values, SINGLE)
    assert pairs.steps <= most


def test_a_spectrum_with_no_gap_at_all():
    values = np.linspace(1, 0.9, 4000)
    assert_leading(search(values, 3), values, SINGLE)


def test_the_formed_matrix_has_the_same_care():
    values = np.r_[1.002, np.ones(900), np.linspace(0, 0.5, 299)]
    pairs = leading_eigenpairs(CpuBackend(), np.diag(values), 2, SINGLE)
    assert pairs.steps > 0
    assert_leading(pairs, values, SINGLE)


@pytest.mark.parametrize(
    "model", [PCA(2), PCA(2, svd_solver="arpack"), IncrementalPCA(2)], ids=repr
)
def test_one_id_a_little_more_common_than_most(model):
    counts = np.r_[np.arange(150) % 20 + 1, np.full(549, 40), 41]
    ids = np.repeat(np.arange(len(counts)), counts)
    n = len(ids)
    X = scipy.sparse.csr_array((np.ones(n, np.float32), ids, np.arange(n + 1)))
    values, axes = np.linalg.eigh((np.diag(counts) - np.outer(counts, counts) / n) / (n - 1))
    model.fit(X)
    np.testing.assert_allclose(model.explained_variance_, values[:-3:-1], rtol=1e-4)
    assert abs(model.components_[0] @ axes[:, -1]) > 0.98


def check_clustered_data(seed):
    """Through every stage of precision, on centred sparse data with a diagonal covariance."""
    rng = np.random.default_rng(seed)
    variances, count = clustered(rng, 1e-4), int(rng.choice([1, 2, 5, 12, 24]))
    variances[variances.argmin()] = rng.choice([0, 3, 1e3, 1e6])
    half = scipy.sparse.diags_array(np.sqrt(variances).astype(np.float32))
    X = scipy.sparse.vstack([half, -half]).tocsr()
    model = PCA(count, svd_solver="arpack", backend="cpu", random_state=seed).fit(X)
    want = 2 * np.sort(half.diagonal().astype(float) ** 2)[::-1][:count] / (X.shape[0] - 1)
    np.testing.assert_allclose(model.explained_variance_, want, rtol=1e-4)
    axes = model.components_.astype(float)
    np.testing.assert_allclose(axes @ axes.T, np.eye(count), atol=1e-5)
    return model.plan_.passes


@pytest.mark.parametrize("seed", range(12))
def test_clustered_data(seed):
    check_clustered_data(seed)
