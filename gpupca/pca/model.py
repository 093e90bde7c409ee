"""What a fitted model needs, beside its public attributes, to whiten and to give likelihoods."""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import FLOAT32
from gpupca.linalg.promise import live_directions, mean_squares, null_deviation, orient
from gpupca.pca.decomposition import Decomposition
from gpupca.storage.classes import stored

# Under this σ/σ₁, float32 rounding of the large components shows in a whitened small one.
STEEP = 1e-3
# Above this ratio to a row's mean square, no variance is null in either type.
FAR_FROM_NULL = 1e-13


@stored("LinearModel")
@dataclass
class LinearModel:
    live: np.ndarray  # which components are not null
    total_variance: float
    noise: float  # the mean variance of the directions left out
    noise_is_live: bool
    steep: bool
    remainder: np.ndarray | None  # what rounding to float32 took off a steep model's components

    @staticmethod
    def of(found: Decomposition) -> "LinearModel":
        count, d = found.components.shape
        others = min(max(found.rows or 0, found.weight), d) - count
        noise = float(found.unexplained / others) if others > 0 else 0.0
        top = float(found.variances[0]) if count else noise
        smallest = float(found.variances[-1]) if count else noise
        # Most models are far from null along any direction, which takes little work to see.
        if _far_from_null(min(noise or smallest, smallest), top, found.mean, found.scale):
            live, noise_is_live = found.variances > 0, noise > 0
        else:
            live, noise_is_live = found.live(), False
            smallest = float(found.variances[live].min(initial=top))
            if noise:
                # The directions left out hold the part of each column that the components do not.
                squares = mean_squares(found.mean, found.column_variances, found.scale)
                kept = np.einsum("kj,kj->j", found.components, found.components)
                typical = np.maximum(1 - kept, 0) @ squares / (d - count)
                noise_is_live = bool(np.sqrt(noise) > null_deviation(top, typical, found.dtype))
        steep, remainder = smallest < STEEP**2 * top, None
        if steep and found.dtype == FLOAT32:
            remainder = (found.components - found.components.astype(FLOAT32)).astype(FLOAT32)
        return LinearModel(live, found.total_variance, noise, noise_is_live, steep, remainder)

    def following(
        self,
        components: np.ndarray,
        variances: np.ndarray,
        mean: np.ndarray,
        var: np.ndarray | None,
        scale: np.ndarray | None,
    ) -> "LinearModel":
        """For an estimator's arrays as they are now: users assign others, and write into them."""
        values = variances.tolist() or [0.0]
        top, smallest = max(values), min(values)
        if _far_from_null(smallest, top, mean, scale):
            live = variances > 0
        else:
            # `var` may be left over from a model in larger units.
            most = top if scale is None else top * scale**2
            var = np.minimum(np.inf if var is None else var, most)
            live = live_directions(variances, components, mean, var, scale, components.dtype)
            smallest = float(variances[live].min(initial=top))
        others = self.total_variance, self.noise, self.noise_is_live
        return LinearModel(live, *others, smallest < STEEP**2 * top, self.remainder)

    def exact(self, components: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`components` with the digits that rounding took, and which of them are not null.

        Users flip the signs of `components_` and cut off its last rows, and this follows both.
        """
        if (remainder := self.remainder_of(components)) is not None:
            components = components.astype(np.float64)
            signs = orient(components)
            components = (components + remainder) * signs[:, None]
        return components, self.live[: len(components)]

    def remainder_of(self, components: np.ndarray) -> np.ndarray | None:
        """None for another model's, many of whose loadings could not have left so much."""
        if self.remainder is None:
            return None
        remainder, info = self.remainder[: len(components)], np.finfo(FLOAT32)
        if remainder.shape != components.shape:
            return None
        fits = np.abs(remainder) <= info.eps / 2 * np.abs(components) + info.tiny
        return remainder if fits.all() else None

    def whitening_axes(self, components: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Columns that give scores of unit variance, and 0 along null directions."""
        axes, live = self.exact(components)
        if np.count_nonzero(live) < len(live):
            variances = np.where(live, variances, np.inf)
        return axes.T / np.sqrt(variances)

    def gaussian(
        self, components: np.ndarray, variances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The axes, variances and noise of the probabilistic model, without null directions."""
        axes, live = self.exact(components)
        return axes[live], variances[live], self.noise if self.noise_is_live else 0.0


def _far_from_null(variance: float, top: float, mean: np.ndarray, scale: np.ndarray | None) -> bool:
    """Whatever its direction. No column varies more than the first component, `top`."""
    scaled = mean if scale is None else mean / scale
    return variance > FAR_FROM_NULL * (top + float(np.add.reduce(scaled * scaled)))


def covariance_power(
    axes: np.ndarray, variances: np.ndarray, noise: float, scale: np.ndarray | None, power: int
) -> np.ndarray:
    """The model's covariance (`power` 1) or precision (−1), in the input's units."""
    rest = noise**power if noise else 0.0
    matrix = (axes.T * (variances**power - rest)) @ axes
    matrix[np.diag_indices_from(matrix)] += rest
    if scale is not None:
        matrix *= np.outer(scale**power, scale**power)
    return matrix
