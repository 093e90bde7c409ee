"""The CUDA backend's passes against float64 NumPy, on a GPU or its stand-in."""

import threading
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from gpupca.backends.base import FLOAT32, FLOAT64
from gpupca.backends.cuda import centring
from gpupca.backends.cuda.transfer import download
from gpupca.sources import as_source
from gpupca.sources.centred import Centred
from tests.cuda.matrices import (
    assert_near,
    assert_within_rounding,
    blocks_of,
    centred_pair,
    counts,
    normal,
)
from tests.emulation import kernels

ARITHMETICS = ["float16", "float32", "split", "float64"]
LAYOUTS = {
    "C": lambda X: X,
    "Fortran": lambda X: X.T.copy().T,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
}


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("dtype", [*"?bBhHiIqQefd", ml_dtypes.bfloat16])
def test_every_type_is_read_exactly(cuda, dtype):
    lowest = 0 if dtype == "Q" else -100  # which would wrap round to beyond float64's digits
    X = np.random.default_rng(0).integers(lowest, 100, (700, 13)).astype(dtype)
    data, B = centred_pair(X, plain=True)
    np.testing.assert_array_equal(blocks_of(cuda, data), B)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("place", ["host", "device", "kept"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_are_centred_in_any_layout(cuda, layout, place, transposed):
    X = normal(1100, 37) + np.float32(1e4)
    given = LAYOUTS[layout](cuda.asarray(X) if place == "device" else X)
    given = cuda.keep(as_source(given)) if place == "kept" else given
    data, B = centred_pair(X, given, transposed=transposed)
    assert_near(blocks_of(cuda, data, np.float32), B, 4e-7)
    assert_near(blocks_of(cuda, data), B, 1e-15)
    np.testing.assert_array_equal(cuda.to_host(data.source.read(slice(None))), X)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(700, 13), (3, 5000)])
def test_results_reach_the_host_in_any_layout(cuda, layout, shape):
    X, out = normal(*shape), LAYOUTS[layout](np.zeros(shape))
    there = LAYOUTS[layout](cuda.asarray(X))
    np.testing.assert_array_equal(download(cuda.device, there, out), X)
    for form in (-1,), shape, (1, *shape):
        np.testing.assert_array_equal(cuda.to_host(there.reshape(form)), X.reshape(form))


def test_float64_loses_its_mean_before_it_is_narrowed(cuda):
    data, B = centred_pair(normal(300, 5, np.float64) + 1e12)
    assert_near(blocks_of(cuda, data, np.float32), B, 2e-7)
    assert_within_rounding(cuda, cuda.scatter(data, "float16"), B)


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (5000, 1), (4099, 30), (1500, 263), (17, 521)])
def test_scatter_of_any_shape(cuda, shape, arithmetic):
    data, B = centred_pair(normal(*shape) + 3)
    scatter = cuda.scatter(data, arithmetic)
    assert_within_rounding(cuda, scatter, B)
    np.testing.assert_allclose(scatter.sums, data.root_weights @ B, atol=1e-6 * shape[0])


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize("sparse", [False, True])
def test_gram_matrix(cuda, sparse, arithmetic):
    data, B = centred_pair(counts(43, 2500, 0.1) if sparse else normal(43, 2500), transposed=True)
    assert_within_rounding(cuda, cuda.scatter(data, arithmetic), B)


def hard_cases():
    X, rows = normal(6000, 20), np.arange(6000)[:, None]
    outlier, rare = X.copy(), X.copy()
    outlier[4321, 3] = 1e12
    rare[:, 4] = 1e7 * (rows[:, 0] == 5000)
    cases = {
        "one outlier": outlier,
        "a rarely set column": rare,
        "units from 1e-30 to 1e30": X * np.geomspace(1e-30, 1e30, 20),
        "growing rows": X * 10 ** (rows / 400),
        "shrinking rows": X * 10 ** (-rows / 400),
        "heavy tails": X * np.exp(2 * X[::-1, :1]),
        "three values": (X > 0) + (X > 1) * 1.0 - 0.3337,
        "twin columns": X[:, :1] + 1e-3 * X,
        "zeros": 0 * X,
    }
    return [pytest.param(case.astype(np.float32), id=name) for name, case in cases.items()]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("X", hard_cases())
