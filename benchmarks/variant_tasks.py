"""The other estimators, each with its usual CPU peer and its own measure of quality."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy.linalg
import sklearn.decomposition
from sklearn.covariance import MinCovDet
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LinearRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KernelCenterer

import gpupca
from benchmarks.data import host
from benchmarks.reference import dense64, leading_eigenvalues
from benchmarks.task import Call, Contender, Judge, Quality, Task


class _Variant(Task):
    """No GPU library offers these, so on a GPU the peer is gpupca on the CPU."""

    peer_name: ClassVar[str] = "scikit-learn"

    @abstractmethod
    def peer(self, X: Any) -> Call: ...

    def peers(self, backend: str) -> dict[str, Contender]:
        return {self.peer_name: self.peer} if backend == "cpu" else {}


def _centred_rbf(values: np.ndarray) -> np.ndarray:
    return KernelCenterer().fit_transform(rbf_kernel(dense64(values)))


@dataclass(frozen=True)
class Kernel(_Variant):
    n_components: int
    metric = "relative error of an eigenvalue"

    def __str__(self) -> str:
        return f"KernelPCA, RBF, k={self.n_components}"

    def ours(self, X: Any, backend: str) -> Call:
        model = gpupca.KernelPCA(self.n_components, kernel="rbf", backend=backend)
        return lambda: model.fit(X).eigenvalues_

    def peer(self, X: Any) -> Call:
        model = sklearn.decomposition.KernelPCA(
            self.n_components, kernel="rbf", eigen_solver="arpack", random_state=0
        )
        return lambda: model.fit(X).eigenvalues_

    def judge(self, values: Any) -> Judge:
        want = leading_eigenvalues(_centred_rbf(values), self.n_components)[: self.n_components]

        def judge(got: np.ndarray) -> Quality:
            error = float(np.abs(got / want - 1).max())
            return Quality(error, error / (1e-4 if values.dtype == np.float32 else 2e-9))

        return judge


@dataclass(frozen=True)
class Landmarks(_Variant):
    n_components: int
    n_landmarks: int
    metric = "share of a sample's kernel matrix that the scores miss"

    def __str__(self) -> str:
        return f"KernelPCA, RBF, k={self.n_components}, {self.n_landmarks:,} landmarks"

    def ours(self, X: Any, backend: str) -> Call:
        model = gpupca.KernelPCA(
            self.n_components, kernel="rbf", n_landmarks=self.n_landmarks, backend=backend
        )
        return lambda: model.fit(X)

    def peer(self, X: Any) -> Call:
        model = make_pipeline(
            Nystroem(n_components=self.n_landmarks, random_state=0),
            sklearn.decomposition.PCA(self.n_components, random_state=0),
        )
        return lambda: model.fit(X)

    def judge(self, values: Any) -> Judge:
        sample = values[:2000]
        kernel = _centred_rbf(sample)

        def judge(model: Any) -> Quality:
            scores = dense64(model.transform(sample))
            scores -= scores.mean(0)
            missed = np.linalg.norm(kernel - scores @ scores.T) / np.linalg.norm(kernel)
            return Quality(float(missed))

        return judge


@dataclass(frozen=True)
class Sparse(_Variant):
    n_components: int
    alpha: float
    metric = "objective"
    slack = 1e-4

    def __str__(self) -> str:
        return f"SparsePCA, k={self.n_components}, alpha={self.alpha:g}"

    def ours(self, X: Any, backend: str) -> Call:
        model = gpupca.SparsePCA(self.n_components, alpha=self.alpha, backend=backend)
        return lambda: model.fit(X).components_

    def peer(self, X: Any) -> Call:
        model = sklearn.decomposition.SparsePCA(
            self.n_components, alpha=self.alpha, method="cd", random_state=0
        )
        return lambda: model.fit(X).components_

    def judge(self, values: Any) -> Judge:
        centred = dense64(values) - values.mean(0, dtype=np.float64)

        def judge(components: np.ndarray) -> Quality:
            """½‖X − UV‖² + α‖V‖₁, at the best unit scores U and lengths of the rows of V."""
            axes = dense64(components[components.any(1)])
            image, overlap = centred @ axes.T, axes @ axes.T
            penalties = self.alpha * np.abs(axes).sum(1)
            scores = np.zeros_like(image)  # U, with each column times the length of its row of V
            for j in list(range(len(axes))) * 100:
                scores[:, j] = 0
                rest = image[:, j] - scores @ overlap[j]
                scores[:, j] = rest * max(0, 1 - penalties[j] / np.linalg.norm(rest))
            misfit = np.linalg.norm(centred - scores @ axes) ** 2 / 2
            return Quality(float(misfit + penalties @ np.linalg.norm(scores, axis=0)))

        return judge


@dataclass(frozen=True)
class Robust(_Variant):
    noise: float = 0.0
    metric = "relative error of the low-rank part"
    peer_name = "pyrpca"

    def __str__(self) -> str:
        return "RobustPCA, 5% of cells corrupt" + (f", noise {self.noise:g}" if self.noise else "")

    def given(self, values: Any) -> Any:
        rng = np.random.default_rng(1)
        spikes = rng.choice([-10, 0, 10], values.shape, p=[0.025, 0.95, 0.025])
        noise = self.noise * rng.standard_normal(values.shape)
        return (values + spikes + noise).astype(values.dtype)

    def ours(self, X: Any, backend: str) -> Call:
        return lambda: gpupca.RobustPCA(backend=backend).fit(X).low_rank_

    def peer(self, X: Any) -> Call:
        from pyrpca import rpca_pcp_ialm

        return lambda: rpca_pcp_ialm(X, max(X.shape) ** -0.5, verbose=False)[0]

    def judge(self, values: Any) -> Judge:
        def judge(low_rank: np.ndarray) -> Quality:
            error = float(np.linalg.norm(low_rank - values) / np.linalg.norm(values))
            return Quality(error, None if self.noise else error / 1e-5)

        return judge


@dataclass(frozen=True)
class Trimmed(_Variant):
    n_components: int
    metric = "share of the clean rows' variance that the axes miss"
    peer_name = "scikit-learn's MinCovDet"

    def __str__(self) -> str:
        return f"TrimmedPCA, k={self.n_components}, 10% of rows outlying"

    def given(self, values: Any) -> Any:
        X = values.copy()
        X[::10] += 10 * np.random.default_rng(1).standard_normal(X.shape[1])
        return X

    def ours(self, X: Any, backend: str) -> Call:
        return lambda: gpupca.TrimmedPCA(self.n_components, backend=backend).fit(X).components_

    def peer(self, X: Any) -> Call:
        def call() -> np.ndarray:
            covariance = MinCovDet(random_state=0).fit(X).covariance_
            return scipy.linalg.eigh(covariance)[1][:, -self.n_components :].T

        return call

    def judge(self, values: Any) -> Judge:
        clean = np.cov(values.T)
        return lambda axes: Quality(float(1 - np.trace(axes @ clean @ axes.T) / np.trace(clean)))


@dataclass(frozen=True)
class Missing(_Variant):
    n_components: int
    metric = "RMSE of the hidden cells"
    peer_name = "statsmodels"
    slack = 1e-3

    def __str__(self) -> str:
        return f"ProbabilisticPCA, k={self.n_components}, fit and impute 10% of cells"

    def given(self, values: Any) -> Any:
        return np.where(np.random.default_rng(1).random(values.shape) < 0.1, np.nan, values)

    def ours(self, X: Any, backend: str) -> Call:
        model = gpupca.ProbabilisticPCA(self.n_components, backend=backend)
        return lambda: model.fit(X).impute(X)

    def peer(self, X: Any) -> Call:
        from statsmodels.multivariate.pca import PCA

        # Its quickest solver, and a tolerance beyond which the hidden cells stop improving.
        tuned = {"method": "eig", "standardize": False, "normalize": False, "tol_em": 3e-2}
        return lambda: PCA(X, self.n_components, missing="fill-em", **tuned).projection

    def judge(self, values: Any) -> Judge:
        hidden = np.isnan(self.given(values))
        return lambda filled: Quality(float(np.mean((host(filled) - values)[hidden] ** 2) ** 0.5))


def _target(values: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(1)
    weights = rng.standard_normal(values.shape[1]) / values.shape[1] ** 0.5
    return (values @ weights + rng.standard_normal(len(values))).astype(values.dtype)


def _regression_pipeline(n_components: int) -> Any:
    pca = sklearn.decomposition.PCA(n_components, random_state=0)
    return make_pipeline(pca, LinearRegression())


@dataclass(frozen=True)
class Regression(_Variant):
    n_components: int
    metric = "MSE on the training rows"

    def __str__(self) -> str:
        return f"PCR, k={self.n_components}"

    def ours(self, X: Any, backend: str) -> Call:
        y = _target(host(X))
        return lambda: gpupca.PCR(self.n_components, backend=backend).fit(X, y)

    def peer(self, X: Any) -> Call:
        y = _target(X)
        return lambda: _regression_pipeline(self.n_components).fit(X, y)

    def judge(self, values: Any) -> Judge:
        y = _target(values)
        return lambda model: Quality(float(np.mean((model.predict(values) - y) ** 2)))


@dataclass(frozen=True)
class CrossValidation(_Variant):
    max_components: int
    metric = "cross-validated MSE, averaged over k"
    peer_name = "GridSearchCV"
    slack = 1e-4

    def __str__(self) -> str:
        return f"PCRCV, k to {self.max_components}, 5 folds"

    def ours(self, X: Any, backend: str) -> Call:
        y = _target(host(X))
        return lambda: gpupca.PCRCV(self.max_components, cv=5, backend=backend).fit(X, y).mse_path_

    def peer(self, X: Any) -> Call:
        y, grid = _target(X), {"pca__n_components": range(1, self.max_components + 1)}
        search = GridSearchCV(_regression_pipeline(1), grid, cv=5, scoring="neg_mean_squared_error")
        return lambda: -search.fit(X, y).cv_results_["mean_test_score"]

    def judge(self, values: Any) -> Judge:
        return lambda path: Quality(float(path.mean()))


@dataclass(frozen=True)
class Pruning(_Variant):
    threshold: float
    metric = "largest correlation left"
    peer_name = "numpy.corrcoef"

    def __str__(self) -> str:
        return f"CorrelationPruner, threshold {self.threshold:g}"

    def ours(self, X: Any, backend: str) -> Call:
        model = gpupca.CorrelationPruner(self.threshold, backend=backend)
        return lambda: model.fit(X).get_support()

    def peer(self, X: Any) -> Call:
        return lambda: ~np.triu(np.abs(np.corrcoef(X.T)) > self.threshold, 1).any(0)

    def judge(self, values: Any) -> Judge:
        correlations = np.triu(np.abs(np.corrcoef(values.T)), 1)

        def judge(kept: np.ndarray) -> Quality:
            largest = float(correlations[np.ix_(kept, kept)].max())
            return Quality(largest, largest / (self.threshold + 1e-5))

        return judge
