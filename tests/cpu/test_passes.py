"""Every pass against B written out in extended precision."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse

from gpupca.backends.base import FLOAT32, FLOAT64
from gpupca.sources import as_source
from gpupca.sources.centred import Centred


def untidy(X):
    """Each row's cells in descending order, and each stored as two halves."""
    flipped = scipy.sparse.csr_array(X[:, ::-1])
    columns = X.shape[1] - 1 - flipped.indices.repeat(2)
    return scipy.sparse.csr_array(
        (flipped.data.repeat(2).astype(float) / 2, columns, 2 * flipped.indptr), X.shape
    )


LAYOUTS = {
    "C": lambda X: X,
    "F": np.asfortranarray,
    "rows apart": lambda X: np.hstack([X, X * np.nan])[:, : X.shape[1]],
    "cells apart": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "int8": lambda X: np.asfortranarray(X, np.int8),
    "float64": lambda X: X.astype(np.float64),
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_array,
    "untidy csr": untidy,
}
SHAPES = [(1, 5), (7, 1), (1301, 37), (530, 211), (33, 16), (777, 3), (259, 11)]


@cache
def cases(layout):
    return list(_cases(layout))


def _cases(layout):
    """Pairs of a Centred and its B, with and without the optional steps."""
    rng = np.random.default_rng(0)
    for index, (n, d) in enumerate(SHAPES):
        X = (rng.integers(-90, 100, (n, d)) * (rng.random((n, d)) < 0.4)).astype(np.float32)
        origin, offset = rng.normal(size=d), 1e-3 * rng.normal(size=d)
        factor, weights = rng.uniform(0.5, 2, d), rng.integers(0, 3, n) * 0.7
        B = X.astype(np.longdouble) - origin
        source = as_source(LAYOUTS[layout](X))
        for flip in (False, True):
            if index != 2:
                plain = Centred(source, origin, transposed=flip)
                yield plain, (B.T if flip else B).astype(float)
            full = ((B - offset) * factor * weights[:, None]).astype(float)
            yield Centred(source, origin, offset, factor, weights, flip), full.T if flip else full