@pytest.mark.parametrize(("arithmetic", "fused"), [("float16", 128), ("float16", 0), ("split", 0)])
def test_scaled_cells_neither_overflow_nor_underflow(cuda, monkeypatch, X, arithmetic, fused):
    monkeypatch.setattr("gpupca.backends.cuda.backend.WIDEST", fused)
    data, B = centred_pair(X, plain=True)
    assert_within_rounding(cuda, cuda.scatter(data, arithmetic), B)


def test_dither_cancels_where_rounding_would_add_up(cuda):
    X = np.full((100_000, 2), 1 + 2.0**-12, np.float32)  # nearest rounding errs by 5e-4
    data, B = centred_pair(X, plain=True)
    assert_near(cuda.to_host(cuda.scatter(data, "float16").matrix), B.T @ B, 3e-5)


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_cell_shows_in_its_column_alone(cuda, bad, arithmetic):
    X = normal(500, 9)
    X[321, 4] = bad
    data = Centred(as_source(X))
    for squares in cuda.scatter(data, arithmetic).squares, cuda.column_sums(data)[1]:
        assert np.flatnonzero(~np.isfinite(squares)).tolist() == [4]
    assert not cuda.project(data, cuda.asarray(normal(9, 2)), np.empty((500, 2), np.float32))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("density", [0.003, 0.3])
@pytest.mark.parametrize("plain", [False, True])
def test_column_sums_of_sparse_data(cuda, density, plain):
    X = counts(900, 400, density, np.float64).tolil()
    X[:, 7] = 1e9 + normal(900, 1, np.float64)  # full and far from zero, so nothing may cancel
    data, B = centred_pair(X.tocsr(), plain=plain)
    sums, squares = cuda.column_sums(data)
    want = B.sum(axis=0) if plain else data.root_weights @ B
    np.testing.assert_allclose(sums, want, rtol=1e-12, atol=1e-10)
    np.testing.assert_allclose(squares, np.square(B).sum(axis=0), rtol=1e-12)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("place", ["host", "device", "kept"])
@pytest.mark.parametrize("density", [0, 0.2])
def test_sparse_products(cuda, density, place, transposed):
    X = given = counts(600, 150, density, np.float32 if place == "device" else np.int16)
    if place == "device":
        from cupyx.scipy.sparse import csr_matrix

        given = csr_matrix(X)
    given = cuda.keep(as_source(given)) if place == "kept" else given
    data, B = centred_pair(X, given, transposed=transposed)
    V = normal(B.shape[1], 5, np.float64)
    for implicit in False, True:
        product = cuda.normal_product(data, cuda.asarray(V), implicit=implicit)
        assert_near(cuda.to_host(product), B.T @ (B @ V), 1e-13)
        scores = np.empty((len(B), 5))
        assert cuda.project(data, cuda.asarray(V), scores, implicit=implicit)
        assert_near(scores, B @ V, 1e-13)


def test_fold_gives_bounded_blocks_in_order(cuda):
    spans = cuda.fold(
        Centred(as_source(normal(25, 3))),
        lambda block, rows: [(rows.start, rows.stop, len(block))],
        FLOAT32,
        combine=lambda total, part: (total or []) + part,
        max_rows=10,
    )
    assert spans == [(0, 10, 10), (10, 20, 10), (20, 25, 5)]


def test_map_reports_an_overflow_of_its_output(cuda):
    data = Centred(as_source(np.full((4, 2), 1e300)))
    assert not cuda.map(data, lambda block, _: block, FLOAT64, np.empty((4, 2), np.float32))


@pytest.mark.parametrize("case", ["small mean", "far mean", "a row at the mean"])
def test_projection_skips_centring_only_where_that_is_safe(cuda, monkeypatch, case):
    monkeypatch.setattr("gpupca.backends.cuda.projection.LEAST_CELLS", 0)
    centred_blocks, dense = [], centring.Centring.dense
    monkeypatch.setattr(
        centring.Centring, "dense", lambda *given: centred_blocks.append(1) or dense(*given)
    )
    X = normal(2000, 96, np.float64) + (1e4 if case == "far mean" else 0.5)
    if case == "a row at the mean":
        X[1234] = X.mean(axis=0) + 1e-3
    data, _ = centred_pair(X)
    data = Centred(data.source, X.mean(axis=0, dtype=float), factor=data.factor)
    B = (X - data.origin) * data.factor
    axes = np.linalg.qr(normal(96, 40, np.float64))[0]
    out = cuda.xp.empty((2000, 40))
    assert cuda.project(data, cuda.asarray(axes), out)
    errors = np.linalg.norm(cuda.to_host(out) - B @ axes, axis=1)
    assert (errors <= 1e-12 * np.linalg.norm(B, axis=1)).all()
    assert bool(centred_blocks) == (case != "small mean")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("place", ["host", "device", "strided", "wider"])
