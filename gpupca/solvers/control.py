"""Hotelling's T² and the squared prediction error (SPE) of rows, and their control limits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import fdtri

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.solvers.centring import refuse_non_finite
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred

# A quantile is read off a sample that has this many values beyond it, and else extrapolated.
TAIL_VALUES = 25

# Gets the namespace, centred and scaled rows (scratch space), the axes and their deviations.
RowMeasure = Callable[[Any, Array, Array, Array], Array]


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


def t2_and_spe(xp: Any, rows: Array, axes: Array, deviations: Array) -> Array:
    scores = rows @ axes
    # The residual is formed, since |x|² − |scores|² would cancel when the model fits well.
    rows -= scores @ axes.T
    scores /= deviations
    result = xp.empty((len(rows), 2))
    result[:, 0] = xp.einsum("ij,ij->i", scores, scores)
    result[:, 1] = xp.einsum("ij,ij->i", rows, rows)
    return result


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
        refuse_non_finite(backend, source)
        raise ValueError("X has values whose squares overflow float64. Rescale or remove them.")
    return out


def measure_few_rows(rows: np.ndarray, subspace: Subspace, measure: RowMeasure) -> Any:
    """`measure` of a few host rows with no set-up, or None if the results are not all finite."""
    with np.errstate(all="ignore"):
        centred = rows - subspace.mean
        if subspace.factor is not None:
            centred *= subspace.factor
        result = measure(np, centred, subspace.axes, subspace.deviations)
    return result if np.isfinite(result).all() else None


def gaussian_t2_limit(components: int, rows: int, alpha: float) -> float:
    """The F limit for a new Gaussian row, given a mean and variances estimated from `rows`."""
    if not 0 < components < rows:
        return 0.0
    scale = components * (rows**2 - 1) / (rows * (rows - components))
    return float(scale * fdtri(components, rows - components, 1 - alpha))


def sample_limit(squares: np.ndarray, alpha: float) -> float:
    """The value that a new squared distance, drawn like these, exceeds with probability `alpha`."""
    n = len(squares)
    tail = min(TAIL_VALUES, n // 4)
    expected = alpha * (n + 1)
    if expected >= tail + 1:
        return float(np.quantile(squares, 1 - alpha, method="weibull"))
    # Beyond the sample, distances get an exponential tail, with the error of its rate allowed for.
    largest = np.sqrt(np.partition(squares, n - tail - 1)[n - tail - 1 :])
    excess = (largest - largest[0]).sum()
    return float((largest[0] + excess * (((tail + 1) / expected) ** (1 / tail) - 1)) ** 2)


def control_limits(
    subspace: Subspace, dtype: np.dtype, held_out: np.ndarray, fitted: np.ndarray, alpha: float
) -> tuple[float, float]:
    """The T² and SPE limits, from each training row's pair as a new row and as a fitted one."""
    n, count = len(held_out), subspace.axes.shape[1]
    t2 = max(sample_limit(held_out[:, 0], alpha), gaussian_t2_limit(count, n, alpha))
    # The fitted rows and the floor decide only where the model leaves nothing but rounding.
    spe = sample_limit(held_out[:, 1], alpha), sample_limit(fitted[:, 1], alpha)
    return t2, max(*spe, subspace.rounding(dtype))
