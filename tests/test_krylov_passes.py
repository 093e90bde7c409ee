"""Krylov over the data: its arithmetics in turn, open counts, and how often it waits."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cuda import CudaBackend
from gpupca.linalg.krylov import block_krylov
from gpupca.linalg.promise import SINGLE
from gpupca.pca.iterative import solve_by_krylov
from gpupca.pca.job import Job
from gpupca.sources import as_source
from tests import emulation
from tests.reference import cloud, standardised


class RoundingBackend(CpuBackend):
    """Offers products of a float16 copy, with a bias as from tensor cores that truncate."""

    def rounded_normal_product(self, data, squares):
        rows = self.fold(data, lambda block, _: [block.copy()], np.dtype(float), combine=joined)
        rows = np.concatenate(rows).astype(np.float16).astype(float)

        def half(values):
            return values.astype(np.float16).astype(float)

        return lambda vectors: 0.9997 * rows.T @ half(rows @ half(vectors))


def joined(total, part):
    return (total or []) + part


def solve(backend, X, selection, arithmetic, **options):
    job = Job(backend, as_source(X), selection, True, False, None, 0, SINGLE)
    with backend.activate():
        return solve_by_krylov(job, 16, arithmetic=arithmetic, **options), job


def assert_pairs(found, X):
    rows = standardised(X)
    want = np.linalg.svd(rows, compute_uv=False)[: len(found.variances)] ** 2
    np.testing.assert_allclose(found.variances, want, rtol=1e-4, atol=1e-14 * want[0])
    images = (found.components @ rows.T) @ rows
    residuals = np.linalg.norm(images - want[:, None] * found.components, axis=1)
    assert (residuals <= 1e-3 * want + 1e-5 * want[0]).all()


@pytest.mark.parametrize("shape", [(900, 300), (300, 900)])
def test_one_float32_pass_confirms_16_bit_steps(shape, monkeypatch):
    X = cloud(shape[0], np.arange(1, 301) ** -0.5, shape[1]).astype(np.float32)
    backend, exact = RoundingBackend(), []
    product = backend.normal_product
    monkeypatch.setattr(
        backend, "normal_product", lambda *args, **kw: exact.append(1) or product(*args, **kw)
    )
    found, job = solve(backend, X, 10, "float16")
    assert_pairs(found, X)
    assert (job.arithmetic, len(exact)) == ("float16, then float32", 1)


@pytest.mark.parametrize(
    ("spread", "arithmetics"),
    [
        (np.geomspace(1, 1e-60, 300), "float16, then float32, then float64"),
        (np.r_[1, 0.5, 0.2, np.zeros(297)], "float16, then float32, then float64"),
        (np.ones(300), "float16, then float32"),
    ],
    ids=["steep", "rank 3", "flat"],
)
def test_precision_rises_as_far_as_the_spectrum_needs(spread, arithmetics):
    X = cloud(700, spread).astype(np.float32)
    found, job = solve(RoundingBackend(), X, 10, "float16")
    assert_pairs(found, X)
    assert job.arithmetic == arithmetics
    assert job.passes < 60


def test_a_tie_that_16_bits_blur():
    rng = np.random.default_rng(0)
    left = np.linalg.qr(standardised(rng.normal(size=(500, 400))))[0]
    right = np.linalg.qr(rng.normal(size=(400, 400)))[0]
    X = (left * np.sqrt(np.r_[1.0004, np.ones(299), np.linspace(0.5, 0, 100)])) @ right
    X = (20 * X).astype(np.float32)
    assert_pairs(solve(RoundingBackend(), X, 2, "float16")[0], X)


def test_a_value_that_float32_cannot_see_is_searched_for_afresh():
    squares = np.r_[1, 3e-13, np.zeros(19_998)]
    half = scipy.sparse.diags_array(np.sqrt(squares).astype(np.float32))
    found, _ = solve(CpuBackend(), scipy.sparse.vstack([half, -half]).tocsr(), 2, "float32")
    np.testing.assert_allclose(found.variances[1] / found.variances[0], 3e-13, atol=1e-14)


def test_the_planned_arithmetic_is_the_first_to_run():
    X = cloud(600, np.arange(1, 301) ** -0.5).astype(np.float32)
    assert solve(RoundingBackend(), X, 4, "float32")[1].arithmetic == "float32"
    assert solve(RoundingBackend(), X, 4, "float64")[1].arithmetic == "float64"
    assert solve(CpuBackend(), X, 4, "float16")[1].arithmetic == "float32"


def test_a_device_with_slow_float64_finishes_in_split_products():
    X = cloud(700, np.geomspace(1, 1e-37, 300)).astype(np.float32)
    with emulation.install(emulation.RTX_4090):
        found, job = solve(CudaBackend(), X, 16, "float16")
    assert_pairs(found, X)
    assert job.arithmetic == "float16, then float32, then split"


def test_a_fraction_out_of_reach_is_seen_from_the_first_search():
    X = np.random.default_rng(0).standard_normal((900, 600), dtype=np.float32)
    found, job = solve(CpuBackend(), X, 0.9, "float32", most=128)
    first = solve(CpuBackend(), X, 32, "float32")[1]
    assert found is None
    assert job.passes == first.passes


def test_a_step_waits_for_the_device_twice():
    def run(promise):
        with emulation.counting() as counts:
            pairs = block_krylov(backend, lambda V: values * V, 2000, 8, promise)
        return pairs.steps, counts.synchronisations

    with emulation.install():
        backend = CudaBackend()
        with backend.activate():
            values = backend.asarray(np.arange(1.0, 2001)[:, None] ** -0.3)
            few, many = run(SINGLE), run(replace(SINGLE, residual_rtol=1e-9, residual_atol=0))
    assert many[0] > few[0]
    assert many[1] - few[1] == 2 * (many[0] - few[0])
    assert few[1] <= 2 * few[0] + 3
