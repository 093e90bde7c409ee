"""The calls of PCA, IncrementalPCA and Monitor, judged by the accuracy promise."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sklearn.decomposition

import gpupca
from benchmarks.data import host
from benchmarks.peers import PEERS
from benchmarks.reference import dense64, reference_for
from benchmarks.task import Call, Contender, Judge, Quality, Task
from gpupca.linalg.promise import Promise

JUDGED_ROWS = slice(0, 100)


def _score_quality(got: Any, want: np.ndarray, sizes: np.ndarray, dtype: np.dtype) -> Quality:
    """Rows of results, with errors relative to the length of each row of `sizes`."""
    errors = np.linalg.norm(np.asarray(host(got[JUDGED_ROWS])) - want, axis=1)
    error = float((errors / np.linalg.norm(sizes, axis=1).clip(1e-300)).max())
    return Quality(error, error / (1e-5 if Promise.of(dtype).dtype == np.float32 else 1e-12))


def _attribute(model: Any, name: str) -> np.ndarray:
    return np.asarray(host(getattr(model, name)), np.float64)


def _for_peers(X: Any) -> Any:
    """NumPy cannot read a bfloat16 tensor, so a peer's user must convert it."""
    return X.float() if str(getattr(X, "dtype", "")) == "torch.bfloat16" else X


@dataclass(frozen=True)
class _PCATask(Task):
    n_components: int | float | None
    method: str
    against: tuple[str, ...] = ("scikit-learn",)  # names in PEERS
    solvers: tuple[str, ...] = ()  # values of svd_solver to hold the planner against
    solver: str = "auto"  # our own

    judges_on_device = True

    def __str__(self) -> str:
        solver = "" if self.solver == "auto" else f", {self.solver}"
        return f"{self.method}, k={self.n_components or 'all'}{solver}"

    @abstractmethod
    def prepare(self, model: Any, convert: Callable[[Any], Any], X: Any) -> Call: ...

    def ours(self, X: Any, backend: str, solver: str | None = None) -> Call:
        solver = solver or self.solver
        model = gpupca.PCA(self.n_components, svd_solver=solver, backend=backend, progress=False)
        return self.prepare(model, lambda X: X, X)

    def peers(self, backend: str) -> dict[str, Contender]:
        def peer(name: str, X: Any) -> Call:
            model = PEERS[name](self.n_components)
            return self.prepare(model, _for_peers, X.copy() if hasattr(model, "in_place") else X)

        return {name: partial(peer, name) for name in self.against}

    def plans(self, backend: str) -> dict[str, Contender]:
        return {
            f"gpupca, {solver}": partial(self.ours, backend=backend, solver=solver)
            for solver in self.solvers
        }


@dataclass(frozen=True)
class Fit(_PCATask):
    """`fit` or `fit_transform`."""

    method: str = "fit"
    metric = "relative error of a variance"

    def prepare(self, model: Any, convert: Callable[[Any], Any], X: Any) -> Call:
        return lambda: (model, getattr(model, self.method)(convert(X)))

    def judge(self, values: Any) -> Judge:
        count = self.n_components if isinstance(self.n_components, int) else None
        reference = reference_for(values, count)

        def judge(result: Any) -> Quality:
            model, scores = result
            quality = reference.judge(model)
            if self.method == "fit":
                return quality
            centred = host(reference.centred(JUDGED_ROWS))
            want = centred @ _attribute(model, "components_").T
            share = _score_quality(scores, want, centred, values.dtype).of_allowed
            return Quality(quality.error, float(np.max([quality.of_allowed, share])))

        return judge


@dataclass(frozen=True)
class Apply(_PCATask):
    """`transform`, `inverse_transform` or `score` of a fitted model, on all rows or on one."""

    method: str = "transform"
    one_row: bool = False
    metric = "relative error against float64"

    def __str__(self) -> str:
        return super().__str__() + (", one row" if self.one_row else "")

    def prepare(self, model: Any, convert: Callable[[Any], Any], X: Any) -> Call:
        model.fit(convert(X))
        argument = X[:1] if self.one_row else X
        if self.method == "inverse_transform":
            argument = model.transform(convert(argument))
        method = getattr(model, self.method)

        def call() -> Any:
            result = method(convert(argument))
            return model, argument, result.compute() if hasattr(result, "compute") else result

        return call

    def judge(self, values: Any) -> Judge:
        def judge(result: Any) -> Quality:
            model, argument, got = result
            mean, axes = _attribute(model, "mean_"), _attribute(model, "components_")
            if self.method == "score":
                want = _log_likelihood(model, host(dense64(values)) - mean)
                error = abs(float(got) - want) / max(abs(want), len(mean))
                return Quality(error, error / 1e-4)
            if self.method == "inverse_transform":
                spread = np.asarray(host(argument[JUDGED_ROWS]), np.float64) @ axes
                return _score_quality(got, spread + mean, abs(spread) + abs(mean), values.dtype)
            centred = host(dense64(values[:1] if self.one_row else values[JUDGED_ROWS])) - mean
            return _score_quality(got, centred @ axes.T, centred, values.dtype)

        return judge


