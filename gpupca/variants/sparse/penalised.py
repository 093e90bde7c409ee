"""Sparse loadings under an L1 penalty, from products with the scatter alone.

The objective is scikit-learn's: ½‖B − U·V‖² + alpha·‖V‖₁, where no column of U is longer than 1.
Every U that block coordinate descent visits is B·Aᵀ for a small A, so it needs only S = BᵀB
and never a score. The products with S run on the backend. The sweeps are chains of short
dependent steps on k x d arrays, which suit the host.
"""

from collections.abc import Generator
from typing import NamedTuple, TypeVar

import numpy as np

from gpupca.backends.base import FLOAT64, Backend
from gpupca.linalg.scatter_operator import ScatterOperator
from gpupca.progress import Stage
from gpupca.variants.sparse.components import SparseFit

EPS = float(np.finfo(np.float64).eps)
# Two descents into one minimum differ by less than this proportion of the objective.
CLEARLY_BETTER = 5e-5
ROTATION_STEPS = 100

Result = TypeVar("Result")
# Work that yields rows and is sent their product with S, so that several can share each product.
Multiplying = Generator[np.ndarray, np.ndarray, Result]


class Scores(NamedTuple):
    """U = B·Aᵀ, with one row for each component."""

    weights: np.ndarray  # A
    images: np.ndarray  # A·S, which is UᵀB

    def gram(self) -> np.ndarray:
        return self.weights @ self.images.T


def penalised_loadings(
    scatter: ScatterOperator, count: int, alpha: float, tol: float, max_iter: int
) -> SparseFit:
    """The best of three descents, as the objective has many local minima.

    The first starts where scikit-learn does, from the lasso of B on its unnormalised principal
    scores, and mostly ends there too. The second grows from the longest columns. The third
    starts from the principal axes, turned to be as sparse as their span allows.
    """
    values, axes = scatter.leading(count)
    start = np.zeros((count, scatter.size))
    start[: len(values)] = _shrink(axes, alpha / values[:, None])
    if max_iter == 0:
        return SparseFit(start, [], True)
    starts = [start, np.zeros_like(start)]
    if len(axes) > 1:
        starts.append(np.pad(_quartimax(axes), ((0, count - len(axes)), (0, 0))))
    descents = [_descend(scatter, one, alpha, tol, max_iter, one is start) for one in starts]
    best, *others = _in_step(scatter, descents)
    for found in others:
        if found.errors[-1] < (1 - CLEARLY_BETTER) * best.errors[-1]:
            best = found
    return best


def descend_from_scores(
    backend: Backend,
    scatter: ScatterOperator,
    scores: np.ndarray,
    guess: np.ndarray,
    alpha: float,
    tol: float,
    max_iter: int,
) -> SparseFit:
    """Begin with the lasso of B on the user's own U, which need not lie in the range of B."""
    if max_iter == 0:
        return SparseFit(guess, [], True)
    on_backend = backend.asarray(scores)
    images = backend.to_host(
        backend.fold(scatter.data, lambda block, rows: on_backend[rows].T @ block, FLOAT64)
    )
    start = _sweep_loadings(guess, images, scores.T @ scores, alpha, sweeps=100)
    return _in_step(scatter, [_descend(scatter, start, alpha, tol, max_iter, True)])[0]


def _in_step(scatter: ScatterOperator, descents: list[Multiplying[SparseFit]]) -> list[SparseFit]:
    """Run the descents side by side: one pass, or one wait for a GPU, then serves them all."""
    asked, ends = {descent: next(descent) for descent in descents}, {}
    stage, steps = Stage("iterating"), 0
    while asked:
        stage.reach(steps := steps + 1)
        images = scatter.apply(np.concatenate(list(asked.values())))
        for descent, rows in list(asked.items()):
            try:
                asked[descent] = descent.send(images[: len(rows)])
            except StopIteration as end:
                ends[descent] = end.value
                del asked[descent]
            images = images[len(rows) :]
    return [ends[descent] for descent in descents]


