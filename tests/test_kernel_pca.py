import pickle
import threading
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
import sklearn.decomposition
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.utils.estimator_checks import check_estimator

from gpupca import KernelPCA
from gpupca.backends.base import Backend, Hardware
from gpupca.backends.cpu import CpuBackend
from gpupca.variants.kernel import inverse
from gpupca.variants.kernel.plan import kernel_route
from tests.optional import given, settings, st
from tests.reference import cloud

KERNELS = {
    "linear": {},
    "poly": {"gamma": 0.1, "degree": 3, "coef0": 0.5},
    "rbf": {"gamma": 0.05},
    "sigmoid": {"gamma": 0.01, "coef0": 0.1},
    "cosine": {},
}


def rows(n, d=6, seed=0):
    return cloud(n, np.geomspace(3, 0.5, d), seed=seed) + 0.5


def centre(K):
    K = K - K.mean(0)
    return K - K.mean(1, keepdims=True)


def spectrum(K, count):
    return np.linalg.eigvalsh(centre(K))[::-1][:count]


def assert_same_scores(got, want, tolerance):
    signs = np.sign((got * want).sum(0))
    np.testing.assert_allclose(got * signs, want, rtol=0, atol=tolerance * np.abs(want).max())


@pytest.fixture
def small_tiles(monkeypatch):
    for kind in (Backend, CpuBackend):
        monkeypatch.setattr(kind, "tile_side", 64)


def limit_memory(monkeypatch, size):
    hardware = CpuBackend.hardware
    monkeypatch.setattr(CpuBackend, "hardware", lambda b: replace(hardware(b), free_bytes=size))


@pytest.mark.parametrize("solver", ["dense", "arpack"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_matches_scikit_learn(backend, small_tiles, kernel, solver):
    X, new = rows(150), rows(70, seed=1)
    options = {"kernel": kernel, "fit_inverse_transform": True, **KERNELS[kernel]}
    want = sklearn.decomposition.KernelPCA(4, eigen_solver="dense", **options).fit(X)
    got = KernelPCA(4, eigen_solver=solver, backend=backend, **options)
    scores = got.fit_transform(X)
    np.testing.assert_allclose(got.eigenvalues_, want.eigenvalues_, rtol=1e-10)
    np.testing.assert_allclose(got.eigenvectors_, want.eigenvectors_, atol=1e-7)
    np.testing.assert_allclose(got.transform(X), scores, atol=1e-12 * np.abs(scores).max())
    assert_same_scores(got.transform(new), want.transform(new), 1e-7)
    K = pairwise_kernels(scores, metric=kernel, **KERNELS[kernel])
    rebuilt = X.mean(0) + centre(K) @ np.linalg.solve(centre(K) + np.eye(150), X - X.mean(0))
    np.testing.assert_allclose(got.inverse_transform(scores), rebuilt, atol=1e-7)
    assert got.plan_.backend == backend


@settings(max_examples=25)
@given(
    n=st.integers(2, 260),
    d=st.integers(1, 9),
    count=st.integers(1, 12),
    kernel=st.sampled_from(["linear", "poly", "rbf", "cosine"]),
    gamma=st.sampled_from([1e-4, 0.1, 30.0]),
    solver=st.sampled_from(["auto", "arpack"]),
    repeated=st.booleans(),
)
def test_any_shape_gives_eigenpairs(n, d, count, kernel, gamma, solver, repeated):
    X = rows(n, d, seed=n)[np.arange(n) % (5 if repeated else n)]
    K = centre(pairwise_kernels(X, metric=kernel, gamma=gamma, filter_params=True))
    model = KernelPCA(count, kernel=kernel, gamma=gamma, eigen_solver=solver).fit(X)
    values, V = model.eigenvalues_, model.eigenvectors_
    floor = 2e-12 * values[0] + 1e-12
    np.testing.assert_allclose(values, spectrum(K, count), rtol=1e-8, atol=floor)
    np.testing.assert_allclose(V.T @ V, np.eye(min(n, count)), atol=1e-9)
    assert (np.linalg.norm(K @ V - V * values, axis=0) <= 1e-6 * values + floor).all()


@pytest.mark.parametrize("kernel", ["linear", "poly", "cosine"])
def test_null_directions(backend, kernel):
    X, rank = rows(40, d=2), {"linear": 2, "poly": 9, "cosine": 2}[kernel]
    options = {"kernel": kernel, "backend": backend}
    assert KernelPCA(**options).fit(X).n_components_ == rank
    assert KernelPCA(12, remove_zero_eig=True, **options).fit(X).n_components_ == rank
    padded = KernelPCA(12, **options).fit(X)
    assert padded.eigenvalues_.shape == (12,)
    assert not padded.transform(X)[:, rank:].any()


@pytest.mark.parametrize("landmarks", [None, 10])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "cosine"])
def test_constant_data_has_no_components(kernel, landmarks):
    X = np.full((30, 3), 0.7)
    assert not KernelPCA(2, kernel=kernel, n_landmarks=landmarks).fit_transform(X).any()
    assert KernelPCA(kernel=kernel, n_landmarks=landmarks).fit(X).transform(X).shape == (30, 0)