def _statistics(model: Any, centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hotelling's T² and the squared prediction error of each row."""
    scores = centred @ model.components_.T
    residuals = centred - scores @ model.components_
    return (scores**2 / model.explained_variance_).sum(1), (residuals**2).sum(1)


def _log_likelihood(model: Any, centred: np.ndarray) -> float:
    """The mean over the rows, under Tipping and Bishop's probabilistic PCA."""
    t2, spe = _statistics(model, centred)
    variances, noise = _attribute(model, "explained_variance_"), float(model.noise_variance_)
    columns = centred.shape[1]
    log_determinant = np.log(variances).sum() + (columns - len(variances)) * np.log(noise)
    return -0.5 * float((t2 + spe / noise).mean() + log_determinant + columns * np.log(2 * np.pi))


@dataclass(frozen=True)
class Stream(Task):
    """`partial_fit` over batches of rows, then reading the result."""

    n_components: int
    batch_rows: int
    metric = Fit.metric
    judges_on_device = True

    def __str__(self) -> str:
        return f"IncrementalPCA, k={self.n_components}, batches of {self.batch_rows:,}"

    def _prepare(self, make: Callable[[int], Any], X: Any) -> Call:
        # The last batch takes the remainder, as scikit-learn refuses one shorter than k.
        starts = range(0, max(1, X.shape[0] - self.batch_rows + 1), self.batch_rows)
        batches = [X[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=True)]

        def call() -> Any:
            model = make(self.n_components)
            for batch in batches:
                model.partial_fit(batch)
            return model, model.components_  # reading them runs our deferred solve

        return call

    def ours(self, X: Any, backend: str) -> Call:
        return self._prepare(partial(gpupca.IncrementalPCA, backend=backend), X)

    def peers(self, backend: str) -> dict[str, Contender]:
        peer = partial(self._prepare, sklearn.decomposition.IncrementalPCA)
        return {"scikit-learn": peer} if backend == "cpu" else {}

    def baseline(self, values: Any) -> Call:
        return Fit(self.n_components).ours(values, "cpu")

    def judge(self, values: Any) -> Judge:
        return Fit(self.n_components).judge(values)


@dataclass(frozen=True)
class Watch(Task):
    """`Monitor.statistics`, beside the same two statistics from scikit-learn's model.

    For one row the peer is held to less: its `transform` alone is timed.
    """

    n_components: int
    one_row: bool = False
    metric = "relative error of T² and SPE"
    judges_on_device = True

    def __str__(self) -> str:
        return f"Monitor.statistics, k={self.n_components}" + (", one row" if self.one_row else "")

    def ours(self, X: Any, backend: str) -> Call:
        monitor = gpupca.Monitor(gpupca.PCA(self.n_components, backend=backend)).fit(X)
        rows = X[:1] if self.one_row else X

        def call() -> Any:
            statistics = monitor.statistics(rows)
            return monitor.pca_, statistics.t2, statistics.spe

        return call

    def _scikit_learn(self, X: Any) -> Call:
        model = PEERS["scikit-learn"](self.n_components).fit(X)
        rows = X[:1] if self.one_row else X

        def statistics(scores: np.ndarray) -> Any:
            residuals = rows - model.inverse_transform(scores)
            t2 = scores**2 @ (1 / model.explained_variance_)
            return model, t2, np.einsum("ij,ij->i", residuals, residuals)

        if not self.one_row:
            return lambda: statistics(model.transform(rows))
        result = statistics(model.transform(rows))
        return lambda: (model.transform(rows), result)[1]

    def peers(self, backend: str) -> dict[str, Contender]:
        return {"scikit-learn": self._scikit_learn} if backend == "cpu" else {}

    def judge(self, values: Any) -> Judge:
        def judge(result: Any) -> Quality:
            model, *statistics = result
            got = np.array([host(column[JUDGED_ROWS]) for column in statistics], np.float64)
            want = np.array(_statistics(model, host(dense64(values[: got.shape[1]])) - model.mean_))
            error = float((np.abs(got - want) / want.mean(1, keepdims=True)).max())
            return Quality(error, error / 1e-4)

        return judge
