"""Let a fit's mending pass also serve `fit_transform`, for data that is slow to read.

The pass scores each chunk on the unmended components. Mending only turns those among themselves,
so turning the scores likewise gives the result without a third read. Data in memory is read again
instead, which takes no longer than going over its scores.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT32, Array, Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.linalg.promise import orient
from gpupca.sources.base import CHUNK_BYTES, Chunk, Source
from gpupca.sources.centred import Centred
from gpupca.sources.dense import DenseSource

# An axis this close to the one that was scored needs no correction: a tenth of the tolerance.
CLOSE = 1e-6


class EarlyScores:
    """The scores of `source`, in `out` or else in a new array."""

    def __init__(self, source: Source, out: Any) -> None:
        self.source, self.out, self.rows = source, out, 0

    def tap(self, backend: Backend, data: Centred, vectors: Array) -> Centred:
        """The same data, whose next pass also scores it on these columns if that can be of use."""
        source, shape = self.source, (data.shape[0], vectors.shape[1])
        slow = not (source.in_memory or source.distributed or source.stored is not None)
        suits = isinstance(self.out, np.ndarray) and self.out.itemsize >= FLOAT32.itemsize
        fits = self.out is None or (suits and self.out.shape == shape)
        if not (slow and fits and data.source is source and not data.transposed):
            return data
        components = np.array(backend.to_host(vectors).T, order="C")
        orient(components)
        self.axes, self.rows = components.T, 0
        self.scores = np.empty(shape, FLOAT32) if self.out is None else self.out
        axes, host = self.axes.astype(FLOAT32), CpuBackend()

        def score(start: int, chunk: Chunk) -> None:
            part = replace(data, source=DenseSource(chunk), root_weights=None)
            if host.project(part, axes, self.scores[start : start + len(chunk)]):
                self.rows += len(chunk)

        return replace(data, source=_Tapped(source, score))

    def turned(self, axes: np.ndarray) -> np.ndarray | None:
        """The scores on the final `axes`, or None if they need a pass of their own."""
        if self.rows != self.source.shape[0] or axes.shape != self.axes.shape:
            return None
        turn, close = self.axes.T @ axes, CLOSE * np.linalg.norm(axes, axis=0)
        if (np.linalg.norm(axes - self.axes @ turn, axis=0) > close).any():
            return None
        moved = np.flatnonzero(np.linalg.norm(axes - self.axes, axis=0) > close)
        step = max(1, CHUNK_BYTES // (16 * len(turn)))
        for start in range(0, self.rows, step):
            window = self.scores[start : start + step]
            window[:, moved] = window @ turn[:, moved].astype(FLOAT32)
        return self.scores


class _Tapped(Source):
    """Shows each chunk of a pass to a function first."""

    def __init__(self, source: Source, function: Callable[[int, Chunk], None]) -> None:
        self.source, self.function = source, function
        self.shape, self.dtype, self.labels = source.shape, source.dtype, source.labels

    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        return self.source.read(rows, columns)

    def chunks(self, max_rows: int, transposed: bool = False) -> Iterator[tuple[int, Chunk]]:
        for start, chunk in self.source.chunks(max_rows, transposed):
            self.function(start, chunk)
            yield start, chunk
