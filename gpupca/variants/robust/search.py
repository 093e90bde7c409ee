"""When each stage of the pursuit lowers its thresholds, and when it stops."""

import numpy as np
from scipy.special import entr

from gpupca.progress import Stage
from gpupca.variants.robust.passes import PursuitState
from gpupca.variants.robust.scores import LOST
from gpupca.variants.robust.sound_cells import CUT_STDS
from gpupca.variants.robust.thin import LONGEST_LINE

# The threshold falls by one of these at each step: slowly where the cells are few for the rank.
QUICK_DECAY, SLOW_DECAY = 1.5, 1.25
MEDIAN_TO_STD = 1.4826
# The estimate of the noise has stalled once it falls by less than this power of the decay.
STALLED = 0.4
# The first stage may end with its threshold this many times above the noise.
EARLY_MARGIN = 8.0
# Corruption this even within each column is an object before a background, and no component.
EVEN = 0.75
# Objects leave this proportion of their pixels covered in under `MOST_COVER` of the frames. A pixel
# counts in full once it is covered in `FULL_VOTE` of them.
CROSSED, MOST_COVER, FULL_VOTE = 0.2, 0.4, 0.03
# A component with Gaussian scores and loadings has cells of kurtosis 9. An object's have far more.
LOCAL_KURTOSIS = 15.0
# The components of a background, such as changes of light, and the steps spent on finding it.
BACKGROUND_RANK, TRIAL_STEPS = 3, 60
PATIENCE = 25
# Two fits find the same noise within the first ratio. A background's component beats the second.
SAME_NOISE, QUIETER = 1.5, 0.95


