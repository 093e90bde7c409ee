"""The kernel that forms a narrow float16 scatter from one read."""

import numpy as np
import pytest

from gpupca.backends.cuda import backend, self_check
from gpupca.backends.cuda.fused_scatter import fused_scatter
from tests.cuda.matrices import assert_within_rounding, centred_pair, normal


@pytest.fixture
def few_groups(cuda, monkeypatch):
    """Each block of threads then takes several batches."""
    if cuda.device.capability < self_check.OLDEST_FUSING:
        pytest.skip("needs compute capability 8.0")
    monkeypatch.setattr(cuda.device, "multiprocessors", 1)
    return self_check.tensor_core_truncation(cuda.device)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("columns", [3, 16, 17, 32, 44, 64, 67, 96, 100, 127, 128])
def test_each_count_of_tiles(cuda, few_groups, columns, order):
    X = normal(4501, columns) @ normal(columns, columns, seed=1) + 3
    data, B = centred_pair(X, cuda.asarray(np.asarray(X, order=order)), plain=columns % 2 == 0)
    scatter = fused_scatter(cuda.device, data, few_groups)
    assert_within_rounding(cuda, scatter, B)
    roots = np.ones(len(B)) if data.root_weights is None else data.root_weights
    np.testing.assert_allclose(scatter.sums, roots @ B, atol=1e-6 * abs(B).sum(axis=0).max())


def test_a_batch_that_is_done_again_counts_once(cuda, few_groups):
    X = (normal(9000, 24) * 10 ** (np.arange(9000)[:, None] / 700)).astype(np.float32)
    data, B = centred_pair(X, plain=True)
    assert_within_rounding(cuda, fused_scatter(cuda.device, data, few_groups), B)


def test_it_passes_its_self_check(cuda, few_groups):
    assert self_check.fuses_scatter(cuda.device, few_groups)


@pytest.mark.parametrize("fault", ["too old", "wrong sums"])
def test_cublas_takes_over_where_it_cannot_run(unchecked, monkeypatch, fault):
    def wrong(*arguments):
        scatter = fused_scatter(*arguments)
        scatter.matrix[0] *= 2
        return scatter

    monkeypatch.setattr(backend, "fused_scatter", wrong)
    if fault == "too old":
        monkeypatch.setattr(unchecked.device, "capability", 75)
    else:
        monkeypatch.setattr(self_check, "fused_scatter", wrong)
    data, B = centred_pair(normal(3000, 20))
    assert_within_rounding(unchecked, unchecked.scatter(data, "float16"), B)
