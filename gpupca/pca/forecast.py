"""What a few rows tell the planner of the spectrum. Being wrong costs time, never accuracy."""

import math
from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.linalg.centring import Scale
from gpupca.sources.base import SAMPLE_ROWS, Source

FEWEST_ROWS = 32
EIGENVALUES_WORK = 3  # multiply-adds of a product that take as long, for each cube of the order
COPYING_WORK = 100  # likewise, to fetch and centre one cell


@dataclass(frozen=True)
class Forecast:
    """The variance ratios of a sample.

    Whatever the sample is too small to resolve is spread over all of them as a floor. So they
    show a steep spectrum or a gap, but cannot tell a flat spectrum from a gentle one.
    """

    ratios: np.ndarray

    def count_for(self, fraction: float) -> int | None:
        """The components that explain `fraction`, if those well above the floor do."""
        resolved = len(self.ratios) // 4
        clear = np.cumsum(self.ratios[:resolved] - self.ratios[resolved])
        return int(clear.searchsorted(fraction)) + 1 if clear[-1] > fraction else None

    def span(self, count: int) -> float:
        """The last of `count` variances over the first."""
        known = min(count, len(self.ratios) // 2)
        return float(self.ratios[known - 1] / self.ratios[0]) * known / count

    def gap(self, count: int, block: int) -> float:
        """The last of `count` variances over the one a block later, or 1 if that is unknown."""
        if count + block > len(self.ratios):
            return 1.0
        return float(self.ratios[count - 1] / self.ratios[count + block - 1])


def forecast(
    backend: Backend, source: Source, center: bool, scale: Scale | str, seconds: float
) -> Forecast | None:
    """From as many rows as the host can take in `seconds`. None if those are too few to tell."""
    host, d = CpuBackend(), source.shape[1]
    budget = seconds * host.hardware().rates["float64"]
    count = SAMPLE_ROWS
    while count * (d * (COPYING_WORK + count / 2) + EIGENVALUES_WORK * count**2) > budget:
        count = int(count / math.sqrt(2))
        if count < FEWEST_ROWS:
            return None
    return backend.on_part(
        source, 0, lambda local, part, _: _of_rows(_sample(local, part, count), center, scale)
    )


def _of_rows(rows: np.ndarray, center: bool, scale: Scale | str) -> Forecast | None:
    if len(rows) < FEWEST_ROWS:
        return None
    with np.errstate(all="ignore"), CpuBackend().dense_work(len(rows)):
        if center:
            rows -= rows.mean(axis=0)
        if scale is not False:
            spread = scale if isinstance(scale, np.ndarray) else np.linalg.norm(rows, axis=0)
            rows /= np.where(spread > 0, spread, 1)
        gram = rows @ rows.T
        if not 0 < gram.trace() < math.inf:
            return None
        values = np.linalg.eigvalsh(gram / gram.trace())[:0:-1]
    return Forecast(np.maximum(values, np.finfo(np.float64).eps))


def _sample(backend: Backend, source: Source, count: int) -> np.ndarray:
    start, stop, step = source.sample_rows().indices(source.shape[0])
    if source.in_memory:
        step = max(step, stop // count)
    rows = backend.to_host(source.read(slice(start, min(stop, count * step), step)))
    if source.fill is None:
        return rows.astype(np.float64)
    return np.where(np.isnan(rows) | (rows == source.missing_code), source.fill, rows)
