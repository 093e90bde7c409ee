"""Whether Ritz pairs keep the promise, judged by their residuals and gaps.

A small residual shows that some eigenvalue is near, not that none lies above it. A random block
of b vectors sees at most b directions of a cluster, so b values that tie may stand for any number,
and the gap after them proves nothing.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpupca.linalg.promise import MARGIN, Promise

SPARE_WIDTH = 2  # a block this much short of full may have missed a direction by bad luck
TIE_SAFETY = 2.0  # a hidden eigenvector's weight in the block is random
TIE_WIDTH = 4.0  # values within this many allowed errors of each other tie
TIE_FLOORS = 8.0  # residuals within this many floors are noise, which would hide the rest anyway
# A block's worth of values with residuals this far under their spread have none between them.
SEPARATED = 20.0


@dataclass(frozen=True)
class RitzPairs:
    """`count` wanted pairs and a few more, from a search that began with `block` random vectors."""

    values: np.ndarray
    residuals: np.ndarray
    count: int
    block: int
    promise: Promise
    top: float  # the largest eigenvalue, which may be a locked one
    floor: float  # the products resolve no smaller residual, so none is asked for

    @cached_property
    def error(self) -> np.ndarray:
        return MARGIN * self.promise.variance_error(self.values[: self.count], self.top)

    @property
    def _span(self) -> int:
        return max(2, min(self.block - SPARE_WIDTH, len(self.values)))

    def _windows(self, series: np.ndarray, padding: float) -> np.ndarray:
        """A row for each wanted pair, which holds its own entry and those after it."""
        return np.append(series, padding)[self._places]

    @cached_property
    def _places(self) -> np.ndarray:
        places = np.arange(self.count)[:, None] + np.arange(self._span + 1)
        return np.minimum(places, len(self.values))

    def stands_clear(self, crowds: np.ndarray | float) -> bool:
        """Whether the pairs would pass with no allowance for the floor, and rounding as large."""
        noisy = replace(self, residuals=np.maximum(self.residuals, self.floor), floor=1e-290)
        return bool(self.floor <= self.error[-1] and noisy.excess(crowds).max() <= 1)

    def excess(self, crowds: np.ndarray | float) -> np.ndarray:
        """How many times too large each wanted residual is. `crowds` is as in `Lanczos.crowds`."""
        wanted, residuals = self.values[: self.count], self.residuals[: self.count]
        allowed = np.maximum(0.9 * self.promise.residual(wanted, self.top), self.floor)
        excess = self._by_gaps
        if excess.max() > 1:
            excess = np.minimum(excess, self._by_ties(crowds))
        excess = np.maximum(excess, residuals / allowed)
        runs, spreads, ties = self._runs
        reach = np.maximum(np.maximum(spreads, ties) / SEPARATED, TIE_FLOORS * self.floor)
        excess[runs] = np.maximum(excess[runs], self._worst[runs, -1] / reach)
        return excess

    @cached_property
    def _worst(self) -> np.ndarray:
        return np.maximum.accumulate(self._windows(self.residuals, 0)[:, :-1], axis=1)

    @cached_property
    def _by_gaps(self) -> np.ndarray:
        """A value is off by about r²/gap, at any split of the spectrum less than a block later,
        if r is the worst residual up to that split."""
        beyond = np.maximum.accumulate((self.values + self.residuals)[::-1])[::-1]
        gaps = self.values[: self.count, None] - self._windows(beyond, np.inf)[:, 1:]
        reach = np.sqrt(self.error[:, None] * np.maximum(gaps, 0))
        return (self._worst / np.maximum(reach, self.floor)).min(axis=1)

    def _by_ties(self, crowds: np.ndarray | float) -> np.ndarray:
        """A value δ above a tie of m leaves only δ/√m in the residual of each tied pair."""
        tied = (
            self._windows(self.values, -np.inf) >= (self.values[: self.count] - self.error)[:, None]
        )
        squares = self._windows(self.residuals**2 * np.maximum(crowds, self._span), 0)
        hidden = TIE_SAFETY * np.sqrt((squares * tied).sum(axis=1) / self._span)
        error, own = np.maximum(self.error, self.floor), self.residuals[: self.count]
        noise = (self._windows(self.residuals, 0) * tied).max(axis=1) / (TIE_FLOORS * self.floor)
        return np.maximum(own / error, np.minimum(hidden / error, noise))

    @cached_property
    def _runs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where runs of nearly a block of values begin that lower wanted ones follow, so that a
        value missed there would shift the rest. Also their spreads, and those of a tie."""
        error = np.maximum(self.error, self.floor)
        runs = np.arange(self.count - self._span if self.block < self.count else 0)
        runs = runs[self.values[runs] - self.values[self.count - 1] > error[runs]]
        spreads = self.values[runs] - self.values[runs + self._span - 1]
        return runs, spreads, TIE_WIDTH * error[runs]

    @property
    def may_hide_copies(self) -> bool:
        """Whether a tie among the wanted values may have more members than the block can see."""
        _, spreads, ties = self._runs
        return bool((spreads <= ties).any())