def _descend(
    scatter: ScatterOperator,
    start: np.ndarray,
    alpha: float,
    tol: float,
    max_iter: int,
    careful: bool,
) -> Multiplying[SparseFit]:
    """Go down from the loadings `start` until a step gains less than `tol` of the objective.

    A `careful` descent nearly solves each lasso and gathers momentum slowly, which keeps it in
    the basin that plain alternating minimisation would find.
    """
    sweeps, inertia = (3, 10) if careful else (1, 2)
    total = float(scatter.diagonal.sum())

    def objective(loadings: np.ndarray, scores: Scores) -> float:
        explained = np.vdot(loadings, 2 * scores.images - scores.gram() @ loadings)
        return float(max(total - explained, 0.0) / 2 + alpha * np.abs(loadings).sum())

    loadings, scores = yield from _least_squares_scores(start)
    errors = [objective(loadings, scores)]
    ahead, scores_ahead, run = loadings, scores, 0
    while len(errors) < max_iter:
        trial = _sweep_loadings(ahead, scores_ahead.images, scores_ahead.gram(), alpha, sweeps)
        trial_scores = _sweep_scores(scores_ahead, trial, (yield trial))
        revived = yield from _revive(scatter, trial, trial_scores, alpha)
        error = objective(trial, trial_scores)
        if run > 1 and error > errors[-1]:  # the momentum overshot
            ahead, scores_ahead, run = loadings, scores, 0
            continue
        gain = errors[-1] - error
        errors.append(error)
        if gain <= tol * error + 8 * EPS * total and not revived:
            return SparseFit(trial, errors, True)
        run = 0 if revived else run + 1
        momentum = max(run - 1, 0) / (run + inertia)
        ahead = trial + momentum * (trial - loadings)
        pairs = zip(trial_scores, scores, strict=True)
        scores_ahead = Scores(*(new + momentum * (new - old) for new, old in pairs))
        loadings, scores = trial, trial_scores
    return SparseFit(loadings, errors, False)


def _quartimax(axes: np.ndarray) -> np.ndarray:
    """Orthonormal rows with the span of `axes`, and locally the largest sum of fourth powers."""
    turned, before = axes, 0.0
    for _ in range(ROTATION_STEPS):
        left, values, right = np.linalg.svd((turned * turned * turned) @ axes.T)
        turned = left @ right @ axes
        if values.sum() < (1 + 1e-6) * before:
            break
        before = values.sum()
    return turned


def _shrink(values: np.ndarray, threshold: float | np.ndarray) -> np.ndarray:
    return values - np.minimum(np.maximum(values, -threshold), threshold)


def _least_squares_scores(loadings: np.ndarray) -> Multiplying[tuple[np.ndarray, Scores]]:
    """The scores that fit these loadings best, made unit, and the loadings scaled to match."""
    weights = np.linalg.pinv(loadings @ loadings.T, hermitian=True) @ loadings
    weights[~loadings.any(axis=1)] = 0
    images = yield weights
    lengths = np.sqrt(np.einsum("ij,ij->i", weights, images).clip(0))[:, None]
    divisor = np.where(lengths > 0, lengths, np.inf)
    return loadings * lengths, Scores(weights / divisor, images / divisor)


def _sweep_loadings(
    loadings: np.ndarray, images: np.ndarray, gram: np.ndarray, alpha: float, sweeps: int
) -> np.ndarray:
    """Minimise over each component's loadings in turn. `images` is UᵀB and `gram` is UᵀU."""
    used = gram.diagonal() > 0
    lengths = np.where(used, gram.diagonal(), np.inf)[:, None]
    loadings, targets, others = loadings * used[:, None], images / lengths, gram / lengths
    np.fill_diagonal(others, 0)
    steps = list(zip(loadings, targets, others, (alpha / lengths).flat, strict=True))
    for row, target, other, threshold in steps * sweeps:
        row[:] = _shrink(target - other @ loadings, threshold)
    return loadings


def _sweep_scores(scores: Scores, loadings: np.ndarray, loading_images: np.ndarray) -> Scores:
    """Minimise over each component's scores in turn, within the unit ball."""
    size = loadings.shape[1]
    both, targets = np.hstack(scores), np.hstack([loadings, loading_images])
    overlaps = loadings @ loadings.T
    for j in np.flatnonzero(overlaps.diagonal()):
        both[j] = 0
        best = (targets[j] - overlaps[j] @ both) / overlaps[j, j]
        both[j] = best / max(best[:size] @ best[size:], 1.0) ** 0.5
    return Scores(both[:, :size], both[:, size:])


def _revive(
    scatter: ScatterOperator, loadings: np.ndarray, scores: Scores, alpha: float
) -> Multiplying[bool]:
    """Give unused components the worst fitted columns, in place, while that lowers the objective.

    scikit-learn draws columns at random instead.
    """
    revived = False
    for j in np.flatnonzero(~loadings.any(axis=1)):
        explained = np.einsum("ij,ij->j", loadings, 2 * scores.images - scores.gram() @ loadings)
        left = scatter.diagonal - explained
        # What is left of a column is known only to the rounding of the subtraction above.
        column = int(np.argmax(left - 1e-10 * scatter.diagonal))
        if left[column] <= alpha**2 + 1e-10 * scatter.diagonal[column]:
            break
        weights = -loadings[:, column] @ scores.weights
        weights[column] += 1
        length = np.sqrt(left[column])
        scores.weights[j] = weights / length
        scores.images[j] = (yield weights[None] / length)[0]
        loadings[j, column] = length - alpha
        revived = True
    return revived
