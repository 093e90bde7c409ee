"""Which cells of a line are sound, where least absolute deviations cannot tell.

In a short line one cell can decide a score, so its corruption hardly shows in its own residual.
Such lines are judged by likelihood: noise in the sound cells, a fixed price for each corrupt one,
and Student's t for the scores. Costs are −2 log-likelihood.
"""

import numpy as np

from gpupca.backends.base import Array, Backend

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
        self._stds = backend.asarray(np.sqrt(variances))
        self.spread = float(np.sqrt(variances.sum() / axes.shape[1]))  # of an ordinary cell
        # The finer the noise, the less likely a cell is to agree with a fit by chance.
        self._price = max(CUT_STDS**2, 2 * np.log(max(self.spread / self._noise, 1)) + 10)

    def likeliest(self, lines: Array, scores: Array) -> Array:
        """The best of several descents, one of them from `scores`."""
        xp, (count, length) = self.backend.xp, self.axes.shape
        scores, costs, misses = self._descend(lines, scores)
        doubtful = xp.flatnonzero(misses >= max(1, DOUBTFUL * (length - count)))
        if len(doubtful):
            lines = lines[doubtful]
            for start in self.consensus(lines, 2):
                other, other_costs, _ = self._descend(lines, start)
                better = other_costs < costs[doubtful] - 1e-3
                scores[doubtful] = xp.where(better[:, None], other, scores[doubtful])
                costs[doubtful] = xp.minimum(other_costs, costs[doubtful])
        return scores

    def consensus(self, lines: Array, groups: int) -> list[Array]:
        """From each group of fits to a few random cells, the one that suits a line best.

        Any few sound cells give the right scores (Fischler and Bolles, 1981).
        """
        backend, xp, count = self.backend, self.backend.xp, len(self.axes)
        axes, cells, random = backend.to_host(self.axes), self.telling(), np.random.default_rng(0)
        size = min(count + 1, len(cells))
        subsets = np.array([random.choice(cells, size, False) for _ in range(TRIALS)])
        inverses = backend.asarray(np.linalg.pinv(axes.T[subsets]).mT)
        scores = lines.T[backend.asarray(subsets)].swapaxes(1, 2) @ inverses  # trials first
        costs = self._surprise(scores)
        step = max(1, backend.hardware().buffer_bytes // (2048 * lines.size))
        for trials in (slice(first, first + step) for first in range(0, TRIALS, step)):
            # A fit to few cells misses the others by more than the noise.
            squares = xp.square((lines - scores[trials] @ self.axes) / (2 * self._noise))
            costs[trials] += xp.minimum(squares, self._price) @ xp.ones(lines.shape[1])
        costs, every = xp.fmin(costs, np.inf), xp.arange(len(lines))  # an overflow gives NaN
        return [scores[g::groups][costs[g::groups].argmin(axis=0), every] for g in range(groups)]

    def telling(self) -> np.ndarray:
        """The cells that the axes reach. The others agree with any fit."""
        reach = np.linalg.norm(self.backend.to_host(self.axes), axis=0)
        return np.flatnonzero(reach > LEAST_REACH * reach.max())

    def _surprise(self, scores: Array) -> Array:
        xp = self.backend.xp
        squares = xp.square(scores / self._stds) @ xp.ones(len(self.axes))
        return (FREEDOM + len(self.axes)) * xp.log1p(squares / FREEDOM)

    def _descend(self, lines: Array, scores: Array) -> tuple[Array, Array, Array]:
        """Reject or readmit cells while that pays. Returns scores, costs and counts rejected."""
        xp, axes, count = self.backend.xp, self.axes, len(self.axes)
        pairs = (axes[:, None] * axes).reshape(count * count, -1)
        found, costs, misses = xp.empty_like(scores), xp.empty(len(lines)), xp.empty(len(lines))
        active, residual = xp.arange(len(lines)), lines - scores @ axes
        sound = xp.abs(residual) <= self.cut
        for _ in range(DESCENT_STEPS):
            weights = (FREEDOM + count) * xp.exp(-self._surprise(scores) / (FREEDOM + count))
            ridge = weights[:, None] / FREEDOM * xp.square(self._noise / self._stds)
            gram = (sound @ pairs.T).reshape(-1, count, count)
            gram += xp.maximum(ridge, LEAST_RIDGE)[:, None] * xp.eye(count)
            inverse = xp.linalg.inv(gram)
            pull = xp.where(sound, residual, 0) @ axes.T - ridge * scores
            scores = scores + (inverse * pull[:, None]).sum(axis=2)
            residual = lines - scores @ axes
            squares = xp.square(residual / self._noise)
            cost = xp.where(sound, squares, self._price).sum(axis=1) + xp.linalg.slogdet(gram)[1]
            found[active], costs[active] = scores, cost + self._surprise(scores)
            misses[active] = (~sound).sum(axis=1)

            # What each cell costs as a sound one, judged by the fit to the other sound ones.
            leverage = inverse.reshape(len(lines), -1) @ pairs
            room = xp.where(sound, xp.maximum(1 - leverage, LEAST_RIDGE), 1 + leverage)
            prices = squares / room + xp.abs(xp.log(room))
            worst = xp.where(sound, prices, 0).max(axis=1, keepdims=True)
            wanted = xp.where(worst > self._price, sound & (prices < worst), prices <= self._price)
            changed = xp.flatnonzero((wanted != sound).any(axis=1))
            if not len(changed):
                break
            active, lines, scores = active[changed], lines[changed], scores[changed]
            residual, sound = residual[changed], wanted[changed]
        return found, costs, misses
