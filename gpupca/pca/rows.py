"""Row-by-row results of a model that ends in components: scores, rows and likelihoods."""

from typing import Any, NamedTuple

import numpy as np

from gpupca.backends.base import FLOAT64, Backend
from gpupca.backends.work import Work
from gpupca.linalg import projection
from gpupca.linalg.centring import centres_implicitly, is_near_zero
from gpupca.linalg.distances import log_likelihoods
from gpupca.linalg.row_job import RowJob
from gpupca.pca.missing import filled
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred

FEW_CELLS = 1 << 18  # up to these, one product of BLAS beats a pass


class Standardiser(NamedTuple):
    """What a model does to a row before its components see it."""

    mean: np.ndarray
    scale: np.ndarray | None = None
    fill: np.ndarray | None = None  # what missing cells count as

    def __call__(self, source: Source) -> Centred:
        source = source if self.fill is None else filled(source.coded(), self.fill)
        return Centred(source, self.mean, factor=None if self.scale is None else 1 / self.scale)


class Scores(NamedTuple):
    standardise: Standardiser
    axes: np.ndarray  # columns
    dtype: np.dtype
    total_variance: float
    needs_float64: bool = False

    def job(self) -> RowJob:
        work = Work(self.axes.shape[1], float64=self.needs_float64 or self.dtype == FLOAT64)
        methods = self.fill, self.few, self.slope
        return RowJob("transform", self.axes.shape[1:], self.dtype, work, *methods, FEW_CELLS, True)

    def slope(self) -> np.ndarray:
        scale = self.standardise.scale
        return np.ascontiguousarray(self.axes if scale is None else self.axes / scale[:, None])

    def fill(self, backend: Backend, source: Source, out: Any) -> None:
        data = self.standardise(source)
        implicit = centres_implicitly(data, self.total_variance, self.dtype)
        arithmetic = FLOAT64 if implicit or self.needs_float64 else self.dtype
        projection.project(backend, data, self.axes, arithmetic, out, implicit=implicit)

    def few(self, rows: Any) -> np.ndarray | None:
        mean, scale, fill = self.standardise
        if not isinstance(rows, np.ndarray):
            scaled = mean if scale is None else mean / scale
            if not is_near_zero(scaled, self.total_variance, self.dtype):
                return None
        elif fill is not None:
            rows = np.where(np.isnan(rows), fill, rows)
        wide = self.needs_float64 or (fill is not None and rows.dtype == FLOAT64)
        return projection.project_few(rows, mean, scale, self.axes, self.dtype, wide)


class Reconstruction(NamedTuple):
    axes: np.ndarray  # rows, in the result's type
    mean: np.ndarray

    def job(self) -> RowJob:
        shape, work, dtype = self.mean.shape, Work(len(self.mean)), self.axes.dtype
        methods = self.fill, self.few, self.axes.copy
        return RowJob("inverse_transform", shape, dtype, work, *methods, FEW_CELLS)

    def fill(self, backend: Backend, scores: Source, out: Any) -> None:
        projection.reconstruct(backend, scores, self.axes, self.mean, out)

    def few(self, scores: np.ndarray) -> np.ndarray | None:
        return projection.reconstruct_few(scores, self.axes, self.mean)


class Likelihoods(NamedTuple):
    standardise: Standardiser
    gaussian: tuple[np.ndarray, np.ndarray, float]  # axes as rows, their variances, and the noise

    def job(self, dtype: np.dtype) -> RowJob:
        return RowJob("score", (), dtype, Work(per_row=2 * self.gaussian[0].size), self.fill)

    def fill(self, backend: Backend, source: Source, out: Any) -> None:
        log_likelihoods(backend, self.standardise(source), *self.gaussian, out)
