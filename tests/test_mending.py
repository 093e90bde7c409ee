"""Doubtful directions are mended in one more pass, and no miss gets through."""

import numpy as np
import pytest

from benchmarks.stress import Case, reduced_on_small_inputs
from gpupca import PCA
from gpupca.backends.cpu import machine
from gpupca.backends.cpu.compiled import panel
from gpupca.sources import as_source
from tests.optional import da
from tests.reference import assert_promise, assert_scores, cloud, standardised

needs_kernels = pytest.mark.skipif(not machine.IS_X86, reason="other processors use BLAS")
N, D = 12_000, 40
USUAL = np.geomspace(1, 0.5, D - 2)


@pytest.fixture(autouse=True)
def _as_if_large():
    with reduced_on_small_inputs():
        yield


def layer_normed():
    X = cloud(N, np.geomspace(10, 1, D))
    return (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)


def with_huge_twins():
    X = cloud(N, np.geomspace(1, 0.5, D))
    X[:, 1:3] += 30 * X[:, :1]
    return X


INPUTS = {
    "two small variances": lambda: cloud(N, np.r_[USUAL, 0.05, 0.03]),
    "a tiny variance": lambda: cloud(N, np.r_[USUAL, 0.4, 1e-3]),
    "a null direction": layer_normed,
    "huge twins": with_huge_twins,
}


@needs_kernels
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("name", INPUTS)
def test_one_more_pass_is_enough(name, scale):
    X = INPUTS[name]().astype(np.float32)
    model = PCA(scale=scale, backend="cpu").fit(X)
    assert_promise(model, X, scale=scale)
    assert model.plan_.passes == 2
    assert "to mend" in model.plan_.arithmetic


@pytest.mark.parametrize("name", INPUTS)
def test_mended_components_whiten(backend, name):
    X = INPUTS[name]().astype(np.float32)
    model = PCA(whiten=True, backend=backend)
    variances = model.fit_transform(X).var(axis=0, ddof=1, dtype=float)
    assert_promise(model, X)
    expected = np.r_[np.ones(D - 1), name != "a null direction"]
    np.testing.assert_allclose(variances, expected, atol=1e-3)


@needs_kernels
def test_only_the_doubtful_directions_are_measured():
    X = INPUTS["two small variances"]().astype(np.float32)
    assert PCA(backend="cpu").fit(X).plan_.arithmetic.endswith("to mend 2")
    assert PCA(D - 2, backend="cpu").fit(X).plan_.passes == 1


@needs_kernels
def test_weighted_rows_are_mended():
    X, weights = layer_normed().astype(np.float32), np.random.default_rng(0).uniform(0, 2, N)
    model = PCA(backend="cpu").fit(X, sample_weight=weights)
    assert_promise(model, X, weights=weights)
    assert "to mend" in model.plan_.arithmetic


# Seed 181 has one outlying row, which puts all of the residuals' noise in one direction.
@pytest.mark.parametrize("seed", [*range(60), 181])
def test_no_miss_gets_through(seed):
    case = Case.drawn(seed)
    assert case.excess(case.fit()) <= 1, case.name


def pixels():
    """Far too steep for dither."""
    X = cloud(N, np.geomspace(1, 1e-3, D))
    X[:, 5] = 0
    return np.rint(128 + X / np.abs(X).max() * 127)


GRIDS = {
    "whole": lambda X: X,
    "unit range": lambda X: X / 255,
    "by channel": lambda X: (X / 255 - np.resize([0.485, 0.456], D)) / np.resize([0.22, 0.23], D),
}


@needs_kernels
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("name", GRIDS)
def test_floats_on_a_grid_need_no_mending(name, scale):
    X = GRIDS[name](pixels()).astype(np.float32)
    model = PCA(scale=scale, backend="cpu").fit(X)
    assert_promise(model, X, scale=scale)
    assert model.plan_.arithmetic == "grid"


@needs_kernels
@pytest.mark.parametrize("off", [0.3, 1e5, np.nan])
def test_a_sample_that_misleads_costs_only_time(off):
    X = pixels().astype(np.float32)
    X[1:4] += off
    if np.isnan(off):
        with pytest.raises(ValueError, match="NaN"):
            PCA(backend="cpu").fit(X)
        return
    model = PCA(backend="cpu").fit(X)
    assert_promise(model, X)
    assert model.plan_.arithmetic.startswith("grid, then int16")


