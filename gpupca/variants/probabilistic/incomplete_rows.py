"""Row-by-row results of a fitted probabilistic PCA, for rows with missing cells."""

from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend, BlockFunction
from gpupca.sources.centred import Centred
from gpupca.variants.probabilistic.posterior import Posterior, refuse_infinite


class IncompleteRows:
    def __init__(
        self,
        backend: Backend,
        data: Centred,
        components: np.ndarray,
        variances: np.ndarray,
        noise: float,
    ) -> None:
        assert data.origin is not None
        self._backend, self._data, self._mean = backend, data, backend.asarray(data.origin)
        self._scale = np.ones(len(data.origin)) if data.factor is None else 1 / data.factor
        self._posterior = Posterior.of(backend, components.T, variances, noise)

    def project(self, axes: np.ndarray, out: Any) -> None:
        """The expected value of each row, times `axes`."""
        on_backend = self._backend.asarray(axes, FLOAT64)

        def scores(block: Array, _: slice) -> Array:
            self._posterior.complete(block)
            return block @ on_backend

        self._map(self._data, scores, out)

    def impute(self, out: Any) -> None:
        """The observed cells pass through untouched, not centred and restored."""
        xp, scale = self._backend.xp, self._backend.asarray(self._scale)
        loadings, factor = self._posterior.loadings.T * scale, 1 / scale

        def filled(block: Array, _: slice) -> Array:
            centred = block - self._mean
            centred *= factor
            expected = self._posterior.infer(centred).means.T @ loadings
            expected += self._mean
            return xp.where(xp.isnan(block), expected, block)

        self._map(Centred(self._data.source), filled, out)

    def log_likelihoods(self, out: Any) -> None:
        log_scales = self._backend.asarray(np.log(self._scale))

        def densities(block: Array, _: slice) -> Array:
            beliefs = self._posterior.infer(block)
            return beliefs.log_densities - beliefs.seen @ log_scales

        self._map(self._data, densities, out)

    def _map(self, data: Centred, function: BlockFunction, out: Any) -> None:
        if not self._backend.map(data, function, FLOAT64, out, max_rows=self._posterior.max_rows):
            refuse_infinite(self._backend, data.source)
            raise ValueError(f"The result overflows {out.dtype}. Use float64, or rescale the data.")
