import tracemalloc
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.exceptions import NotFittedError

from gpupca import PCA, BatchedPCA
from gpupca.backends.batched import cpu
from gpupca.variants.batched import fit
from tests import emulation
from tests.conftest import HAS_GPU
from tests.optional import da, given, st, torch
from tests.reference import assert_promise, assert_scores, cloud
from tests.test_inputs_device import cuda_tensor  # noqa: F401


@pytest.fixture(params=["numpy", "kernels", "cuda"])
def batched(request, monkeypatch):
    """Makes estimators that take each way of computing in turn."""
    name = "cuda" if request.param == "cuda" else "cpu"
    monkeypatch.setattr(cpu, "COMPILED_SECONDS", 0 if request.param == "kernels" else np.inf)
    with emulation.install() if name == "cuda" and not HAS_GPU else nullcontext():
        yield partial(BatchedPCA, backend=name)


def member(model, index):
    arrays = {name: value for name, value in vars(model).items() if isinstance(value, np.ndarray)}
    return SimpleNamespace(**vars(model) | {name: value[index] for name, value in arrays.items()})


def plain(members, n, d, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(members, n, d)) * np.geomspace(3, 0.3, d) @ rng.normal(size=(d, d)) + 1


def hard(n, d, seed=0):
    """Members that are plain, far from zero, steep, of low rank, tied, tiny, huge and spiked."""
    X = np.stack([cloud(n, np.geomspace(3, 0.3, d), seed=seed + i) for i in range(11)])
    X[1] += 1e4
    X[2] = cloud(n, np.geomspace(1, 1e-6, d), seed=seed)
    X[3] = cloud(n, np.geomspace(1, 1e-14, d), seed=seed)
    X[4, :, -1] = X[4, :, 0]
    X[5] = cloud(n, [1.0], d, seed=seed)
    X[6] = np.eye(d)[np.arange(n) % d]
    X[7] *= 1e-12
    X[8] *= 1e15
    X[9, 0] *= 1e5
    X[10] *= np.geomspace(1e-4, 1e4, d)
    return X


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize(
    ("n", "d", "k"), [(30, 3, 3), (150, 18, 18), (129, 32, 8), (12, 40, 5), (9, 21, 9), (5, 1, 1)]
)
def test_every_member_keeps_the_promise(batched, n, d, k, dtype):
    X = np.delete(hard(n, d), 6 if d == 1 else [], axis=0).astype(dtype)
    model = batched(k).fit(X)
    assert model.components_.dtype == dtype
    for index, rows in enumerate(X):
        assert_promise(member(model, index), rows)


def test_random_shapes_and_settings_keep_the_promise(batched):
    @given(st.integers(2, 70), st.integers(2, 14), st.sampled_from("fd"), st.booleans(), st.data())
    def check(n, d, dtype, scale, data):
        X = hard(n, d, data.draw(st.integers(0, 99))).astype(dtype)
        model = batched(data.draw(st.integers(1, min(n, d))), scale=scale).fit(X)
        for index, rows in enumerate(X):
            assert_promise(member(model, index), rows, scale=scale)

    check()


@pytest.mark.parametrize("shape", [(70, 5), (6, 11)])
@pytest.mark.parametrize(
    "settings", [{}, {"center": False}, {"scale": True, "whiten": True}], ids=str
)
def test_each_member_is_its_own_pca(batched, shape, settings):
    X = plain(5, *shape)
    X[2, :, 1] = 7.1
    weights = np.random.default_rng(0).random((5, shape[0])) * 3
    model = batched(3, **settings).fit(X, sample_weight=weights)
    scores = model.transform(X)
    for i, rows in enumerate(X):
        alone = PCA(3, **settings).fit(rows, sample_weight=weights[i])
        for name in vars(model):
            if isinstance(value := getattr(model, name), np.ndarray):
                np.testing.assert_allclose(value[i], getattr(alone, name), 1e-8, 1e-9, err_msg=name)
        np.testing.assert_allclose(scores[i], alone.transform(rows), atol=1e-8)
        rebuilt = alone.inverse_transform(scores[i])
        np.testing.assert_allclose(model.inverse_transform(scores)[i], rebuilt, atol=1e-8)


@pytest.mark.parametrize("shape", [(30, 3), (40, 24), (5, 600)])
def test_float32_scores_keep_their_digits_far_from_zero(batched, shape):
    X = (plain(3, *shape) + 1e5).astype(np.float32)
    model = batched().fit(X)
    scores = model.transform(X)
    for index, rows in enumerate(X):
        assert_scores(member(model, index), rows, scores[index])


def test_loadings_that_tie_take_their_sign_from_the_first(batched):
    components = batched(scale=True).fit(plain(40, 9, 2)).components_
    np.testing.assert_allclose(components[:, :, 0], 0.5**0.5)