@pytest.mark.parametrize("landmarks", [None, 60])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_an_offset_changes_nothing(backend, kernel, landmarks):
    far = rows(200) + 1e8
    model = KernelPCA(4, kernel=kernel, gamma=0.05, n_landmarks=landmarks, backend=backend)
    want = model.fit_transform(far - 1e8)
    assert_same_scores(model.fit(far).transform(far), want, 1e-8)


@pytest.mark.parametrize(("offset", "spread"), [(1e8, 1.0), (0.0, 1e-7), (300.0, 1.0)])
def test_polynomial_kernel_against_rational_arithmetic(backend, offset, spread):
    X = offset + spread * rows(25, d=3)
    new = np.vstack([X[:3], -40 * X[3]])
    exact, exact_new = (np.vectorize(Fraction)(part) for part in (X, new))
    K, K_new = ((part @ exact.T / 2 + 1) ** 3 for part in (exact, exact_new))
    values, V = np.linalg.eigh(centre(K).astype(float))
    model = KernelPCA(3, kernel="poly", gamma=0.5, backend=backend).fit(X)
    np.testing.assert_allclose(model.eigenvalues_, values[:-4:-1], rtol=1e-9)
    K_new = K_new - K.mean(0)
    K_new = (K_new - K_new.mean(1, keepdims=True)).astype(float)
    want = K_new @ V[:, :-4:-1] / np.sqrt(values[:-4:-1])
    assert_same_scores(model.transform(new[:3]), want[:3], 1e-8)
    assert_same_scores(model.transform(new), want, 1e-5)


@pytest.mark.parametrize("landmarks", [None, 20])
def test_cosine_kernel_of_parallel_rows_is_null(landmarks):
    X = np.outer(np.geomspace(1, 1e3, 50), [0.3, 0.7, 1.1])
    assert KernelPCA(kernel="cosine", n_landmarks=landmarks).fit(X).n_components_ == 0


def test_cosine_kernel_far_from_zero():
    X = rows(80) + 1e6
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    want = np.linalg.svd(unit - unit.mean(0), compute_uv=False)[:3] ** 2
    np.testing.assert_allclose(KernelPCA(3, kernel="cosine").fit(X).eigenvalues_, want, rtol=1e-8)


@pytest.mark.parametrize("case", ["far clusters", "wild row", "tiny spread", "huge spread"])
def test_rbf_kernel_against_direct_distances(backend, small_tiles, case):
    X = rows(130) * {"tiny spread": 1e-8, "huge spread": 1e9}.get(case, 1)
    if case == "far clusters":
        X[::2] += 1e9
    if case == "wild row":
        X[7] = 1e15
    K = np.expm1(-0.05 * cdist(X, X, "sqeuclidean"))
    model = KernelPCA(4, kernel="rbf", gamma=0.05, backend=backend).fit(X)
    np.testing.assert_allclose(model.eigenvalues_, spectrum(K, 4), rtol=1e-9)
    assert_same_scores(model.transform(X), model.eigenvectors_ * model.eigenvalues_**0.5, 1e-7)


