"""Rows of weight 0 may hold anything."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

from gpupca import PCR, PCRCV, CorrelationPruner
from tests.reference import cloud


def padded(n, d):
    X = cloud(n, np.geomspace(3, 0.3, 6), d)
    X[:, 4] = -2 * X[:, 1]
    y, weights = X[:, 0] + np.cos(np.arange(n)), np.arange(n) % 3
    spoilt, targets = X.copy(), y.copy()
    spoilt[::6], spoilt[3::6, 2], targets[::3] = np.nan, np.inf, np.nan
    return X, y, spoilt, targets, weights


@pytest.mark.parametrize("shape", [(90, 8), (30, 50)])
@pytest.mark.parametrize("model", [PCR(3), PCRCV(4, cv=3), PCR(2, "robust")], ids=repr)
def test_regression(backend, model, shape):
    X, y, spoilt, targets, weights = padded(*shape)
    want = model.set_params(backend=backend).fit(X, y, weights).predict(X)
    np.testing.assert_allclose(model.fit(spoilt, targets, weights).predict(X), want, atol=1e-9)
    assert model.score(spoilt, targets, weights) == pytest.approx(
        r2_score(y, want, sample_weight=weights)
    )
    with pytest.raises(ValueError, match="y contains NaN"):
        model.fit(X, targets, weights + 1)
    with pytest.raises(ValueError, match="X contains NaN"):
        model.fit(spoilt, y, weights + 1)


@pytest.mark.parametrize("shape", [(90, 8), (30, 50)])
def test_pruner(backend, shape):
    X, _, spoilt, _, weights = padded(*shape)
    want = CorrelationPruner().fit(X.repeat(weights, axis=0)).twin_of_
    got = CorrelationPruner(backend=backend).fit(spoilt, sample_weight=weights).twin_of_
    assert got.tolist() == want.tolist()
    assert got[4] >= 0