def assert_close(actual, expected, dtype):
    tolerance = (2e-6 if dtype == FLOAT32 else 1e-13) * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def weighted_sums(data, B):
    return B.sum(axis=0) if data.root_weights is None else data.root_weights @ B


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("arithmetic", ["int16", "float32", "float64", "sparse"])
def test_scatter(cpu, layout, arithmetic):
    dtype = FLOAT32 if arithmetic in ("int16", "float32") else FLOAT64
    for data, B in cases(layout):
        result, exact = cpu.scatter(data, arithmetic), B.T @ B
        np.testing.assert_array_equal(result.matrix, result.matrix.T)
        rounding, squares = result.rounding, exact.diagonal()
        noise = np.sqrt(np.outer(squares, rounding.grain) + np.outer(rounding.grain, squares))
        allowed = rounding.relative * np.sqrt(np.outer(squares, squares)) + 6 * noise
        allowed += np.sqrt(np.outer(rounding.bias, rounding.bias))
        assert (np.abs(result.matrix - exact) <= allowed).all()
        assert allowed.max() <= 1e-3 * exact.max() + 1e-30
        assert_close(result.squares, squares, dtype)
        if not data.transposed:
            assert_close(result.sums, weighted_sums(data, B), dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_column_sums(cpu, layout):
    for data, B in cases(layout):
        if data.transposed:
            continue
        sums, squares = cpu.column_sums(data)
        assert_close(sums, weighted_sums(data, B), FLOAT64)
        assert_close(squares, (B * B).sum(axis=0), FLOAT64)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_products(cpu, layout, dtype):
    rng = np.random.default_rng(1)
    for index, (data, B) in enumerate(cases(layout)):
        count, implicit = (1, 5, 16, 35, 2)[index % 5], index % 3 > 0
        V = rng.normal(size=(B.shape[1], count)).astype(dtype)
        out = np.full((len(B), count), np.nan, dtype, order="CF"[index % 4 == 0])
        assert cpu.project(data, V, out, implicit=implicit) is True
        assert_close(out, B @ V, dtype)
        product = cpu.normal_product(data, V, implicit=implicit)
        assert product.dtype == FLOAT64
        assert_close(product, B.T @ (B @ V), dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_reconstruct(cpu, layout, dtype):
    rng = np.random.default_rng(4)
    for n, count, d in [(1, 1, 1), (1301, 1, 3), (9001, 5, 7), (40, 30, 2000)]:
        scores = rng.integers(-9, 9, (n, count)).astype(np.float32)
        axes, mean = rng.normal(size=(count, d)).astype(dtype), rng.normal(size=d).astype(dtype)
        source, out = as_source(LAYOUTS[layout](scores)), np.full((n, d), np.nan, dtype)
        assert cpu.reconstruct(source, axes, mean, out) is True
        assert_close(out, scores.astype(float) @ axes + mean, dtype)
        mean[-1] = np.inf
        assert cpu.reconstruct(source, axes, mean, out) is False


def test_transposed_by_strips(cpu):
    matrix = np.arange(7000.0).reshape(1000, 7)[:, :5]
    result = cpu.transposed(matrix)
    assert result.flags.c_contiguous
    np.testing.assert_array_equal(result, matrix.T)


@pytest.mark.parametrize("shape", [(5, 1000, 3), (1000, 5, 3), (3, 3, 40)])
def test_matmul_on_threads(cpu, shape):
    rng = np.random.default_rng(5)
    left, right = rng.integers(-9, 9, shape[:2]), rng.integers(-9, 9, shape[1:])
    with cpu.dense_work(3):
        np.testing.assert_array_equal(cpu.matmul(1.0 * left, 1.0 * right), left @ right)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fold_sees_every_row_in_order(cpu, layout):
    def keep(block, rows):
        assert block.dtype == FLOAT32
        assert len(block) == rows.stop - rows.start <= 50
        return [block.copy()]

    for data, B in cases(layout):
        blocks = cpu.fold(data, keep, FLOAT32, combine=lambda a, b: (a or []) + b, max_rows=50)
        assert_close(np.vstack(blocks), B, FLOAT32)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("layout", ["C", "F", "csr", "csc"])
@pytest.mark.parametrize("d", [4, 21])
def test_non_finite_values_show_in_their_column(cpu, layout, bad, d):
    X = np.random.default_rng(2).normal(size=(700, d)).astype(np.float32)
    X[699, d - 2] = bad
    data = Centred(as_source(LAYOUTS[layout](X)))
    for arithmetic in ("int16", "float32", "float64", "sparse"):
        assert not np.isfinite(cpu.scatter(data, arithmetic).squares[d - 2])
    assert np.flatnonzero(~np.isfinite(cpu.column_sums(data)[1])).tolist() == [d - 2]
    axes = np.zeros((d, 3), np.float32)
    assert cpu.project(data, axes, np.empty((700, 3), np.float32), implicit=True) is False


def test_project_reports_overflow_of_a_narrow_result(cpu):
    data = Centred(as_source(np.full((300, 4), 1e38, np.float32)))
    assert not cpu.project(data, np.ones((4, 2)), np.empty((300, 2), np.float32))


@pytest.mark.parametrize("d", [4, 21])
def test_project_writes_nothing_beyond_its_result(cpu, d):
    data = Centred(as_source(np.ones((300, d), np.float32)))
    whole = np.full((310, 3), -1, np.float32)
    cpu.project(data, np.ones((d, 3), np.float32), whole[5:305])
    np.testing.assert_array_equal(whole[:, 0], [-1] * 5 + [d] * 300 + [-1] * 5)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_sparse_column_sums_keep_the_digits_of_a_column_far_from_zero(cpu, layout):
    rng = np.random.default_rng(3)
    X = np.column_stack([1e9 + rng.normal(size=400), rng.random(400) < 0.1])
    weights = rng.random(400)
    X[7], weights[7] = 0, 0
    origin = np.array([1e9, 0.1])
    data = Centred(as_source(LAYOUTS[layout](X)), origin, root_weights=weights)
    expected = np.square((X - origin) * weights[:, None]).sum(axis=0)
    np.testing.assert_allclose(cpu.column_sums(data)[1], expected, rtol=1e-12)
