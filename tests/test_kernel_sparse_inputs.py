"""KernelPCA and SparsePCA on each kind of container."""

import importlib

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from gpupca import KernelPCA, SparsePCA
from tests.containers import CONTAINERS, counts
from tests.optional import da, dask

MODELS = {
    "linear": KernelPCA(2, fit_inverse_transform=True),
    "exact": KernelPCA(2, kernel="rbf", gamma=0.01, fit_inverse_transform=True),
    "nystrom": KernelPCA(2, kernel="cosine", n_landmarks=30, fit_inverse_transform=True),
    "sparse": SparsePCA(2, n_nonzero=3),
}
KINDS = ["coo shuffled", "memmap", "torch bfloat16", "torch csr", "h5py chunks", "polars mixed"]

pytestmark = [
    pytest.mark.parametrize("name", MODELS),
    pytest.mark.filterwarnings("ignore:.*[Ss]parse"),
]


def assert_same_as_numpy(name, backend, X, given, to_numpy):
    reference = clone(MODELS[name]).set_params(backend="cpu")
    want = reference.fit_transform(X)
    model = clone(MODELS[name]).set_params(backend=backend)
    for scores in (model.fit_transform(given), model.transform(given)):
        np.testing.assert_allclose(to_numpy(scores), want, atol=1e-3)
    rebuilt = to_numpy(model.inverse_transform(scores))
    np.testing.assert_allclose(rebuilt, reference.inverse_transform(want), atol=1e-2)


@pytest.mark.parametrize("kind", KINDS)
def test_host_containers(backend, name, kind, tmp_path):
    X = counts(60, 12)
    assert_same_as_numpy(name, backend, X, CONTAINERS[kind](X, tmp_path), np.asarray)


def test_dask_arrays(name):
    X = counts(60, 12)
    given = da.from_array(X, chunks=(25, 12))
    assert_same_as_numpy(name, "cpu", X, given, lambda result: result.compute())


def test_dask_results_are_lazy(name):
    unreadable = da.from_delayed(dask.delayed(pytest.fail)("computed"), (9, 12), float)
    model = clone(MODELS[name]).fit(counts(60, 12))
    assert model.inverse_transform(model.transform(unreadable)).shape == (9, 12)


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("layout", ["dense", "csr", "thin"])
def test_device_data_gives_device_results(backend, name, layout):
    X = counts(60, 12)
    if layout == "thin":
        X = np.hstack([X, np.zeros((60, 600))])
    if layout == "dense":
        given = importlib.import_module("cupy").asarray(X.astype(np.float16))
    else:
        given = importlib.import_module("cupyx.scipy.sparse").csr_matrix(sparse.csr_matrix(X))
    assert_same_as_numpy(name, "auto", X, given, lambda result: result.get())
