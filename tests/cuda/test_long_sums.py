"""No estimator leaves a long float32 sum to cuBLAS, which may add its terms in sequence."""

import numpy as np
import pytest
from sklearn.base import clone

import gpupca
from tests import emulation
from tests.cuda.matrices import normal

METHODS = ("transform", "predict", "score_samples", "reconstruction_error", "statistics")
MODELS = [
    gpupca.PCA(3),
    gpupca.PCA(3, svd_solver="randomized"),
    gpupca.IncrementalPCA(3),
    gpupca.TruncatedSVD(3),
    gpupca.KernelPCA(3, kernel="rbf"),
    gpupca.KernelPCA(3, kernel="rbf", n_landmarks=20),
    gpupca.SparsePCA(2, n_nonzero=5),
    gpupca.RobustPCA(),
    gpupca.TrimmedPCA(3),
    gpupca.ProbabilisticPCA(3),
    gpupca.PCR(3),
    gpupca.CorrelationPruner(),
    gpupca.Monitor(gpupca.PCA(3)),
]


@pytest.mark.parametrize("shape", [(600, 60), (60, 600)], ids=["tall", "wide"])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_no_long_float32_sum(emulated, model, shape):
    rows, columns = shape
    X = normal(rows, 3) @ normal(3, columns, seed=1) + np.float32(0.1) * normal(*shape, seed=2)
    model, there = clone(model), emulated.asarray(X)
    with emulation.counting() as counts:
        model.fit(there, X[:, 0])
        for method in filter(lambda name: hasattr(model, name), METHODS):
            getattr(model, method)(there)
    # Counting the cells that two columns share is exact in any order.
    assert [site for site in counts.sites.get("long_sums", ()) if "/start.py" not in site] == []
