"""Every pass reads a missing cell as the source's `fill`, and as NaN if there is none."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from gpupca.sources import as_source
from tests.cuda.matrices import (
    assert_near,
    assert_within_rounding,
    blocks_of,
    centred_pair,
    counts,
    normal,
)

pytestmark = pytest.mark.usefixtures("small_blocks")


def with_gaps(kind, shape=(600, 44)):
    """A source with missing cells, and the matrix that it stands for."""
    X = counts(*shape, 0.005 if kind == "thin" else 0.4).toarray()
    missing = (X > 0) & (normal(*shape) > 0.5)
    fill = np.linspace(0.25, 3, shape[1])
    given = np.where(missing, np.float32(np.nan), X)
    if kind == "coded":
        source = as_source(np.where(missing, -127, X).astype(np.int8))
        source.missing_code = -127
    else:
        source = as_source(given if kind == "dense" else scipy.sparse.csr_array(given))
    source.fill = fill
    return source, np.where(missing, fill, X)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("kept", [False, True])
@pytest.mark.parametrize("kind", ["dense", "coded", "sparse"])
def test_products(cuda, monkeypatch, kind, kept, transposed):
    monkeypatch.setattr("gpupca.backends.cuda.projection.LEAST_CELLS", 0)
    source, X = with_gaps(kind)
    data, B = centred_pair(X, cuda.keep(source) if kept else source, transposed=transposed)
    data = replace(data, root_weights=None, variance=X.var(axis=0))
    B = ((X - data.origin) - data.offset) * data.factor
    B = B.T if transposed else B
    assert_near(blocks_of(cuda, data), B, 1e-15)
    assert_within_rounding(cuda, cuda.scatter(data, "float16"), B)
    V, scores = normal(B.shape[1], 3), np.empty((len(B), 3), np.float32)
    assert_near(cuda.normal_product(data, cuda.asarray(V), implicit=True).get(), B.T @ B @ V, 3e-6)
    assert cuda.project(data, cuda.asarray(V), scores, implicit=True)
    assert_near(scores, B @ V, 3e-6)


@pytest.mark.parametrize("kind", ["dense", "coded", "thin"])
def test_column_sums(cuda, kind):
    source, X = with_gaps(kind)
    data, B = centred_pair(X, source)
    assert_near(cuda.column_sums(data)[1], np.square(B).sum(axis=0), 1e-13)
    source.fill = None
    assert np.isnan(cuda.column_sums(data)[1]).any()
