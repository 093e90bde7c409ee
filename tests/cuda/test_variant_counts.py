"""The variants avoid what a GPU does badly: a product for each row, and sums on few threads."""

import numpy as np
import pytest

from gpupca import PCRCV, KernelPCA, Monitor, ProbabilisticPCA
from tests import emulation
from tests.reference import cloud

RBF = {"kernel": "rbf", "gamma": 0.05, "fit_inverse_transform": True}


@pytest.mark.parametrize(
    ("model", "method", "rows"),
    [
        (ProbabilisticPCA(3), "impute", 5000),
        (Monitor(ProbabilisticPCA(2, tol=1e-2)), "statistics", 5000),
        (KernelPCA(3, kernel="rbf", gamma=0.05, eigen_solver="arpack"), "transform", 2100),
        (KernelPCA(3, n_landmarks=40, **RBF), "transform", 5000),
        (PCRCV(3, cv=2), "predict", 5000),
    ],
    ids=["probabilistic", "monitor", "kernel", "nystrom", "pcrcv"],
)
def test_no_tiny_products_or_narrow_reductions(model, method, rows):
    X = cloud(rows, [3, 2, 1, 0.3, 0.3, 0.3])
    if model._accepts_missing:
        X[::7, 2] = np.nan
    with emulation.install() as cupy, emulation.counting() as counts:
        on_device = cupy.asarray(X)
        getattr(model.fit(on_device, X[:, 0]), method)(on_device)
    assert counts.launches > 10
    assert not counts.sites.get("tiny_products")
    assert not counts.sites.get("narrow_reductions")
