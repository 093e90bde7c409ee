"""Hotelling's T² and the squared prediction error (SPE) of rows, and each feature's part."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.linalg.centring import refuse_non_finite
from gpupca.linalg.distances import Distances, t2_and_spe
from gpupca.sources.base import Source
from gpupca.variants.monitor.gaps import complete_row_gain, posterior_of
from gpupca.variants.monitor.subspace import Subspace
from gpupca.variants.probabilistic.posterior import refuse_infinite

# Gets the namespace, centred and scaled rows (scratch space), the axes and their deviations.
RowMeasure = Callable[[Any, Array, Array, Array], Array]


def spe_terms(xp: Any, rows: Array, axes: Array, deviations: Array) -> Array:
    rows -= (rows @ axes) @ axes.T
    return xp.square(rows, out=rows)


def t2_terms(xp: Any, rows: Array, axes: Array, deviations: Array) -> Array:
    """The squares of the whitened row, turned back to the features' own directions."""
    return xp.square(((rows @ axes) / deviations) @ axes.T)


def measure_rows(
    backend: Backend, source: Source, subspace: Subspace, measure: RowMeasure, out: Any
) -> Any:
    """Fill `out` with `measure` of every row, in one pass, and return it."""
    axes, deviations = backend.asarray(subspace.axes), backend.asarray(subspace.deviations)
    xp = backend.xp
    posterior = None if subspace.noise is None else posterior_of(backend, subspace)

    def of_block(block: Array, _: slice) -> Array:
        if posterior is None:
            return measure(xp, block, axes, deviations)
        observed = posterior.complete(block).cells
        result = measure(xp, block, axes, deviations)
        if measure in (spe_terms, t2_and_spe):
            spe = result if measure is spe_terms else result[:, 1:]
            spe *= complete_row_gain(xp, spe.sum(axis=1), observed, subspace)[:, None]
        return result

    most = None if posterior is None else posterior.max_rows
    if not backend.map(subspace.centre(source), of_block, FLOAT64, out, max_rows=most):
        _refuse(backend, source, subspace)
    return out


def measure_distances(
    backend: Backend,
    source: Source,
    subspace: Subspace,
    total_variance: float,
    precision: np.dtype,
    out: Any,
) -> Any:
    """Fill the two columns of `out` with every row's T² and SPE, and return it."""
    if subspace.noise is not None:
        return measure_rows(backend, source, subspace, t2_and_spe, out)
    usual_spe = max(total_variance - subspace.variance, 0.0)
    distances = Distances(subspace.axes, subspace.deviations, usual_spe, precision)
    if not distances.fill(backend, subspace.centre(source), lambda pairs: pairs, out):
        _refuse(backend, source, subspace)
    return out


def _refuse(backend: Backend, source: Source, subspace: Subspace) -> NoReturn:
    (refuse_non_finite if subspace.noise is None else refuse_infinite)(backend, source)
    raise ValueError("X has values whose squares overflow float64. Rescale or remove them.")


def measure_few_rows(rows: np.ndarray, subspace: Subspace, measure: RowMeasure) -> Any:
    """`measure` of a few host rows with no set-up, or None if the results are not all finite."""
    with np.errstate(all="ignore"):
        centred = rows - subspace.mean
        if subspace.factor is not None:
            centred *= subspace.factor
        result = measure(np, centred, subspace.axes, subspace.deviations)
    return result if np.isfinite(result).all() else None
