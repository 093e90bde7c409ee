"""Kernel ridge regression from scores back to rows (Bakır, Weston and Schölkopf, 2004).

It has an intercept that the penalty leaves alone, so the rebuilt training rows keep their mean.
"""

from typing import NamedTuple

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend, add
from gpupca.backends.memory import require_memory
from gpupca.linalg.centring import measure_columns
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.variants.kernel.functions import KernelSettings
from gpupca.variants.kernel.landmarks import whitening
from gpupca.variants.kernel.matrix import KernelMatrix, column_means
from gpupca.variants.kernel.reference import Reference
from gpupca.variants.kernel.rows import HostRows
from gpupca.variants.kernel.spectrum import Spectrum

TOLERANCE = 1e-10  # on each column's residual, relative to the column
ACCEPTABLE = 1e-6
MAX_STEPS = 2000
GRADIENT_COPIES = 8  # n x d arrays alive at once


class Inverse(NamedTuple):
    """The row with scores z is kernel(z, scores) @ coefficients + intercept."""

    scores: np.ndarray
    coefficients: np.ndarray
    intercept: np.ndarray


def linear_inverse(spectrum: Spectrum, alpha: float) -> Inverse:
    """The scores are the features, and being uncorrelated, each is shrunk on its own."""
    values = spectrum.values
    shrunk = spectrum.coefficients * (values / np.where(values > 0, values + alpha, 1))
    return Inverse(np.eye(len(values)), shrunk.T.copy(), spectrum.means)


def exact_inverse(
    backend: Backend, rows: HostRows, scores: np.ndarray, settings: KernelSettings, alpha: float
) -> Inverse:
    hardware, (n, d) = backend.hardware(), rows.shape
    size = GRADIENT_COPIES * 8 * n * d
    require_memory(size, hardware, "fit_inverse_transform", "Set n_landmarks.")
    direct = size + 3 * 8 * n * n <= hardware.free_bytes and n <= largest_direct(d)
    room = 0 if direct else (hardware.free_bytes - size) // 2
    matrix = KernelMatrix.of_rows(Reference(backend, scores, settings, None, FLOAT64), room)
    targets = backend.asarray(backend.to_host(rows), FLOAT64)
    # From one of the rows, so that a constant column is exactly zero.
    mean = targets[0] + column_means(backend, targets - targets[0])
    if direct:
        system = matrix.centred()
        # Centring leaves the constant vector null, which alpha=0 would not mend.
        system += system.trace() / n**2
        solution = _solve(backend, system, targets - mean, alpha)
    else:
        solution = _by_gradients(matrix, targets - mean, alpha)
    coefficients = backend.to_host(solution - column_means(backend, solution))
    return Inverse(scores, coefficients, backend.to_host(mean) - matrix.means @ coefficients)


def landmark_inverse(
    backend: Backend,
    source: Source,
    scores: np.ndarray,
    chosen: np.ndarray,
    settings: KernelSettings,
    alpha: float,
) -> Inverse:
    """Every row is a target, but only the scores of the `chosen` rows have coefficients."""
    recipe, n = (scores[chosen], settings, None, FLOAT64), len(scores)
    kernel = KernelMatrix.of_rows(Reference(backend, *recipe), room=0).dense()
    origin, (_, axes) = column_means(backend, kernel), whitening(backend, kernel, 0)
    mean = measure_columns(backend, source).mean

    def of_part(backend: Backend, part: Source, span: slice) -> tuple[Array, ...]:
        landmarks, own = Reference(backend, *recipe), backend.asarray(scores[span])
        shift, whiten = backend.asarray(origin), backend.asarray(axes)

        def moments(block: Array, rows: slice) -> tuple[Array, ...]:
            features = landmarks.panel(landmarks.kernel.prepare(own[rows]), shift) @ whiten
            return features.T @ features, features.T @ block, backend.xp.ones(len(block)) @ features

        max_rows = max(16, backend.hardware().buffer_bytes // (256 * len(chosen)))
        return backend.fold(Centred(part, mean), moments, FLOAT64, max_rows=max_rows)

    system, cross, sums = backend.fold_parts(source, of_part, lambda _, *sums: add(*sums))
    slopes = _solve(backend, system - sums[:, None] * sums / n, cross, alpha)
    coefficients = axes @ slopes
    level = backend.to_host(origin @ coefficients + sums @ slopes / n)
    return Inverse(scores[chosen], backend.to_host(coefficients), mean - level)


def largest_direct(columns: int) -> int:
    """The order at which a factorisation takes as long as a typical 100 gradient steps."""
    return 300 * (columns + 30)


def _singular(alpha: float) -> ValueError:
    return ValueError(
        f"The inverse transform cannot be learnt with alpha={alpha:g}: its kernel matrix is "
        "singular or indefinite. Raise alpha, or scale the data."
    )


def _solve(backend: Backend, system: Array, targets: Array, alpha: float) -> Array:
    xp = backend.xp
    xp.fill_diagonal(system, system.diagonal() + alpha)
    try:
        solution = xp.linalg.solve(system, targets)
    except np.linalg.LinAlgError:
        raise _singular(alpha) from None
    left = system @ solution - targets
    allowed = ACCEPTABLE**2 * backend.dots(targets, targets, 0)
    if not bool((backend.dots(left, left, 0) <= allowed).all()):
        raise _singular(alpha)
    return solution


def _by_gradients(matrix: KernelMatrix, targets: Array, alpha: float) -> Array:
    """Conjugate gradients on all columns at once, for a matrix too large to factorise."""
    xp, dots = matrix.backend.xp, matrix.backend.dots
    solution, residual, direction = xp.zeros_like(targets), targets.copy(), targets.copy()
    squares = goal = dots(targets, targets, 0)
    for _ in range(MAX_STEPS):
        active = squares > TOLERANCE**2 * goal
        if not bool(active.any()):
            return solution
        image = matrix.centred_times(direction) + alpha * direction
        curvature = xp.where(active, dots(direction, image, 0), xp.inf)
        if not bool((curvature > 0).all()):
            break
        solution += squares / curvature * direction
        residual -= squares / curvature * image
        before, squares = squares, dots(residual, residual, 0)
        direction = residual + squares / xp.where(active, before, xp.inf) * direction
    raise _singular(alpha)
