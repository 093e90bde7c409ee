"""Under "auto", a GPU is used only where it pays, and its failure never costs a result."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone

from gpupca import PCA, IncrementalPCA
from gpupca.backends import choice
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cuda import CudaBackend
from gpupca.backends.work import Work
from gpupca.sources import as_source
from tests import emulation
from tests.reference import assert_promise, cloud
from tests.stored_models import CASES, TARGET

X = cloud(300, np.geomspace(3, 0.3, 8))


@pytest.fixture
def workstation(monkeypatch):
    monkeypatch.delenv("GPUPCA_BACKEND", raising=False)
    with emulation.install(emulation.RTX_4090) as cupy:
        yield cupy


@pytest.fixture
def tempting_gpu(workstation, monkeypatch):
    """Beside this CPU, a GPU is quicker at any size."""
    usual = CpuBackend().hardware()
    rates = dict.fromkeys(usual.rates, 1.0)
    monkeypatch.setattr(CpuBackend, "hardware", lambda _: replace(usual, rates=rates))
    return workstation


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def test_a_sound_gpu_is_used(tempting_gpu):
    assert PCA(3).fit(X).plan_.backend == "cuda"


@pytest.mark.parametrize(
    ("step", "error"),
    [
        ("__init__", AttributeError("no attribute 'cublas'")),
        ("hardware", RuntimeError("all CUDA-capable devices are busy")),
        ("scatter", MemoryError("out of memory")),
        ("project", RuntimeError("an illegal memory access")),
    ],
)
def test_a_failure_at_any_step_ends_on_the_cpu(tempting_gpu, monkeypatch, step, error):
    monkeypatch.setattr(CudaBackend, step, failing(error))
    tall, model = np.tile(X, (20, 1)), PCA(3)
    with pytest.warns(RuntimeWarning, match="finished on the CPU") as caught:
        scores = model.fit_transform(tall)
    assert len(caught) == 1
    assert model.plan_.backend == "cpu"
    assert str(error) in model.plan_.reason
    assert_promise(model, tall)
    np.testing.assert_allclose(scores, (tall - X.mean(axis=0)) @ model.components_.T, atol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_every_estimator_survives_a_gpu_that_fails(tempting_gpu, monkeypatch, name):
    model, data, method = CASES[name]
    want = getattr(clone(model).set_params(backend="cpu").fit(data, TARGET), method)(data)
    for step in ("asarray", "to_host", "fold", "scatter", "column_sums"):
        monkeypatch.setattr(CudaBackend, step, failing(MemoryError("no room")))
    with pytest.warns(RuntimeWarning, match="no room") as caught:
        model = clone(model).fit(data, TARGET)
    assert len(caught) == 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUPCA_BACKEND", "cpu")
        assert "no room" in getattr(model, "pca_", model).plan_.reason
        np.testing.assert_allclose(getattr(model, method)(data), want, rtol=1e-4, atol=1e-6)


def test_transform_survives_too(tempting_gpu, monkeypatch):
    model, tall = PCA(3).fit(X), np.tile(X, (20, 1))
    monkeypatch.setattr(CudaBackend, "project", failing(MemoryError("no room")))
    with pytest.warns(RuntimeWarning, match="no room"):
        scores = model.transform(tall)
    np.testing.assert_allclose(scores, (tall - model.mean_) @ model.components_.T, atol=1e-10)


def test_bad_input_is_not_blamed_on_the_gpu(tempting_gpu, recwarn):
    with pytest.raises(ValueError, match="NaN"):
        PCA(3).fit(np.where(X > 2, np.nan, X))
    assert not recwarn


def test_a_gpu_that_was_asked_for_fails_aloud(workstation, monkeypatch):
    monkeypatch.setattr(CudaBackend, "scatter", failing(MemoryError("no room")))
    for model, data in ((PCA(3, backend="cuda"), X), (PCA(3), workstation.asarray(X))):
        with pytest.raises(MemoryError, match="no room"):
            model.fit(data)


def chosen(data, work):
    return choice.run("auto", as_source(data), work, lambda backend: backend.name)


@pytest.fixture
def sixteen_cores(workstation, monkeypatch):
    hardware = CpuBackend(16).hardware()
    monkeypatch.setattr(CpuBackend, "hardware", lambda _: hardware)


def dense(n, d):
    return np.broadcast_to(np.float32(1), (n, d))


@pytest.mark.usefixtures("sixteen_cores")
def test_the_choice_counts_stored_values_float64_and_waiting():
    data = dense(1_000_000, 1000)
    assert chosen(data, Work(per_value=200)) == "cuda"
    assert chosen(data, Work(per_value=200, float64=True)) == "cpu"
    assert chosen(data, Work(per_value=200, steps=1000)) == "cpu"
    assert chosen(scipy.sparse.eye_array(1_000_000, 1000, format="csr"), Work(150)) == "cpu"


@pytest.mark.usefixtures("sixteen_cores")
def test_cuda_is_started_only_for_work_that_repays_it(monkeypatch):
    del sys.modules["cupy"]  # monkeypatch would put it back after the emulator has gone
    monkeypatch.setattr(choice, "_has_cupy", lambda: True)
    monkeypatch.setattr(choice, "_cuda", failing(RuntimeError("started")))
    assert chosen(dense(1_000_000, 1000), Work(per_value=200)) == "cpu"
    with pytest.warns(RuntimeWarning, match="started"):
        chosen(dense(10_000_000, 1000), Work(per_value=500))


def stream_on_the_gpu(forget=0.0):
    model = IncrementalPCA(3, forget=forget).partial_fit(X)
    assert not isinstance(model._moments.matrix, np.ndarray | None)
    return model


def test_a_stream_on_a_gpu_that_has_filled_up_is_solved_on_the_cpu(tempting_gpu, monkeypatch):
    model = stream_on_the_gpu()
    monkeypatch.setattr(CudaBackend, "asarray", failing(MemoryError("no room")))
    with pytest.warns(RuntimeWarning, match="no room"):
        assert_promise(model, X)
    assert model.plan_.backend == "cpu"
    assert "no room" in model.plan_.reason


@pytest.mark.parametrize("forget", [0.0, 0.5])
def test_a_stream_goes_on_without_a_gpu_that_has_filled_up(tempting_gpu, monkeypatch, forget):
    model, later = stream_on_the_gpu(forget), X[::-1] ** 2
    with monkeypatch.context() as patch:
        patch.setattr(CudaBackend, "asarray", failing(MemoryError("no room")))
        patch.setattr(tempting_gpu.ndarray, "__mul__", failing(MemoryError("no room")))
        with pytest.warns(RuntimeWarning, match="no room"):
            model.partial_fit(later)
    assert_promise(model, np.vstack([X, later]), weights=np.repeat([1 - forget, 1], len(X)))


def test_a_stream_leaves_the_gpu_when_told_to(tempting_gpu):
    assert stream_on_the_gpu().set_params(backend="cpu").plan_.backend == "cpu"
