"""The accuracy promise, on inputs that trip other libraries and on drawn ones."""

import numpy as np
import pytest

from gpupca import PCA
from tests.optional import given, st
from tests.reference import assert_promise, cloud, standardised

WIDTH = 37
SOLVERS = ["covariance_eigh", "randomized", "full"]


def ordinary(n, d=WIDTH):
    return cloud(n, np.arange(1, d + 1) ** -0.5)


def edited(n, cells, values):
    X = ordinary(n)
    X[cells] = values
    return X


def seldom_set(n):
    X = edited(n, np.s_[:, 4], 0)
    X[1:3, 4] = 2e3
    return X


def whitened(n):
    return np.linalg.qr(ordinary(n) - ordinary(n).mean(axis=0))[0]


HARD = {
    "far from zero": (np.float32, lambda n: ordinary(n) + 2e4),
    "timestamps": (np.float64, lambda n: ordinary(n) + np.eye(WIDTH)[2] * 1.8e9),
    "constant column": (np.float32, lambda n: edited(n, np.s_[:, 0], 1999.7)),
    "outlying row": (np.float32, lambda n: edited(n, 11, 3e6 * np.sin(np.arange(WIDTH)))),
    "outlying first row": (np.float64, lambda n: edited(n, 0, 1e9)),
    "seldom set column": (np.float32, seldom_set),
    "huge": (np.float32, lambda n: ordinary(n) * 1e21),
    "tiny": (np.float32, lambda n: ordinary(n) * 1e-26),
    "huge float64": (np.float64, lambda n: ordinary(n) * 1e60),
    "mixed units": (np.float64, lambda n: ordinary(n) * np.geomspace(1e7, 1e-7, WIDTH)),
    "steep float64": (np.float64, lambda n: cloud(n, np.geomspace(1, 1e-12, WIDTH))),
    "steep float32": (np.float32, lambda n: cloud(n, np.geomspace(1, 1e-5, WIDTH))),
    "low rank": (np.float64, lambda n: cloud(n, [5, 2, 1], d=WIDTH)),
    "few values": (np.float32, lambda n: np.sign(np.round(4 * ordinary(n)))),
    "already white": (np.float32, whitened),
    "sorted": (np.float32, lambda n: np.sort(ordinary(n), axis=0)),
}


@pytest.mark.parametrize("n", [900, 60_001], ids=["small", "tuned"])
@pytest.mark.parametrize("name", HARD)
def test_hard_input(backend, name, n):
    dtype, make = HARD[name]
    X = make(n).astype(dtype)
    X.setflags(write=False)
    for count in (4, None):
        assert_promise(PCA(count, backend=backend).fit(X), X)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("wide", [False, True], ids=["tall", "wide"])
@pytest.mark.parametrize("name", HARD)
def test_hard_input_on_every_solver(backend, name, wide, solver):
    dtype, make = HARD[name]
    X = make(300).astype(dtype)
    X = X.T if wide else X
    assert_promise(PCA(9, svd_solver=solver, backend=backend).fit(X), X)


SPECTRA = {
    "flat": lambda r: np.ones(r),
    "power": lambda r: np.arange(1, r + 1) ** -0.5,
    "steep": lambda r: np.geomspace(1, 1e-9, r),
    "deficient": lambda r: np.ones(max(1, r // 5)),
    "spiked": lambda r: np.r_[1e4, np.ones(r - 1)],
}
LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1, ::-1],
}


@given(
    shape=st.sampled_from([(2, 5), (50, 1), (90, 90), (41, 700), (700, 230), (70_000, 31)]),
    spectrum=st.sampled_from(list(SPECTRA)),
    layout=st.sampled_from(list(LAYOUTS)),
    dtype=st.sampled_from([np.float32, np.float64]),
    offset=st.sampled_from([0, 3, 1e4]),
    share=st.sampled_from([0.03, 0.2, 1]),
    solver=st.sampled_from(["auto", *SOLVERS]),
    center=st.booleans(),
    scale=st.booleans(),
)
def test_drawn_input(backend, shape, spectrum, layout, dtype, offset, share, solver, center, scale):
    X = cloud(shape[0], SPECTRA[spectrum](min(shape)), d=shape[1]) + offset
    X = LAYOUTS[layout](X.astype(dtype))
    count = max(1, round(share * min(shape)))
    model = PCA(count, center=center, scale=scale, svd_solver=solver, backend=backend)
    assert_promise(model.fit(X), X, center, scale)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(900, 700), (70, 31_000)])
def test_flat_spectrum_repeats_bit_for_bit(backend, shape, dtype):
    X = np.random.default_rng(1).normal(size=shape).astype(dtype)
    first, second = (PCA(6, backend=backend).fit(X) for _ in range(2))
    assert_promise(first, X)
    np.testing.assert_array_equal(first.components_, second.components_)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("dtype", "boost"), [(np.float32, 1e3), (np.float64, 1e8)])
def test_one_dominant_column(backend, solver, dtype, boost):
    X = ordinary(600, 400).astype(dtype)
    X[:, 7] *= boost
    assert_promise(PCA(8, svd_solver=solver, backend=backend).fit(X), X)


