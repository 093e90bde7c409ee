"""Truncated SVD, many small fits at once, and rotated components."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse.linalg
import sklearn.decomposition

import gpupca
from benchmarks.data import host
from benchmarks.pca_tasks import Fit
from benchmarks.peers import PEERS, cuda_tensor
from benchmarks.task import Call, Contender, Judge, Quality, Task, variance_quality


@dataclass(frozen=True)
class Svd(Task):
    """`TruncatedSVD.fit_transform`, or `svd`. Both give the left vectors too."""

    n_components: int
    function: bool = False
    metric = "relative error of a squared singular value"

    def __str__(self) -> str:
        return f"{'svd' if self.function else 'TruncatedSVD.fit_transform'}, k={self.n_components}"

    @staticmethod
    def _estimator(model: Any, X: Any) -> Call:
        return lambda: (model.fit_transform(X), model.singular_values_)[1]

    def ours(self, X: Any, backend: str) -> Call:
        if self.function:
            return lambda: gpupca.svd(X, self.n_components, backend=backend)[1]
        return self._estimator(gpupca.TruncatedSVD(self.n_components, backend=backend), X)

    def _arpack(self, X: Any) -> Call:
        k = self.n_components
        if self.function:
            return lambda: scipy.sparse.linalg.svds(X, k, random_state=0)[1][::-1]
        model = sklearn.decomposition.TruncatedSVD(k, algorithm="arpack", random_state=0)
        return self._estimator(model, X)

    def peers(self, backend: str) -> dict[str, Contender]:
        name = "SciPy's svds" if self.function else "scikit-learn"
        return {f"{name}, ARPACK": self._arpack} if backend == "cpu" else {}

    def judge(self, values: Any) -> Judge:
        A = values.astype(np.float64)
        if min(A.shape) <= max(500, 3 * self.n_components):
            found = np.linalg.svd(A.toarray() if hasattr(A, "toarray") else A, compute_uv=False)
        else:
            options = {"random_state": 0, "return_singular_vectors": False}
            found = np.sort(scipy.sparse.linalg.svds(A, self.n_components, **options))[::-1]
        return lambda got: variance_quality(host(got).astype(float) ** 2, found**2, values.dtype)


@dataclass(frozen=True)
class Batched(Task):
    """One PCA for each run of `batch_rows` rows."""

    n_components: int
    batch_rows: int
    metric = Fit.metric

    def __str__(self) -> str:
        return f"BatchedPCA, k={self.n_components}, members of {self.batch_rows:,} rows"

    def given(self, values: Any) -> Any:
        members = len(values) // self.batch_rows
        return values[: members * self.batch_rows].reshape(members, self.batch_rows, -1)

    def ours(self, X: Any, backend: str) -> Call:
        model = gpupca.BatchedPCA(self.n_components, backend=backend)
        return lambda: model.fit(X).explained_variance_

    def _stacked(self, X: Any, linalg: Any = np.linalg) -> Call:
        """NumPy's arrays and torch's tensors both have what this uses."""
        largest = list(range(X.shape[2]))[::-1][: self.n_components]

        def call() -> Any:
            centred = X - X.mean(1)[:, None]
            return linalg.eigh(centred.mT @ centred)[0][:, largest] / (self.batch_rows - 1)

        return call

    def _torch(self, X: Any, backend: str) -> Call:
        import torch

        tensor = cuda_tensor(X) if backend == "cuda" else torch.from_numpy(X)
        return self._stacked(tensor, torch.linalg)

    def peers(self, backend: str) -> dict[str, Contender]:
        on_host = {"NumPy's stacked eigh": self._stacked} if backend == "cpu" else {}
        return on_host | {"torch's stacked eigh": partial(self._torch, backend=backend)}

    def judge(self, values: Any) -> Judge:
        members = self.given(values)
        sample = slice(None, None, max(1, len(members) // 500))
        centred = members[sample].astype(np.float64)
        centred -= centred.mean(axis=1, keepdims=True)
        want = np.linalg.svd(centred, compute_uv=False) ** 2 / (self.batch_rows - 1)
        return lambda got: variance_quality(host(got)[sample], want, values.dtype)


@dataclass(frozen=True)
class Rotated(Task):
    n_components: int
    metric = "1 over the varimax criterion"
    slack = 1e-3

    def __str__(self) -> str:
        return f"RotatedPCA, k={self.n_components}, varimax"

    def ours(self, X: Any, backend: str) -> Call:
        return lambda: gpupca.RotatedPCA(self.n_components, backend=backend).fit(X).loadings_

    def _statsmodels(self, X: Any) -> Call:
        from statsmodels.multivariate.factor_rotation import rotate_factors

        def call() -> np.ndarray:
            model = PEERS["scikit-learn"](self.n_components).fit(X)
            loadings = model.components_.T * np.sqrt(model.explained_variance_, dtype=np.float64)
            lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
            return rotate_factors(loadings / lengths, "varimax")[0] * lengths

        return call

    def peers(self, backend: str) -> dict[str, Contender]:
        return {"scikit-learn and statsmodels": self._statsmodels} if backend == "cpu" else {}

    def judge(self, values: Any) -> Judge:
        def judge(loadings: np.ndarray) -> Quality:
            squares = loadings.astype(np.float64) ** 2
            return Quality(float(1 / (squares / squares.sum(1, keepdims=True)).var(0).sum()))

        return judge
