"""Notices data that comes in another order each time it is computed, as after a shuffle."""

from typing import NamedTuple

import numpy as np

from gpupca.sources.base import Source
from gpupca.sources.weights import on_host

MARKED_ROWS = 64  # for each chunk ...
CLOSEST_MARKS = 8  # ... but no closer than this, unless that would leave it with under four
MARKED_COLUMNS = 512  # of a dense row
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Marks(NamedTuple):
    """What one band holds of the marked rows. The hashes of a row's pieces add up."""

    rows: slice  # among the marked ones
    columns: int
    hashes: np.ndarray


class Grid(NamedTuple):
    """The distances between the rows that are marked, and between the cells that count in them."""

    down: int
    across: int

    def mark(self, band: Source, span: slice, transposed: bool) -> Marks:
        top, left = (0, span.start) if transposed else (span.start, 0)
        rows, first = np.arange(-top % self.down, band.shape[0], self.down), -(-top // self.down)
        hashes, step = np.zeros(len(rows), np.uint64), band.chunk_end(0)
        for start in range(0, len(rows), step):
            hashes[start : start + step] = self._hashes(band, rows[start : start + step], left)
        return Marks(slice(first, first + len(rows)), band.shape[1], hashes)

    def _hashes(self, band: Source, rows: np.ndarray, left: int) -> np.ndarray:
        values = band.take(rows)
        if band.stored is None:
            kept = slice(-left % self.across, None, self.across)
            columns = np.arange(left, left + band.shape[1])[kept]
            return _mixed(np.asarray(on_host(values[:, kept])), columns).sum(axis=1)
        values = values if band.device is None else values.get()
        running = np.append(np.uint64(0), _mixed(values.data, values.indices + left).cumsum())
        return np.diff(running[values.indptr])


def _mixed(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # −0 is 0
    return (bits ^ bits >> np.uint64(32)) * ((2 * columns.astype(np.uint64) + 1) * _MIXER)


class RowOrder:
    """Hashes of evenly spaced rows, as earlier passes found them."""

    def __init__(self, shape: tuple[int, int], chunks: int) -> None:
        n, self._width = shape
        down = max(1, n // (MARKED_ROWS * chunks), min(CLOSEST_MARKS, n // (4 * chunks)))
        self.grid = Grid(down, -(-self._width // MARKED_COLUMNS))
        self._hashes = np.zeros(-(-n // down), np.uint64)
        self._known = np.zeros(len(self._hashes), bool)
        self._changed: int | None = None

    def check(self, marks: list[Marks], positional: bool = True) -> None:
        """Take note of a pass. Once the order has changed, refuse any that depends on it."""
        hashes, columns = np.zeros_like(self._hashes), np.zeros(len(self._hashes), np.int64)
        for part in marks:
            hashes[part.rows] += part.hashes
            columns[part.rows] += part.columns
        seen = columns == self._width
        if (changed := seen & self._known & (hashes != self._hashes)).any():
            self._changed = int(changed.argmax()) * self.grid.down
        self._hashes[seen] = hashes[seen]
        self._known |= seen
        if positional and self._changed is not None:
            raise ValueError(
                "The Dask chunks gave other rows, or the same in another order, when they were "
                f"computed again (first at row {self._changed:,}), as happens after a shuffle or "
                "a merge. This call matches rows by their position, so pass X.persist(), or write "
                "X to disk first."
            )
