"""The mergeable moments, against sums formed directly."""

import numpy as np
import pytest

from gpupca.backends.cpu import CpuBackend
from gpupca.pca.streaming.moments import moments_of
from gpupca.sources import as_source
from tests.reference import cloud, standardised

CPU = CpuBackend()


def of(X, **options):
    return moments_of(CPU, as_source(X), **options)


@pytest.mark.parametrize("cut", [1, 100, 700])
def test_merged_parts_give_the_moments_of_the_whole(cut):
    X = cloud(1500, np.geomspace(3, 1, 9)) + 1e7
    weights = np.random.default_rng(0).uniform(0, 3, len(X))
    moments = of(X[:cut], weights=weights[:cut]).merge(of(X[cut:], weights=weights[cut:]))
    rows = standardised(X, weights=weights) * np.sqrt(weights.sum() - 1)
    factor = moments.factor(CPU)
    assert moments.weight == pytest.approx(weights.sum())
    np.testing.assert_allclose(moments.mean, np.average(X, axis=0, weights=weights), rtol=1e-14)
    np.testing.assert_allclose(moments.scatter(CPU), rows.T @ rows, atol=1e-9)
    np.testing.assert_allclose(factor.T @ factor, rows.T @ rows, atol=1e-9)


def test_only_a_batch_too_steep_for_its_tolerances_is_kept_as_a_factor():
    steep = cloud(2000, np.logspace(0, -8, 10))
    assert of(steep).matrix is None
    assert of(steep.astype("float32")).matrix is None
    assert not of(cloud(2000, np.logspace(0, -3, 10)).astype("float32")).rows
    assert not of(cloud(2000, np.ones(10)) * np.logspace(0, -8, 10)).rows  # graded, not steep


def test_wide_rows_are_never_squared():
    assert of(cloud(300, np.ones(5), d=400)).matrix is None


def test_a_first_chunk_far_from_the_mean_costs_no_digits():
    X = cloud(3000, np.ones(4))
    X[0] += 1e6
    singular = np.linalg.svd(of(X).factor(CPU), compute_uv=False) / np.sqrt(len(X) - 1)
    np.testing.assert_allclose(singular, np.linalg.svdvals(standardised(X)), rtol=1e-9)
