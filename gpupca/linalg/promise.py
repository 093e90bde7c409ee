"""The accuracy promise: its tolerances, which directions are null, and the sign rule."""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Backend
from gpupca.sources.base import working_dtype

# An error estimate may use this part of a tolerance; the rest covers the estimate's own error.
MARGIN = 0.5
SIGN_TIE = 1e-3


@dataclass(frozen=True)
class Promise:
    """Tolerances, each relative to a component's own size and to the largest component's."""

    dtype: np.dtype
    deviation_rtol: float
    null_ratio: float  # σ/σ₁ of a null direction, and the absolute tolerance on σ
    residual_rtol: float
    residual_atol: float

    @staticmethod
    def of(dtype: np.dtype) -> "Promise":
        return SINGLE if working_dtype(np.dtype(dtype)) is FLOAT32 else DOUBLE

    def variance_error(self, values: np.ndarray, top: float) -> np.ndarray:
        values = np.maximum(values, 0)
        allowed = 2 * self.deviation_rtol * values + self.null_ratio**2 * top
        if self.dtype == FLOAT64:
            # The float64 tolerance is on σ, so squaring it leaves a cross term.
            return allowed + 2 * self.null_ratio * np.sqrt(values) * np.sqrt(top)
        # Whitening needs three digits of every variance that may not be null.
        may_be_live = values > 0.5 * self.null_ratio**2 * top
        return np.where(may_be_live, np.minimum(allowed, 1e-3 * values), allowed)

    def residual(self, values: np.ndarray, top: float) -> np.ndarray:
        return self.residual_rtol * np.maximum(values, 0) + self.residual_atol * top


SINGLE = Promise(FLOAT32, 5e-5, 1e-7, 1e-3, 1e-5)
DOUBLE = Promise(FLOAT64, 1e-9, 1e-13, 1e-6, 1e-13)


def null_deviation(
    top: float | np.ndarray, mean_squares: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """The σ at or under which a direction holds only rounding, of the solver or of the data."""
    stored = float(np.finfo(dtype).eps) * np.sqrt(mean_squares)
    return np.maximum(Promise.of(dtype).null_ratio * np.sqrt(top), stored)


def mean_squares(mean: np.ndarray, var: np.ndarray, scale: np.ndarray | None) -> np.ndarray:
    """Each column's mean square before centring, in scaled units."""
    if scale is None:
        return mean**2 + var
    # A constant column has no weight in any direction that varies, however large its value.
    return np.where(var > 0, (mean / scale) ** 2 + var / scale**2, 0)


def live_directions(
    variances: np.ndarray,
    components: np.ndarray,
    mean: np.ndarray,
    var: np.ndarray,
    scale: np.ndarray | None,
    dtype: np.dtype,
) -> np.ndarray:
    """Which rows of `components` are not null. `mean` and `var` are in the input's units."""
    along = np.einsum("kj,kj,j->k", components, components, mean_squares(mean, var, scale))
    return np.sqrt(variances) > null_deviation(variances.max(initial=0), along, dtype)


def orient(components: Array, backend: Backend | None = None) -> np.ndarray:
    """Make each row's largest loading positive, in place, and return the signs applied.

    Loadings close to the largest tie and the first wins, so rounding cannot flip a sign.
    The rows are on `backend`, or else on the host.
    """
    fetch = backend.to_host if backend else np.asarray
    highest, depth = fetch(components.max(axis=1)), -fetch(components.min(axis=1))
    signs = np.where(highest < depth, -1.0, 1.0)
    floor = (1 - SIGN_TIE) * np.maximum(highest, depth)
    for row in (np.minimum(highest, depth) >= floor).nonzero()[0].tolist():
        loadings = fetch(components[row])
        signs[row] = -1 if loadings[(np.abs(loadings) >= floor[row]).argmax()] < 0 else 1
    components *= (backend.asarray(signs) if backend else signs)[:, None]
    return signs
