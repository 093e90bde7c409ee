"""Notices data that comes in another order each time it is computed, as after a shuffle."""

import numpy as np

from gpupca.sources.base import Source
from gpupca.sources.weights import on_host

MARKED_ROWS = 64  # for each chunk ...
CLOSEST_MARKS = 8  # ... but no closer than this, unless that would leave it with under four
_MIXER = np.uint64(0x9E3779B97F4A7C15)

# Which of the marked rows a band holds, and a hash of each. Those of a row's pieces add up.
Marks = tuple[slice, np.ndarray]


class RowOrder:
    """Hashes of evenly spaced rows, as earlier passes found them."""

    def __init__(self, rows: int, chunks: int) -> None:
        self.step = max(1, rows // (MARKED_ROWS * chunks), min(CLOSEST_MARKS, rows // (4 * chunks)))
        self._hashes = np.zeros(-(-rows // self.step), np.uint64)
        self._known = np.zeros(len(self._hashes), bool)

    @staticmethod
    def mark(band: Source, span: slice, transposed: bool, step: int) -> Marks:
        top, left = (0, span.start) if transposed else (span.start, 0)
        rows = np.arange(-top % step, band.shape[0], step)
        hashes, first = np.zeros(len(rows), np.uint64), -(-top // step)
        done = 0
        while done < len(rows):
            some = rows[done : done + band.chunk_end(0)]
            hashes[done : done + len(some)] = _hashes(band, some, left)
            done += len(some)
        return slice(first, first + len(rows)), hashes

    def check(self, marks: list[Marks]) -> None:
        """Refuse a pass whose results by row would not line up with those of an earlier one."""
        hashes, seen = np.zeros_like(self._hashes), np.zeros_like(self._known)
        for rows, part in marks:
            hashes[rows] += part
            seen[rows] = True
        changed = seen & self._known & (hashes != self._hashes)
        if changed.any():
            raise ValueError(
                f"The Dask chunks gave other rows, or the same in another order, when they were "
                f"computed again (first at row {int(changed.argmax()) * self.step:,}), as happens "
                "after a shuffle or a merge. This call matches rows between passes by position, "
                "so pass X.persist(), or write X to disk first."
            )
        self._hashes[seen] = hashes[seen]
        self._known |= seen


def _hashes(band: Source, rows: np.ndarray, left: int) -> np.ndarray:
    values = band.take(rows)
    if band.stored is None:
        values = np.asarray(on_host(values))
        return _mixed(values, left + np.arange(band.shape[1])).sum(axis=1)
    values = values if band.device is None else values.get()
    running = np.append(np.uint64(0), _mixed(values.data, values.indices + left).cumsum())
    return np.diff(running[values.indptr])


def _mixed(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Zero for a zero, so that sparse and dense rows agree."""
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)
    return (bits ^ bits >> np.uint64(32)) * ((2 * columns.astype(np.uint64) + 1) * _MIXER)
