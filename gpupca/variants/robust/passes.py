"""The passes of principal component pursuit."""

from dataclasses import replace

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.sources.centred import Centred
from gpupca.variants.robust.scores import LOST_SHARE, robust_scores
from gpupca.variants.robust.thin import SAMPLED_LINES, sound_subspace
from gpupca.variants.robust.thresholding import LowRank, SingularTracker

NOISE_SAMPLE = 1 << 13


class PursuitState:
    """The low-rank part L of the data X, and the one dense matrix from which L is cut."""

    def __init__(
        self, backend: Backend, data: Centred, columns: np.ndarray, center: bool, seed: int
    ) -> None:
        """`columns` are those in which `misfits` looks for noise."""
        xp, (n, d) = backend.xp, data.shape
        self._backend, self._data, self._center = backend, data, center
        self._tracker = SingularTracker(backend, (n, d), center, seed)
        self.adopt(LowRank(xp.zeros(d), xp.zeros((n, 0)), np.zeros(0), xp.zeros((0, d))))
        self._target = xp.empty((n, d))
        backend.map(data, lambda block, _: block, FLOAT64, self._target)

        cells = n * len(columns)
        drawn = np.random.default_rng(seed).choice(cells, min(cells, NOISE_SAMPLE), replace=False)
        rows, places = np.divmod(np.sort(drawn), len(columns))
        self._cells = backend.asarray(rows), backend.asarray(columns[places])
        self._cell_values = self._target[self._cells]

    def adopt(self, low_rank: LowRank) -> None:
        self.low_rank = low_rank
        self._left, self._right = low_rank.factors(self._backend)

    @property
    def free_cells(self) -> int:
        """The count of cells less that of L's parameters."""
        (n, d), rank = self._data.shape, len(self.low_rank.values)
        return (n - self._center - rank) * (d - rank)

    @property
    def line_rank(self) -> int:
        """The axes of L's short lines. If those are the columns, the mean is one more."""
        n, d = self._data.shape
        return len(self.low_rank.values) + (self._center and n < d)

    def start(self, reach: float) -> float:
        """Set L and the multiplier to zero. Returns about ‖X‖₂, with X clipped to ±reach."""
        self._backend.xp.clip(self._target, -reach, reach, out=self._target)
        self._tracker.step(self._target)
        norm = float(self._tracker.step(self._target).values[0])
        self._target[...] = 0
        return norm

    def shrink(self, threshold: float, cut: float, decay: float) -> float:
        """Soft-threshold the cells, then the singular values. Returns ‖X − L − S‖.

        The target is X − S + Y/μ, so what thresholding takes off it is the next multiplier Y/μ,
        and neither S nor Y has to be held.
        """
        xp = self._backend.xp

        def update(block: Array, rows: slice) -> Array:
            fitted = self._left[rows] @ self._right
            # A copy, as a GPU that runs out of memory calls this again for the same rows.
            multiplier = self._target[rows] - fitted
            multiplier *= 1 / decay
            block -= fitted
            block += multiplier
            xp.clip(block, -cut, cut, out=block)
            multiplier -= block
            gap = xp.vdot(multiplier, multiplier)
            xp.add(fitted, block, out=self._target[rows])
            return gap

        gap = self._backend.fold(self._data, update, FLOAT64)
        found = self._tracker.above(self._target, threshold)
        self.adopt(replace(found, values=found.values - threshold))
        return float(gap) ** 0.5

    def truncate(self, threshold: float, cut: float) -> float:
        """Refit L with the corrupt cells set to their last fit. Returns how far things moved."""
        xp, before = self._backend.xp, self.low_rank.values

        def clean(block: Array, rows: slice) -> Array:
            fitted = self._left[rows] @ self._right
            cleaned = xp.where(xp.abs(block - fitted) > cut, fitted, block)
            change = self._target[rows] - cleaned
            squares = xp.vdot(change, change)
            self._target[rows] = cleaned
            return squares

        moved = float(self._backend.fold(self._data, clean, FLOAT64)) ** 0.5
        self.adopt(self._tracker.above(self._target, threshold))
        after = self.low_rank.values
        if len(after) != len(before):
            return np.inf
        return moved + float(np.linalg.norm(after - before))

    def sound_subspace(self) -> tuple[np.ndarray, np.ndarray, float] | None:
        """That of the rows of a tall X, or of the columns of a wide one."""
        backend, (n, d) = self._backend, self._data.shape
        backend.map(self._data, lambda block, _: block, FLOAT64, self._target)
        lines = self._target if n >= d else self._target.T
        drawn = np.random.default_rng(0).choice(len(lines), min(len(lines), SAMPLED_LINES), False)
        lines = backend.to_host(lines[backend.asarray(drawn)])
        most = min(self.line_rank, min(n, d) // 2 + (self._center and n < d))
        return sound_subspace(lines, most, affine=self._center and n >= d)

    def restart(self, point: np.ndarray, axes: np.ndarray, cut: float) -> None:
        """Set L to the robust fit of each short line to a `sound_subspace`."""
        backend, (n, d) = self._backend, self._data.shape
        shift, frame = backend.asarray(point), backend.asarray(axes)

        def fitted(block: Array, _: slice) -> Array:
            return robust_scores(backend, block - shift, frame, 1.0, cut) @ frame + shift

        data, target = (self._data, self._target) if n >= d else (self._data.T, self._target.T)
        backend.map(data, fitted, FLOAT64, target)
        self.adopt(self._tracker.above(self._target, cut))

    def misses(self, cut: float) -> tuple[Array, Array]:
        """The count of cells further than `cut` from L, in each row and in each column."""
        xp = self._backend.xp
        by_row = xp.empty(self._data.shape[0])

        def count(block: Array, rows: slice) -> Array:
            block -= self._left[rows] @ self._right
            missed = xp.abs(block) > cut
            by_row[rows] = missed.sum(axis=1)
            return missed.sum(axis=0)

        return by_row, self._backend.fold(self._data, count, FLOAT64)

    def rescue(self, cut: float) -> None:
        """Refit, each by itself, the columns and rows that L has lost.

        In a thin matrix the convex problem shrinks the largest of them and calls the difference
        corruption. Rejecting cells would never bring them back. One that misses far more often
        than most is also lost.
        """
        xp, rank = self._backend.xp, len(self.low_rank.values)
        by_row, by_column = self.misses(cut)
        for data, own, other, first, misses in (
            (self._data.T, self._right.T, self._left.T, 1 - self._center, by_column),
            (self._data, self._left, self._right, 1, by_row),
        ):
            free = data.shape[1] - rank
            usual = float(xp.median(misses))
            lost = misses > min(LOST_SHARE * free, 3 * usual + 0.1 * free)
            if len(other) > first and bool(lost.any()):
                self._refit(data, own, other, first, lost, cut)

    def _refit(
        self, data: Centred, own: Array, other: Array, first: int, lost: Array, cut: float
    ) -> None:
        """Improve own[lost, first:] in place, where own @ other is the fit to `data`."""
        backend, xp = self._backend, self._backend.xp
        frame, triangle = xp.linalg.qr(other[first:].T)
        to_own = xp.linalg.inv(triangle).T

        def refit(block: Array, rows: slice) -> Array:
            lines = xp.flatnonzero(lost[rows])
            if len(lines):
                residual = block[lines] - own[rows][lines] @ other
                steps = robust_scores(backend, residual, frame.T, 1.0, cut)
                own[rows][lines, first:] += steps @ to_own
            return xp.zeros(1)

        backend.fold(data, refit, FLOAT64)

    def split(self, cut: float, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """L and the corruption as host arrays, in the input's units."""
        backend, xp, data = self._backend, self._backend.xp, self._data
        assert data.origin is not None
        assert data.factor is not None
        origin, units = backend.asarray(data.origin), backend.asarray(1 / data.factor)

        def fitted(_: Array, rows: slice) -> Array:
            return self._left[rows] @ self._right * units + origin

        def corruption(block: Array, rows: slice) -> Array:
            block -= self._left[rows] @ self._right
            return xp.where(xp.abs(block) > cut, block * units, 0)

        low_rank, sparse = np.empty(data.shape, dtype), np.empty(data.shape, dtype)
        backend.map(data, fitted, FLOAT64, low_rank)
        backend.map(data, corruption, FLOAT64, sparse)
        return low_rank, sparse

    def misfits(self) -> np.ndarray:
        """|X − L| in a fixed sample of cells, enlarged for the noise that L has absorbed."""
        xp, (n, d), (rows, columns) = self._backend.xp, self._data.shape, self._cells
        fitted = xp.einsum("ij,ij->i", self._left[rows], self._right.T[columns])
        free = self.free_cells / (n * d)
        return np.abs(self._backend.to_host(self._cell_values - fitted)) * (free and free**-0.5)
