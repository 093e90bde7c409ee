"""When each stage of the pursuit lowers its thresholds, and when it stops."""

import numpy as np
from scipy.special import entr

from gpupca.progress import Stage
from gpupca.variants.robust.passes import PursuitState

# The threshold falls by one of these at each step: slowly where the cells are few for the rank.
QUICK_DECAY, SLOW_DECAY = 1.5, 1.25
MEDIAN_TO_DEVIATION = 1.4826
# Gaussian noise passes this many deviations in one cell of 16,000.
CUT_DEVIATIONS = 4.0
# The estimate of the noise has stalled once it falls by less than this power of the decay.
STALLED = 0.4
# The first stage may end with its threshold this many times above the noise.
EARLY_MARGIN = 8.0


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
        self.steps, self.deviation = 0, np.inf

    @property
    def precision(self) -> float:
        # The sparse part sets no scale here: one huge cell must not loosen the tolerance.
        return self._tol * max(float(np.linalg.norm(self._state.low_rank.values)), 1.0)

    @property
    def cut(self) -> float:
        return max(CUT_DEVIATIONS * self.deviation, self.precision)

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
            largest = max(largest, self.deviation)
            # A stall far below the first misfit is the noise itself. Going on would fit corruption.
            margin = EARLY_MARGIN if self.deviation < largest / 4 else 1.0
            if gap <= self.precision or (
                stalled and threshold < margin * self._edge * self.deviation
            ):
                return True
        return False

    def refit(self, max_steps: int) -> bool:
        """The second stage. Returns whether it has converged."""
        settled, rank = False, -1
        while self.steps < max_steps:
            if not settled or rank != self._rank:
                self._state.rescue(self.cut)
            rank = self._rank
            moved = self._state.truncate(max(self._edge * self.deviation, self.precision), self.cut)
            self._count_step()
            # On a smooth spectrum the estimate would sink with each component that it lets in.
            settled = (
                settled or self._measure_noise() or self._edge * self.deviation < self.precision
            )
            # Steps far below the error that the noise causes change nothing of use.
            error = self.deviation * np.sqrt((rank + 1) * sum(self._shape))
            if settled and moved <= max(0.03 * error, self.precision):
                return True
        return False

    def try_sound_lines(self, max_steps: int) -> None:
        """Redo the second stage from the subspace of the sound lines, and keep the better end."""
        found = self._state.sound_subspace()
        if found is None:
            return
        point, axes, deviation = found
        deviation = max(deviation if self._noise is None else self._noise, self._rounding)
        if len(axes) == self._state.line_rank and self.cut <= max(
            2 * CUT_DEVIATIONS * deviation, self.precision
        ):
            return
        low_rank, before, saving = self._state.low_rank, self.deviation, self._saving()
        self.deviation = deviation
        self._state.restart(point, axes, self.cut)
        converged = self.refit(max_steps)
        if not (converged and self._rank <= len(low_rank.values) and self._saving() > saving):
            self._state.adopt(low_rank)
            self.deviation = before

    def _saving(self) -> float:
        """How much shorter, in nats, the split makes a description of the cells."""
        (n, d), corrupt = self._shape, float(self._state.misses(self.cut)[1].sum())
        predicted = self._state.free_cells - corrupt
        places = n * d * (entr(corrupt / (n * d)) + entr(1 - corrupt / (n * d)))
        return float(predicted * np.log(CUT_DEVIATIONS / self.cut) - places)

    def _count_step(self) -> None:
        self.steps += 1
        self._stage.reach(self.steps)

    def _measure_noise(self, decay: float = QUICK_DECAY) -> bool:
        """Returns whether the estimate has stalled."""
        previous = self.deviation
        found = _noise_deviation(self._state.misfits()) if self._noise is None else self._noise
        self.deviation = max(found, self._rounding)
        return self.deviation * decay**STALLED > previous


def _noise_edge(n: int, d: int) -> float:
    """The singular value below which a component adds more unit noise than it recovers signal.

    This is the optimal hard threshold of Gavish and Donoho (2014).
    """
    ratio = min(n, d) / max(n, d)
    excess = 8 * ratio / (ratio + 1 + np.sqrt(ratio**2 + 14 * ratio + 1))
    return float(np.sqrt((2 * (ratio + 1) + excess) * max(n, d)))


def _noise_deviation(misfits: np.ndarray) -> float:
    """The root mean square within the cut, from a start that corrupt cells hardly move."""
    deviation = np.inf
    for _ in range(3):
        deviation = MEDIAN_TO_DEVIATION * float(np.median(misfits[misfits <= 3 * deviation]))
    for _ in range(10):
        within = misfits[misfits <= CUT_DEVIATIONS * deviation]
        deviation = float(np.sqrt(np.mean(within**2)))
    return deviation
