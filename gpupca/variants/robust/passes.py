"""The passes of principal component pursuit. Each step reads back from the backend once."""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.sources.centred import Centred
from gpupca.variants.robust.indicators import Indicators
from gpupca.variants.robust.scores import (
    LOST,
    block_lines,
    is_short,
    least_deviations,
    robust_scores,
)
from gpupca.variants.robust.sound_cells import LineModel
from gpupca.variants.robust.thin import SAMPLED_LINES, Subspace, sound_subspace
from gpupca.variants.robust.thresholding import SingularTracker

NOISE_SAMPLE = 1 << 13
# A row whose corrupt cells hold this much of an axis may have lost its score on it. It takes
# three cells, since an axis of one or two columns can fit any corruption in them.
BLIND, MOST_LEVERAGE = 0.55, 0.25


@dataclass(frozen=True)
class LowRank:
    """The matrix left @ right. `left` has ones in its first column, and `right` the mean."""

    left: Array
    right: Array
    values: np.ndarray  # the singular values of the rest
    sampled: np.ndarray  # its cells in the noise sample


class PursuitState:
    """The low-rank part L of the data X, and the one dense matrix from which L is cut."""

    def __init__(
        self,
        backend: Backend,
        data: Centred,
        noisy: np.ndarray,
        indicators: Indicators,
        medians: np.ndarray,
        center: bool,
        seed: int,
    ) -> None:
        """The noise sample lies in the columns `noisy`. `medians` are in the units of `data`."""
        xp, (n, d) = backend.xp, data.shape
        self._backend, self._data, self.center = backend, data, center
        self._tracker = SingularTracker(backend, (n, d), center, seed)
        self._target = xp.empty((n, d))
        self._load()

        cells = n * len(noisy)
        drawn = np.random.default_rng(seed).choice(cells, min(cells, NOISE_SAMPLE), replace=False)
        rows, places = np.divmod(np.sort(drawn), len(noisy))
        self.sampled_columns = noisy[places]
        self._cells = tuple(backend.asarray(np.stack([rows, noisy[places]])))
        self.sampled = backend.to_host(self._target[self._cells])
        ones, none = xp.ones((n, 1)), np.zeros(0)
        self.medians = LowRank(ones, backend.asarray(medians[None]), none, medians[noisy[places]])
        self.low_rank = LowRank(ones, xp.zeros((1, d)), none, np.zeros(len(rows)))

        self._indicator_count, self._levels = len(indicators.columns), None
        if self._indicator_count:
            levels = np.full((2, d), np.nan)
            levels[:, indicators.columns] = indicators.levels
            self._levels = backend.asarray((levels - data.origin) * data.factor)

    @property
    def free_cells(self) -> int:
        """The count of cells less that of L's parameters."""
        (n, d), rank = self._data.shape, len(self.low_rank.values)
        return (n - self.center - rank) * (d - rank)

    @property
    def line_rank(self) -> int:
        """The axes of L's short lines. If those are the columns, the mean is one more."""
        n, d = self._data.shape
        return len(self.low_rank.values) + (self.center and n < d)

    def start(self, reach: float) -> float:
        """Set L and the multiplier to zero. Returns about ‖X‖₂, with X clipped to ±reach."""
        self._backend.xp.clip(self._target, -reach, reach, out=self._target)
        self._tracker.step(self._target)
        norm = float(self._tracker.step(self._target)[3][0])
        self._target[...] = 0
        return norm

    def shrink(self, threshold: float, cut: float, decay: float) -> float:
        """Soft-threshold the cells, then the singular values. Returns ‖X − L − S‖.

        The target is X − S + Y/μ, so what thresholding takes off it is the next multiplier Y/μ,
        and neither S nor Y has to be held.
        """
        xp = self._backend.xp

        def update(block: Array, rows: slice) -> Array:
            fitted, cuts = self._fitted(rows), self._cuts(block, cut)
            # A copy, as a GPU that runs out of memory calls this again for the same rows.
            multiplier = self._target[rows] - fitted
            multiplier *= 1 / decay
            block -= fitted
            block += multiplier
            xp.clip(block, -cuts, cuts, out=block)
            multiplier -= block
            gap = xp.vdot(multiplier, multiplier)
            xp.add(fitted, block, out=self._target[rows])
            return gap

        return self._cut_out(threshold, threshold, self._backend.fold(self._data, update, FLOAT64))

    def truncate(self, threshold: float, cut: float, most: int | None = None) -> float:
        """Refit L with the corrupt cells set to their last fit. Returns how far things moved."""
        xp, before = self._backend.xp, self.low_rank.values

        def clean(block: Array, rows: slice) -> Array:
            fitted = self._fitted(rows)
            cleaned = xp.where(xp.abs(block - fitted) > self._cuts(block, cut), fitted, block)
            change = self._target[rows] - cleaned
            squares = xp.vdot(change, change)
            self._target[rows] = cleaned
            return squares

        moved = self._cut_out(threshold, 0.0, self._backend.fold(self._data, clean, FLOAT64), most)
        after = self.low_rank.values
        if len(after) != len(before):
            return np.inf
        return moved + float(np.linalg.norm(after - before))

    def sound_subspace(self) -> Subspace | None:
        """That of the rows of a tall X, or of the columns of a wide one."""
        backend, (n, d) = self._backend, self._data.shape
        self._load()
        lines = self._target if n >= d else self._target.T
        drawn = np.random.default_rng(0).choice(len(lines), min(len(lines), SAMPLED_LINES), False)
        lines = backend.to_host(lines[backend.asarray(drawn)])
        most = min(self.line_rank, min(n, d) // 2 + (self.center and n < d))
        return sound_subspace(lines, most, affine=self.center and n >= d)

    def restart(self, found: Subspace, cut: float) -> None:
        """Set L to the robust fit of each short line to a `sound_subspace`."""
        backend, (n, d) = self._backend, self._data.shape
        point = backend.asarray(found.point)
        model = LineModel(backend, backend.asarray(found.axes), found.variances, cut)

        def fitted(block: Array, _: slice) -> Array:
            return robust_scores(model, block - point) @ model.axes + point

        data, target = (self._data, self._target) if n >= d else (self._data.T, self._target.T)
        backend.map(data, fitted, FLOAT64, target, max_rows=block_lines(backend, min(n, d)))
        self._cut_out(cut, 0.0, backend.xp.zeros(()))

    def misses(self, cut: float) -> list[np.ndarray]:
        """The count of corrupt cells in each row and each column, and their leverage in each row.

        That is the count of axes that those cells hold, beyond what as many random cells would.
        """
        backend, xp, (n, d) = self._backend, self._backend.xp, self._data.shape
        by_row, axes = xp.empty((2, n)), self.low_rank.right[1:]
        leverage = xp.minimum(backend.dots(axes, axes, 0), MOST_LEVERAGE)
        weights = xp.stack([xp.ones(d), leverage - leverage.mean()])

        def count(block: Array, rows: slice) -> Array:
            missed = self._corrupt(block, rows, cut).astype(FLOAT64)
            by_row[:, rows] = weights @ missed.T
            return xp.ones(len(block)) @ missed

        by_column = backend.fold(self._data, count, FLOAT64)
        return np.split(backend.to_host(xp.concatenate([by_row[0], by_column, by_row[1]])), [n, -n])

    def column_misfits(self, cut: float) -> np.ndarray:
        """By column: the count of corrupt cells, their evenness, and the mean square of the rest.

        Evenness is 1 if the corrupt cells are all off by one amount, and 0.64 if Gaussian.
        """
        backend, xp = self._backend, self._backend.xp

        def powers(block: Array, rows: slice) -> Array:
            missed, ones = self._corrupt(block, rows, cut), xp.ones(len(block))
            sizes, sound = xp.abs(block) * missed, xp.where(missed, 0, block)
            return xp.stack([ones @ part for part in (missed, sizes, sizes**2, sound**2)])

        counts, sums, squares, sound = backend.to_host(backend.fold(self._data, powers, FLOAT64))
        evenness = sums**2 / np.where(counts, counts * squares, 1)
        return np.stack([counts, evenness, sound / np.maximum(self._data.shape[0] - counts, 1)])

    def rescue(self, cut: float) -> None:
        """Refit, each by itself, the columns and rows that L has lost, and all short ones.

        In a thin matrix the convex problem shrinks the largest of them and calls the difference
        corruption. Rejecting cells would never bring them back. One that misses far more often
        than most is also lost, and so is a row that misses in most of one component's few columns.
        """
        left, right, rank = self.low_rank.left, self.low_rank.right, len(self.low_rank.values)
        by_row, by_column, leverage = self.misses(cut)
        for data, own, other, first, misses, blind in (
            (self._data.T, right.T, left.T, 1 - self.center, by_column, False),
            (self._data, left, right, 1, by_row, leverage > BLIND),
        ):
            (count, length), free = (len(other) - first, data.shape[1]), data.shape[1] - rank
            lost = blind | (misses > min(LOST * free, 3 * np.median(misses) + 0.1 * free))
            short = is_short(count, length) and length <= len(misses)
            if rank and (short or lost.any()):
                self._refit(data, own, other, first, lost, short, cut)

    def _refit(
        self,
        data: Centred,
        own: Array,
        other: Array,
        first: int,
        lost: np.ndarray,
        short: bool,
        cut: float,
    ) -> None:
        """Improve own[:, first:] in place, where own @ other is the fit to `data`."""
        backend, xp = self._backend, self._backend.xp
        # Orthonormal axes on which the lines' scores are uncorrelated.
        frame, triangle = xp.linalg.qr(other[first:].T)
        scores = own[:, first:] @ triangle.T
        variances, turn = backend.eigh(scores.T @ scores / len(scores))
        model = LineModel(backend, (frame @ turn).T, variances, cut)
        to_scores = triangle.T @ turn
        to_own = xp.linalg.pinv(to_scores)

        def refit(block: Array, rows: slice) -> Array:
            block -= own[rows, :first] @ other[:first]
            scores = own[rows, first:] @ to_scores
            if lost[rows].any():
                lines = backend.asarray(np.flatnonzero(lost[rows]))
                fit = least_deviations if short else robust_scores
                scores[lines] = fit(model, block[lines], scores[lines])
            return (model.likeliest(block, scores) if short else scores) @ to_own

        backend.map(data, refit, FLOAT64, own[:, first:], max_rows=block_lines(backend, len(frame)))

    def split(self, cuts: Array, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """L and the corruption as host arrays, in the input's units. `cuts` are by column."""
        backend, xp, data = self._backend, self._backend.xp, self._data
        assert data.origin is not None
        assert data.factor is not None
        origin, units = backend.asarray(np.stack([data.origin, 1 / data.factor]))

        def corruption(block: Array, rows: slice) -> Array:
            return xp.where(self._corrupt(block, rows, cuts), block * units, 0)

        low_rank, sparse = np.empty(data.shape, dtype), np.empty(data.shape, dtype)
        backend.map(data, lambda _, rows: self._fitted(rows) * units + origin, FLOAT64, low_rank)
        backend.map(data, corruption, FLOAT64, sparse)
        return low_rank, sparse

    def misfits(self) -> np.ndarray:
        """|X − L| in a fixed sample of cells, enlarged for the noise that L has absorbed."""
        (n, d), rank = self._data.shape, len(self.low_rank.values)
        # Components that indicator columns take absorb no noise of the others.
        spent = min(self._indicator_count, rank)
        free = self.free_cells / (n * (d - spent)) if spent < d else 0
        return np.abs(self.sampled - self.low_rank.sampled) * (free and free**-0.5)

    def backgrounds(self, count: int) -> list[np.ndarray]:
        """In the noise sample: the medians, then L cut to rank 1, 2 and so on, `count` in all."""
        (rows, columns), low_rank = self._cells, self.low_rank
        terms = low_rank.left[rows, :count] * low_rank.right.T[columns, :count]
        return [self.medians.sampled, *np.cumsum(self._backend.to_host(terms), axis=1).T[1:]][
            :count
        ]

    def _load(self) -> None:
        self._backend.map(self._data, lambda block, _: block, FLOAT64, self._target)

    def _fitted(self, rows: slice) -> Array:
        return self.low_rank.left[rows] @ self.low_rank.right

    def _cuts(self, block: Array, cut: Array | float) -> Array | float:
        """`cut`, but without limit for a cell at one of its indicator column's levels."""
        if self._levels is None:
            return cut
        xp, (low, high) = self._backend.xp, self._levels
        nearest = xp.minimum(xp.abs(block - low), xp.abs(block - high))
        return xp.where(nearest < 1e-9 * (high - low), np.inf, cut)

    def _corrupt(self, block: Array, rows: slice, cut: Array | float) -> Array:
        """The mask of corrupt cells. X − L takes the block's place."""
        cuts = self._cuts(block, cut)
        block -= self._fitted(rows)
        return self._backend.xp.abs(block) > cuts

    def _cut_out(
        self, threshold: float, shrinkage: float, squares: Array, most: int | None = None
    ) -> float:
        """Set L to the target's mean, and up to `most` triplets above `threshold` less `shrinkage`.

        Returns the root of the scalar `squares`, which comes to the host with all the rest.
        """
        backend, xp, (rows, columns) = self._backend, self._backend.xp, self._cells
        while True:
            mean, frame, turn, values, right = self._tracker.step(self._target)
            values = xp.where(values > threshold, values - shrinkage, 0)
            if most is not None:
                values[most:] = 0
            turn, right = turn * values, xp.concatenate([mean[None], right])
            by_column = (right[1:].T @ turn.T).take(columns, 0)
            sampled = backend.dots(frame[rows], by_column, 1) + mean.take(columns)
            report = backend.to_host(xp.concatenate([sampled, values, squares.reshape(1)]))
            sampled, values = report[: len(rows)], report[len(rows) : -1]
            if self._tracker.reached_past(rank := int(np.count_nonzero(values))):
                left = xp.concatenate([xp.ones((len(frame), 1)), frame @ turn[:, :rank]], axis=1)
                self.low_rank = LowRank(left, right[: rank + 1], values[:rank], sampled)
                return float(report[-1]) ** 0.5
