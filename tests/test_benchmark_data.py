"""Each kind of real data has the trait for which the benchmarks use it."""

import numpy as np
import pytest

from benchmarks import corpus, models
from benchmarks.data import Data, generate


def made(kind, columns, dtype="float32"):
    if kind in ("embeddings", "activations", "layernorm") and not any(models.FOLDER.glob("*.npy")):
        pytest.skip("the models' features are not cached")
    X = generate(Data(3000, columns, dtype, kind))
    assert (X.shape, X.dtype) == ((3000, columns), dtype)
    return X


def test_uint8_patches_are_pixels():
    pixels = made("patches", 48, "uint8")
    assert pixels.min() < 5 < 250 < pixels.max()
    np.testing.assert_array_equal(made("patches", 48), pixels / 64)


@pytest.mark.parametrize(("kind", "columns"), [("relu", 128), ("embeddings", 384)])
def test_dead_columns(kind, columns):
    spread = made(kind, columns).std(axis=0)
    assert 0 < (spread < 1e-5 * spread.max()).sum() < columns / 10


@pytest.mark.parametrize(("kind", "columns"), [("relu", 128), ("activations", 768)])
def test_a_few_huge_activations(kind, columns):
    sizes = np.abs(made(kind, columns))
    assert sizes.max() > 200 * np.median(sizes[sizes > 0])


@pytest.mark.parametrize(("kind", "columns"), [("relu_layernorm", 128), ("layernorm", 768)])
def test_layer_norm_leaves_a_null_direction(kind, columns):
    X = made(kind, columns)
    assert np.abs(X.mean(axis=1)).max() < 1e-5 * X.std()


def test_text_is_sparse_with_common_words_first():
    assert "eigenvalues" in corpus.text()
    X = made("tfidf", 5000)
    assert X.nnz < 0.03 * 3000 * 5000
    assert X[:, :100].nnz > 10 * X[:, 2000:2100].nnz
    lengths = (X * X).sum(axis=1)
    np.testing.assert_allclose(lengths[lengths > 0], 1, rtol=1e-5)
    totals = made("log_counts", 5000).expm1().sum(axis=1)
    np.testing.assert_allclose(totals[totals > 0], 1e4, rtol=1e-4)
