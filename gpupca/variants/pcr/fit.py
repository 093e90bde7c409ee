"""Principal component regression on a given count of components, and its predictions."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpupca.backends.base import FLOAT64, Backend, Hardware
from gpupca.backends.work import Work
from gpupca.linalg import projection
from gpupca.linalg.plan import Plan
from gpupca.linalg.row_job import RowJob
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.fit import decompose
from gpupca.pca.plan import Workload, pca_seconds
from gpupca.pca.selection import Selection
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.variants.pcr.regression import Path, Samples, regress


class Fit(NamedTuple):
    found: Decomposition
    path: Path
    plan: Plan


def fit_seconds(selection: Selection, source: Source, hardware: Hardware) -> float:
    count = selection if isinstance(selection, int) else min(source.shape)
    regression = Work(count, float64=True)(source, hardware)
    return pca_seconds(Workload.of(source, selection), hardware) + regression


def fit_rows(backend: Backend, samples: Samples, selection: Selection, scale: bool | str) -> Fit:
    found, plan = decompose(
        backend, samples.source, selection, scale=scale, weights=samples.weights
    )
    return Fit(found, regress(backend, samples, found), replace(plan, passes=plan.passes + 1))


class Prediction(NamedTuple):
    """Centring first keeps the digits that X @ coef + intercept loses far from zero."""

    mean: np.ndarray
    coef: np.ndarray  # a row for each target, or one vector
    target_mean: np.ndarray
    implicit: bool

    def job(self) -> RowJob:
        work = Work(len(self.target_mean), float64=True)
        return RowJob("predict", self.coef.shape[:-1], FLOAT64, work, self.fill, self.few)

    def fill(self, backend: Backend, source: Source, out: Any) -> None:
        columns, axes = out.reshape(len(out), -1), np.atleast_2d(self.coef).T
        data = Centred(source, self.mean)
        projection.project(backend, data, axes, FLOAT64, columns, implicit=self.implicit)
        for target, mean in enumerate(self.target_mean):
            columns[:, target] += float(mean)

    def few(self, rows: np.ndarray) -> np.ndarray | None:
        centred = projection.project_few(rows, self.mean, None, np.atleast_2d(self.coef).T, FLOAT64)
        if centred is None:
            return None
        return (centred + self.target_mean).reshape(-1, *self.coef.shape[:-1])