@pytest.mark.parametrize("shape", [(140, 6), (8, 12)])
def test_padding_may_hold_anything(batched, shape):
    X, sizes = plain(4, *shape) + 1e6, [2, 3, shape[0] // 2, shape[0]]
    kept = np.arange(shape[0])[::-1] < np.array(sizes)[:, None]
    padded = np.where(kept[:, :, None], X, np.nan)
    model = batched(2).fit(padded, sample_weight=kept)
    for index in range(1, 4):
        assert_promise(member(model, index), X[index, kept[index]])
    assert model.explained_variance_[0, 1] == 0
    np.testing.assert_array_equal(np.isnan(model.transform(padded)).any(axis=2), ~kept)


@pytest.mark.parametrize("shape", [(20, 3), (3, 20)])
def test_a_constant_member_has_orthonormal_axes_and_no_variance(batched, shape):
    X = plain(3, *shape)
    X[1] = 0.1
    model = batched(scale=True, whiten=True).fit(X)
    assert not model.explained_variance_ratio_[1].any()
    assert not model.transform(X)[1].any()
    np.testing.assert_allclose(model.components_[1] @ model.components_[1].T, np.eye(3), atol=1e-12)


@pytest.mark.parametrize("dtype", "fd")
def test_whitening_holds_on_steep_and_null_directions(batched, dtype):
    X = np.stack([cloud(200, [1, 1e-2, 1e-4, 1e-6], seed=seed) for seed in range(6)]).astype(dtype)
    X[0, :, 3] = X[0, :, 0]
    variances = batched(whiten=True).fit_transform(X).var(axis=1, ddof=1, dtype=float)
    assert variances[0, 3] == 0
    np.testing.assert_allclose(variances.ravel()[np.arange(24) != 3], 1, atol=1e-3)


def test_only_members_in_doubt_are_refined(batched):
    X = np.stack([cloud(40, [3, 2, 1], seed=seed) for seed in range(30)])
    X[[4, 20]] = cloud(40, [1, 1e-3, 1e-6])
    assert batched().fit(X).plan_.reason.startswith("2 of 30 members")
    assert batched(1).fit(X).plan_.reason.startswith("0 of 30 members")


@pytest.mark.parametrize("count", [3, 4])
def test_flat_members_are_settled_without_an_svd(batched, count, monkeypatch):
    monkeypatch.setattr(np.linalg, "svd", None)
    monkeypatch.setattr("gpupca.backends.batched.cuda.CudaBatches.singular_pairs", None)
    X = np.stack([cloud(30, [1, 1, 1e-4, 1e-5], seed=seed) + 3 for seed in range(9)])
    model = batched(count).fit(X)
    monkeypatch.undo()
    assert model.plan_.reason.startswith("9 of 9")
    for index, rows in enumerate(X):
        assert_promise(member(model, index), rows)


def test_a_member_does_not_depend_on_the_others(batched):
    X = hard(40, 7)
    whole, part = batched().fit(X), batched().fit(X[:4:-1])
    np.testing.assert_array_equal(whole.explained_variance_[:4:-1], part.explained_variance_)


def test_chunks_and_threads_cover_every_member(batched, monkeypatch):
    X = plain(203, 10, 3)
    expected = batched().fit(X)
    monkeypatch.setattr(cpu, "CHUNK_CELLS", 400)
    monkeypatch.setattr(cpu, "THREAD_SECONDS", 1e-9)
    monkeypatch.setattr("gpupca.backends.cuda.device.BUFFER_BYTES", 1 << 16)
    model = batched().fit(X)
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-12)
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-11)
    X[177, 3, 2] = np.inf
    with pytest.raises(ValueError, match="infinity in member 177, at row 3 and column 2"):
        model.fit(X)
    with pytest.raises(ValueError, match="member 177"):
        model.transform(X)


def test_large_members_are_fitted_one_by_one(backend, monkeypatch):
    X, weights = plain(3, 50, 6), np.arange(50) < np.array([[30], [40], [50]])
    X[0, 45] = np.nan
    expected = BatchedPCA(2, scale=True).fit(X, sample_weight=weights)
    monkeypatch.setattr(fit, "LARGEST_ORDER", 5)
    model = BatchedPCA(2, scale=True, backend=backend).fit(X, sample_weight=weights)
    assert model.plan_.solver == "one by one"
    for name in ("components_", "explained_variance_ratio_", "singular_values_", "scale_", "mean_"):
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-9)
    with pytest.raises(ValueError, match=r"In member 0: .*NaN"):
        model.fit(X)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_rolling_windows_are_not_copied_whole(dtype):
    series = (100 * plain(1, 20_000, 4)[0]).astype(dtype)
    windows = sliding_window_view(series, 500, axis=0).swapaxes(1, 2)
    BatchedPCA(2).fit(windows[:2000])  # loads the kernels
    tracemalloc.start()
    model = BatchedPCA(2).fit(windows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < windows.size * 4 / 2
    assert_promise(member(model, 12_345), windows[12_345])


@pytest.mark.parametrize(
    "wrap",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        list,
        lambda X: X.astype(np.int64),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(object),
        lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        lambda X: da.from_array(X, chunks=(2, 7, 2)),
    ],
)
def test_any_layout_or_container_gives_the_same(batched, wrap):
    X = (10 * plain(5, 20, 3)).round()
    model, expected = batched().fit(wrap(X)), batched().fit(X)
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-12)
    np.testing.assert_allclose(model.transform(wrap(X)), expected.transform(X), atol=1e-10)


