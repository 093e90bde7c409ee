"""The filtered search for leading eigenpairs. It may give up, but must never answer wrongly."""

from unittest.mock import Mock

import numpy as np
import pytest

from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cuda import CudaBackend
from gpupca.linalg.chebyshev import filtered_eigenpairs
from gpupca.linalg.eigen import leading_eigenpairs
from gpupca.linalg.promise import DOUBLE, SINGLE
from tests.test_krylov import assert_leading, clustered


def search(values, count, promise, patience=200):
    backend = CpuBackend()
    with backend.dense_work(1):
        return filtered_eigenpairs(backend, np.diag(values), count, promise, patience)


@pytest.mark.parametrize("promise", [SINGLE, DOUBLE])
@pytest.mark.parametrize("unit", [1e-90, 1, 1e90])
@pytest.mark.parametrize("lead", [1, 1e5])
def test_a_usual_spectrum_takes_few_products(promise, unit, lead):
    values = unit / np.arange(1, 401)
    values[:2] *= lead
    pairs = search(values, 20, promise)
    assert pairs.steps < 25
    np.testing.assert_allclose(pairs.values, values[:20], rtol=2 * promise.deviation_rtol)


def check_clustered(seed):
    rng = np.random.default_rng(seed)
    promise, tolerance = (DOUBLE, 2e-9) if seed % 4 == 0 else (SINGLE, 1e-4)
    values, count = clustered(rng, tolerance, 400), int(rng.choice([1, 2, 5, 12, 24]))
    if pairs := search(values, count, promise):
        assert_leading(pairs, values, promise)
    return pairs is not None


def test_clustered_spectra():
    assert sum(map(check_clustered, range(30))) >= 15


@pytest.mark.parametrize("above", [2e-4, 1e-3, 1e-2])
def test_a_spike_on_a_flat_spectrum_is_not_missed(above):
    values = np.append(1 + above, np.ones(599))
    pairs = search(values, 3, SINGLE)
    assert pairs is None or pairs.values[0] == pytest.approx(1 + above, rel=1e-4)


@pytest.mark.parametrize("rank", [0, 1, 10, 30])
def test_null_directions_are_orthonormal_too(rank):
    values = np.arange(400.0, 0, -1) * (np.arange(400) < rank)
    if pairs := search(values, 20, SINGLE):
        np.testing.assert_allclose(pairs.values, values[:20], rtol=1e-4, atol=4e-12)
        np.testing.assert_allclose(pairs.vectors.T @ pairs.vectors, np.eye(20), atol=1e-12)
    assert pairs or rank < 20


def test_it_gives_up_on_a_spectrum_that_lapack_solves_sooner():
    assert search(np.linspace(1, 0.99, 400), 20, DOUBLE, patience=20) is None


def test_a_gpu_filters_and_a_cpu_does_not(backend, monkeypatch):
    """On a CPU the filter's rounds cost more than Lanczos or LAPACK does."""
    calls = Mock(wraps=filtered_eigenpairs)
    monkeypatch.setattr("gpupca.linalg.eigen.filtered_eigenpairs", calls)
    values, processor = (
        1 / np.arange(1, 513),
        CudaBackend() if backend == "cuda" else CpuBackend(16),
    )
    with processor.activate():
        pairs = leading_eigenpairs(processor, processor.asarray(np.diag(values)), 10, SINGLE)
    np.testing.assert_allclose(pairs.values[:10], values[:10], rtol=1e-4)
    assert calls.called == (backend == "cuda")