@needs_kernels
@pytest.mark.parametrize("wide", [False, True], ids=["tall", "wide"])
@pytest.mark.parametrize("dtype", [np.uint8, bool])
def test_bytes_are_exact(backend, dtype, wide):
    X = pixels()[:, 6:] if dtype == np.uint8 else pixels()[:, 6:] > 128
    X = (X.T if wide else X).astype(dtype)
    model = PCA(30, svd_solver="covariance_eigh", backend=backend).fit(X)
    exact = np.linalg.svdvals(standardised(X))[:30] ** 2
    np.testing.assert_allclose(model.explained_variance_, exact, rtol=1e-9)
    assert model.plan_.arithmetic == "int8"


@pytest.fixture
def _too_large_to_hold(monkeypatch):
    monkeypatch.setattr("gpupca.sources.base.CHUNK_BYTES", 1 << 18)


class Counted:
    """Rows that are read through slices, as from a file."""

    def __init__(self, X):
        self.X, self.shape, self.dtype, self.rows_read = X, X.shape, X.dtype, 0

    def __getitem__(self, key):
        self.rows_read += len(self.X[key])
        return self.X[key]


@needs_kernels
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"n_components": D - 1}], ids=str)
@pytest.mark.parametrize("name", ["two small variances", "a null direction", "huge twins"])
@pytest.mark.usefixtures("_too_large_to_hold")
def test_fit_transform_shares_the_mending_pass(name, options):
    X = INPUTS[name]().astype(np.float32)
    model, rows = PCA(backend="cpu", **options), Counted(X)
    scores = model.fit_transform(rows, sample_weight=1 + np.arange(N) % 2)
    assert_scores(model, X, scores)
    if "n_components" not in options:
        assert "to mend" in model.plan_.arithmetic
        assert 2 * N <= rows.rows_read < 2.2 * N


@needs_kernels
@pytest.mark.usefixtures("_too_large_to_hold")
def test_shared_scores_are_whitened_into_out():
    X = INPUTS["two small variances"]().astype(np.float32)
    model, rows, out = PCA(whiten=True, backend="cpu"), Counted(X), np.empty((N, D), order="F")
    assert model.fit_transform(rows, out=out) is out
    assert rows.rows_read < 2.2 * N
    np.testing.assert_allclose(out, model.transform(X), atol=1e-4)


def with_common_factors(d):
    return cloud(N + 1, np.r_[3000, 1000, 300, np.geomspace(6, 3, d - 3)]).astype(np.float32) + 50


@needs_kernels
@pytest.mark.parametrize("layout", ["C", "F", "shared panels"])
def test_conditioning_leaves_no_doubt(monkeypatch, layout):
    monkeypatch.setattr(panel, "PRIVATE_ORDER", 0 if layout == "shared panels" else 1024)
    X = np.asarray(with_common_factors(131), order="F" if layout == "F" else "C")
    model = PCA(backend="cpu").fit(X)
    assert_promise(model, X)
    assert (model.plan_.arithmetic, model.plan_.passes) == ("conditioned int16", 1)
    np.testing.assert_allclose(model.var_, X.var(axis=0, ddof=1, dtype=float), rtol=2e-5)
    np.testing.assert_allclose(model.mean_, X.mean(axis=0, dtype=float), atol=1e-4)


@needs_kernels
def test_slopes_from_an_unusual_sample_cost_only_time():
    X = with_common_factors(131)
    sampled = as_source(X).sample_rows()
    X[sampled] = X[sampled, ::-1].copy()
    model = PCA(backend="cpu").fit(X)
    assert_promise(model, X)
    assert model.plan_.arithmetic.startswith("conditioned int16, then")


@needs_kernels
@pytest.mark.parametrize("name", ["two small variances", "a null direction"])
def test_dask_workers_mend_too(monkeypatch, name):
    monkeypatch.setattr("gpupca.sources.dask.BAND_BYTES", (0, 0))
    X = np.tile(INPUTS[name]().astype(np.float32), (3, 1))
    model = PCA(backend="cpu").fit(da.from_array(X, (len(X) // 2, D)))
    assert_promise(model, X)
    assert model.plan_.arithmetic.startswith("int16, then")
    assert "to mend" in model.plan_.arithmetic
