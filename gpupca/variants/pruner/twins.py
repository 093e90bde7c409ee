"""Drop each column that is a near twin of an earlier column that stays."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend, Hardware
from gpupca.backends.work import Work
from gpupca.linalg.centring import without_weightless_gaps
from gpupca.linalg.plan import Plan
from gpupca.linalg.precision import scatter_costs, settle
from gpupca.linalg.promise import Promise
from gpupca.pca.forming import form_covariance
from gpupca.pca.job import Job
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.sources.views import ColumnSubset
from gpupca.variants.kernel.tiling import spans

PANEL_BYTES = 64 << 20
# So that exact copies reach a threshold of 1, however their correlation rounds.
SLACK = 1e-12
# Dither would leave some pair near the threshold in doubt on most data.
DITHERED = ("int16", "float16")


def pruning_seconds(source: Source, hardware: Hardware) -> float:
    costs = scatter_costs(hardware, source.shape, source.dtype, source.stored)
    return min(costs.values()) + Work()(source, hardware)


def find_twins(
    backend: Backend, source: Source, threshold: float, weights: np.ndarray | None
) -> tuple[np.ndarray, Plan]:
    """For each column, the first kept column whose |correlation| reaches `threshold`, or −1."""
    (n, d), hardware = source.shape, backend.hardware()
    twins, threshold = np.full(d, -1, np.int64), threshold * (1 - SLACK)
    size = 48 * d * d
    by_panels = d > n or size > hardware.free_bytes
    source = without_weightless_gaps(
        backend, backend.keep(source) if by_panels else source, weights
    )
    job = Job(backend, source, None, True, True, weights, 0, Promise.of(source.dtype))
    if by_panels:
        _by_panels(job, threshold, twins)
        solver, size, reason = "panels", 2 * PANEL_BYTES, "too many columns to compare at once"
    else:
        rates = {name: rate for name, rate in hardware.rates.items() if name not in DITHERED}
        costs = scatter_costs(replace(hardware, rates=rates), (n, d), source.dtype, source.stored)
        close = settle(costs, partial(_close_pairs, job, threshold), job)
        assert close is not None
        _claim(twins, 0, close)
        solver, reason = "covariance", "all correlations from one scatter"
    return twins, Plan(backend.name, solver, job.arithmetic, job.passes, size, reason)


def _close_pairs(job: Job, threshold: float, arithmetic: str) -> np.ndarray | None:
    """A d x d mask from one pass, or None if reduced precision could change it."""
    formed = form_covariance(job, arithmetic)
    if formed is None:
        return None
    xp, (columns, scatter) = job.backend.xp, formed
    sizes, level = xp.abs(scatter.matrix, out=scatter.matrix), threshold * (columns.weight - 1)
    if arithmetic in ("float64", "sparse"):
        return job.backend.to_host(sizes >= level)
    # The rounding counts twice: in a pair's product, and in the variances that divide it.
    doubt = 2 * (scatter.rounding.relative * scatter.squares + scatter.rounding.bias).max()
    close = sizes >= level + doubt
    xp.fill_diagonal(sizes, 0)
    return None if ((sizes >= level - doubt) & ~close).any() else job.backend.to_host(close)


def _by_panels(job: Job, threshold: float, twins: np.ndarray) -> None:
    """Compare each panel of columns with those from it on, so d x d numbers are never held."""
    backend, (n, d), columns = job.backend, job.source.shape, job.columns()
    factor = 1 / (np.asarray(columns.scale) * np.sqrt(columns.weight - 1))
    high, low = columns.data.shifts(FLOAT64)
    job.note("float64", 0)

    def unit_columns(span: slice) -> Array:
        part = ColumnSubset(job.source, np.arange(span.start, span.stop))
        data = Centred(part, high[span], low[span], factor[span], columns.data.root_weights)
        panel = backend.xp.empty(part.shape)
        backend.map(data, lambda block, _: block, FLOAT64, panel)
        return panel

    width = max(1, PANEL_BYTES // (16 * n))
    for span in spans(d, max(1, min(width, PANEL_BYTES // d))):
        if (twins[span] >= 0).all():
            continue
        left, close = unit_columns(span), backend.xp.zeros((span.stop - span.start, d), bool)
        job.passes += 1
        _mark(backend, left, left, threshold, close[:, span])
        for start in range(span.stop, d, width):
            later = slice(start, min(d, start + width))
            _mark(backend, left, unit_columns(later), threshold, close[:, later])
        _claim(twins, span.start, backend.to_host(close))


def _mark(backend: Backend, left: Array, right: Array, threshold: float, close: Array) -> None:
    """Fill in `close`, in tiles that stay in cache. Within one panel, the upper ones will do."""

    def compare(tile: tuple[slice, slice]) -> None:
        close[tile] = backend.xp.abs(left[:, tile[0]].T @ right[:, tile[1]]) >= threshold

    tiles = product(*(spans(length, backend.tile_side // 2) for length in close.shape))
    backend.spread(compare, [(a, b) for a, b in tiles if left is not right or a.start <= b.start])


def _claim(twins: np.ndarray, start: int, close: np.ndarray) -> None:
    """Let each column from `start` on that still stands take the later ones marked in its row."""
    np.fill_diagonal(close[:, start:], False)
    for row in np.flatnonzero(close.any(axis=1)):
        column = start + row
        if twins[column] < 0:
            later = twins[column + 1 :]
            later[close[row, column + 1 :] & (later < 0)] = column
