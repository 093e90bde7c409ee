"""What a monitor needs of a fitted PCA."""

from dataclasses import dataclass

import numpy as np

from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.storage.classes import stored


@stored("Subspace")
@dataclass(frozen=True)
class Subspace:
    """A fitted model's centring, scaling and live axes, in float64 on the host."""

    mean: np.ndarray
    factor: np.ndarray | None
    axes: np.ndarray  # orthonormal columns
    deviations: np.ndarray  # the standard deviation along each
    noise: float | None = None  # a cell's variance about the axes, if rows may have gaps

    @staticmethod
    def of(
        mean: np.ndarray,
        scale: np.ndarray | None,
        components: np.ndarray,
        variances: np.ndarray,
        noise: float | None,
    ) -> "Subspace":
        # Components stored in float32 are too far from orthonormal to leave a clean residual.
        axes = np.linalg.qr(components.T.astype(np.float64))[0]
        return Subspace(mean, None if scale is None else 1 / scale, axes, np.sqrt(variances), noise)

    @property
    def variance(self) -> float:
        return float(self.deviations @ self.deviations)

    def centre(self, source: Source) -> Centred:
        return Centred(source, self.mean, factor=self.factor)

    def rounding(self, dtype: np.dtype) -> float:
        """The squared distance from the subspace that rounding a row to `dtype` can explain."""
        mean = self.mean if self.factor is None else self.mean * self.factor
        size = mean @ mean + self.variance
        return float((4 * float(np.finfo(dtype).eps)) ** 2 * size)
