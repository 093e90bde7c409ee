"""A permutation test of whether two sets of blocks of rows share the means of their features.

It assumes nothing about the distribution, and so keeps rare, wild rows from passing for drift.
"""

import math

import numpy as np

BLOCKS = 256  # longer inputs are averaged into about this many blocks
MOST_BLOCKS = 1024
MOST_SHUFFLES = 100_000
SHUFFLES_AT_ONCE = 250
# Shuffling stops once this many results are as extreme as the observed one (Besag and Clifford).
ENOUGH_EXTREMES = 10


def block_length(reference: int, window: int, level: float) -> int:
    """The rows of a block, for two sets of so many rows. It leaves enough ways to shuffle."""
    # One or two blocks could never tell a lasting change from a rare row.
    length = max(1, min((reference + window) // BLOCKS, window // 4, reference // 4))
    while length > 1:
        blocks = reference // length
        if math.comb(blocks + window // length, blocks) >= 10 / level:
            break
        length -= 1
    return length


class Shuffles:
    """Random choices of as many blocks as follow the reference's. All tests share the first few."""

    def __init__(self, blocks: int, reference_blocks: int, level: float) -> None:
        self._chosen = (np.arange(blocks) >= reference_blocks).astype(np.float32)
        self._level, self._random = level, np.random.default_rng(0)
        self._first = self._draw()

    def _draw(self) -> np.ndarray:
        return self._random.permuted(np.tile(self._chosen, (SHUFFLES_AT_ONCE, 1)), axis=1)

    def p_value(self, features: np.ndarray) -> float:
        """How often a random choice of blocks lies as far from the rest as the last ones do.

        `features` has a row for each block, and standardised columns. Resolved down to the level.
        """
        features, level = features.astype(np.float32), self._level

        def distances(choices: np.ndarray) -> np.ndarray:
            # Fourth powers keep one moved feature from drowning among hundreds that stayed.
            squares = np.square(choices @ features)
            return np.vecdot(squares, squares)

        observed = distances(self._chosen) * (1 - 1e-4)  # ties count, however they round
        extremes = shuffles = 0
        while extremes < ENOUGH_EXTREMES and shuffles < min(ENOUGH_EXTREMES / level, MOST_SHUFFLES):
            choices = self._draw() if shuffles else self._first
            extremes += int((distances(choices) >= observed).sum())
            shuffles += SHUFFLES_AT_ONCE
        # A level too fine for the shuffles to resolve is met when none of them is as extreme.
        return (extremes + 1) / (shuffles + 1) if extremes else min(1 / (shuffles + 1), level)
