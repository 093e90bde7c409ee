import numpy as np
import pytest
import scipy.sparse

from gpupca import PCA
from gpupca.backends.choice import run
from gpupca.backends.work import Work
from gpupca.linalg import quantiles
from gpupca.sources import as_source

LEVELS = (0.0, 0.25, 0.5, 0.75, 1.0)


@pytest.fixture(params=["sorting", "digits"])
def measure(request, backend, monkeypatch):
    if request.param == "digits":
        monkeypatch.setattr(quantiles, "SORTED_ROWS", 0)
        monkeypatch.setattr(quantiles, "PANEL_COLUMNS", 4)

    def measured(X, weights=None, levels=LEVELS):
        source = as_source(X)
        chosen = run(backend, source, Work(), lambda chosen: chosen)
        with chosen.activate():
            return quantiles.column_quantiles(chosen, source, levels, weights)

    return measured


def mixed(n):
    """Columns that are plain, tied, constant, far from zero, of any exponent, and signed zeros."""
    rng = np.random.default_rng(n)
    plain = rng.normal(size=n)
    graded = plain * 10.0 ** rng.uniform(-30, 30, n)
    return np.c_[plain, plain.round(), np.full(n, -3), 1e6 + plain, graded, 0 * plain]


@pytest.mark.parametrize("n", [1, 2, 7, 502])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_matches_numpy(measure, n, dtype):
    X = mixed(n).astype(dtype)
    np.testing.assert_allclose(measure(X), np.quantile(X.astype(float), LEVELS, axis=0), rtol=1e-14)


def test_weights_count_as_repeats(measure):
    X, weights = np.asfortranarray(mixed(90)), np.random.default_rng(0).integers(0, 4, 90)
    expected = np.quantile(X.repeat(weights, axis=0), LEVELS, axis=0)
    np.testing.assert_allclose(measure(X, weights * 1.0), expected, rtol=1e-14)


def test_splitting_a_rows_weight_changes_nothing(measure):
    X, shares = mixed(40), np.random.default_rng(0).random(40)
    split = measure(np.r_[X, X], np.r_[shares, 1 - shares])
    np.testing.assert_allclose(split, np.quantile(X, LEVELS, axis=0), rtol=1e-14)


def test_weighted_histograms_do_not_depend_on_the_order_of_addition(monkeypatch):
    """A GPU adds them atomically, in no fixed order."""
    histograms, count_digits = [], quantiles._count_digits

    def recorded(*arguments):
        histograms.append(count_digits(*arguments))
        return histograms[-1]

    monkeypatch.setattr(quantiles, "SORTED_ROWS", 0)
    monkeypatch.setattr(quantiles, "_count_digits", recorded)
    X, weights = mixed(500), np.random.default_rng(0).random(500)
    for order in (slice(None), slice(None, None, -1)):
        source = as_source(X[order])
        quantiles.column_quantiles(
            run("cpu", source, Work(), lambda chosen: chosen), source, LEVELS, weights[order]
        )
    for forward, backward in zip(histograms[:8], histograms[8:], strict=True):
        np.testing.assert_array_equal(forward, backward)


@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_integers_of_every_density(measure, weighted):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 99, (101, 21), np.int8) * rng.choice([-1, 1], 21).astype(np.int8)
    X *= rng.random(X.shape) < rng.permutation(np.linspace(0, 0.6, 21))
    repeats = rng.integers(0, 4, 101) if weighted else np.ones(101, int)
    got = measure(scipy.sparse.csr_array(X), repeats * 1.0 if weighted else None, (0.25, 0.75))
    expected = np.quantile(X.repeat(repeats, axis=0).astype(float), (0.25, 0.75), axis=0)
    np.testing.assert_array_equal(got, expected)


def test_robust_scale_of_long_columns():
    X = mixed(quantiles.SORTED_ROWS + 5)[:, :4].astype(np.float32)
    first, third = np.quantile(X.astype(float), (0.25, 0.75), axis=0)
    scale = PCA(2, scale="robust").fit(X).scale_
    np.testing.assert_allclose(scale, np.where(third > first, third - first, 1), rtol=1e-14)
