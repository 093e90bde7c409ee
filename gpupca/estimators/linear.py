"""The fitted attributes and methods of every estimator that ends in orthonormal components."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gpupca.backends.base import FLOAT64, Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import require_memory
from gpupca.estimators.export import sklearn_equivalent
from gpupca.estimators.lazy import map_rows, store_rows
from gpupca.estimators.parameters import check_selection
from gpupca.estimators.reconstruction import Reconstructing
from gpupca.estimators.report import VarianceTable
from gpupca.linalg import projection
from gpupca.linalg.centring import centres_implicitly
from gpupca.linalg.distances import log_likelihoods
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.model import LinearModel, covariance_power
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred
from gpupca.sources.dask import DaskSource, is_dask

USE_OUT = "Pass a memmap as out=."


class LinearProjection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Reconstructing):
    whiten = False
    _shapes: ClassVar = {
        "explained_variance_": "k",
        "explained_variance_ratio_": "K",
        "singular_values_": "K",
        "var_": "d",
        "scale_": "d",
        "_model.live": "K",
        "_model.remainder": "Kd",
    }
    # What `transform` and `inverse_transform` read.
    _row_state: tuple[str, ...] = (
        "_model",
        "components_",
        "explained_variance_",
        "mean_",
        "scale_",
    )

    def _adopt(self, found: Decomposition) -> None:
        self._model = LinearModel.of(found)
        self.components_ = found.components.astype(found.dtype, copy=False)
        self.explained_variance_ = found.variances
        self.explained_variance_ratio_ = found.variances / (found.total_variance or 1.0)
        self.singular_values_ = np.sqrt(found.variances * (found.weight - 1))
        self.mean_ = found.mean
        self.var_ = found.column_variances
        self.scale_ = found.scale
        self.noise_variance_ = self._model.noise
        self.n_components_ = len(found.variances)
        self.n_samples_ = found.rows or round(found.weight)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    @property
    def loadings_(self) -> np.ndarray:
        """Shape (n_features, n_components): each axis times its component's deviation."""
        return self.components_.T * np.sqrt(self.explained_variance_)

    def transform(self, X: Any, out: Any = None) -> Any:
        """The scores of each row, in `out` if given: any float array or memmap of their shape."""
        if is_dask(X):
            return self._lazy_scores(self._dask_source(X), out)
        source = self._source(X)
        n, d = source.shape
        if out is None and (scores := self._few_scores(source)) is not None:
            return scores
        backend = self._backend(source, n * d * len(self.components_))
        with self._progress("transform"), backend.activate():
            return self._scores(backend, source, out)

    def score_samples(self, X: Any) -> Any:
        """Each row's log-likelihood under probabilistic PCA, leaving out null directions."""
        if is_dask(X):
            return map_rows(self._dask_source(X), self._for_workers().score_samples)
        source = self._source(X)
        (n, d), model = source.shape, self._model
        backend = self._backend(source, 2 * n * d * len(self.components_))
        with self._progress("score"), backend.activate():
            out = backend.empty_result(source, (n,), self._result_dtype(source))
            gaussian = model.gaussian(self.components_, self.explained_variance_)
            log_likelihoods(backend, self._centred(source), *gaussian, out)
            return source.wrap(out)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def get_covariance(self) -> np.ndarray:
        """The probabilistic PCA model's covariance, in the input's units."""
        return self._covariance_power(1)

    def get_precision(self) -> np.ndarray:
        """The inverse of `get_covariance`, leaving out null directions."""
        return self._covariance_power(-1)

    def summary(self) -> VarianceTable:
        """Each component's deviation, share of the variance and cumulative share."""
        check_is_fitted(self)
        return VarianceTable(np.sqrt(self.explained_variance_), self.explained_variance_ratio_)

    def to_sklearn(self) -> Any:
        """An equivalent fitted scikit-learn PCA, in a pipeline after a scaler if this scales."""
        check_is_fitted(self)
        return sklearn_equivalent(self, self._model)

    def _covariance_power(self, power: int) -> np.ndarray:
        check_is_fitted(self)
        gaussian = self._model.gaussian(self.components_, self.explained_variance_)
        size = 16 * self.n_features_in_**2
        require_memory(size, CpuBackend().hardware(), "The matrix", "Use components_ instead.")
        return covariance_power(*gaussian, self.scale_, power)

    def _inverse_axes(self) -> np.ndarray:
        axes = self.components_
        if self.whiten:
            axes = axes * np.sqrt(self.explained_variance_)[:, None]
        return axes if self.scale_ is None else axes * self.scale_

    def _centred(self, source: Source) -> Centred:
        return Centred(source, self.mean_, factor=None if self.scale_ is None else 1 / self.scale_)

    def _axes(self) -> np.ndarray:
        """Columns that take centred and scaled rows to scores."""
        if not self.whiten:
            return self.components_.T
        return self._model.whitening_axes(self.components_, self.explained_variance_)

    def _few_scores(self, source: Source) -> Any:
        """None where the usual pass must take over."""
        rows = self._few_rows(source)
        if rows is None:
            return None
        dtype = self._result_dtype(source)
        scores = projection.project_few(rows, self.mean_, self.scale_, self._axes(), dtype)
        return None if scores is None else source.wrap(scores)

    def _scores(
        self, backend: Backend, source: Source, out: Any, kept: Source | None = None
    ) -> Any:
        """`kept` is the backend's own copy of `source`, if it has one."""
        if isinstance(source, DaskSource):
            return self._lazy_scores(source, out)
        if out is None and (scores := self._few_scores(source)) is not None:
            return scores
        scores = self._result(backend, source, (source.shape[0], len(self.components_)), out)
        self._project(backend, self._centred(kept or source), scores)
        return self._for_output(source.wrap(scores) if out is None else out)

    def _result(self, backend: Backend, source: Source, shape: tuple[int, int], out: Any) -> Any:
        """The user's `out` once checked, or a new array beside their data."""
        if out is not None:
            return _checked_out(out, shape, source, backend)
        dtype = self._result_dtype(source)
        size = shape[0] * shape[1] * dtype.itemsize
        self._check_room(backend, source, size, USE_OUT)
        return backend.empty_result(source, shape, dtype)

    def _check_scores_ahead(
        self, backend: Backend, source: Source, selection: Any, out: Any
    ) -> None:
        """Refuse before a long fit what `_result` would refuse after it."""
        selection, n = check_selection(selection, source.shape), source.shape[0]
        count = min(source.shape) if selection is None else selection
        if out is not None:
            # A rule may yet choose any count, so out's own is taken on trust.
            width = count if isinstance(count, int) else (1, *getattr(out, "shape", ()))[-1]
            _checked_out(out, (n, width), source, backend)
        elif isinstance(count, int) and not isinstance(source, DaskSource):
            size = n * count * working_dtype(source.dtype).itemsize
            self._check_room(backend, source, size, USE_OUT)

    def _project(self, backend: Backend, data: Centred, scores: Any) -> None:
        dtype = self._result_dtype(data.source)
        implicit = centres_implicitly(data, self._model.total_variance, dtype)
        arithmetic = FLOAT64 if implicit or (self.whiten and self._model.steep) else dtype
        projection.project(backend, data, self._axes(), arithmetic, scores, implicit=implicit)

    def _lazy_scores(self, source: DaskSource, out: Any) -> Any:
        scores = map_rows(source, self._for_workers().transform)
        if out is None:
            return scores
        shape = (source.shape[0], len(self.components_))
        return store_rows(scores, _checked_out(out, shape, source, CpuBackend()))


def _checked_out(out: Any, shape: tuple[int, int], source: Source, backend: Backend) -> Any:
    if not isinstance(out, np.ndarray | backend.xp.ndarray):
        raise TypeError(
            "out must be a NumPy array or memmap, or with backend='cuda' a CuPy array, "
            f"not {type(out).__module__}.{type(out).__name__}."
        )
    if out.shape != shape or out.dtype.kind != "f":
        raise ValueError(
            f"out must be a float array of shape {shape}, not {out.dtype} of shape {out.shape}."
        )
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only. Open it for writing, with mode 'r+' or 'w+'.")
    if source.in_memory:
        values, xp = source.read(slice(None)), backend.xp if source.device is not None else np
        same_kind = isinstance(values, xp.ndarray) and isinstance(out, xp.ndarray)
        if same_kind and xp.may_share_memory(values, out):
            raise ValueError("out overlaps X, which is never changed. Pass a separate array.")
    return out
