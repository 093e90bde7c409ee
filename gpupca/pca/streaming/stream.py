"""Runs a stream: each batch goes into the summary on the backend that suits it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import Backend
from gpupca.backends.choice import choose_backend
from gpupca.backends.cluster import ClusterBackend
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import UNCHECKED_BYTES, require_memory
from gpupca.linalg.centring import without_weightless_gaps
from gpupca.linalg.plan import Plan
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.plan import fit_multiply_adds
from gpupca.pca.selection import Selection
from gpupca.pca.streaming.moments import Moments, stacked
from gpupca.pca.streaming.sketch import GROWTH, SPARE_RANK, truncated
from gpupca.pca.streaming.solve import solve_summary
from gpupca.progress import Stage
from gpupca.sources import as_source
from gpupca.sources.base import Source
from gpupca.sources.dense import DenseSource
from gpupca.storage.classes import stored


@stored("StreamSettings")
@dataclass(frozen=True)
class StreamSettings:
    n_components: Selection
    center: bool
    scale: bool | np.ndarray
    sketch: bool

    @property
    def rank(self) -> int | None:
        """The directions that a sketch keeps, or None if the summary is exact."""
        count = self.n_components
        return count + SPARE_RANK if self.sketch and isinstance(count, int) else None


def add_batch(
    setting: str,
    settings: StreamSettings,
    summary: Moments,
    source: Source,
    weights: np.ndarray | None,
    keep: float = 1.0,
) -> Moments:
    """The summary with the batch in it, and the earlier weights multiplied by `keep`."""
    if keep < 1:
        with _backend_for("cpu", summary, 0).activate():
            summary = summary.decayed(keep)
    (n, d), rank = source.shape, _useful_rank(settings, summary)
    work = n * d * (d / 2 if rank is None else 4 * rank)
    backend = (
        ClusterBackend(setting) if source.distributed else choose_backend(setting, source, work)
    )
    if not isinstance(summary.matrix, np.ndarray | None) and backend.xp is np:
        summary = on_host(summary)
    with backend.activate():
        source = without_weightless_gaps(backend, source, weights)
        if rank is None:
            _check_room(backend, summary, n)
            return summary.absorb(backend, source, center=settings.center, weights=weights)
        _check_room(backend, summary, min(n, GROWTH * rank))
        return _sketched(backend, settings, rank, summary, source, weights)


def _sketched(
    backend: Backend,
    settings: StreamSettings,
    rank: int,
    summary: Moments,
    source: Source,
    weights: np.ndarray | None,
) -> Moments:
    def join(backend: Backend, first: Moments, second: Moments) -> Moments:
        return truncated(backend, first.merge(second), rank, settings.scale)

    def of_part(backend: Backend, part: Source, span: slice) -> Moments:
        total = Moments.empty(part.shape[1]) if span.start else summary
        stage = Stage("sketching", part.shape[0])
        for rows, window in row_windows(part, GROWTH * rank):
            own = None if weights is None else weights[span][rows]
            batch = stacked(backend, window, center=settings.center, weights=own)
            total = join(backend, total, batch)
            stage.reach(rows.stop)
        return total

    return backend.fold_parts(source, of_part, join, positional=weights is not None)


def merged(setting: str, settings: StreamSettings, first: Moments, second: Moments) -> Moments:
    summary = on_host(first).merge(on_host(second))
    backend, rank = _backend_for(setting, summary, 0), _useful_rank(settings, summary)
    with backend.activate():
        _check_room(backend, summary, 0)
        if rank is not None:
            return truncated(backend, summary, rank, settings.scale)
        return summary.compact(backend)


def solve_stream(
    setting: str, settings: StreamSettings, summary: Moments
) -> tuple[Decomposition, Plan]:
    d = len(summary.origin)
    height = summary.height + (0 if summary.matrix is None else d)
    backend = _backend_for(setting, summary, fit_multiply_adds(height, d, settings.n_components))
    with backend.activate():
        _check_room(backend, summary, 0)
        found = solve_summary(backend, summary, settings.n_components, scale=settings.scale)
    solver = "summary" if summary.dropped is None else "sketch"
    reason = "a stream is read once, so its batches are merged as they come"
    return found, Plan(backend.name, solver, summary.precision, 1, 8 * height * d, reason)


def on_host(summary: Moments) -> Moments:
    if isinstance(summary.matrix, np.ndarray | None):
        return summary
    backend = _backend_for("cuda", summary, 0)
    with backend.activate():
        return summary.on_host(backend)


def row_windows(source: Source, size: int) -> Iterator[tuple[slice, Source]]:
    n = source.shape[0]
    for start in range(0, n, size):
        rows = slice(start, min(n, start + size))
        yield rows, source if size >= n else _window(source, rows)


def _window(source: Source, rows: slice) -> Source:
    window = as_source(source.read(rows))
    window.labels = source.labels
    return window


def _useful_rank(settings: StreamSettings, summary: Moments) -> int | None:
    """A sketch about as large as the exact summary would lose accuracy and save nothing."""
    rank = settings.rank
    if rank is None or summary.matrix is not None or GROWTH * rank >= len(summary.origin):
        return None
    return rank


def _backend_for(setting: str, summary: Moments, multiply_adds: float) -> Backend:
    if not isinstance(summary.matrix, np.ndarray | None):
        return choose_backend("cuda", DenseSource(summary.matrix), multiply_adds)
    # A stream that was saved on a GPU can be read where there is none.
    setting = "auto" if setting == "cuda" else setting
    return choose_backend(setting, DenseSource(summary.origin[None]), multiply_adds)


def _check_room(backend: Backend, summary: Moments, more_rows: int) -> None:
    needed, d = summary.working_bytes(more_rows), len(summary.origin)
    if needed > UNCHECKED_BYTES:
        remedy = "Give n_components a count and set sketch=True, or use PCA on the whole matrix."
        for holder in {"cpu": CpuBackend(), backend.name: backend}.values():
            require_memory(needed, holder.hardware(), f"A summary of {d:,} columns", remedy)