@pytest.mark.parametrize("solver", ["dense", "arpack"])
def test_a_kernel_that_is_the_identity(backend, solver):
    X = 30 * np.random.default_rng(0).normal(size=(300, 30))
    model = KernelPCA(5, kernel="rbf", eigen_solver=solver, backend=backend).fit(X)
    np.testing.assert_allclose(model.eigenvalues_, np.ones(5), rtol=1e-9)


def test_a_saturated_kernel_warns():
    with pytest.warns(ConvergenceWarning, match="nearly constant"):
        KernelPCA(2, kernel="sigmoid").fit(rows(50) + 100)


@pytest.mark.parametrize(
    ("d", "count", "arithmetic"), [(6, 4, "float32"), (1, 12, "float32, then float64")]
)
def test_float32_is_used_only_where_it_holds(backend, d, count, arithmetic):
    X = rows(1030, d).astype(np.float32)
    model = KernelPCA(count, kernel="rbf", gamma=0.02, eigen_solver="arpack", backend=backend)
    scores = model.fit_transform(X)
    want = KernelPCA(count, kernel="rbf", gamma=0.02, backend="cpu").fit(X.astype(float))
    assert model.plan_.arithmetic == arithmetic
    assert model.plan_.passes < 20
    assert scores.dtype == model.transform(X).dtype == np.float32
    np.testing.assert_allclose(model.eigenvalues_, want.eigenvalues_, rtol=1e-4)
    assert_same_scores(model.transform(X), want.transform(X), 1e-4)


def test_recomputed_tiles_give_the_same_answer(monkeypatch):
    X = rows(1500)
    monkeypatch.setattr(CpuBackend, "tile_side", 256)
    held = KernelPCA(3, kernel="rbf", gamma=0.05, backend="cpu").fit(X)
    limit_memory(monkeypatch, 6_000_000)
    tiled = KernelPCA(3, kernel="rbf", gamma=0.05, backend="cpu").fit(X)
    assert "recomputed" in tiled.plan_.reason
    assert "recomputed" not in held.plan_.reason
    assert tiled.plan_.state_bytes <= 6_000_000
    np.testing.assert_allclose(tiled.eigenvalues_, held.eigenvalues_, rtol=1e-12)
    np.testing.assert_allclose(tiled.eigenvectors_, held.eigenvectors_, atol=1e-8)
    with pytest.raises(MemoryError, match="n_landmarks"):
        KernelPCA(kernel="rbf", backend="cpu").fit(X)


def test_200_000_rows_are_planned_within_a_small_card():
    card = Hardware("cuda", 8 << 30, 2 << 30, {"float64": 2e11}, 4e11, 1e10, 1e11, 1e-5, 1e-3)
    route = kernel_route(card, 200_000, 128, 10, "auto")
    assert route.krylov
    assert route.state_bytes + route.room < 5 << 30


def test_tiles_are_shared_between_threads():
    both = threading.Barrier(2, timeout=10)

    def meet(task):
        both.wait()
        return -task

    assert CpuBackend(threads=2).spread(meet, range(4)) == [0, -1, -2, -3]


@pytest.mark.parametrize("solver", ["dense", "arpack"])
@pytest.mark.parametrize("container", [np.asfortranarray, scipy.sparse.csr_matrix])
def test_precomputed_kernel(backend, small_tiles, solver, container):
    X, new = rows(140), rows(9, seed=1)
    K = container(rbf_kernel(X, gamma=0.05))
    before = K.copy()
    got = KernelPCA(3, kernel="precomputed", eigen_solver=solver, backend=backend).fit(K)
    want = sklearn.decomposition.KernelPCA(3, kernel="rbf", gamma=0.05).fit(X)
    assert_same_scores(got.transform(rbf_kernel(new, X, gamma=0.05)), want.transform(new), 1e-7)
    assert abs(K - before).max() == 0


def test_callable_kernel(backend):
    def laplace(x, y, width):
        return np.exp(-np.abs(x - y).sum() / width)

    X, options = rows(30), {"kernel": laplace, "kernel_params": {"width": 9.0}}
    want = sklearn.decomposition.KernelPCA(3, **options).fit(X)
    got = KernelPCA(3, backend=backend, **options).fit(X)
    assert_same_scores(got.transform(X[:5] + 1), want.transform(X[:5] + 1), 1e-9)


