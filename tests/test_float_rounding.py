"""`float_rounding` against the worst order of summation: strictly one term after another."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpupca.backends.rounding import CHAINS, chained_gram, float_rounding

D = 12


def in_sequence(left, right):
    terms = left[..., :, :, None] * right[..., None, :, :]
    return np.add.accumulate(terms, axis=-2)[..., -1, :]


def signs(rng, n):
    return rng.choice([-1, 1], (n, 1)) * np.where(rng.random((n, D)) < 0.01, -1, 1)


def one_large_row(rng, n, eps):
    X = signs(rng, n) * np.sqrt(0.49 * eps)  # each square is just too small to be added
    X[0] = 1 + 1e-3 * np.arange(D)
    return X


KINDS = {
    "near twins": lambda rng, n, _: signs(rng, n) * rng.uniform(1, 1.2, D),
    "two groups of copies": lambda rng, n, _: np.repeat(
        signs(rng, n)[:, :2] * rng.uniform(1, 1.01, 2), D // 2, axis=1
    ),
    "constant": lambda rng, n, _: np.ones((n, 1)) * rng.uniform(1, 2, D),
    "one large row": one_large_row,
    "normal": lambda rng, n, _: rng.normal(size=(n, D)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [100, 256, 4096])
@pytest.mark.parametrize("kind", KINDS)
def test_the_report_covers_sequential_sums(kind, rows, dtype):
    if np.finfo(np.longdouble).eps >= np.finfo(dtype).eps:
        pytest.skip("there is no wider type for the reference")
    sequential = SimpleNamespace(dot=in_sequence, matmul=in_sequence)
    for seed in range(5):
        X = KINDS[kind](np.random.default_rng(seed), rows, np.finfo(dtype).eps).astype(dtype)
        exact = X.T.astype(np.longdouble) @ X.astype(np.longdouble)
        vectors = np.hstack([np.linalg.eigh(exact.astype(float))[1], np.eye(D)])
        for matrix, chain in (chained_gram(sequential, X), None), (in_sequence(X.T, X), rows):
            rounding = float_rounding(matrix.diagonal().astype(float), rows, np.dtype(dtype), chain)
            norms = np.sqrt(exact.diagonal())
            assert (np.abs(matrix - exact) <= rounding.relative * np.outer(norms, norms)).all()
            error = np.abs(((matrix - exact) @ vectors * vectors).sum(axis=0))
            values = (exact @ vectors * vectors).sum(axis=0)
            assert (error <= rounding.relative * values + rounding.bias @ vectors**2).all()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 3), (256, 3), (1000, 3), (700, 900)])
def test_no_sum_is_longer_than_a_chain(shape, order):
    def short(left, right):
        assert left.shape[-1] <= CHAINS[4]
        return left @ right

    X = np.asarray(np.random.default_rng(0).integers(-9, 9, shape), np.float32, order=order)
    np.testing.assert_array_equal(
        chained_gram(SimpleNamespace(dot=short, matmul=short), X), X.T @ X
    )
