"""Drop each column that is a near twin of an earlier column that stays."""

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.solvers.centring import measure_columns
from gpupca.solvers.summary import summarise
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred

PANEL_BYTES = 64 << 20
# So that exact copies reach a threshold of 1, however their correlation rounds.
SLACK = 1e-12


def find_twins(
    backend: Backend, source: Source, threshold: float, weights: np.ndarray | None
) -> np.ndarray:
    """For each column, the first kept column whose |correlation| reaches `threshold`, or −1."""
    n, d = source.shape
    twins = np.full(d, -1, np.int64)
    if d <= n and 48 * d * d <= backend.hardware().free_bytes:
        scatter = summarise(backend, source, weights=weights).scatter(backend)
        norms = backend.xp.sqrt(backend.xp.maximum(scatter.diagonal(), 0))
        inverse = 1 / backend.xp.where(norms > 0, norms, np.inf)
        scatter *= inverse
        scatter *= inverse[:, None]
        _claim(twins, np.arange(d), backend.to_host(_close(backend, scatter, threshold)))
    else:
        _by_panels(backend, backend.keep(source), threshold, weights, twins)
    return twins


def _by_panels(
    backend: Backend,
    source: Source,
    threshold: float,
    weights: np.ndarray | None,
    twins: np.ndarray,
) -> None:
    """One pass for each panel of columns, so that d x d numbers are never held."""
    n, d = source.shape
    columns = measure_columns(backend, source, scale=True, weights=weights)
    data = columns.data
    high, low = data.shifts(FLOAT64)
    factor = 1 / (np.asarray(columns.scale) * (columns.weight - 1))
    width = max(1, min(PANEL_BYTES // (8 * n), PANEL_BYTES // d, 1024))
    for start in range(0, d, width):
        span = slice(start, min(d, start + width))
        alive = start + np.flatnonzero(twins[span] < 0)
        if not len(alive):
            continue
        panel = backend.to_host(source.read(slice(None), span))[:, alive - start].astype(FLOAT64)
        panel -= high[alive]
        panel -= low[alive]
        panel *= factor[alive]
        if data.root_weights is not None:
            panel *= data.root_weights[:, None]
        _claim(twins, alive, _close_to_panel(backend, data, panel, start, threshold))


def _close_to_panel(
    backend: Backend, data: Centred, panel: np.ndarray, start: int, threshold: float
) -> np.ndarray:
    """A row for each column of `panel`, marking the columns from `start` on that are close."""
    on_backend = backend.asarray(panel.T)
    close = backend.xp.zeros((panel.shape[1], data.shape[1]), bool)

    def compare(block: Array, features: slice) -> None:
        if features.stop > start:
            close[:, features] = _close(backend, on_backend @ block.T, threshold)

    backend.fold(data.T, compare, FLOAT64, combine=lambda *_: True, max_rows=1024)
    return backend.to_host(close)


def _close(backend: Backend, correlations: Array, threshold: float) -> Array:
    return backend.xp.abs(correlations, out=correlations) >= threshold * (1 - SLACK)


def _claim(twins: np.ndarray, columns: np.ndarray, close: np.ndarray) -> None:
    """Let each of `columns` that still stands take the later ones marked in its row of `close`."""
    for column, marks in zip(columns, close, strict=True):
        if twins[column] < 0:
            later = twins[column + 1 :]
            later[marks[column + 1 :] & (later < 0)] = column