@pytest.mark.parametrize("landmarks", [None, 50])
@pytest.mark.parametrize("fill", [0.015, 0.3])
@pytest.mark.parametrize("kernel", KERNELS)
def test_sparse_rows_give_what_dense_ones_do(backend, small_tiles, kernel, fill, landmarks):
    X = scipy.sparse.random_array((90, 200), density=fill, format="csc", rng=0)
    options = {"kernel": kernel, "n_landmarks": landmarks, **KERNELS[kernel]}
    want = KernelPCA(3, backend="cpu", **options).fit_transform(X.toarray())
    model = KernelPCA(3, backend=backend, **options).fit(X)
    assert scipy.sparse.issparse(model.X_fit_)
    for new in (X, X.toarray()):
        assert_same_scores(model.transform(new), want, 1e-7)


def test_narrow_integers_do_not_wrap(backend):
    X = (rows(60) * 30).clip(-128, 127).astype(np.int8)
    model = KernelPCA(3, kernel="rbf", gamma=1e-4, backend=backend).fit(X)
    want = spectrum(rbf_kernel(X.astype(float), gamma=1e-4), 3)
    np.testing.assert_allclose(model.eigenvalues_, want, rtol=1e-6)


def nystrom_spectrum(X, chosen, gamma, count):
    """The rows projected on the landmarks' affine span in feature space, by SVD."""
    values, axes = np.linalg.eigh(centre(rbf_kernel(X[chosen], gamma=gamma)))
    live = values > 1e-12 * values[-1]
    features = centre(rbf_kernel(X, X[chosen], gamma=gamma)) @ axes[:, live] / values[live] ** 0.5
    return np.linalg.svd(features, compute_uv=False)[:count] ** 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("d", "gamma"), [(20, 0.02), (4, 0.02), (1, 0.02)])
def test_nystrom_is_exact_within_its_landmarks(backend, dtype, d, gamma):
    X = rows(9000, d).astype(dtype)
    model = KernelPCA(6, kernel="rbf", gamma=gamma, n_landmarks=120, backend=backend)
    scores = model.fit_transform(X)
    want = nystrom_spectrum(X.astype(float), model.landmark_indices_, gamma, 6)
    # In one dimension the landmarks' span fades out, and where it is cut shows in the answer.
    tolerance = 1e-4 if dtype == np.float32 or d == 1 else 1e-8
    np.testing.assert_allclose(model.eigenvalues_, want, rtol=tolerance)
    np.testing.assert_allclose(model.eigenvectors_.T @ model.eigenvectors_, np.eye(6), atol=1e-5)
    assert_same_scores(model.transform(X[:500]), scores[:500], tolerance / 10)
    np.testing.assert_array_equal(model.X_fit_, X[model.landmark_indices_])


def test_nystrom_is_the_same_when_its_kernel_is_made_twice(backend, monkeypatch):
    X, model = rows(3000, 20), KernelPCA(4, kernel="rbf", n_landmarks=80, backend=backend)
    want, passes = model.fit_transform(X), model.plan_.passes
    monkeypatch.setattr("gpupca.variants.kernel.landmarks.held_bytes", lambda *_: 0)
    assert_same_scores(model.fit_transform(X), want, 1e-10)
    assert (passes, model.plan_.passes) == (1, 2)


def test_nystrom_is_as_close_to_exact_as_scikit_learns():
    X = rows(900, d=12)
    want = spectrum(rbf_kernel(X, gamma=0.02), 5)
    features = Nystroem(gamma=0.02, n_components=200, random_state=0).fit_transform(X)
    peer = np.linalg.svd(features - features.mean(0), compute_uv=False)[:5] ** 2
    got = KernelPCA(5, kernel="rbf", gamma=0.02, n_landmarks=200).fit(X).eigenvalues_
    assert (got <= want).all()
    assert (1 - got / want).max() < 1.5 * (1 - peer / want).max()


