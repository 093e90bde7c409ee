"""What a stream rounds, and that its smallest directions survive."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.stress import reduced_on_small_inputs
from gpupca import IncrementalPCA, load, save
from gpupca.backends.cpu import CpuBackend, machine
from gpupca.pca.streaming import stream
from tests.reference import assert_promise, cloud

needs_dither = pytest.mark.skipif(not machine.IS_X86, reason="other processors use BLAS")


def one_hot(n):
    return np.hstack([np.eye(9)[np.arange(n) ** 2 % 9], cloud(n, np.geomspace(1, 1e-6, 6))])


NEAR_NULL = {
    "steep": lambda n: cloud(n, np.geomspace(1, 3e-8, 30)),
    "one small": lambda n: cloud(n, np.r_[np.ones(29), 2e-7]),
    "one-hot and constant": one_hot,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batches", [1, 5, 40])
@pytest.mark.parametrize("name", NEAR_NULL)
def test_float32_whitens_down_to_the_null_limit(backend, name, batches):
    X = NEAR_NULL[name](2000).astype(np.float32)
    model = IncrementalPCA(whiten=True, backend=backend).fit(np.array_split(X, batches))
    assert_promise(model, X)
    assert model.plan_.backend == backend
    variances = model.transform(X).var(axis=0, ddof=1, dtype=float)
    live = model.explained_variance_ > 1.1e-14 * model.explained_variance_[0]
    np.testing.assert_allclose(variances[live], 1, atol=1e-3)


@needs_dither
@pytest.mark.parametrize("repeated", [False, True], ids=["fresh", "the same batch"])
def test_short_batches_are_dithered_once_the_total_can_bear_it(repeated, tmp_path):
    X = cloud(120_000, np.geomspace(1, 0.1, 16)).astype(np.float32)
    X = np.tile(X[:1000], (120, 1)) if repeated else X
    with reduced_on_small_inputs():
        early = IncrementalPCA(backend="cpu").fit(np.split(X[:4000], 4))
        assert early.plan_.arithmetic == "float64"
        save(early.partial_fit(np.split(X[4000:100_000], 96)), tmp_path / "model.npz")
        model = load(tmp_path / "model.npz").partial_fit(np.split(X[100_000:], 20))
    assert model.plan_.arithmetic == "float64, then int16"
    assert_promise(model, X)
    exact = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    np.testing.assert_allclose(model.explained_variance_, exact, rtol=4e-5)


def test_a_steep_float64_stream_says_that_it_was_factorised():
    X = cloud(2000, np.logspace(0, -8, 10))
    assert IncrementalPCA(backend="cpu").fit(X).plan_.arithmetic == "float64, then QR"


def test_a_stream_that_could_not_be_solved_is_refused_at_once(monkeypatch):
    usual = CpuBackend().hardware()
    monkeypatch.setattr(CpuBackend, "hardware", lambda _: replace(usual, largest_eigh=50))
    monkeypatch.setattr(stream, "SURELY_SOLVABLE", 0)
    with pytest.raises(MemoryError, match="order 60"):
        IncrementalPCA(backend="cpu").partial_fit(cloud(100, np.ones(60)))
