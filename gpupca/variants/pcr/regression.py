"""Least squares on the leading principal components, for every count of them at once."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.linalg.centring import centres_implicitly, refuse_non_finite, without_weightless_gaps
from gpupca.pca.decomposition import Decomposition
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.sources.views import RowSubset


@dataclass(frozen=True)
class Samples:
    """Rows, with their float64 targets (a column each) and weights on the host."""

    source: Source
    targets: np.ndarray
    weights: np.ndarray | None

    @property
    def root_weights(self) -> np.ndarray | None:
        return None if self.weights is None else np.sqrt(self.weights)

    def kept_on(self, backend: Backend) -> "Samples":
        source = without_weightless_gaps(backend, backend.keep(self.source), self.weights)
        return replace(self, source=source)

    def subset(self, rows: np.ndarray) -> "Samples":
        weights = None if self.weights is None else self.weights[rows]
        return Samples(RowSubset(self.source, rows), self.targets[rows], weights)

    def target_mean(self) -> np.ndarray:
        first = self.targets[0 if self.weights is None else self.weights.argmax()]
        return first + np.average(self.targets - first, axis=0, weights=self.weights)

    def targets_about(self, mean: np.ndarray) -> np.ndarray:
        centred = self.targets - mean
        return centred if self.weights is None else centred * np.sqrt(self.weights)[:, None]


@dataclass(frozen=True)
class Path:
    """With k components, the prediction is (x − mean) @ axes[:, :k] @ slopes[:k] + target_mean."""

    mean: np.ndarray
    axes: np.ndarray  # in the input's units; the training scores are orthonormal
    slopes: np.ndarray
    target_mean: np.ndarray
    implicit: bool  # whether sparse rows may be centred after a product

    @staticmethod
    def of(source: Source, found: Decomposition, target_mean: np.ndarray) -> "Path":
        """The axes of `found`, with no slopes yet. Null directions get zero axes."""
        live = found.live()
        gains = live / np.sqrt(np.where(live, found.variances, 1.0) * (found.weight - 1))
        factor = np.ones(len(found.mean)) if found.scale is None else 1 / found.scale
        axes = np.ascontiguousarray(found.components.T * gains * factor[:, None])
        # Judged by the smallest component, since that is where lost digits would show.
        smallest = float(found.variances[live].min(initial=found.total_variance))
        data = Centred(source, found.mean, factor=factor)
        implicit = centres_implicitly(data, 1e6 * smallest, FLOAT64)
        slopes = np.zeros((len(gains), len(target_mean)))
        return Path(found.mean, axes, slopes, target_mean, implicit)

    def centre(self, samples: Samples) -> Centred:
        return Centred(samples.source, self.mean, root_weights=samples.root_weights)


def regress(backend: Backend, samples: Samples, found: Decomposition) -> Path:
    """One float64 pass. It measures the scores' own scatter, so it is exact for the given axes."""
    path = Path.of(samples.source, found, samples.target_mean())
    axes = backend.asarray(path.axes)
    targets = backend.asarray(samples.targets_about(path.target_mean))

    def moments(block: Array, rows: slice) -> tuple[Array, Array]:
        scores = block @ axes
        return backend.xp.dot(scores.T, scores), backend.xp.dot(scores.T, targets[rows])

    sums = backend.fold(path.centre(samples), moments, FLOAT64, implicit=path.implicit)
    gram, cross = map(backend.to_host, sums)
    with backend.dense_work(len(gram)):
        # A triangular change of basis keeps the span of the first k axes, for every k.
        lower = np.linalg.cholesky(gram + np.diag(gram.diagonal() == 0))
        return replace(
            path,
            axes=solve_triangular(lower, path.axes.T, lower=True).T,
            slopes=solve_triangular(lower, cross, lower=True),
        )


def path_errors(backend: Backend, samples: Samples, path: Path) -> np.ndarray:
    """The mean squared error over rows and targets, for 1, 2, ... components, in one pass."""
    xp = backend.xp
    axes, slopes = backend.asarray(path.axes), backend.asarray(path.slopes)
    targets = backend.asarray(samples.targets_about(path.target_mean))

    def squared_errors(block: Array, rows: slice) -> Array:
        scores, total = block @ axes, xp.zeros(len(slopes))
        for target in range(slopes.shape[1]):
            errors = xp.cumsum(scores * slopes[:, target], axis=1)
            errors -= targets[rows, target, None]
            total += backend.dots(errors, errors, 0)
        return total

    total = backend.fold(path.centre(samples), squared_errors, FLOAT64, implicit=path.implicit)
    total = backend.to_host(total)
    if not np.isfinite(total).all():
        refuse_non_finite(backend, samples.source)
        raise ValueError("The squared errors overflow float64. Divide y by a constant first.")
    weight = len(targets) if samples.weights is None else samples.weights.sum()
    return total / (weight * slopes.shape[1])
