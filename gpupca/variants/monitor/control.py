"""Hotelling's T² and the squared prediction error (SPE) of rows, and each feature's part."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.work import Work
from gpupca.linalg.centring import refuse_non_finite
from gpupca.linalg.distances import Distances, t2_and_spe
from gpupca.linalg.projection import if_finite
from gpupca.linalg.row_job import RowJob
from gpupca.sources.base import Source
from gpupca.variants.monitor.gaps import complete_row_gain, posterior_of
from gpupca.variants.monitor.subspace import Subspace
from gpupca.variants.probabilistic.plan import posterior_work
from gpupca.variants.probabilistic.posterior import refuse_infinite

HOST = CpuBackend()


def spe_terms(backend: Backend, rows: Array, axes: Array, deviations: Array) -> Array:
    rows -= (rows @ axes) @ axes.T
    return backend.xp.square(rows, out=rows)


def t2_terms(backend: Backend, rows: Array, axes: Array, deviations: Array) -> Array:
    """The squares of the whitened row, turned back to the features' own directions."""
    return backend.xp.square(((rows @ axes) / deviations) @ axes.T)


class Measure(NamedTuple):
    """Some numbers of each row, in float64."""

    subspace: Subspace
    # Gets the backend, centred and scaled rows (scratch space), the axes and their deviations.
    function: Callable[[Backend, Array, Array, Array], Array]
    spe_columns: slice | None = None  # those of the result that add up to the SPE

    def fill(self, backend: Backend, source: Source, out: Any) -> None:
        xp, (subspace, function, spe_columns) = backend.xp, self
        axes, deviations = backend.asarray(subspace.axes), backend.asarray(subspace.deviations)
        posterior = None if subspace.noise is None else posterior_of(backend, subspace)

        def of_block(block: Array, _: slice) -> Array:
            observed = None if posterior is None else posterior.complete(block).cells
            result = function(backend, block, axes, deviations)
            if observed is not None and spe_columns is not None:
                spe = result[:, spe_columns]
                spe *= complete_row_gain(xp, spe.sum(axis=1), observed, subspace)[:, None]
            return result

        most = None if posterior is None else posterior.max_rows
        if not backend.map(subspace.centre(source), of_block, FLOAT64, out, max_rows=most):
            (refuse_non_finite if posterior is None else refuse_infinite)(backend, source)
            raise ValueError("X has values whose squares overflow float64. Rescale or remove them.")

    @np.errstate(all="ignore")
    def few(self, rows: np.ndarray) -> np.ndarray | None:
        subspace = self.subspace
        centred = rows - subspace.mean
        if subspace.factor is not None:
            centred *= subspace.factor
        return if_finite(self.function(HOST, centred, subspace.axes, subspace.deviations))


class Pairs(NamedTuple):
    """Each row's T² and SPE, to the tolerances of `precision`."""

    subspace: Subspace
    total_variance: float
    precision: np.dtype

    @property
    def _exact(self) -> Measure:
        return Measure(self.subspace, t2_and_spe, slice(1, 2))

    def job(self) -> RowJob:
        work = row_work(self.subspace)
        return RowJob("statistics", (2,), FLOAT64, work, self.fill, self._exact.few)

    def fill(self, backend: Backend, source: Source, out: Any) -> None:
        subspace = self.subspace
        usual_spe = max(self.total_variance - subspace.variance, 0.0)
        distances = Distances(subspace.axes, subspace.deviations, usual_spe, self.precision)
        complete = subspace.noise is None
        if not (complete and distances.fill(backend, subspace.centre(source), _same, out)):
            self._exact.fill(backend, source, out)  # which fills gaps, or names what is wrong


def contributions(subspace: Subspace, statistic: str) -> RowJob:
    terms = (spe_terms, slice(None)) if statistic == "spe" else (t2_terms, None)
    measure, shape = Measure(subspace, *terms), subspace.mean.shape
    return RowJob("contributions", shape, FLOAT64, row_work(subspace), measure.fill, measure.few)


def row_work(subspace: Subspace) -> Work:
    if subspace.noise is None:
        return Work(per_row=2 * subspace.axes.size)
    return posterior_work(*subspace.axes.shape)


def _same(pairs: Array) -> Array:
    return pairs
