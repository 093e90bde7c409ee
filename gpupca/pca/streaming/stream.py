"""Runs a stream: each batch goes into the moments on the backend that suits it."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from gpupca.backends import choice
from gpupca.backends.base import Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import UNCHECKED_BYTES, require_memory
from gpupca.backends.work import Work
from gpupca.linalg.centring import without_weightless_gaps
from gpupca.linalg.cost import require_eigh
from gpupca.linalg.plan import Plan
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.selection import Selection
from gpupca.pca.streaming.moments import Moments, stacked
from gpupca.pca.streaming.sketch import GROWTH, SPARE_RANK, truncated
from gpupca.pca.streaming.solve import solve_moments
from gpupca.progress import Stage
from gpupca.sources import as_source
from gpupca.sources.base import Source
from gpupca.sources.dense import DenseSource
from gpupca.storage.classes import stored

Result = TypeVar("Result")

# Solving the moments takes about as long as this many products of their matrix with itself.
SOLVING_PRODUCTS = 5
SURELY_SOLVABLE = 4096  # columns, on any backend


@stored("StreamSettings")
@dataclass(frozen=True)
class StreamSettings:
    n_components: Selection
    center: bool
    scale: bool | np.ndarray
    sketch: bool

    @property
    def rank(self) -> int | None:
        """The directions that a sketch keeps, or None if the moments are exact."""
        count = self.n_components
        return count + SPARE_RANK if self.sketch and isinstance(count, int) else None


def add_batch(
    setting: str,
    settings: StreamSettings,
    moments: Moments,
    source: Source,
    weights: np.ndarray | None,
    keep: float = 1.0,
) -> Moments:
    """The moments with the batch in them, and the earlier weights multiplied by `keep`."""
    (n, d), rank = source.shape, _useful_rank(settings, moments)

    def add(backend: Backend) -> Moments:
        earlier = _usable_by(backend, moments)
        if keep < 1:
            earlier = earlier.on(backend).decayed(keep)
        rows = without_weightless_gaps(backend, source, weights)
        if rank is None:
            _check_room(backend, earlier, n)
            if d > SURELY_SOLVABLE and not isinstance(settings.n_components, int):
                # Now, while "auto" can still keep the stream on the CPU.
                order, remedy = min(earlier.count + n, d), "Give n_components a count."
                require_eigh(backend.hardware(), order, "This stream", remedy)
            return earlier.absorb(backend, rows, center=settings.center, weights=weights)
        _check_room(backend, earlier, min(n, GROWTH * rank))
        return _sketched(backend, settings, rank, earlier, rows, weights)

    work = Work(d / 2) if rank is None else Work(4 * rank, float64=True)
    return choice.run(setting, source, work, add)


def _sketched(
    backend: Backend,
    settings: StreamSettings,
    rank: int,
    moments: Moments,
    source: Source,
    weights: np.ndarray | None,
) -> Moments:
    def join(backend: Backend, first: Moments, second: Moments) -> Moments:
        return truncated(backend, first.merge(second), rank, settings.scale)

    def of_part(backend: Backend, part: Source, span: slice) -> Moments:
        (n, d), size = part.shape, GROWTH * rank
        total, stage = Moments.empty(d) if span.start else moments, Stage("sketching", n)
        for start in range(0, n, size):
            rows = slice(start, min(n, start + size))
            own = None if weights is None else weights[span][rows]
            batch = stacked(backend, _window(part, rows), center=settings.center, weights=own)
            total = join(backend, total, batch)
            stage.reach(rows.stop)
        return total

    return backend.fold_parts(source, of_part, join, positional=weights is not None)


def merged(setting: str, settings: StreamSettings, first: Moments, second: Moments) -> Moments:
    moments = on_host(first).merge(on_host(second))
    rank = _useful_rank(settings, moments)

    def shortened(backend: Backend) -> Moments:
        _check_room(backend, moments, 0)
        if rank is not None:
            return truncated(backend, moments, rank, settings.scale)
        return moments.compact(backend)

    return _run(setting, moments, shortened)


def solve_stream(
    setting: str, settings: StreamSettings, moments: Moments
) -> tuple[Decomposition, Plan]:
    d = len(moments.origin)
    height = moments.height + (0 if moments.matrix is None else d)
    solver = "summary" if moments.dropped is None else "sketch"
    reason = "a stream is read once, so its batches are merged as they come"

    def solve(backend: Backend) -> tuple[Decomposition, Plan]:
        _check_room(backend, moments, 0)
        here = _usable_by(backend, moments)
        found = solve_moments(backend, here, settings.n_components, scale=settings.scale)
        return found, Plan(backend.name, solver, moments.arithmetic, 1, 8 * height * d, reason)

    return _run(setting, moments, solve, SOLVING_PRODUCTS * min(height, d) ** 2 * d)


def on_host(moments: Moments) -> Moments:
    if isinstance(moments.matrix, np.ndarray | None):
        return moments
    return _run("cuda", moments, moments.on_host)


def _usable_by(backend: Backend, moments: Moments) -> Moments:
    return on_host(moments) if backend.xp is np else moments


def _window(source: Source, rows: slice) -> Source:
    if rows.stop - rows.start == source.shape[0]:
        return source
    window = as_source(source.read(rows))
    window.labels = source.labels
    return window


def _useful_rank(settings: StreamSettings, moments: Moments) -> int | None:
    """A sketch about as large as the exact moments would lose accuracy and save nothing."""
    rank = settings.rank
    if rank is None or moments.matrix is not None or GROWTH * rank >= len(moments.origin):
        return None
    return rank


def _run(
    setting: str, moments: Moments, task: Callable[[Backend], Result], multiply_adds: float = 0
) -> Result:
    """Work on the moments alone, on the device that holds them if one does."""
    work, source = Work(once=multiply_adds, passes=0), DenseSource(moments.origin[None])
    if not isinstance(moments.matrix, np.ndarray | None):
        return choice.run(setting, source, work, task, moments.matrix.device.id)
    if setting == "cuda" and not choice.cuda_works(os.getpid()):
        setting = "cpu"  # a stream that was saved on a GPU can be read where there is none
    return choice.run(setting, source, work, task)


def _check_room(backend: Backend, moments: Moments, more_rows: int) -> None:
    needed, d = moments.working_bytes(more_rows), len(moments.origin)
    if needed > UNCHECKED_BYTES:
        remedy = "Give n_components a count and set sketch=True, or use PCA on the whole matrix."
        for holder in {"cpu": CpuBackend(), backend.name: backend}.values():
            require_memory(needed, holder.hardware(), f"A stream of {d:,} columns", remedy)
