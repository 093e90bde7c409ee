"""`inverse_transform`, for every estimator whose rows are scores times components plus a mean."""

from typing import Any, ClassVar

import numpy as np

from gpupca.estimators.base import Estimator
from gpupca.estimators.lazy import map_rows
from gpupca.linalg import projection
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.dask import DaskSource, is_dask


class Reconstructing(Estimator):
    components_: np.ndarray
    mean_: np.ndarray
    _shapes: ClassVar = {"components_": "kd", "mean_": "d"}

    def inverse_transform(self, X: Any) -> Any:
        """The rows, in the input's units, that have the given scores and no residual."""
        self._require_fitted()
        if not len(self.components_) and np.shape(X)[1:] == (0,):
            return np.tile(self.mean_.astype(self.components_.dtype), (np.shape(X)[0], 1))
        if is_dask(X):
            return map_rows(DaskSource(X), self._for_workers().inverse_transform)
        scores = self._scores_source(X)
        axes = self._inverse_axes().astype(self._result_dtype(scores), copy=False)
        n, d = scores.shape[0], self.n_features_in_
        if (few := self._few_rows(scores, d)) is not None:
            rows = projection.reconstruct_few(few, axes, self.mean_)
            if rows is not None:
                return scores.wrap(rows)
        backend = self._backend(scores, n * axes.size)
        with self._progress("inverse_transform"), backend.activate():
            self._check_room(backend, scores, n * d * axes.itemsize, "Pass fewer rows at a time.")
            return scores.wrap(projection.reconstruct(backend, scores, axes, self.mean_))

    def _inverse_axes(self) -> np.ndarray:
        """Rows that take scores to centred rows."""
        return self.components_

    def _result_dtype(self, source: Source) -> np.dtype:
        return np.promote_types(working_dtype(source.dtype), self.components_.dtype)
