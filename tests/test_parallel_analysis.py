import numpy as np
import pytest

from gpupca import PCA
from gpupca.backends.cpu import CpuBackend
from gpupca.pca.parallel_analysis import (
    asymptotic_thresholds,
    horn_count,
    simulated_thresholds,
)
from tests.reference import cloud


def shuffled_percentiles(X, draws=100):
    """Horn's test as Buja and Eyuboglu run it, by shuffling each column."""
    rng, X = np.random.default_rng(0), X - X.mean(axis=0)
    spectra = [np.linalg.svd(rng.permuted(X, axis=0), compute_uv=False) for _ in range(draws)]
    return np.quantile(np.square(spectra), 0.95, axis=0) / (len(X) - 1)


@pytest.mark.parametrize("shape", [(200, 40), (40, 150)])
@pytest.mark.parametrize("decay", [0, 0.5])
def test_thresholds_match_shuffled_columns(shape, decay):
    X = np.random.default_rng(1).normal(size=shape) / np.arange(1, shape[1] + 1) ** decay
    columns, freedom = np.sort(X.var(axis=0, ddof=1))[::-1], shape[0] - 1
    want = shuffled_percentiles(X)[:20]
    np.testing.assert_allclose(simulated_thresholds(columns, freedom, 0)[:20], want, rtol=0.05)
    np.testing.assert_allclose(asymptotic_thresholds(columns, freedom, 0, 20), want, rtol=0.08)
    np.testing.assert_allclose(asymptotic_thresholds(columns, freedom, 9, 11), want[9:], rtol=0.08)


@pytest.mark.parametrize(
    ("n", "d", "factors"), [(500, 20, 3), (60, 900, 4), (2000, 300, 40), (5000, 150, 1)]
)
@pytest.mark.parametrize("scale", [False, True])
def test_planted_factors_are_counted(backend, n, d, factors, scale):
    noise = np.random.default_rng(5).normal(size=(n, d))
    X = cloud(n, np.full(factors, 3 * np.sqrt(1 + d / n)), d) + noise
    assert PCA("parallel", scale=scale, backend=backend).fit(X).n_components_ == factors


def test_noise_passes_about_one_time_in_twenty():
    rng, passed = np.random.default_rng(2), 0
    for _ in range(100):
        covariance = np.cov(rng.normal(size=(110, 200)))
        variances = np.linalg.eigvalsh(covariance)[::-1]
        passed += horn_count(CpuBackend(), variances[:1], covariance.diagonal(), 200, 0)
    assert 1 <= passed <= 11


def test_a_trillion_rows_and_a_million_columns():
    # The null spectrum ends at (1 + √(d/n))² = 1.002001.
    variances = np.array([5.0, 1.00201, 1.00199, 1.00198])
    assert horn_count(CpuBackend(), variances, np.ones(10**6), 1e12, 0) == 2


@pytest.mark.parametrize(("columns", "weight"), [([2.0, 0.0], 50), ([1.0, 1.0], 2), ([0, 0], 9)])
def test_a_single_direction_is_never_significant(columns, weight):
    assert horn_count(CpuBackend(), np.array([2.000001]), np.array(columns), weight, 0) == 0
