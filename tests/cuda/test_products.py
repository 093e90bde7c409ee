"""Products on the device: long sums, raw and 16-bit Krylov steps, and products of bytes."""

from dataclasses import replace

import numpy as np
import pytest

from gpupca import PCA
from gpupca.backends.base import FLOAT64
from gpupca.backends.cuda import CudaBackend, gemm
from gpupca.backends.cuda.normal_product import suits_raw_products
from gpupca.backends.cuda.slices import split_normal_product, split_project
from gpupca.sources import as_source
from gpupca.sources.centred import Centred
from tests import emulation
from tests.cuda.matrices import assert_near, assert_within_rounding, centred_pair, counts, normal
from tests.cuda.test_passes import LAYOUTS
from tests.emulation import cublas, products


def unit_vectors(order, count, dtype=np.float64):
    return np.linalg.qr(normal(order, count, np.float64, seed=3))[0].astype(dtype)


def measured(X, given=None, **options):
    data, B = centred_pair(X, given, **options)
    return replace(data, variance=X.var(axis=0, dtype=float)), B


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 50, 1), (9, 48, 1), (1, 53, 4), (70, 35, 6)])
def test_a_product_in_parts(cuda, monkeypatch, layout, shape):
    monkeypatch.setattr(gemm, "PARTIAL_BYTES", 1000)
    left, right = normal(*shape[:2]), normal(*shape[1:], seed=1)
    u, w, factor = (normal(1, side, np.float64)[0] for side in (shape[0], shape[2], shape[0]))
    operands = (LAYOUTS[layout](cuda.asarray(one)) for one in (left, right))
    shift = cuda.asarray(u), cuda.asarray(w)
    got = gemm.product(cuda.device, *operands, 16, FLOAT64, shift, cuda.asarray(factor))
    want = (left.astype(float) @ right - np.outer(u, w)) * factor[:, None]
    assert_near(got.get(), want, 1e-6)


@pytest.mark.parametrize("mean", [0, 2, 50])
@pytest.mark.parametrize("fused", [False, True])
def test_scores_of_long_rows_of_equal_cells(cuda, monkeypatch, fused, mean):
    monkeypatch.setattr(products, "in_sequence", True)
    if not fused:
        monkeypatch.setattr("gpupca.backends.cuda.backend.fuses_scores", lambda _: False)
    d, levels = 9000, np.random.default_rng(0).uniform(1, 1.2, (200, 1))
    X = np.tile(mean + levels, d).astype(np.float32)
    axes, out = np.full((d, 2), d**-0.5, np.float32), np.empty((200, 2), np.float32)
    data, B = Centred(as_source(X), np.full(d, float(mean))), X.astype(float) - mean
    assert cuda.project(data, cuda.asarray(axes), out)
    assert (abs(out - B @ axes).max(axis=1) <= 1e-5 * np.linalg.norm(B, axis=1)).all()


@pytest.mark.parametrize("mean", [0, 3.3])
@pytest.mark.parametrize("level", [0.7, 1.1, 1.9])
def test_a_krylov_step_on_equal_cells(emulated, monkeypatch, level, mean):
    monkeypatch.setattr(products, "in_sequence", True)
    X = np.repeat(np.float32([[mean - level], [mean + level]]), 9000, axis=0).repeat(8, axis=1)
    data = Centred(as_source(X), X.mean(axis=0, dtype=float), variance=X.var(axis=0, dtype=float))
    B, vector = X - data.origin, np.full((8, 1), 0.3, np.float32)
    got = emulated.normal_product(data, emulated.asarray(vector)).get()
    assert_near(got, B.T @ (B @ vector), 4e-5)


def test_a_krylov_step_whose_terms_are_all_lost_beside_an_outlier(emulated, monkeypatch):
    monkeypatch.setattr(products, "in_sequence", True)
    X, vector = np.sign(normal(5000, 2)), np.float32([[1], [0]])
    X[0, 0] = 4096
    got = emulated.normal_product(Centred(as_source(X)), emulated.asarray(vector)).get()
    assert got[0, 0] == pytest.approx(4096**2 + 4999, rel=1e-4)