class Search:
    def __init__(
        self,
        state: PursuitState,
        shape: tuple[int, int],
        noise: float | None,
        rounding: float,
        tol: float,
    ) -> None:
        """`rounding` is the noise that storing the values has added."""
        self._state, self._shape, self._edge = state, shape, _noise_edge(*shape)
        self._noise, self._rounding, self._tol = noise, rounding, tol
        self._stage = Stage("separating")
        self.steps, self.std = 0, np.inf

    @property
    def precision(self) -> float:
        # The sparse part sets no scale here: one huge cell must not loosen the tolerance.
        return self._tol * max(float(np.linalg.norm(self._state.low_rank.values)), 1.0)

    @property
    def cut(self) -> float:
        return max(CUT_STDS * self.std, self.precision)

    @property
    def _threshold(self) -> float:
        return max(self._edge * self.std, self.precision)

    @property
    def _rank(self) -> int:
        return len(self._state.low_rank.values)

    def shrink(self, penalty: float, reach: float, max_steps: int) -> bool:
        """The first stage. Returns whether it has explained every cell or reached the noise."""
        (n, d), decay, largest = self._shape, QUICK_DECAY, 0.0
        threshold = self._state.start(reach) / 1.25
        while self.steps < max_steps:
            gap = self._state.shrink(threshold, penalty * threshold, decay)
            self._count_step()
            decay = SLOW_DECAY if (self._rank + 6) * (n + d) > 0.15 * n * d else QUICK_DECAY
            threshold /= decay
            stalled = self._measure_noise(decay)
            largest = max(largest, self.std)
            # A stall far below the first misfit is the noise itself. Going on would fit corruption.
            margin = EARLY_MARGIN if self.std < largest / 4 else 1.0
            if gap <= self.precision or (stalled and threshold < margin * self._edge * self.std):
                return True
        return False

    def refit(self, max_steps: int, settled: bool = False, most: int | None = None) -> bool:
        """The second stage, up to rank `most`. Returns whether it has converged."""
        rank, looked = -1, min(self._shape) > LONGEST_LINE
        # Components under the noise go first: a rescued line would fit its corruption with them.
        if (self._state.low_rank.values < self._threshold).any() and self.steps < max_steps:
            self._state.truncate(self._threshold, self.cut, most)
            self._count_step()
        while self.steps < max_steps:
            if not settled or rank != self._rank:
                self._state.rescue(self.cut)
            rank = self._rank
            moved = self._state.truncate(self._threshold, self.cut, most)
            self._count_step()
            # On a smooth spectrum the estimate would sink with each component that it lets in.
            settled = settled or self._measure_noise() or self._edge * self.std < self.precision
            # Steps far below the error that the noise causes change nothing of use.
            error = self.std * np.sqrt((rank + 1) * sum(self._shape))
            if settled and moved <= max(0.03 * error, self.precision):
                if looked:
                    return True
                # Short lines get a last look, now that the axes and the noise are known.
                rank, looked = -1, True
        return False

    def _try_sound_lines(self, max_steps: int) -> None:
        """Redo the second stage from the subspace of the sound lines, and keep the better end."""
        found = self._state.sound_subspace()
        if found is None:
            return
        std = max(found.noise if self._noise is None else self._noise, self._rounding)
        if len(found.axes) == self._state.line_rank and self.cut <= max(
            2 * CUT_STDS * std, self.precision
        ):
            return
        before, rank, saving = (self._state.low_rank, self.std), self._rank, self._saving()
        self.std = std
        self._state.restart(found, self.cut)
        if not (self.refit(max_steps) and self._rank <= rank and self._saving() > saving):
            self._state.low_rank, self.std = before

    def finish(self, max_steps: int) -> bool:
        """The second stage, from the best of its starts. Returns whether it has converged."""
        # A fit that has taken objects for background is slow to converge, so look early.
        converged = self.refit(min(max_steps, self.steps + PATIENCE))
        if self._holds_objects() and self._try_medians(max_steps):
            return True
        converged = converged or self.refit(max_steps, settled=True)
        if converged and min(self._shape) <= LONGEST_LINE:
            self._try_sound_lines(max_steps)
        return converged

    def _try_medians(self, max_steps: int) -> bool:
        """Redo the second stage from the column medians. Returns whether that end is kept.

        An object that retraces its path is of low rank too, and with enough frames the convex
        optimum takes it for background. So a lower rank wins if it finds the same noise, loses
        no row, and what it newly calls corrupt looks like objects.
        """
        state, d = self._state, self._shape[1]
        before, rank, cut = (state.low_rank, self.std), self._rank, self.cut
        missed, free = state.misses(cut)[1], state.free_cells
        if (
            self._grow_from_medians(max_steps)
            and self._rank < rank
            and self.cut < SAME_NOISE * cut
            and state.misses(self.cut)[0].max() < LOST * d
            and self._found_objects(missed, state.free_cells - free)
        ):
            return True
        state.low_rank, self.std = before
        return False

    def _found_objects(self, missed: np.ndarray, freed: int) -> bool:
        """Whether the corrupt cells beyond `missed` a column are objects, and no lost component.

        An object may linger on some pixels, but it only crosses others, which show the background
        and its noise in most frames. A component widens its columns, or splits them evenly. Objects
        also take fewer cells than the `freed` parameters, or are as even as a flat colour.
        """
        n, (counts, evenness, squares) = self._shape[0], self._state.column_misfits(self.cut)
        added = np.maximum(counts - missed, 0)
        crossed = (counts < MOST_COVER * n) & (squares < SAME_NOISE * (self.cut / CUT_STDS) ** 2)
        votes, gain = np.minimum(added, FULL_VOTE * n), counts.sum() - missed.sum()
        even = added[crossed] @ (evenness[crossed] - EVEN) > 0
        return gain <= 0 or (
            votes[crossed].sum() >= CROSSED * votes.sum() and (gain < freed or even)
        )

    def _holds_objects(self) -> bool:
        """Whether much of L, beyond its first few components, lies in a few cells, or far ones."""
        state = self._state
        for background in state.backgrounds(min(self._rank, BACKGROUND_RANK + 1)):
            offsets = np.abs(state.low_rank.sampled - background)
            cut = CUT_STDS * MEDIAN_TO_STD * np.median(np.abs(state.sampled - background)[::7])
            far = offsets[offsets > (self.cut if cut < SAME_NOISE * self.cut else 2 * cut)]
            if 3 * np.square(far).sum() > np.square(offsets).sum() or _is_local(offsets):
                return True
        return False

    def _grow_from_medians(self, max_steps: int) -> bool:
        """Let in components one at a time, while each lowers the noise as changing light does."""
        state, last = self._state, min(max_steps, self.steps + TRIAL_STEPS)
        state.low_rank, self.std = state.medians, np.inf
        self._measure_noise()
        least = most = int(not state.center)
        while most <= BACKGROUND_RANK:
            before, stalled = (state.low_rank, self.std), False
            while not stalled and self.steps < last:
                state.truncate(self._threshold, self.cut, most)
                self._count_step()
                state.rescue(self.cut)
                stalled = self._measure_noise()
            change = state.low_rank.sampled - before[0].sampled
            if most > least and (self.std > QUIETER * before[1] or _is_local(change)):
                state.low_rank, self.std = before
                break
            most += 1
        return self.refit(last, most=most - 1)

    def _saving(self) -> float:
        """How much shorter, in nats, the split makes a description of the cells."""
        (n, d), corrupt = self._shape, float(self._state.misses(self.cut)[1].sum())
        predicted = self._state.free_cells - corrupt
        places = n * d * (entr(corrupt / (n * d)) + entr(1 - corrupt / (n * d)))
        return float(predicted * np.log(CUT_STDS / self.cut) - places)

    def _count_step(self) -> None:
        self.steps += 1
        self._stage.reach(self.steps)

    def _measure_noise(self, decay: float = QUICK_DECAY) -> bool:
        """Returns whether the estimate has stalled."""
        previous = self.std
        found = _noise_std(self._state.misfits()) if self._noise is None else self._noise
        self.std = max(found, self._rounding)
        return self.std * decay**STALLED > previous


def _is_local(cells: np.ndarray) -> bool:
    squares = np.square(cells)
    return bool(squares @ squares * len(cells) > LOCAL_KURTOSIS * squares.sum() ** 2)


def _noise_edge(n: int, d: int) -> float:
    """The singular value below which a component adds more unit noise than it recovers signal.

    This is the optimal hard threshold of Gavish and Donoho (2014).
    """
    ratio = min(n, d) / max(n, d)
    excess = 8 * ratio / (ratio + 1 + np.sqrt(ratio**2 + 14 * ratio + 1))
    return float(np.sqrt((2 * (ratio + 1) + excess) * max(n, d)))


def _noise_std(misfits: np.ndarray) -> float:
    """The root mean square within the cut, from a start that corrupt cells hardly move."""
    misfits, std = np.sort(misfits), np.inf
    for _ in range(3):
        count = misfits.searchsorted(3 * std, "right")
        std = MEDIAN_TO_STD * float(misfits[(count - 1) // 2] + misfits[count // 2]) / 2
    for _ in range(10):
        within = misfits[: misfits.searchsorted(CUT_STDS * std, "right")]
        std = float(np.sqrt(within @ within / len(within)))
    return std