@pytest.mark.parametrize("solver", ["covariance_eigh", "randomized"])
def test_more_equal_variances_than_a_krylov_block_holds(backend, solver):
    rng = np.random.default_rng(2)
    left = np.linalg.qr(standardised(rng.normal(size=(800, 600))))[0]
    right = np.linalg.qr(rng.normal(size=(600, 600)))[0]
    X = (left * np.r_[np.full(30, 3.0), 1 / np.arange(1, 571)]) @ right
    assert_promise(PCA(36, svd_solver=solver, backend=backend).fit(X), X)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(20, 3), (3, 20)])
def test_constant_data(backend, shape, solver):
    X = np.full(shape, 0.1)
    model = PCA(scale=True, whiten=True, svd_solver=solver, backend=backend).fit(X)
    assert_promise(model, X)
    assert not model.transform(X + 1).any()
    assert (model.scale_ == 1).all()


def test_a_tiny_column_is_scaled_up_and_not_taken_for_constant(backend):
    X = (ordinary(60_000) * np.where(np.arange(WIDTH) == 3, 1e-30, 1)).astype(np.float32)
    assert_promise(PCA(scale=True, backend=backend).fit(X), X, scale=True)


@pytest.mark.parametrize(
    ("dtype", "tolerance", "offset"), [(np.float32, 1e-5, 1e4), (np.float64, 1e-12, 1e9)]
)
@pytest.mark.parametrize("n", [3, 60_000])
def test_scores_keep_their_digits(backend, dtype, tolerance, offset, n):
    X = (ordinary(60_000) + offset).astype(dtype)
    model = PCA(6, backend=backend).fit(X)
    centred = X[:n].astype(np.float64) - model.mean_
    scores = model.transform(X[:n])
    error = np.abs(scores - centred @ model.components_.T).max(axis=1)
    assert scores.dtype == dtype
    assert (error <= tolerance * np.linalg.norm(centred, axis=1)).all()
    exact_mean = X[0] + (X.astype(np.float64) - X[0]).mean(axis=0)
    np.testing.assert_allclose(model.mean_, exact_mean, rtol=1e-15, atol=0.1 * tolerance)


@pytest.mark.parametrize(("dtype", "smallest"), [(np.float32, 3e-7), (np.float64, 1e-11)])
@pytest.mark.parametrize("n", [500, 9000])
def test_whitened_scores_have_unit_variance(backend, dtype, smallest, n):
    X = cloud(n, np.geomspace(1, smallest, 9)).astype(dtype)
    scores = PCA(whiten=True, backend=backend).fit(X).transform(X)
    np.testing.assert_allclose(scores.var(axis=0, ddof=1, dtype=np.float64), 1, rtol=1e-3)


def test_null_directions_whiten_to_zero(backend):
    X = ordinary(24, 90)
    scores = PCA(whiten=True, backend=backend).fit(X[:12]).transform(X[12:])
    assert scores[:, :-1].all()
    assert not scores[:, -1].any()


def test_noise_variance_survives_beside_large_components(backend):
    X = cloud(60_000, np.r_[3, 2, 1, np.full(WIDTH - 3, 1e-4)]).astype(np.float32)
    spectrum = np.linalg.svd(standardised(X), compute_uv=False) ** 2
    for solver in SOLVERS:
        model = PCA(3, svd_solver=solver, backend=backend).fit(X)
        assert model.noise_variance_ == pytest.approx(spectrum[3:].mean(), rel=1e-2)


def test_tied_loadings_give_the_first_the_positive_sign(backend):
    X, rng = cloud(200, [3, 1]), np.random.default_rng(3)
    for _ in range(10):
        model = PCA(scale=True, backend=backend).fit(rng.permutation(X))
        np.testing.assert_allclose(model.components_[:, 0], np.sqrt(0.5))


def test_textbook_covariance(backend):
    contrasts = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) * np.sqrt(3) / 2
    X = contrasts @ np.linalg.cholesky([[9.0, 4], [4, 3]]).T
    model = PCA(backend=backend).fit(X)
    np.testing.assert_allclose(model.explained_variance_, [11, 1])
    np.testing.assert_allclose(model.components_, np.array([[2, 1], [-1, 2]]) / np.sqrt(5))


@pytest.mark.parametrize("solver", SOLVERS)
def test_textbook_scores_are_u_sigma(backend, solver):
    X = np.array(
        [
            [0, 8, 2, 0, 1],
            [3, 5, 1, 8, 9],
            [3, 2, 0, 7, 0],
            [3, 3, 0, 2, 6],
            [6, 6, 1, 7, 9],
            [5, 6, 1, 8, 0],
        ]
    )
    left, singular, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    signs = np.sign(right[np.arange(5), np.abs(right).argmax(axis=1)])
    scores = PCA(svd_solver=solver, backend=backend).fit_transform(X)
    np.testing.assert_allclose(scores, left * singular * signs, atol=1e-10)
