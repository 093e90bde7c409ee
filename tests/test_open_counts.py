"""Fits whose count of components is not known beforehand, and what the planner learns by sample."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from gpupca import PCA
from gpupca.backends.cpu import CpuBackend
from gpupca.pca.forecast import forecast
from gpupca.pca.plan import Workload, routes
from gpupca.sources import as_source
from tests.reference import assert_promise
from tests.test_planning import CPU


def spiked(n, d, spikes, dtype=np.float32):
    X = np.random.default_rng(0).standard_normal((n, d), dtype)
    X[:, : len(spikes)] *= np.asarray(spikes, dtype)
    return X


def look(X, **options):
    options = {"center": True, "scale": False, "seconds": 1.0} | options
    return forecast(CpuBackend(), as_source(X), **options)


@pytest.mark.parametrize("rule", ["parallel", "mle"])
def test_a_rule_on_wide_data_makes_only_the_axes_that_it_keeps(rule):
    rng = np.random.default_rng(0)
    X = spiked(100, 20_000, [])
    X += rng.standard_normal((100, 5), np.float32) @ rng.standard_normal((5, 20_000), np.float32)

    def peak(selection):
        tracemalloc.start()
        try:
            model = PCA(selection, backend="cpu").fit(X)
            return model, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    PCA(rule, backend="cpu").fit(X)
    (model, by_rule), (_, by_count) = peak(rule), peak(5)
    assert model.n_components_ == 5
    assert by_rule < by_count + X.nbytes
    assert_promise(model, X)


@pytest.mark.parametrize("selection", [0.5, 0.8, 0.97, "parallel"])
@pytest.mark.parametrize("shape", [(600, 300), (300, 600)])
def test_krylov_finds_the_count_that_a_scatter_does(backend, selection, shape):
    rng = np.random.default_rng(1)
    signal = rng.normal(size=(shape[0], 50)) * np.geomspace(3, 0.5, 50)
    X = (signal @ rng.normal(size=(50, shape[1])) + spiked(*shape, [])).astype(np.float32)
    model = PCA(selection, svd_solver="arpack", backend=backend).fit(X)
    assert model.n_components_ == PCA(selection, svd_solver="full").fit(X).n_components_
    assert_promise(model, X)


def test_a_fraction_within_a_few_spikes_takes_a_few_passes():
    X = spiked(1500, 1200, [100, 90, 80, 70, 60])
    model = PCA(0.5, backend="cpu").fit(X)
    assert (model.plan_.solver, model.n_components_) == ("krylov", 2)
    assert model.plan_.passes <= 6
    assert PCA(0.5, backend="cpu").fit(spiked(1500, 1200, [])).plan_.passes == 1


def test_a_sample_that_misleads_costs_only_time():
    X = spiked(1500, 1200, [])
    X[as_source(X).sample_rows(), :3] *= 100
    model = PCA(0.9, backend="cpu").fit(X)
    assert (model.plan_.solver, "too flat" in model.plan_.reason) == ("covariance", True)
    assert_promise(model, X)


def test_a_steep_sample_counts_against_a_rounded_scatter():
    X = spiked(3375, 768, [3000, 100])
    work = Workload.of(as_source(X), 80)
    assert routes(work, CPU)[0].solver == "covariance"
    assert routes(replace(work, forecast=look(X)), CPU)[0].solver == "krylov"
    assert routes(replace(work, forecast=look(X, scale=True)), CPU)[0].solver == "covariance"


def test_no_forecast_from_too_little():
    assert look(spiked(3000, 500, []), seconds=1e-6) is None
    assert look(np.ones((3000, 500))) is None
    assert look(np.full((3000, 500), np.nan)) is None
