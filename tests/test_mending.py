"""Doubtful directions are mended in one more pass, and no miss gets through."""

import numpy as np
import pytest

from benchmarks.stress import Case, reduced_on_small_inputs
from gpupca import PCA
from tests.reference import assert_promise, cloud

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


def test_only_the_doubtful_directions_are_measured():
    X = INPUTS["two small variances"]().astype(np.float32)
    assert PCA(backend="cpu").fit(X).plan_.arithmetic.endswith("to mend 2")
    assert PCA(D - 2, backend="cpu").fit(X).plan_.passes == 1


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
