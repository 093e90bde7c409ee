"""Every public estimator on the CUDA backend, against its own float64 fit on the CPU."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

import gpupca
from benchmarks.data import host


def _with_gaps(X: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)


def _low_rank_with_spikes(X: np.ndarray) -> np.ndarray:
    rng, rows = np.random.default_rng(0), X[:2000].astype(np.float64)
    scores = np.linalg.svd(rows, full_matrices=False)[0][:, :2] * len(rows) ** 0.5
    spikes = rng.choice([0, 20], (len(rows), 100), p=[0.97, 0.03])
    return (np.tanh(scores) @ rng.standard_normal((2, 100)) + spikes).astype(X.dtype)


@dataclass(frozen=True)
class Case:
    """How to use an estimator. One with no case of its own gets these defaults."""

    options: tuple[tuple[str, Any], ...] = ()
    result: str = "transform"  # a method to call on the rows, or an attribute
    given: Callable[[np.ndarray], np.ndarray] = np.asarray
    # Iterative fits stop at a tolerance, and rounding moves the step at which they do.
    tolerance: float = 1e-3


CASES = {
    "BatchedPCA": Case(given=lambda X: X.reshape(-1, 100, X.shape[1])),
    "CorrelationPruner": Case((("threshold", 0.9),)),
    "KernelPCA": Case((("kernel", "rbf"),), given=lambda X: X[:3000]),
    "KernelPCA with landmarks": Case((("kernel", "rbf"), ("n_landmarks", 100))),
    "Monitor": Case(result="contributions"),
    "PCA with robust scaling": Case((("scale", "robust"),)),
    "PCR": Case(result="predict"),
    "PCRCV": Case((("max_components", 6),), "predict"),
    "ProbabilisticPCA": Case(result="impute", given=_with_gaps, tolerance=1e-2),
    "RobustPCA": Case((("n_components", None),), "low_rank_", _low_rank_with_spikes),
    "SparsePCA": Case(tolerance=1e-2),
    "TrimmedPCA": Case(tolerance=1e-2),
}


def names() -> list[str]:
    public = {name: getattr(gpupca, name) for name in gpupca.__all__}
    classes = [n for n, c in public.items() if inspect.isclass(c) and issubclass(c, BaseEstimator)]
    return sorted({*classes, *(name for name in CASES if name.split()[0] in classes)})


def _result(name: str, case: Case, X: Any, y: np.ndarray, backend: str) -> tuple[np.ndarray, Any]:
    kind = getattr(gpupca, name.split()[0])
    options = {"n_components": 3, "backend": backend} | dict(case.options)
    accepted = inspect.signature(kind).parameters
    options = {key: value for key, value in options.items() if key in accepted}
    inner = [gpupca.PCA(3, backend=backend)] if name == "Monitor" else []
    model = kind(*inner, **options)
    result = getattr(model.fit(X, y) if case.result == "predict" else model.fit(X), case.result)
    result = result(X) if callable(result) else result
    return np.asarray(host(result), np.float64), getattr(model, "pca_", model)


def check(name: str, values: np.ndarray, place: Callable[[Any], Any]) -> tuple[Case, float, str]:
    """The case, the relative error of its result, and the plan that the CUDA fit followed."""
    case = CASES.get(name, Case())
    X, y = case.given(values), values @ np.cos(np.arange(values.shape[1]))
    want, _ = _result(name, case, X.astype(np.float64), y, "cpu")
    got, model = _result(name, case, place(X), y, "cuda")
    plan = getattr(model, "plan_", None)
    if plan is not None and plan.backend != "cuda":
        raise RuntimeError(f"The fit did not run on the device: {plan}")
    error = np.linalg.norm(got - want) / np.linalg.norm(want) if got.shape == want.shape else np.inf
    return case, float(error), str(plan or "-").partition(":")[0]
