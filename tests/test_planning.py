"""The planner's choices, on hardware that need not be present."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from gpupca import PCA
from gpupca.backends import choice
from gpupca.backends.base import Hardware
from gpupca.linalg import krylov
from gpupca.linalg.promise import DOUBLE, SINGLE
from gpupca.pca.plan import Workload, pca_seconds, routes
from gpupca.variants.kernel.plan import kernel_route
from tests.conftest import HAS_GPU
from tests.reference import assert_promise, cloud

CPU = Hardware(
    backend="cpu",
    free_bytes=20 << 30,
    buffer_bytes=1 << 28,
    rates={"float64": 3e10, "float32": 6e10, "int16": 1.2e11, "sparse": 2e9},
    read_rate=1.5e10,
    upload_rate=np.inf,
    eigh_rate=8e9,
    eigh_latency=1e-5,
    step_latency=3e-4,
)
GPU = Hardware(
    backend="cuda",
    free_bytes=70 << 30,
    buffer_bytes=1 << 31,
    rates={"float64": 3e13, "float32": 2.5e13, "float16": 3e14},
    read_rate=3e12,
    upload_rate=3e10,
    eigh_rate=1e12,
    eigh_latency=1e-5,
    step_latency=1e-3,
)
NO_INT16 = replace(CPU, rates={"float64": 3e10, "float32": 6e10})


def work(n, d, k, promise=SINGLE, stored=None):
    return Workload(n, d, k, promise.dtype, stored, on_host=False)


@pytest.mark.parametrize(
    ("workload", "hardware", "solver", "arithmetic"),
    [
        (work(150, 4, 2), CPU, "covariance", "float64"),
        (work(10**6, 128, 16), CPU, "covariance", "int16"),
        (work(10**6, 128, 16), NO_INT16, "covariance", "float32"),
        (work(10**6, 128, 16, DOUBLE), CPU, "covariance", "float64"),
        (work(10**7, 3, 2), CPU, "covariance", "float64"),
        (work(10**6, 128, None), CPU, "covariance", "int16"),
        (work(3000, 1500, None), CPU, "covariance", "float64"),
        (work(200, 10**6, 10), CPU, "gram", "int16"),
        (work(50_000, 20_000, 32), CPU, "krylov", "float32"),
        (work(10**6, 2000, 50, stored=10**7), CPU, "covariance", "sparse"),
        (work(10**6, 10**5, 50, stored=10**7), CPU, "krylov", "float32"),
        (work(400_000, 150_000, 0.5), CPU, "krylov", "float32"),
        (work(500_000, 4096, 64), GPU, "covariance", "float16"),
        (work(50_000, 20_000, 32), replace(GPU, reduced_step_reads=1.0), "krylov", "float16"),
        (work(400_000, 150_000, 40), replace(GPU, reduced_step_reads=1.0), "krylov", "float32"),
        (work(10**6, 10**4, 200), replace(GPU, free_bytes=1 << 30), "krylov", "float32"),
    ],
)
def test_choice(workload, hardware, solver, arithmetic):
    best = routes(workload, hardware)[0]
    assert (best.solver, best.arithmetic) == (solver, arithmetic)
    assert best.state_bytes <= hardware.free_bytes


def test_nothing_is_planned_beyond_the_largest_eigendecomposition():
    device = replace(GPU, largest_eigh=25_000)
    for selection in (0.9, 64, "parallel"):
        assert [route.solver for route in routes(work(60_000, 30_000, selection), device)] == [
            "krylov"
        ]
    for selection, solver in [(None, "auto"), ("mle", "auto"), (20_000, "auto"), (5, "full")]:
        with pytest.raises(MemoryError, match="stops at 25,000"):
            routes(work(60_000, 30_000, selection), replace(device, free_bytes=1 << 40), solver)
        assert pca_seconds(work(60_000, 30_000, selection), device, solver) == np.inf
    assert kernel_route(device, 30_000, 8, 10, "auto").patience == np.inf
    with pytest.raises(MemoryError, match="stops at 25,000"):
        kernel_route(device, 30_000, 8, None, "auto")


def test_seconds_follow_sparsity_float64_rates_and_uploads():
    dense = work(10**6, 10**4, 20)
    assert pca_seconds(work(10**6, 10**4, 20, stored=10**7), CPU) < pca_seconds(dense, CPU) / 20
    workstation = replace(GPU, rates={**GPU.rates, "float64": GPU.rates["float32"] / 64})
    double = work(10**6, 768, 64, DOUBLE)
    assert pca_seconds(double, workstation) > 20 * pca_seconds(double, GPU)
    assert pca_seconds(replace(double, on_host=True), GPU) > double.data_bytes / GPU.upload_rate


def test_a_cluster_gets_few_passes_and_small_results():
    cluster = replace(CPU, pass_latency=1.0, result_rate=1e8)
    assert routes(work(3000, 60_000, 10), CPU)[0].solver == "krylov"
    assert routes(work(3000, 60_000, 10), cluster)[0].solver == "gram"
    near, far = (routes(work(50_000, 20_000, 100), one)[0] for one in (CPU, cluster))
    assert near.solver == far.solver == "krylov"
    assert far.block > near.block


def test_wide_data_never_gets_a_features_by_features_matrix():
    assert routes(work(100, 10**6, 5), CPU, "covariance_eigh")[0].state_bytes < 1 << 28


def test_work_that_cannot_fit_is_refused_before_any_is_done():
    vast = np.broadcast_to(np.float32(1), (10**6, 10**6))
    with pytest.raises(MemoryError, match=r"needs [\d,]+ bytes.*fewer components"):
        PCA(backend="cpu").fit(vast)


def test_plan_reports_what_was_redone(backend):
    X = cloud(100_000, np.arange(1, 33) ** -0.5).astype(np.float32)
    plain = PCA(2, backend=backend).fit(X).plan_
    X[:, 10:] = X[:, :1]
    redone = PCA(12, backend=backend).fit(X).plan_
    assert (plain.backend, plain.solver, plain.passes) == (backend, "covariance", 1)
    assert redone.arithmetic.startswith(f"{plain.arithmetic}, then ")
    assert "float64" in redone.arithmetic
    assert redone.passes > 1


def test_krylov_warns_when_it_stops_short(monkeypatch):
    X = np.random.default_rng(0).normal(size=(500, 400))
    assert_promise(PCA(3, svd_solver="arpack").fit(X), X)
    monkeypatch.setattr(krylov, "MAX_STEPS", 5)
    with pytest.warns(ConvergenceWarning, match="5 passes"):
        PCA(3, svd_solver="arpack").fit(X)


def test_small_input_never_asks_for_cuda(monkeypatch):
    monkeypatch.delenv("GPUPCA_BACKEND", raising=False)
    monkeypatch.setattr(choice, "_has_cupy", lambda: True)
    monkeypatch.setattr(choice, "_cuda", lambda _: pytest.fail("CUDA was woken"))
    assert PCA().fit(np.eye(200)).plan_.backend == "cpu"


def test_the_environment_says_what_auto_means(backend, monkeypatch):
    monkeypatch.setenv("GPUPCA_BACKEND", backend)
    assert PCA(backend="auto").fit(np.eye(3)).plan_.backend == backend
    assert PCA(backend="cpu").fit(np.eye(3)).plan_.backend == "cpu"


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_says_what_is_missing():
    with pytest.raises(RuntimeError, match=r"CuPy|driver|device"):
        PCA(backend="cuda").fit(np.eye(3))
