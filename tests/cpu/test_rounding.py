"""The reported rounding of each scatter against its measured error."""

import numpy as np
import pytest
import scipy.sparse

from gpupca.backends.cpu import CpuBackend, machine
from gpupca.sources import as_source
from gpupca.sources.centred import Centred

pytestmark = pytest.mark.skipif(not machine.IS_X86, reason="other processors use BLAS")

N, D = 60_001, 36
KINDS = {
    "normal": lambda rng: rng.normal(size=(N, D)),
    "heavy tails": lambda rng: rng.standard_cauchy((N, D)),
    "binary": lambda rng: rng.random((N, D)) < 0.3,
    "rarely set": lambda rng: rng.random((N, D)) < 1e-4,
    "twin columns": lambda rng: np.tile(rng.integers(0, 3, (N, 2)), D // 2),
    "repeated rows": lambda rng: np.tile(rng.normal(size=(8, D)), (N // 8, 1)),
    "signs": lambda rng: rng.choice([-1, 1], (N, 1)) * np.ones(D),
    "graded": lambda rng: rng.normal(size=(N, D)) * np.logspace(-8, 8, D),
    "growing": lambda rng: rng.normal(size=(N, D)) * np.logspace(-6, 6, N)[:, None],
    "far from zero": lambda rng: rng.normal(size=(N, D)) + 1e5,
    "underflowing": lambda rng: rng.normal(size=(N, D)) * np.logspace(-30, -17, D),
}


def measure(kind, order="C"):
    X = np.asarray(KINDS[kind](np.random.default_rng(0)), np.float32, order=order)
    origin = X[:200].mean(axis=0, dtype=np.float64)
    return X - origin, CpuBackend(threads=2).scatter(Centred(as_source(X), origin), "int16")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", KINDS)
def test_error_stays_within_the_report(kind, order):
    B, result = measure(kind, order)
    exact = B.T @ B
    vectors = np.hstack([np.linalg.eigh(exact)[1], np.eye(D)])
    assert_covered(result, exact, np.square(B @ vectors).sum(axis=0), vectors)


def assert_covered(result, exact, values, vectors):
    rounding = result.rounding
    error = np.abs(np.einsum("ik,ij,jk->k", vectors, result.matrix - exact, vectors))
    bias, grain = np.stack([rounding.bias, rounding.grain]) @ vectors**2
    assert (error <= rounding.relative * values + bias + 4 * 2 * np.sqrt(values * grain)).all()


@pytest.mark.parametrize("arithmetic", ["int16", "float32", "float64", "sparse"])
@pytest.mark.parametrize("rows", [20_000, 140_000])
def test_report_covers_near_twins_whose_roundings_all_agree(arithmetic, rows):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (rows, 1)) * np.where(rng.random((rows, 16)) < 0.01, -1, 1)
    sizes = rng.uniform(1, 1.2, 16).astype(
        np.float32 if arithmetic in ("int16", "float32") else float
    )
    X = signs.astype(sizes.dtype) * sizes
    source = as_source(scipy.sparse.csr_array(X) if arithmetic == "sparse" else X)
    result = CpuBackend(threads=2).scatter(Centred(source), arithmetic)
    exact = (signs.T @ signs) * np.outer(sizes.astype(float), sizes)
    assert_covered(result, exact, *np.linalg.eigh(exact))


def test_report_is_not_much_wider_than_the_error():
    B, result = measure("normal")
    exact = B.T @ B
    apart = ~np.eye(D, dtype=bool)
    reported = np.sqrt(2 * exact.diagonal().mean() * result.rounding.grain.mean())
    assert 0.5 < (result.matrix - exact)[apart].std() / reported < 1
    assert (result.rounding.bias < 3e-7 * exact.diagonal()).all()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "underflowing"])
def test_mean_and_variance_come_from_unrounded_values(kind):
    B, result = measure(kind)
    squares = np.square(B).sum(axis=0)
    assert (np.abs(result.sums - B.sum(axis=0)) / N <= 1e-7 * np.sqrt(squares / N)).all()
    np.testing.assert_allclose(result.squares, squares, rtol=5e-7)


def test_overflow_shows_in_the_squares():
    X = np.ones((N, D), np.float32)
    X[N // 2, 3] = 1e30
    squares = CpuBackend().scatter(Centred(as_source(X)), "int16").squares
    assert np.flatnonzero(~np.isfinite(squares)).tolist() == [3]


def test_columns_that_jump_in_size_at_different_rows_do_not_overflow():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 300)).astype(np.float32)
    for column in (0, 17, 33, 130, 255, 256, 299):
        X[rng.integers(6000) :, column] *= 1000
    result = CpuBackend(threads=2).scatter(Centred(as_source(X)), "int16")
    exact = X.T.astype(float) @ X
    norms = np.sqrt(exact.diagonal())
    assert (np.abs(result.matrix - exact) <= 5e-5 * np.outer(norms, norms)).all()
