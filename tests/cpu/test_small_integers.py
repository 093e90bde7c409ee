"""Passes over 8-bit values, values on a grid, and values with gaps."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from gpupca.backends.base import FLOAT32, FLOAT64
from gpupca.backends.cpu import CpuBackend, machine
from gpupca.sources import as_source
from gpupca.sources.centred import Centred
from tests.cpu.test_passes import assert_close

x86 = pytest.mark.skipif(not machine.IS_X86, reason="other processors use BLAS")


def assert_exact(backend, dtype, order):
    rng = np.random.default_rng(0)
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for n, d in [(2503, 37), (1025, 64), (6, 150)]:
        X = rng.integers(low, high + 1, (n, d)).astype(dtype, order)
        X[:, 0], X[:, 1] = low, high
        for origin in (None, 1.0 * rng.integers(low, high + 1, d)):
            B = X.astype(float) - (0 if origin is None else origin)
            result = backend.scatter(Centred(as_source(X), origin), "int8")
            np.testing.assert_array_equal(result.matrix, B.T @ B)
            np.testing.assert_array_equal(result.sums, B.sum(axis=0))
            np.testing.assert_array_equal(result.squares, np.square(B).sum(axis=0))
            assert (result.rounding.bias <= 1e-12 * result.squares + 1e-300).all()
            result = backend.scatter(Centred(as_source(X[:300]), origin).T, "int8")
            np.testing.assert_array_equal(result.matrix, B[:300] @ B[:300].T)
            np.testing.assert_array_equal(result.squares, np.square(B[:300]).sum(axis=1))


@pytest.mark.parametrize(("dtype", "order"), [("uint8", "C"), ("bool", "C"), ("int8", "F")])
def test_scatter_of_bytes_is_exact(cpu, dtype, order):
    assert_exact(cpu, dtype, order)


@pytest.mark.parametrize("dtype", ["bool", "uint8"])
def test_scatter_of_sparse_bytes_is_exact(cpu, dtype):
    X = (np.random.default_rng(0).integers(0, 256, (900, 20)) // 200 * 201).astype(dtype)
    result = cpu.scatter(Centred(as_source(scipy.sparse.csr_array(X))), "int8")
    np.testing.assert_array_equal(result.matrix, X.T.astype(int) @ X)


def test_scaled_bytes_fall_back_to_float64(cpu):
    X = np.random.default_rng(0).integers(0, 256, (900, 20), np.uint8)
    B = (X - 0.3) / 7
    data = Centred(as_source(X), np.full(20, 0.3), factor=np.full(20, 1 / 7))
    assert_close(cpu.scatter(data, "int8").matrix, B.T @ B, FLOAT64)


def in_new_process(script, folder, **variables):
    environment = os.environ | {"GPUPCA_CACHE_DIR": str(folder), **variables}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


@x86
def test_bytes_four_to_a_lane_with_the_instruction_written_out(tmp_path):
    """vpdpbusd as Intel defines it, so that any processor can check the code around it."""
    script = """
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cpu.compiled import panel
from gpupca.kernels.emitter import Emitter
from tests.cpu.test_small_integers import assert_exact

def call_llvm(code, name, result, *arguments, real=Emitter.call_llvm):
    if "vpdpbusd" not in name:
        return real(code, name, result, *arguments)
    total, unsigned, signed = arguments
    for byte in range(4):
        up, down = result(24 - 8 * byte), result(24)
        left, right = code.lshr(code.shl(unsigned, up), down), code.ashr(code.shl(signed, up), down)
        total = code.add(total, code.mul(left, right))
    return total

Emitter.call_llvm, panel.HAS_VNNI = call_llvm, True
assert_exact(CpuBackend(2), "uint8", "C")
panel.PRIVATE_ORDER = 0
assert_exact(CpuBackend(2), "uint8", "C")
"""
    in_new_process(script, tmp_path)


@x86
@pytest.mark.parametrize(
    ("processor", "features"),
    [("cascadelake", "+avx512bw,+avx512vnni"), ("alderlake", "+avx2,+avxvnni")],
)
def test_processors_with_vnni_get_its_instruction(tmp_path, processor, features):
    script = """
