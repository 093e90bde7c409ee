"""Learns a kernel PCA's inverse transform, by the method that suits its kernel and size."""

import numpy as np

from gpupca.backends.base import FLOAT64, Backend
from gpupca.backends.memory import require_memory
from gpupca.sources.base import Source
from gpupca.variants.kernel import preimage
from gpupca.variants.kernel.fit import KernelFit
from gpupca.variants.kernel.matrix import KernelMatrix
from gpupca.variants.kernel.reference import Reference


def fit_preimage(
    backend: Backend,
    source: Source,
    fit: KernelFit,
    landmarks: np.ndarray | None,
    alpha: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Some scores, and the coefficients on their kernel that rebuild a row from its scores."""
    scores, settings = fit.spectrum.scores, fit.expansion.settings
    assert scores is not None
    if settings.kernel == "linear":
        return np.eye(scores.shape[1]), preimage.linear_ridge(backend, source, scores, alpha)
    if landmarks is not None:
        chosen = Reference(backend, scores[landmarks], settings, None, FLOAT64)
        return chosen.rows, preimage.landmark_ridge(chosen, source, scores, alpha)
    hardware, (n, d) = backend.hardware(), source.shape
    size = preimage.GRADIENT_COPIES * 8 * n * d
    require_memory(size, hardware, "fit_inverse_transform", "Set n_landmarks.")
    direct = size + 3 * 8 * n * n <= hardware.free_bytes and n <= preimage.largest_direct(d)
    room = 0 if direct else (hardware.free_bytes - size) // 2
    matrix = KernelMatrix.of_rows(Reference(backend, scores, settings, None, FLOAT64), room)
    solve = preimage.ridge_directly if direct else preimage.ridge_by_gradients
    targets = backend.asarray(backend.to_host(fit.rows), FLOAT64)
    return scores, backend.to_host(solve(matrix, targets, alpha))
