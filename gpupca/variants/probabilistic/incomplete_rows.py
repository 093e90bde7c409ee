"""Row-by-row results of a fitted probabilistic PCA, for rows with missing cells."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.linalg.projection import overflow_error
from gpupca.linalg.row_job import RowJob
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.variants.probabilistic.plan import posterior_work
from gpupca.variants.probabilistic.posterior import Posterior, refuse_infinite


class IncompleteRows(NamedTuple):
    mean: np.ndarray
    scale: np.ndarray
    components: np.ndarray
    variances: np.ndarray
    noise: float

    def scores(self, axes: np.ndarray, dtype: np.dtype) -> RowJob:
        """The expected value of each row, times `axes`."""
        return self._job("transform", axes.shape[1:], dtype, partial(self._scores, axes))

    def imputed(self, dtype: np.dtype) -> RowJob:
        return self._job("impute", self.mean.shape, dtype, self._imputed)

    def log_likelihoods(self, dtype: np.dtype) -> RowJob:
        return self._job("score", (), dtype, self._log_likelihoods)

    def _job(
        self, action: str, shape: tuple[int, ...], dtype: np.dtype, fill: Callable[..., None]
    ) -> RowJob:
        return RowJob(action, shape, dtype, posterior_work(*self.components.shape[::-1]), fill)

    def _scores(self, axes: np.ndarray, backend: Backend, source: Source, out: Any) -> None:
        on_backend = backend.asarray(axes, FLOAT64)

        def scores(posterior: Posterior, block: Array) -> Array:
            posterior.complete(block)
            return block @ on_backend

        self._map(backend, Centred(source, self.mean, factor=1 / self.scale), scores, out)

    def _imputed(self, backend: Backend, source: Source, out: Any) -> None:
        """The observed cells pass through untouched, not centred and restored."""
        xp, mean, scale = backend.xp, backend.asarray(self.mean), backend.asarray(self.scale)
        factor = 1 / scale

        def filled(posterior: Posterior, block: Array) -> Array:
            centred = block - mean
            centred *= factor
            expected = posterior.infer(centred).means.T @ (posterior.loadings.T * scale)
            expected += mean
            return xp.where(xp.isnan(block), expected, block)

        self._map(backend, Centred(source), filled, out)

    def _log_likelihoods(self, backend: Backend, source: Source, out: Any) -> None:
        log_scales = backend.asarray(np.log(self.scale))

        def densities(posterior: Posterior, block: Array) -> Array:
            beliefs = posterior.infer(block)
            return beliefs.log_densities - beliefs.seen @ log_scales

        self._map(backend, Centred(source, self.mean, factor=1 / self.scale), densities, out)

    def _map(
        self, backend: Backend, data: Centred, of: Callable[[Posterior, Array], Array], out: Any
    ) -> None:
        posterior = Posterior.of(backend, self.components.T, self.variances, self.noise)
        most = posterior.max_rows
        if not backend.map(
            data, lambda block, _: of(posterior, block), FLOAT64, out, max_rows=most
        ):
            refuse_infinite(backend, data.source)
            raise overflow_error(out.dtype)
