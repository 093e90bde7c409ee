"""Kernel ridge regression from scores back to rows (Bakır, Weston and Schölkopf, 2004)."""

from collections.abc import Callable

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.variants.kernel.landmarks import whitening
from gpupca.variants.kernel.matrix import KernelMatrix
from gpupca.variants.kernel.reference import Reference

TOLERANCE = 1e-10  # on each column's residual, relative to the column
ACCEPTABLE = 1e-6
MAX_STEPS = 2000
GRADIENT_COPIES = 8  # n x d arrays alive at once


def largest_direct(columns: int) -> int:
    """The order at which a factorisation takes as long as a typical 100 gradient steps."""
    return 300 * (columns + 30)


def _singular(alpha: float) -> ValueError:
    return ValueError(
        f"The inverse transform cannot be learnt with alpha={alpha:g}: its kernel matrix is "
        "singular or indefinite. Raise alpha, or scale the data."
    )


def _squares(columns: Array) -> Array:
    return (columns * columns).sum(axis=0)


def _solve(backend: Backend, system: Array, targets: Array, alpha: float) -> Array:
    xp = backend.xp
    xp.fill_diagonal(system, system.diagonal() + alpha)
    try:
        solution = xp.linalg.solve(system, targets)
    except np.linalg.LinAlgError:
        raise _singular(alpha) from None
    left = _squares(system @ solution - targets)
    if not bool((left <= ACCEPTABLE**2 * _squares(targets)).all()):
        raise _singular(alpha)
    return solution


def ridge_directly(matrix: KernelMatrix, targets: Array, alpha: float) -> Array:
    """(K + alpha·I)⁻¹ @ targets."""
    return _solve(matrix.backend, matrix.dense(), targets, alpha)


def ridge_by_gradients(matrix: KernelMatrix, targets: Array, alpha: float) -> Array:
    """The same by conjugate gradients on all columns at once, for a K too large to factorise."""
    xp = matrix.backend.xp
    solution, residual, direction = xp.zeros_like(targets), targets.copy(), targets.copy()
    squares = goal = _squares(targets)
    for _ in range(MAX_STEPS):
        active = squares > TOLERANCE**2 * goal
        if not bool(active.any()):
            return solution
        image = matrix.times(direction) + alpha * direction
        curvature = xp.where(active, (direction * image).sum(axis=0), xp.inf)
        if not bool((curvature > 0).all()):
            break
        solution += squares / curvature * direction
        residual -= squares / curvature * image
        before, squares = squares, _squares(residual)
        direction = residual + squares / xp.where(active, before, xp.inf) * direction
    raise _singular(alpha)


def _ridge_on_features(
    backend: Backend, source: Source, features: Callable[[slice], Array], width: int, alpha: float
) -> Array:
    """The ridge coefficients of X on `width` features of each row, in one pass."""

    def moments(block: Array, rows: slice) -> tuple[Array, Array]:
        part = features(rows)
        return part.T @ part, part.T @ block

    max_rows = max(16, backend.hardware().buffer_bytes // (256 * width))
    system, targets = backend.fold(Centred(source), moments, FLOAT64, max_rows=max_rows)
    return _solve(backend, system, targets, alpha)


def linear_ridge(backend: Backend, source: Source, scores: np.ndarray, alpha: float) -> np.ndarray:
    """With a linear kernel the scores are the features."""
    features = backend.asarray(scores)
    return backend.to_host(
        _ridge_on_features(backend, source, features.__getitem__, scores.shape[1], alpha)
    )


def landmark_ridge(
    landmarks: Reference, source: Source, scores: np.ndarray, alpha: float
) -> np.ndarray:
    """Every row is a target, but only the landmarks' scores have coefficients."""
    backend = landmarks.backend
    _, axes = whitening(backend, KernelMatrix.of_rows(landmarks, room=0).dense(), 0)

    def features(rows: slice) -> Array:
        return landmarks.panel(landmarks.kernel.prepare(backend.asarray(scores[rows]))) @ axes

    return backend.to_host(
        axes @ _ridge_on_features(backend, source, features, landmarks.count, alpha)
    )