def test_projection_fills_any_output_and_sees_overflow(cuda, monkeypatch, place, dtype):
    monkeypatch.setattr("gpupca.backends.cuda.projection.LEAST_CELLS", 0)
    monkeypatch.setattr("gpupca.backends.cuda.device.BUFFER_BYTES", 1 << 16)
    X, axes, mean = normal(999, 33, dtype), normal(33, 21, dtype), np.full(33, 0.1)
    out = {
        "host": np.empty((999, 21), dtype),
        "device": cuda.xp.empty((999, 21), dtype),
        "strided": cuda.xp.empty((999, 30), dtype)[:, :21],
        "wider": cuda.xp.empty((999, 21)),
    }[place]
    assert cuda.project(Centred(as_source(X), mean), cuda.asarray(axes), out)
    assert_near(cuda.to_host(out), (X - mean) @ axes, 1e-6)
    X[800, 0], axes[0, -1] = np.finfo(dtype).max / 1e8, 1e10  # one score overflows
    assert not cuda.project(Centred(as_source(X), mean), cuda.asarray(axes), out)


@pytest.mark.parametrize("shape", [(1, 1), (47, 3), (1111, 37), (19, 531)])
def test_the_order_of_the_threads_changes_no_bit(emulated, monkeypatch, shape):
    monkeypatch.setattr("gpupca.backends.cuda.projection.LEAST_CELLS", 0)
    X, thin = 1e3 * normal(*shape), counts(shape[0] + 200, shape[1] + 3, 0.008)

    def results():
        for given in X, thin:
            data, _ = centred_pair(given)
            yield from emulated.column_sums(data)
            for view in data, data.T:
                vectors = emulated.asarray(normal(view.shape[1], 3, np.float64))
                yield emulated.normal_product(view, vectors, implicit=True)
                for arithmetic in "float16", "split":
                    scatter = emulated.scatter(view, arithmetic)
                    yield from (scatter.matrix, scatter.squares, scatter.rounding.grain)
        scores = emulated.xp.empty((len(X), 3), np.float32)
        emulated.project(Centred(as_source(X)), emulated.asarray(normal(shape[1], 3)), scores)
        yield scores

    forwards = [emulated.to_host(result) for result in results()]
    monkeypatch.setattr(kernels, "backwards", True)
    for got, want in zip(results(), forwards, strict=True):
        np.testing.assert_array_equal(emulated.to_host(got), want)


@pytest.mark.parametrize("order", [5, 100, 130])
def test_eigh(cuda, monkeypatch, order):
    monkeypatch.setattr("gpupca.backends.cuda.backend.LARGEST_EIGH", 120)
    if order != 100:
        monkeypatch.delattr(cuda.xp.linalg, "eigh")  # the host takes the smallest and the largest
    matrix = np.cov(normal(300, order).T)
    values, vectors = cuda.eigh(cuda.asarray(matrix))
    vectors = cuda.to_host(vectors)
    assert_near(values, np.linalg.svd(matrix, compute_uv=False), 1e-13)
    assert_near(matrix @ vectors, vectors * values, 1e-13)


@pytest.mark.usefixtures("small_blocks")
def test_threads_and_kept_copies_give_the_same_bits(cuda):
    data, _ = centred_pair(normal(5000, 24))
    kept, results = replace(data, source=cuda.keep(data.source)), []

    def run(one):
        with cuda.activate():
            results.append(cuda.to_host(cuda.scatter(one, "float16").matrix).tobytes())

    threads = [threading.Thread(target=run, args=(one,)) for one in (data, kept, data)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [results[0]] * 3
