"""Data that is already on a CUDA device, real or emulated."""

import importlib

import numpy as np
import pytest
from scipy import sparse

from gpupca import PCA
from gpupca.backends.cuda import CudaBackend
from gpupca.sources import as_source, device_sparse
from gpupca.sources.views import RowSubset
from tests.conftest import HAS_GPU
from tests.containers import counts, needs_torch, with_duplicates
from tests.reference import assert_promise, assert_scores

pytestmark = [
    pytest.mark.parametrize("backend", ["cuda"], indirect=True),
    pytest.mark.filterwarnings("ignore:.*[Ss]parse"),
]


@pytest.fixture
def cupy(backend, monkeypatch):
    monkeypatch.setattr(device_sparse, "CHUNK_VALUES", 200)
    monkeypatch.setattr(device_sparse, "SCAN_VALUES", 300)
    importlib.import_module("cupyx.scipy.sparse")
    return importlib.import_module("cupy")


def on_device(X, layout):
    if layout == "dense":
        return importlib.import_module("cupy").asarray(X)
    matrix = with_duplicates(sparse.csr_matrix(X)).asformat(layout)
    return getattr(importlib.import_module("cupyx.scipy.sparse"), f"{layout}_matrix")(matrix)


@pytest.fixture
def cuda_tensor(monkeypatch):
    """Without a GPU, host tensors claim to be on one, and the emulation takes their word."""
    torch = needs_torch()
    if HAS_GPU:
        if not torch.cuda.is_available():
            pytest.skip("this build of torch has no CUDA")
        return torch.Tensor.cuda

    def claim(tensor):
        for name, value in {
            "is_cuda": True,
            "device": torch.device("cuda:0"),
            "__dlpack_device__": lambda _: (2, 0),
            "__dlpack__": lambda self, **_: torch.to_dlpack(self),
        }.items():
            monkeypatch.setattr(torch.Tensor, name, value)
        return tensor

    return claim


@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("shape", [(120, 14), (18, 80)], ids=["tall", "wide"])
@pytest.mark.parametrize("layout", ["dense", "csr", "csc", "coo"])
def test_cupy(cupy, layout, shape, solver):
    X = counts(*shape)
    given = on_device(X, layout)
    stored = given.data.get() if layout != "dense" else given.get()
    model = PCA(3, scale=True, svd_solver=solver)
    scores = model.fit_transform(given)
    assert model.plan_.backend == "cuda"
    assert isinstance(scores, cupy.ndarray)
    assert_promise(model, X, scale=True)
    assert_scores(model, X, scores.get())
    np.testing.assert_array_equal(given.data.get() if layout != "dense" else given.get(), stored)


@pytest.mark.parametrize("layout", ["dense", "csr", "csc", "coo"])
def test_row_subsets(cupy, layout):
    X, picked = counts(120, 14), np.random.default_rng(0).integers(0, 120, 50)
    X[20:40] = 0
    subset = RowSubset(as_source(on_device(X, layout)), picked)
    for transposed, want in [(False, X[picked]), (True, X[picked].T)]:
        chunks = [CudaBackend().to_host(chunk) for _, chunk in subset.chunks(9, transposed)]
        np.testing.assert_array_equal(np.concatenate(chunks), want)


def test_weights_on_the_device(cupy):
    X, weights = counts(120, 14), np.arange(120) % 3
    model = PCA(3).fit(cupy.asarray(X), sample_weight=cupy.asarray(weights))
    assert_promise(model, X.repeat(weights, axis=0))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn", "float32", "int8"])
def test_dense_tensors(cupy, cuda_tensor, dtype):
    torch, X = needs_torch(), counts(120, 14).astype("f4")
    given = cuda_tensor(torch.tensor(X, requires_grad=True).to(getattr(torch, dtype)))
    model = PCA(3, center=False).fit(given)
    assert model.plan_.backend == "cuda"
    assert_promise(model, X, center=False)
    assert_scores(model, X, model.transform(given, out=cupy.empty((120, 3), "f4")).get())
    picked = np.arange(120)[::-3]
    assert_promise(PCA(3).fit(RowSubset(as_source(given), picked)), X[picked])


@pytest.mark.parametrize("layout", ["sparse_csr", "sparse_csc", "sparse_coo"])
def test_sparse_tensors(cupy, cuda_tensor, layout):
    torch, X = needs_torch(), counts(120, 14).astype("f4")
    given = cuda_tensor(torch.tensor(X).bfloat16().to_sparse(layout=getattr(torch, layout)))
    model = PCA(3).fit(given)
    assert model.plan_.backend == "cuda"
    assert_promise(model, X)


def test_scores_follow_the_callers_stream(cupy, cuda_tensor):
    if not HAS_GPU:
        pytest.skip("needs a GPU")
    torch, X = needs_torch(), counts(100_000, 32).astype("f4")
    given = cuda_tensor(torch.zeros(X.shape))
    values, busy = cuda_tensor(torch.tensor(X)), cuda_tensor(torch.eye(4096))
    torch.cuda.synchronize()
    model = PCA(3)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(20):
            busy = busy @ busy
        scores = model.fit_transform(given.copy_(values))
    assert scores.device == given.device
    assert_promise(model, X)
    assert_scores(model, X, scores.cpu().numpy())


class Foreign:
    """What JAX and its like offer: a shape, a type, slices and DLPack."""

    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __getitem__(self, where):
        return Foreign(self.array[where])


def test_other_libraries_give_numpy(cupy):
    X, model = counts(120, 14), PCA(3)
    scores = model.fit_transform(Foreign(cupy.asarray(X)))
    assert_promise(model, X)
    assert_scores(model, X, scores)


def test_integers_that_float64_would_round_are_refused(cupy, cuda_tensor):
    X = counts(60, 12).astype(np.int64)
    X[5, 2] = 2**53 + 1
    tensor = needs_torch().tensor(X)
    for given in (cupy.asarray(X), cuda_tensor(tensor), cuda_tensor(tensor.to_sparse_csr())):
        with pytest.raises(ValueError, match="Subtract an origin"):
            PCA(2).fit(given)
