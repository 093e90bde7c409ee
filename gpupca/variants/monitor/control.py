"""Hotelling's T² and the squared prediction error (SPE) of rows, and each feature's part."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.linalg.centring import refuse_non_finite
from gpupca.linalg.distances import Distances
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.storage.classes import stored

# Gets the namespace, centred and scaled rows (scratch space), the axes and their deviations.
RowMeasure = Callable[[Any, Array, Array, Array], Array]


@stored("Subspace")
@dataclass(frozen=True)
class Subspace:
    """A fitted model's centring, scaling and live axes, in float64 on the host."""

    mean: np.ndarray
    factor: np.ndarray | None
    axes: np.ndarray  # orthonormal columns
    deviations: np.ndarray

    @staticmethod
    def of(
        mean: np.ndarray, scale: np.ndarray | None, components: np.ndarray, variances: np.ndarray
    ) -> "Subspace":
        # Components stored in float32 are too far from orthonormal to leave a clean residual.
        axes = np.linalg.qr(components.T.astype(np.float64))[0]
        return Subspace(mean, None if scale is None else 1 / scale, axes, np.sqrt(variances))

    def centre(self, source: Source) -> Centred:
        return Centred(source, self.mean, factor=self.factor)

    def rounding(self, dtype: np.dtype) -> float:
        """The squared distance from the subspace that rounding a row to `dtype` can explain."""
        mean = self.mean if self.factor is None else self.mean * self.factor
        size = mean @ mean + self.deviations @ self.deviations
        return float((4 * float(np.finfo(dtype).eps)) ** 2 * size)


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

    def of_block(block: Array, _: slice) -> Array:
        return measure(backend.xp, block, axes, deviations)

    if not backend.map(subspace.centre(source), of_block, FLOAT64, out):
        _refuse(backend, source)
    return out


def measure_distances(
    backend: Backend,
    source: Source,
    subspace: Subspace,
    usual_spe: float,
    precision: np.dtype,
    out: Any,
) -> Any:
    """Fill the two columns of `out` with every row's T² and SPE, and return it."""
    distances = Distances(subspace.axes, subspace.deviations, usual_spe, precision)
    if not distances.fill(backend, subspace.centre(source), lambda pairs: pairs, out):
        _refuse(backend, source)
    return out


def _refuse(backend: Backend, source: Source) -> NoReturn:
    refuse_non_finite(backend, source)
    raise ValueError("X has values whose squares overflow float64. Rescale or remove them.")


def measure_few_rows(rows: np.ndarray, subspace: Subspace, measure: RowMeasure) -> Any:
    """`measure` of a few host rows with no set-up, or None if the results are not all finite."""
    with np.errstate(all="ignore"):
        centred = rows - subspace.mean
        if subspace.factor is not None:
            centred *= subspace.factor
        result = measure(np, centred, subspace.axes, subspace.deviations)
    return result if np.isfinite(result).all() else None
