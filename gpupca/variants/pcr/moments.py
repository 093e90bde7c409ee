"""The joint moments of some rows and their targets, from which regressions need no more reading."""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Backend
from gpupca.backends.rounding import float_rounding
from gpupca.linalg.promise import MARGIN, Promise
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.streaming.ledger import TOLERANCE
from gpupca.pca.streaming.moments import Moments, moments_of
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.variants.pcr.regression import Path, Samples


@dataclass(frozen=True)
class JointMoments:
    features: Moments  # of X
    target_mean: np.ndarray
    cross: np.ndarray  # Σ w·(x − mean)(y − target_mean)ᵀ
    target_squares: float  # Σ w·‖y − target_mean‖²

    @staticmethod
    def of(backend: Backend, samples: Samples) -> "JointMoments":
        features = moments_of(backend, samples.source, weights=samples.weights)
        mean = samples.target_mean() if features.weight else samples.targets[0]
        centred = samples.targets_about(mean)
        # The targets sum to zero, so the last digits of the features' mean would change nothing.
        data = Centred(samples.source, features.origin, root_weights=samples.root_weights)
        cross = backend.to_host(backend.transposed_product(data, backend.asarray(centred)))
        with np.errstate(over="ignore"):
            return JointMoments(features, mean, cross, float((centred * centred).sum()))

    def merge(self, other: "JointMoments") -> "JointMoments":
        a, b = self.features, other.features
        proportion = b.weight / (a.weight + b.weight or 1.0)
        gap = (b.origin - a.origin) + (b.offset - a.offset)
        target_gap = other.target_mean - self.target_mean
        between = a.weight * proportion * target_gap
        with np.errstate(over="ignore"):
            squares = self.target_squares + other.target_squares + between @ target_gap
        cross = self.cross + other.cross + np.outer(gap, between)
        return JointMoments(a.merge(b), self.target_mean + proportion * target_gap, cross, squares)

    def path(self, source: Source, found: Decomposition) -> Path:
        """The regressions on `found`, which is the decomposition of `features`."""
        path = Path.of(source, found, self.target_mean)
        return replace(path, slopes=path.axes.T @ self.cross)

    @np.errstate(over="ignore", invalid="ignore")
    def errors(self, backend: Backend, path: Path) -> np.ndarray | None:
        """`path_errors` on these rows, or None if rounding leaves them in doubt.

        They are a difference of sums of squares, which cancels where the fit is close.
        """
        features, slopes = self.features, path.slopes
        axes = backend.asarray(path.axes)
        gram = backend.to_host(axes.T @ (features.scatter(backend) @ axes)) * (slopes @ slopes.T)
        predicted = np.cumsum(2 * np.tril(gram, -1).sum(axis=1) + gram.diagonal())
        matched = np.cumsum((path.axes.T @ self.cross * slopes).sum(axis=1))
        centre = ((features.origin - path.mean) + features.offset) @ path.axes
        bias = np.cumsum(centre[:, None] * slopes, axis=0) - (self.target_mean - path.target_mean)
        errors = self.target_squares - 2 * matched + predicted
        errors += features.weight * (bias * bias).sum(axis=1)

        # The longest that the predictions could be if none of their terms cancelled.
        lengths = np.sqrt(features.squares(backend)) @ np.abs(path.axes)
        reach = np.cumsum(lengths * np.linalg.norm(slopes, axis=1)) + np.sqrt(self.target_squares)
        doubt = float_rounding(reach**2, features.count, FLOAT64, chain=128).bias
        if features.dtype == FLOAT32:
            doubt += TOLERANCE[FLOAT32] * predicted
        allowed = MARGIN * 2 * Promise.of(features.dtype).deviation_rtol * errors
        if not (doubt < allowed).all():
            return None
        return errors / (features.weight * slopes.shape[1])
