"""Which cells of a line are sound, where least absolute deviations cannot tell.

In a short line one cell can decide a score, so its corruption hardly shows in its own residual.
Such lines are judged by likelihood: noise in the sound cells, a fixed price for each corrupt one,
and Student's t for the scores. Costs are −2 log-likelihood. Inside, the lines are the last axis of
each array, so that every operation spans all of them.
"""

from functools import cached_property
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend

# Gaussian noise passes this many standard deviations in one cell of 16,000.
CUT_STDS = 4.0
FREEDOM = 8.0  # of the t distribution: a line far out along the axes must stay possible
DESCENT_STEPS = 10
TRIALS = 64
LEAST_REACH = 0.02  # of the largest loading
LEAST_RIDGE = 1e-9  # keeps the inverses accurate on data without noise
# A line that has lost this proportion of the cells that its scores leave free may be misfitted.
DOUBTFUL = 0.2


class LineModel:
    """Lines that are scores @ axes + noise. The axes are orthonormal rows, on the backend."""

    def __init__(self, backend: Backend, axes: Array, variances: np.ndarray, cut: float) -> None:
        self.backend, self.axes, self.cut, self._noise = backend, axes, cut, cut / CUT_STDS
        variances = np.maximum(variances, self._noise**2)
        self._stds = backend.asarray(np.sqrt(variances)[:, None])
        self.spread = float(np.sqrt(variances.sum() / axes.shape[1]))  # of an ordinary cell
        # The finer the noise, the less likely a cell is to agree with a fit by chance.
        self._price = max(CUT_STDS**2, 2 * np.log(max(self.spread / self._noise, 1)) + 10)

    def likeliest(self, lines: Array, scores: Array) -> Array:
        """The best of several descents, one of them from `scores`."""
        xp, (count, length), cells = self.backend.xp, self.axes.shape, lines.T.copy()
        scores, costs, misses = self._descend(cells, scores.T)
        doubtful = xp.flatnonzero(misses >= max(1, DOUBTFUL * (length - count)))
        if size := len(doubtful):
            cells = cells.take(doubtful, 1)
            starts = xp.hstack(self._consensus(cells, 2))
            others, other_costs, _ = self._descend(xp.hstack([cells, cells]), starts)
            for run in (slice(size), slice(size, None)):
                better = other_costs[run] < costs[doubtful] - 1e-3
                scores[:, doubtful] = xp.where(better, others[:, run], scores[:, doubtful])
                costs[doubtful] = xp.minimum(other_costs[run], costs[doubtful])
        return scores.T

    def consensus(self, lines: Array) -> Array:
        """Of many fits to a few random cells, the one that suits each line best.

        Any few sound cells give the right scores (Fischler and Bolles, 1981).
        """
        return self._consensus(lines.T.copy(), 1)[0].T

    @cached_property
    def telling(self) -> np.ndarray:
        """The cells that the axes reach. The others agree with any fit."""
        reach = np.linalg.norm(self.backend.to_host(self.axes), axis=0)
        return np.flatnonzero(reach > LEAST_REACH * reach.max())

    @cached_property
    def _trials(self) -> tuple[Array, Array]:
        """Each trial's cells, and the matrix that takes their values to scores."""
        backend, every = self.backend, np.tile(self.telling, (TRIALS, 1))
        subsets = np.random.default_rng(0).permuted(every, axis=1)[:, : len(self.axes) + 1]
        inverses = np.linalg.pinv(backend.to_host(self.axes).T[subsets])
        return backend.asarray(subsets), backend.asarray(inverses)

    def _consensus(self, cells: Array, groups: int) -> list[Array]:
        """The best scores from each of so many groups of the trials."""
        xp, (subsets, inverses) = self.backend.xp, self._trials
        scores = inverses @ cells[subsets]  # trials first
        costs, ones = self._surprise(scores), xp.ones(len(cells))
        # A fit to few cells misses the others by more than the noise.
        cells, axes = cells / (2 * self._noise), self.axes.T / (2 * self._noise)
        step = max(1, self.backend.hardware().buffer_bytes // (4096 * cells.size))
        for trials in (slice(first, first + step) for first in range(0, TRIALS, step)):
            squares = axes @ scores[trials]
            squares -= cells
            squares *= squares
            costs[trials] += ones @ xp.minimum(squares, self._price, out=squares)
        costs, every = xp.fmin(costs, np.inf), xp.arange(cells.shape[1])  # an overflow gives NaN
        best = (g + groups * costs[g::groups].argmin(axis=0) for g in range(groups))
        return [scores[trial, :, every].T for trial in best]

    def _surprise(self, scores: Array) -> Array:
        xp = self.backend.xp
        squares = xp.square(scores / self._stds).sum(axis=-2)
        return (FREEDOM + len(self.axes)) * xp.log1p(squares / FREEDOM)

    def _descend(self, cells: Array, scores: Array) -> tuple[Array, Array, Array]:
        """Reject or readmit cells while that pays. Returns scores, costs and counts rejected."""
        xp, axes, (count, size) = self.backend.xp, self.axes, scores.shape
        pairs = (axes[:, None] * axes).reshape(count * count, -1)
        found, costs, misses = xp.empty((count, size)), xp.empty(size), xp.empty(size)
        active, residual = xp.arange(size), cells - axes.T @ scores
        sound = xp.abs(residual) <= self.cut
        for _ in range(DESCENT_STEPS):
            weights = (FREEDOM + count) * xp.exp(-self._surprise(scores) / (FREEDOM + count))
            ridge = weights / FREEDOM * xp.square(self._noise / self._stds)
            gram = pairs @ sound.astype(FLOAT64)
            gram[:: count + 1] += xp.maximum(ridge, LEAST_RIDGE)
            inverse, log_determinant = _inverted(xp, gram.reshape(count, count, -1))
            pull = axes @ xp.where(sound, residual, 0) - ridge * scores
            scores = scores + (inverse * pull).sum(axis=1)
            residual = cells - axes.T @ scores
            squares = xp.square(residual / self._noise)
            cost = xp.where(sound, squares, self._price).sum(axis=0) + log_determinant
            found[:, active], costs[active] = scores, cost + self._surprise(scores)
            misses[active] = (~sound).sum(axis=0)

            # What each cell costs as a sound one, judged by the fit to the other sound ones.
            leverage = pairs.T @ inverse.reshape(count * count, -1)
            room = xp.maximum(1 + leverage * (1 - 2.0 * sound), LEAST_RIDGE)
            prices = squares / room + xp.abs(xp.log(room))
            worst = xp.where(sound, prices, 0).max(axis=0)
            wanted = xp.where(worst > self._price, sound & (prices < worst), prices <= self._price)
            changed = xp.flatnonzero((wanted != sound).any(axis=0))
            if not len(changed):
                break
            state = active, cells, scores, residual, wanted
            active, cells, scores, residual, sound = (part.take(changed, -1) for part in state)
        return found, costs, misses


def _inverted(xp: Any, matrices: Array) -> tuple[Array, Array]:
    """The inverses, in place, and log-determinants of small positive definite matrices.

    Gauss-Jordan steps on all of them at once are several times quicker than LAPACK on each.
    """
    pivots = xp.empty(matrices.shape[1:])
    for j in range(len(matrices)):
        pivots[j], column = matrices[j, j], matrices[:, j].copy()
        matrices[:, j], matrices[j, j] = 0, 1
        row = matrices[j] / pivots[j]
        matrices -= column[:, None] * row
        matrices[j] = row
    return matrices, xp.log(pivots).sum(axis=0)