def test_nystrom_inverse_transform(backend):
    X = rows(400, d=3)
    options = {"kernel": "rbf", "gamma": 0.1, "alpha": 0.01, "fit_inverse_transform": True}
    peer = KernelPCA(8, eigen_solver="dense", **options)
    want = peer.fit(X).inverse_transform(peer.transform(X))
    model = KernelPCA(8, n_landmarks=150, backend=backend, **options).fit(X)
    got = model.inverse_transform(model.transform(X))
    assert np.linalg.norm(got - want) < 0.2 * np.linalg.norm(want - X)


def test_inverse_transform_by_conjugate_gradients(backend, small_tiles, monkeypatch):
    X = rows(150)
    X[:, 2] = 0
    model = KernelPCA(4, kernel="rbf", fit_inverse_transform=True, backend=backend)
    want = model.fit(X).dual_coef_
    monkeypatch.setattr(inverse, "largest_direct", lambda _: 0)
    np.testing.assert_allclose(model.fit(X).dual_coef_, want, atol=1e-8)


def test_fits_repeat_and_survive_changes_to_the_input():
    X = rows(700)
    model = KernelPCA(3, kernel="rbf").fit(X)
    again = pickle.loads(pickle.dumps(KernelPCA(3, kernel="rbf").fit(X)))
    new, X[:] = X[:20].copy(), 0
    np.testing.assert_array_equal(model.transform(new), again.transform(new))
    assert np.shares_memory(KernelPCA(1, kernel="rbf", copy_X=False).fit(new).X_fit_, new)


def spoilt(value):
    X = rows(30)
    X[17, 4] = value
    return X


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, spoilt(np.nan), "NaN in column 4"),
        ({"n_landmarks": 3}, spoilt(np.inf), "infinity in column 4"),
        ({}, spoilt(1e200), "too large"),
        ({}, rows(1), "1 sample"),
        ({"kernel": "gauss"}, rows(9), "'kernel' parameter"),
        ({"gamma": -1}, rows(9), "'gamma' parameter"),
        ({"n_components": 0.5}, rows(9), "'n_components' parameter"),
        ({"n_landmarks": 2}, rows(9), "at most 1 components"),
        ({"kernel": "poly", "degree": 2.5}, rows(30), "fractional degree"),
        ({"kernel": "precomputed"}, rows(9), "square"),
        ({"kernel": "precomputed"}, np.tril(np.ones((9, 9))), "not symmetric"),
        ({"kernel": "precomputed"}, cdist(rows(9), rows(9)), "negative eigenvalues"),
        (
            {"kernel": "precomputed", "eigen_solver": "arpack"},
            cdist(rows(60), rows(60)),
            "negative eigenvalues",
        ),
        ({"kernel": "precomputed", "n_landmarks": 5}, np.eye(9), "rows themselves"),
        ({"fit_inverse_transform": True, "alpha": 0, "gamma": 1e-3}, rows(60), "Raise alpha"),
    ],
)
def test_bad_input_is_refused_and_the_model_kept(backend, options, X, message):
    model = KernelPCA(2, kernel="rbf", backend=backend).fit(rows(20, d=3))
    want = model.transform(rows(4, d=3))
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X)
    np.testing.assert_array_equal(model.transform(rows(4, d=3)), want)


def test_fitted_calls_check_their_input():
    model = KernelPCA(2, kernel="sigmoid", gamma=0.01, fit_inverse_transform=True).fit(rows(30))
    with pytest.raises(ValueError, match="infinity in column 4"):
        model.transform(spoilt(np.inf))
    with pytest.raises(ValueError, match="2 components"):
        model.inverse_transform(rows(5))
    with pytest.raises(NotFittedError, match="fit_inverse_transform=True"):
        model.set_params(fit_inverse_transform=False).fit(rows(30)).inverse_transform(rows(5, 2))


@pytest.mark.parametrize(
    "options", [{}, {"kernel": "rbf"}, {"kernel": "rbf", "n_components": 2, "n_landmarks": 8}]
)
def test_estimator_checks(options):
    check_estimator(KernelPCA(**options), on_skip=None)