@pytest.mark.parametrize("solver", ["covariance_eigh", "randomized"])
def test_tf32_is_held_off_and_put_back(emulated, monkeypatch, solver):
    monkeypatch.setenv("CUPY_TF32", "1")
    monkeypatch.setattr(products, "compute_type", None)
    X = normal(400, 60) * np.geomspace(9, 1, 60, dtype=np.float32)
    B, on_device = X - X.mean(axis=0, dtype=float), emulated.asarray(X)
    model = PCA(5, svd_solver=solver)
    scores = model.fit_transform(on_device).get()
    errors = np.linalg.norm(scores - B @ model.components_.T, axis=1)
    assert (errors <= 1e-5 * np.linalg.norm(B, axis=1)).all()
    rebuilt = model.inverse_transform(emulated.asarray(scores)).get()
    assert_near(rebuilt, scores.astype(float) @ model.components_ + model.mean_, 1e-6)
    users = (on_device.T @ on_device).get()
    assert abs(users - X.T.astype(float) @ X).max() > 1e-5 * users.max()


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize("mean", [2, 1e4])
def test_a_krylov_step_near_and_far_from_zero(cuda, mean, dtype, tolerance, layout, transposed):
    X = normal(700, 150, dtype) + dtype(mean)
    data, B = measured(X, LAYOUTS[layout](cuda.asarray(X)), transposed=transposed)
    assert suits_raw_products(data) == (mean == 2)
    V = unit_vectors(B.shape[1], 5, dtype)
    assert_near(cuda.normal_product(data, cuda.asarray(V)).get(), B.T @ (B @ V), tolerance)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_16_bit_krylov_step(cuda, unit, transposed):
    X = unit * (normal(901, 77) + np.float32(1e3))
    X[5, 5] *= 2  # a thousand times as far from the mean as the rest
    data, B = centred_pair(X, transposed=transposed)
    apply = cuda.rounded_normal_product(data, np.square(B).sum(axis=int(transposed)))
    for count in 3, 16:
        V = unit_vectors(B.shape[1], count)
        assert_near(apply(cuda.asarray(V)).get(), B.T @ (B @ V), 2e-3)


def test_there_is_no_16_bit_copy_without_room(emulated, monkeypatch):
    data, B = centred_pair(normal(900, 80))
    emulated.hardware()
    monkeypatch.setattr(emulated.device, "free_bytes", lambda: 3 * B.size)
    assert emulated.rounded_normal_product(data, np.square(B).sum(axis=0)) is None


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8])
@pytest.mark.parametrize("shape", [(1, 1), (9000, 12), (300, 261)])
def test_bytes_have_an_exact_scatter(cuda, shape, dtype, transposed):
    shape = shape[::-1] if transposed else shape
    X = np.random.default_rng(0).integers(0, 2 if dtype is bool else 256, shape).astype(dtype)
    for origin in None, X[0].astype(float):
        B = X - (0.0 if origin is None else origin)
        B = B.T if transposed else B
        scatter = cuda.scatter(Centred(as_source(X), origin, transposed=transposed), "int8")
        np.testing.assert_array_equal(scatter.matrix.get(), B.T @ B)
        np.testing.assert_array_equal(scatter.squares, np.square(B).sum(axis=0))
        np.testing.assert_array_equal(scatter.sums, B.sum(axis=0))


def test_sparse_bytes_have_an_exact_scatter(cuda):
    data, B = centred_pair(counts(500, 30, 0.2, np.uint8), plain=True)
    np.testing.assert_array_equal(cuda.scatter(data, "int8").matrix.get(), B.T @ B)


def layer_normed(n, d):
    X = normal(n, d, np.float64) * np.geomspace(30, 1, d)
    return ((X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)).astype(np.float32)


