"""Models where they are served: as arrays, in torch, through ONNX and in faiss."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import gpupca
from gpupca import PCA
from tests.optional import dd, pd, torch
from tests.reference import cloud

X = (cloud(400, np.geomspace(3, 0.3, 8)) + 2).astype(np.float32)
X[:, 4] = 0
LINEAR = {
    "plain": PCA(3),
    "truncated svd": gpupca.TruncatedSVD(3),
    "whitened with a null direction": PCA(scale=True, whiten=True),
    "stream": gpupca.IncrementalPCA(3, scale=True),
    "sparse": gpupca.SparsePCA(3, alpha=0.5),
    "trimmed": gpupca.TrimmedPCA(3),
    "rotated": gpupca.RotatedPCA(3, "promax", scale=True),
    "probabilistic": gpupca.ProbabilisticPCA(3),
}


@pytest.fixture(params=LINEAR, scope="module")
def model(request):
    return LINEAR[request.param].fit(X)


def test_matrix_and_bias(model):
    matrix, bias = model.to_affine()
    assert matrix.dtype == bias.dtype == np.float32
    np.testing.assert_allclose(X @ matrix + bias, model.transform(X), atol=2e-5)
    matrix[:] = 0
    assert model.components_.any()


def test_torch_module_and_transform_pass_the_same_gradient(model):
    weights = np.arange(1.0, model.n_components_ + 1, dtype=np.float32)
    steps = np.eye(8, dtype=np.float32)
    slope = (model.transform(X[:1] + steps) - model.transform(X[:1])) @ weights
    for function in (model.transform, model.to_torch()):
        rows = torch.tensor(X[:5], requires_grad=True)
        scores = function(rows)
        np.testing.assert_allclose(scores.detach(), model.transform(X[:5]), atol=2e-5)
        (scores @ torch.tensor(weights)).sum().backward()
        np.testing.assert_allclose(rows.grad, np.tile(slope, (5, 1)), atol=1e-3)


def test_gradients_through_a_round_trip_and_fit_transform():
    model, rows = PCA(3, whiten=True).fit(X.astype(float)), torch.tensor(X[:4], dtype=torch.float64)
    rows.requires_grad_()
    assert torch.autograd.gradcheck(lambda x: model.inverse_transform(model.transform(x)), rows)
    fresh = PCA(2)
    fresh.fit_transform(rows)[:, 0].sum().backward()
    np.testing.assert_allclose(rows.grad[0], fresh.components_[0])
    with torch.no_grad():
        assert not model.transform(rows).requires_grad


def test_a_linear_kernel_passes_the_gradient_of_its_axes():
    model, rows = gpupca.KernelPCA(2).fit(X), torch.tensor(X[:5], requires_grad=True)
    model.transform(rows)[:, 0].sum().backward()
    axis = (X - X.mean(axis=0)).T @ model.eigenvectors_[:, 0] / np.sqrt(model.eigenvalues_[0])
    np.testing.assert_allclose(rows.grad, np.tile(axis, (5, 1)), atol=1e-5)


def test_a_result_that_is_not_linear_refuses_a_backward_pass():
    rows = torch.tensor(X[:5], requires_grad=True)
    for method in (PCA(2).fit(X).score_samples, gpupca.KernelPCA(2, kernel="rbf").fit(X).transform):
        with pytest.raises(RuntimeError, match="passes no gradient"):
            method(rows).sum().backward()


def test_missing_cells_get_no_gradient():
    model, gappy = PCA(2, center=False, missing="mean").fit(X), X[:3].copy()
    gappy[1, 2] = np.nan
    np.testing.assert_allclose(model.to_sklearn().transform(gappy), model.transform(gappy), 1e-5)
    for function in (model.transform, model.to_torch()):
        rows = torch.tensor(gappy, requires_grad=True)
        scores = function(rows)
        scores[:, 0].sum().backward()
        np.testing.assert_allclose(scores.detach(), model.transform(gappy), atol=1e-5)
        np.testing.assert_allclose(rows.grad, model.components_[0] * ~np.isnan(gappy), atol=1e-6)


def test_the_module_keeps_its_digits_and_needs_only_torch(tmp_path):
    far = X + np.float32(1e5)
    model = PCA(3).fit(far)
    want = (far - model.mean_) @ model.components_.T
    np.testing.assert_allclose(model.to_torch()(torch.tensor(far)[None])[0], want, atol=1e-5)
    torch.save(model.to_torch(), tmp_path / "module.pt")
    script = (
        "import sys, torch; sys.modules['gpupca'] = None;"
        "print(torch.load(sys.argv[1], weights_only=False)(torch.zeros(8))[0].item())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "module.pt"])
    assert float(printed) == pytest.approx(-model.mean_ @ model.components_[0], rel=1e-5)


def test_scores_go_to_a_tensor(backend):
    model, out = PCA(3, backend=backend), torch.empty(400, 3)
    assert model.fit_transform(X, out=out) is out
    np.testing.assert_allclose(out, (X - model.mean_) @ model.components_.T, atol=1e-4)
    rows = torch.tensor(X, requires_grad=True)
    model.transform(rows, out=torch.empty(400, 3))[:, 0].sum().backward()
    np.testing.assert_allclose(rows.grad[0], model.components_[0])
    with pytest.raises(ValueError, match="overlaps"):
        model.transform(rows.detach(), out=rows.detach()[:, :3])
    with pytest.raises(ValueError, match="float array"):
        model.transform(X, out=out.bfloat16())


def test_through_onnx():
    import onnxruntime
    import skl2onnx

    model = PCA(scale=True, whiten=True).fit(X)
    graph = skl2onnx.to_onnx(model.to_sklearn(), X[:1]).SerializeToString()
    (scores,) = onnxruntime.InferenceSession(graph).run(None, {"X": X})
    np.testing.assert_allclose(scores, model.transform(X), atol=1e-4)


def test_into_faiss():
    import faiss

    model = PCA(scale=True, whiten=True).fit(X)
    matrix, bias = model.to_affine()
    projection = faiss.LinearTransform(*matrix.shape, True)
    faiss.copy_array_to_vector(matrix.T.ravel(), projection.A)
    faiss.copy_array_to_vector(bias, projection.b)
    projection.is_trained = True
    np.testing.assert_allclose(projection.apply(X), model.transform(X), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("PCA", {"whiten": True}), ("IncrementalPCA", {}), ("SparsePCA", {}), ("TrimmedPCA", {})],
)
def test_a_model_rebuilt_from_its_arrays(name, settings):
    old, new = getattr(gpupca, name)(3, **settings).fit(X), getattr(gpupca, name)(3, **settings)
    assert {"components_", "explained_variance_"} <= set(dir(old))
    new.components_ = old.components_
    with pytest.raises(NotFittedError):
        new.transform(X)
    new.mean_, new.explained_variance_ = old.mean_.tolist(), old.explained_variance_
    np.testing.assert_array_equal(new.transform(X), old.transform(X))
    np.testing.assert_array_equal(new.inverse_transform(X[:, :3]), old.inverse_transform(X[:, :3]))


def test_a_rebuilt_model_says_what_it_lacks():
    old, new = PCA(3).fit(X), gpupca.IncrementalPCA(3)
    new.components_, new.mean_, new.explained_variance_ = old.components_, old.mean_[:1], [3, 2, 1]
    with pytest.raises(ValueError, match="mean_ has shape"):
        new.transform(X)
    new.mean_ = old.mean_
    with pytest.raises(ValueError, match="noise_variance_"):
        new.score(X)
    with pytest.raises(ValueError, match="too little to go on"):
        new.partial_fit(X)


def test_scores_of_a_dask_frame_keep_its_index_in_any_order():
    frame = pd.DataFrame(X, columns=list("abcdefgh"), index=range(100, 500))
    model = PCA(2).set_output(transform="pandas").fit(frame)
    lazy = dd.from_pandas(frame, npartitions=3)
    for data in (lazy, lazy.map_partitions(lambda part: part.sample(frac=1)), lazy.shuffle("a")):
        scores = model.transform(data).sort_index()
        pd.testing.assert_frame_equal(scores, model.transform(frame), atol=1e-5)


def test_a_rebuilt_model_follows_arrays_that_are_assigned_after_use():
    rows, rebuilt = cloud(200, np.geomspace(5, 0.2, 8)), PCA(whiten=True)
    for count in (2, 4):
        fitted = PCA(count, whiten=True).fit(rows * count)
        for name in ("components_", "mean_", "explained_variance_"):
            setattr(rebuilt, name, getattr(fitted, name))
        np.testing.assert_allclose(rebuilt.transform(rows), fitted.transform(rows))
    rebuilt.noise_variance_ = fitted.noise_variance_
    assert rebuilt.score(rows) == pytest.approx(fitted.score(rows))
    np.testing.assert_allclose(rebuilt.fit_transform(rows).var(axis=0, ddof=1), 1)
    assert rebuilt.n_samples_ == len(rows)


def test_an_uncentred_model_does_not_take_zeros_for_the_means_it_lacks():
    rebuilt = PCA(center=False, missing="mean")
    rebuilt.components_, rebuilt.mean_ = np.eye(2), np.zeros(2)
    with pytest.raises(ValueError, match="center=False"):
        rebuilt.transform([[1, np.nan]])


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("layout", ["to_sparse", "to_sparse_csr"])
def test_a_sparse_tensor_with_missing_cells_gets_its_gradient(layout):
    model = PCA(1, missing="mean").fit([[0, 0], [3, 4], [6, 8]])
    rows = torch.tensor([[1.0, np.nan], [2.0, 3.0]])
    tensor = getattr(rows, layout)().requires_grad_()
    model.transform(tensor).sum().backward()
    np.testing.assert_allclose(tensor.grad.to_dense(), [[0.6, 0], [0.6, 0.8]], rtol=1e-6)


def test_scores_never_overwrite_a_shard():
    rows = cloud(20, [3, 2, 1])
    with pytest.raises(ValueError, match="overlaps"):
        PCA().fit(rows).transform([rows[10:], rows[:10]], out=rows)


@pytest.mark.parametrize("name", ["PCA", "IncrementalPCA", "RotatedPCA"])
def test_divisors_that_name_the_columns_in_another_order_are_refused(name):
    frame = pd.DataFrame(cloud(20, [3, 2, 1]), columns=["c", "a", "b"])
    model = getattr(gpupca, name)(2, scale=frame.std().sort_index())
    with pytest.raises(ValueError, match="another order"):
        model.fit(frame)
    np.testing.assert_array_equal(
        model.set_params(scale=frame.std()).fit(frame).scale_, frame.std()
    )
