"""Finding the stored values of a few rows in a format that does not keep rows together."""

import numpy as np

_PIECE = 1 << 16  # a position inside a piece fits in uint16


def ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges that begin at `firsts` and have these lengths, one after another."""
    joined = np.repeat(firsts - (counts.cumsum() - counts), counts)
    joined += np.arange(len(joined))
    return joined


class SortedRuns:
    """Finds the keys within a range by bisecting every ascending run of `keys` at once.

    A scan for each chunk would take time quadratic in the rows. The row indices of a CSC matrix,
    or of a COO matrix in either order, form at most `lines` runs and are searched in place. Keys
    in no order are cut into pieces, each with its sorting order: two bytes a key.
    """

    def __init__(self, keys: np.ndarray, lines: int) -> None:
        self.keys = keys
        self.order: np.ndarray | None = None
        self._known: dict[int, np.ndarray] = {}
        starts = _run_starts(keys, limit=lines + len(keys) // 1024)
        if starts is None:
            starts = np.arange(0, len(keys), _PIECE)
            self.order = np.empty(len(keys), np.uint16)
            for start in starts:
                self.order[start : start + _PIECE] = np.argsort(keys[start : start + _PIECE])
        self.starts, self.stops = starts, np.append(starts[1:], len(keys))

    def count(self, low: int, high: int) -> int:
        return int((self._first_from(high) - self._first_from(low)).sum())

    def find(self, low: int, high: int) -> np.ndarray:
        """The positions, ascending, at which low <= key < high."""
        firsts = self._first_from(low)
        ranks = ranges(firsts, self._first_from(high) - firsts)
        return ranks if self.order is None else np.sort(self._positions(ranks))

    def _positions(self, ranks: np.ndarray) -> np.ndarray:
        return ranks if self.order is None else (ranks & -_PIECE) + self.order[ranks]

    def _first_from(self, key: int) -> np.ndarray:
        """For each run, the rank of its first key that is at least `key`."""
        known = self._known
        if key not in known:
            found, sizes = self.starts.copy(), self.stops - self.starts
            for bit in reversed(range(int(sizes.max()).bit_length())):
                probes = np.minimum(found + (1 << bit), self.stops)
                found = np.where(self.keys[self._positions(probes - 1)] < key, probes, found)
            # A chunk's edges are asked for again. The dict is replaced, as threads may share it.
            self._known = known = {**dict(list(known.items())[-2:]), key: found}
        return known[key]


def _run_starts(keys: np.ndarray, limit: int) -> np.ndarray | None:
    """Where each ascending run begins, or None if there are more than `limit`."""
    starts, total = [np.zeros(1, np.int64)], 1
    for first in range(0, len(keys), _PIECE):
        piece = keys[first : first + _PIECE + 1]
        starts.append(np.flatnonzero(piece[1:] < piece[:-1]) + (first + 1))
        total += len(starts[-1])
        if total > limit:
            return None
    return np.concatenate(starts)