def test_the_split_scatter_resolves_a_null_direction(cuda):
    data, B = centred_pair(layer_normed(9000, 40), plain=True)
    scatter = cuda.scatter(data, "split")
    assert_within_rounding(cuda, scatter, B)
    want = np.linalg.svd(B, compute_uv=False) ** 2
    got = np.linalg.eigvalsh(scatter.matrix.get())[::-1]
    assert (abs(got - want) <= 1e-9 * want + 1e-15 * want[0]).all()


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_the_split_normal_product(cuda, sparse, transposed):
    X = counts(500, 70, 0.2) if sparse else normal(500, 70) + np.float32(1e4)
    data, B = centred_pair(X, transposed=transposed)
    V = unit_vectors(B.shape[1], 5) * [1, 1e-20, 1e20, 0, 1]
    got, want = split_normal_product(cuda.device, data, cuda.asarray(V)).get(), B.T @ (B @ V)
    assert (abs(got - want) <= 1e-8 * abs(want).max(axis=0)).all()


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("transposed", [False, True])
def test_split_scores(cuda, transposed):
    X = normal(300, 70) + np.float32(1e4)
    data, B = centred_pair(X, transposed=transposed)
    axes, out = unit_vectors(B.shape[1], 5) * [1, 1e-20, 1e20, 0, 1], np.empty((len(B), 5))
    assert split_project(cuda.device, data, cuda.asarray(axes), out)
    allowed = 1e-8 * np.outer(abs(B).max(axis=1), np.linalg.norm(axes, axis=0))
    assert (abs(out - B @ axes) <= allowed).all()
    X[7, 8] = np.nan
    assert not split_project(cuda.device, data, cuda.asarray(axes), out)


@pytest.mark.parametrize("shape", [(5000, 64), (200, 1500)], ids=["tall", "wide"])
def test_a_workstation_whitens_a_faint_column_within_the_promise(shape):
    X = normal(*shape)
    X[:, 3] *= 3e-7
    with emulation.install(emulation.RTX_4090):
        model = PCA(whiten=True, backend="cuda")
        scores = model.fit_transform(X)[:, : shape[0] - 1]
    want = np.linalg.svd(X - X.mean(axis=0, dtype=float), compute_uv=False) ** 2 / (len(X) - 1)
    np.testing.assert_allclose(model.explained_variance_, want, rtol=1e-4, atol=1e-14 * want[0])
    np.testing.assert_allclose(scores.var(axis=0, ddof=1, dtype=float), 1, atol=1e-3)
    assert_near(model.components_ @ model.components_.T, np.eye(min(shape)), 1e-5)


def test_split_stands_in_only_for_slow_float64_on_float32_data():
    single, double = (Centred(as_source(normal(50, 9, dtype))) for dtype in "fd")
    for model, name in (emulation.H100, "float64"), (emulation.RTX_4090, "split"):
        with emulation.install(model), (backend := CudaBackend()).activate():
            assert backend.exact_arithmetic(single, 8) == name
            assert backend.exact_arithmetic(double, 8) == "float64"
            with emulation.counting() as counted:
                backend.exact_normal_product(single, backend.xp.ones((9, 8)))
            assert bool(counted.multiply_adds["float64"]) == (name == "float64")


def test_a_device_without_8_bit_products_is_not_asked_for_them(unchecked, monkeypatch):
    monkeypatch.setattr(cublas, "_SUPPORTED", cublas._SUPPORTED - {(3, 3, 10, 72)})
    assert set(unchecked.hardware().rates) == {"float16", "float32", "float64"}


@pytest.mark.parametrize("arithmetic", ["float16", "split"])
def test_the_seed_changes_the_dither(cuda, arithmetic):
    data, _ = centred_pair(normal(200, 8))
    first, again, other = (cuda.scatter(data, arithmetic, seed).matrix.get() for seed in (0, 0, 7))
    assert (first == again).all()
    assert (first != other).any()


def test_the_layout_changes_no_bit(emulated):
    X = 1e3 * normal(333, 24)
    given = (layout(emulated.asarray(X)) for layout in LAYOUTS.values())
    scatters = [emulated.scatter(centred_pair(X, one)[0], "float16") for one in given]
    assert len({one.matrix.get().tobytes() + one.sums.tobytes() for one in scatters}) == 1