import numpy as np
from gpupca.backends.cpu import CpuBackend
from gpupca.kernels import compiler, target
from gpupca.sources import as_source
from gpupca.sources.centred import Centred

def check(module, kernel):
    raise SystemExit("vpdpbusd" not in target.machine().emit_assembly(module))

compiler._check_symbols = check
CpuBackend(1).scatter(Centred(as_source(np.ones((100, 40), np.uint8))), "int8")
raise SystemExit("no kernel was compiled")
"""
    in_new_process(script, tmp_path, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=features)


@x86
def test_grid_is_near_exact_on_a_grid_and_owns_up_elsewhere():
    rng, backend = np.random.default_rng(0), CpuBackend(2)
    pixels = rng.integers(0, 256, (3001, 21))
    origin, factor = np.full(21, np.float32(100 / 255), float), np.full(21, 255.0)

    def scatter(X):
        return backend.scatter(Centred(as_source(X.astype(FLOAT32)), origin, factor=factor), "grid")

    result = scatter(pixels / 255)
    np.testing.assert_array_equal(result.matrix, (pixels - 100).T @ (pixels - 100))
    assert (result.rounding.bias < 1e-9 * result.squares).all()
    result = scatter((pixels + 0.25 * (np.arange(21) == 3)) / 255)
    missed = result.rounding.bias * result.rounding.relative
    np.testing.assert_allclose(missed, 3001 / 16 * (np.arange(21) == 3), atol=0.01)
    pixels[7, 5] = 40_000
    assert scatter(pixels / 255).squares[5] == np.inf


def with_gaps(kind):
    """A Centred whose source has missing cells, the raw matrix with NaN there, and its fill."""
    rng = np.random.default_rng(0)
    n, d = (777, 5) if kind == "narrow" else (777, 45)
    X = rng.integers(0, 3, (n, d)).astype(FLOAT32)
    X[rng.random((n, d)) < 0.1] = np.nan
    X[:, 2] = np.nan
    if kind == "coded":
        source = as_source(np.asfortranarray(np.nan_to_num(X, nan=-127), np.int8))
        source.missing_code = -127
    else:
        source = as_source(scipy.sparse.csr_array(X).asformat(kind) if kind[:2] == "cs" else X)
    steps = rng.random(d), 1e-3 * rng.random(d), rng.uniform(0.5, 2, d), rng.integers(0, 3, n) * 0.7
    return Centred(source, *steps), X, rng.random(d)


def written_out(data, X):
    return (X - data.origin - data.offset) * data.factor * data.root_weights[:, None]


@pytest.mark.parametrize("kind", ["dense", "narrow", "coded", "csr", "csc"])
def test_observed_sums(cpu, kind):
    data, X, _ = with_gaps(kind)
    weights, sums = cpu.observed_sums(data)
    assert_close(weights, data.root_weights**2 @ ~np.isnan(X), FLOAT64)
    assert weights[2] == 0
    assert_close(sums, data.root_weights @ np.nan_to_num(written_out(data, X)), FLOAT64)
    assert np.isnan(cpu.column_sums(data)[1]).all()


@pytest.mark.parametrize("kind", ["dense", "narrow", "coded", "csr", "csc"])
def test_every_pass_fills_the_gaps(cpu, kind):
    data, X, fill = with_gaps(kind)
    data.source.fill = fill
    B = written_out(data, np.where(np.isnan(X), fill, X))
    assert_close(cpu.column_sums(data)[0], data.root_weights @ B, FLOAT64)
    assert_close(cpu.fold(data, lambda block, _: block.sum(axis=0), FLOAT64), B.sum(0), FLOAT64)
    assert_close(cpu.scatter(data, "sparse").matrix, B.T @ B, FLOAT64)
    for view, M in [(data, B), (replace(data, transposed=True), B.T)]:
        exact = M.T @ M
        np.testing.assert_allclose(
            cpu.scatter(view, "int16").matrix, exact, atol=2e-4 * exact.max()
        )
        V, out = np.ones((M.shape[1], 2), FLOAT32), np.empty((len(M), 2), FLOAT32)
        assert cpu.project(view, V, out, implicit=True)
        assert_close(out, M @ V, FLOAT32)
        assert_close(cpu.normal_product(view, V, implicit=True), exact @ V, FLOAT32)
