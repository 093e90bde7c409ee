"""What every kernel PCA solver returns."""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.backends.base import Array, Backend
from gpupca.linalg.orthogonal import orthonormalise
from gpupca.linalg.promise import orient

# An eigenvalue at or under this proportion of the largest is zero, as in scikit-learn.
NULL_RATIO = 1e-12


@dataclass(frozen=True)
class Spectrum:
    """On the host. A row's scores are (its kernel with the reference − means) @ coefficients."""

    values: np.ndarray  # of the centred kernel matrix, descending; 0 for null directions
    vectors: np.ndarray
    scores: np.ndarray | None  # of the training rows; may be left out where not asked for
    means: np.ndarray
    coefficients: np.ndarray
    steps: int = 1
    converged: bool = True
    blurred: bool = False  # the kernel's rounding hides most of what varies

    def oriented(self) -> "Spectrum":
        vectors = self.vectors.copy()
        signs = orient(vectors.T)
        scores = None if self.scores is None else self.scores * signs
        return replace(self, vectors=vectors, scores=scores, coefficients=self.coefficients * signs)


def spectrum_from_scores(
    backend: Backend,
    values: np.ndarray,
    scores: Array,
    means: np.ndarray,
    coefficients: np.ndarray,
    count: int | None,
) -> Spectrum:
    """From the uncorrelated scores of the live directions, padded with null ones to `count`."""
    padding = 0 if count is None else count - len(values)
    widths = ((0, 0), (0, padding))
    vectors = backend.xp.zeros((len(scores), len(values) + padding))
    vectors[:, : len(values)] = scores / backend.asarray(np.sqrt(values))
    if vectors.shape[1]:
        vectors = orthonormalise(backend, vectors)
    return Spectrum(
        np.pad(values, (0, padding)),
        backend.to_host(vectors),
        np.pad(backend.to_host(scores), widths),
        means,
        np.pad(coefficients, widths),
    )