@pytest.mark.parametrize("name", ["float32", "bfloat16", "uint8"])
def test_tensors_give_tensors(name):
    X = torch.tensor(plain(5, 20, 3)).abs().to(getattr(torch, name))
    scores = BatchedPCA(2).fit_transform(X, sample_weight=torch.ones(20))
    assert scores.dtype == torch.float32
    np.testing.assert_allclose(scores, BatchedPCA(2).fit_transform(X.float().numpy()), atol=1e-6)


@pytest.mark.parametrize("name", ["float64", "bfloat16"])
def test_cuda_tensors_are_read_where_they_lie(cuda_tensor, name):  # noqa: F811
    X = torch.tensor(plain(5, 3, 20)).to(getattr(torch, name)).mT
    with nullcontext() if HAS_GPU else emulation.install():
        model = BatchedPCA(2).fit(cuda_tensor(X))
    assert model.plan_.backend == "cuda"
    expected = BatchedPCA(2).fit(X.double().numpy())
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-6)


def test_gradients_pass_through():
    X = torch.tensor(plain(2, 5, 3), requires_grad=True)
    model = BatchedPCA(2, scale=True, whiten=True).fit(X)
    assert torch.autograd.gradcheck(lambda x: model.inverse_transform(model.transform(x)), X)


@pytest.mark.parametrize("shape", [(30, 3), (40, 12), (6, 20)])
def test_launches_do_not_grow_with_the_members(shape):
    counts = []
    with emulation.install() as cupy:
        for repeats in (1, 1, 20):
            X = cupy.asarray(np.tile(hard(*shape), (repeats, 1, 1)))
            with emulation.counting() as counted:
                model = BatchedPCA().fit(X)
                scores = model.transform(X)
            counts.append((counted.launches, counted.synchronisations))
    assert counts[1] == counts[2]
    assert isinstance(scores, cupy.ndarray)
    assert isinstance(model.components_, np.ndarray)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X * [[[1]], [[1]], [[np.nan]]], "NaN in member 2"),
        (lambda X: X * [[[1]], [[1e200]], [[1]]], "member 1 are too large"),
        (lambda X: X * [[[1]], [[1e-200]], [[1]]], "member 1 are too small"),
        (lambda X: X.astype(int) + np.array([0, 0, 2**60])[:, None, None], "member 2, .*origin"),
        (lambda X: X[0], "Use PCA for one matrix"),
        (lambda X: X[None], "reshape"),
        (lambda X: X[:0], "at least one member"),
        (lambda X: X[:, :1], "1 sample"),
        (lambda X: X[:, :, :1], "n_components=2"),
        (lambda X: [X[0], X[1, :5]], "Pad them"),
        (lambda X: X + 1j, "Complex"),
        (lambda X: np.ma.masked_greater(X, 0), "masked"),
    ],
)
def test_bad_input_is_named_and_the_model_kept(batched, change, message):
    X = plain(3, 10, 4)
    model = batched(2).fit(X)
    before = model.components_
    with pytest.raises(ValueError, match=message):
        model.fit(change(X))
    assert model.components_ is before


def test_bad_weights_shapes_and_sizes_are_refused():
    X, model = plain(3, 10, 4), BatchedPCA(2)
    with pytest.raises(NotFittedError):
        model.transform(X)
    for weights, message in (
        (np.ones((3, 9)), r"expected shape \(3, 10\)"),
        (np.ones((3, 10)) * [[1], [-1], [1]], "row 0 of member 1 has -1"),
        (np.ones((3, 10)) * [[1], [1], [0]], "sums to 0 in member 2"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(X, sample_weight=weights)
    model.fit(X)
    for call, rows, message in (
        (model.transform, X[:2], "2 members"),
        (model.transform, X[:, :, :3], "3 features"),
        (model.inverse_transform, X, "2 components"),
    ):
        with pytest.raises(ValueError, match=message):
            call(rows)
    with pytest.raises(MemoryError, match="fewer members"):
        model.fit(np.broadcast_to(X[:1], (10**11, 10, 4)))
