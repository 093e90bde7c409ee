"""Small calls skip the passes, and keep the same promise."""

import numpy as np
import pytest
import scipy.sparse

from gpupca import PCA
from gpupca.backends.cpu import CpuBackend
from tests.reference import assert_scores, cloud


@pytest.fixture
def no_passes(monkeypatch):
    def forbid():
        for name in ("project", "reconstruct"):
            monkeypatch.setattr(CpuBackend, name, lambda *_, **__: pytest.fail("a pass was made"))

    return forbid


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("rows", [3, 300])
@pytest.mark.parametrize(("dtype", "shift"), [("f4", 0), ("f4", 1e5), ("f8", 1e9), ("u1", 128)])
def test_dense_rows(dtype, shift, rows, scale, no_passes):
    X = (cloud(300, np.geomspace(30, 3, 100)) + shift).astype(dtype)
    model = PCA(5, scale=scale, backend="cpu").fit(X)
    X[0] = model.mean_  # as near to the mean as the type allows
    no_passes()
    scores = model.transform(X[:rows])
    assert_scores(model, X[:rows], scores)
    want = scores.astype(float) @ (model.components_ * (model.scale_ if scale else 1)) + model.mean_
    error = np.abs(model.inverse_transform(scores) - want).max()
    assert error <= 8 * np.finfo(scores.dtype).eps * np.abs(want).max()


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_rows(layout, no_passes):
    X = scipy.sparse.coo_array(np.maximum(cloud(200, np.ones(50)) - 1, 0)).asformat(layout)
    model = PCA(4, scale=True, backend="cpu").fit(X)
    no_passes()
    assert_scores(model, X.toarray(), model.transform(X))


def test_sparse_rows_far_from_zero_are_centred_first():
    X = cloud(200, np.geomspace(3, 1, 10)) + 1e8
    model = PCA(4).fit(X)
    assert_scores(model, X, model.transform(scipy.sparse.csr_array(X)))
