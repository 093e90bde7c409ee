"""The kernel that centres and projects float32 rows from one read."""

import numpy as np
import pytest

from gpupca.backends.cuda import backend, self_check
from gpupca.backends.cuda.fused_scores import fused_scores
from tests.cuda.matrices import centred_pair, normal
from tests.cuda.test_passes import LAYOUTS


def assert_scores(cuda, data, B, count):
    axes = normal(B.shape[1], count, seed=2)
    out = cuda.xp.full((len(B), count), np.nan, np.float32)
    assert cuda.project(data, cuda.asarray(axes), out)
    sizes = np.outer(np.linalg.norm(B, axis=1), np.linalg.norm(axes, axis=0))
    assert (abs(out.get() - B @ axes) <= 1e-6 * sizes).all()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("layout", ["C", "Fortran"])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (33, 3, 2), (300, 36, 8), (68, 130, 65), (20, 8200, 9), (257, 64, 200)]
)
def test_any_shape(cuda, shape, layout, transposed):
    X = normal(*shape[:2][:: -1 if transposed else 1]) + np.float32(1e4)
    data, B = centred_pair(X, LAYOUTS[layout](cuda.asarray(X)), transposed=transposed)
    assert_scores(cuda, data, B, shape[2])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "float64"])
def test_any_type(cuda, dtype):
    assert_scores(cuda, *centred_pair((100 + 9 * normal(99, 40)).astype(dtype)), 5)


@pytest.mark.parametrize("columns", [5, 4100])
@pytest.mark.parametrize("bad", [np.nan, np.inf, 3e38])
def test_a_score_that_is_not_finite_is_reported(cuda, bad, columns):
    X = normal(70, columns)
    X[69, [0, -1]] = bad
    data, axes = centred_pair(X, plain=True)[0], cuda.xp.ones((columns, 3), np.float32)
    assert not cuda.project(data, axes, np.empty((70, 3), np.float32))


def test_it_passes_its_self_check(cuda):
    assert self_check.fuses_scores(cuda.device) == (cuda.device.capability >= 80)


@pytest.mark.parametrize("fault", ["too old", "three digits"])
def test_cublas_takes_over_where_it_cannot_run(unchecked, monkeypatch, fault):
    def rough(device, data, axes, out):
        return fused_scores(device, data, axes * np.float32(1.001), out)

    monkeypatch.setattr(backend, "fused_scores", rough)
    if fault == "too old":
        monkeypatch.setattr(unchecked.device, "capability", 75)
    else:
        monkeypatch.setattr(self_check, "fused_scores", rough)
    assert_scores(unchecked, *centred_pair(normal(100, 20)), 4)
