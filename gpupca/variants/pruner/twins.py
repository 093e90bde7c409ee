"""Drop each column that is a near twin of an earlier column that stays."""

from itertools import product

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Backend
from gpupca.linalg.centring import measure_columns
from gpupca.linalg.promise import Promise
from gpupca.pca.forming import form_covariance
from gpupca.pca.job import Job
from gpupca.sources.base import Source
from gpupca.variants.kernel.tiling import spans

PANEL_BYTES = 64 << 20
# So that exact copies reach a threshold of 1, however their correlation rounds.
SLACK = 1e-12
# Under this many multiply-adds, float32 would save less time than its checks take.
SMALLEST_FLOAT32_WORK = 1 << 24


def find_twins(
    backend: Backend, source: Source, threshold: float, weights: np.ndarray | None
) -> np.ndarray:
    """For each column, the first kept column whose |correlation| reaches `threshold`, or −1."""
    n, d = source.shape
    twins, threshold = np.full(d, -1, np.int64), threshold * (1 - SLACK)
    if d > n or 48 * d * d > backend.hardware().free_bytes:
        _by_panels(backend, backend.keep(source), threshold, weights, twins)
        return twins
    job = Job(backend, source, None, True, True, weights, 0, Promise.of(source.dtype))
    quick = job.promise.dtype == FLOAT32 and n * d * d >= SMALLEST_FLOAT32_WORK
    for arithmetic in ["float32", "float64"] if quick else ["float64"]:
        if (close := _close_pairs(job, threshold, arithmetic)) is not None:
            _claim(twins, 0, close)
            break
    return twins


def _close_pairs(job: Job, threshold: float, arithmetic: str) -> np.ndarray | None:
    """A d x d mask from one pass, or None if float32's rounding could change it."""
    formed = form_covariance(job, arithmetic)
    if formed is None:
        return None
    xp, (columns, scatter) = job.backend.xp, formed
    sizes, level = xp.abs(scatter.matrix, out=scatter.matrix), threshold * (columns.weight - 1)
    if arithmetic == "float64":
        return job.backend.to_host(sizes >= level)
    # The rounding counts twice: in a pair's product, and in the deviations that divide it.
    doubt = 2 * (scatter.rounding.relative * scatter.squares + scatter.rounding.bias).max()
    close = sizes >= level + doubt
    xp.fill_diagonal(sizes, 0)
    return None if ((sizes >= level - doubt) & ~close).any() else job.backend.to_host(close)


def _by_panels(
    backend: Backend,
    source: Source,
    threshold: float,
    weights: np.ndarray | None,
    twins: np.ndarray,
) -> None:
    """Compare each panel of columns with those from it on, so d x d numbers are never held."""
    n, d = source.shape
    columns = measure_columns(backend, source, scale=True, weights=weights)
    factor = 1 / (np.asarray(columns.scale) * np.sqrt(columns.weight - 1))
    high, low, factor = map(backend.asarray, (*columns.data.shifts(FLOAT64), factor))

    def unit_columns(span: slice) -> Array:
        chunk = source.read(slice(None), span)
        panel = backend.asarray(chunk if source.stored is None else backend.to_host(chunk), FLOAT64)
        panel = panel - high[span]
        panel -= low[span]
        panel *= factor[span]
        if weights is not None:
            panel *= backend.asarray(np.sqrt(weights))[:, None]
        return panel

    width = max(1, PANEL_BYTES // (16 * n))
    for span in spans(d, max(1, min(width, PANEL_BYTES // d))):
        if (twins[span] >= 0).all():
            continue
        left, close = unit_columns(span), backend.xp.zeros((span.stop - span.start, d), bool)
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
