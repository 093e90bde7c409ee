"""Runs a function on each chunk of a Dask source where it lies, and combines results in a tree."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.backends.choice import choose_backend
from gpupca.backends.cpu.blas_threads import blas_mode
from gpupca.sources import as_source
from gpupca.sources.dask import DaskSource

FAN_IN = 4


@dataclass(frozen=True)
class _Step:
    """All that a worker needs to turn its chunk into a source with a backend."""

    function: Callable[..., Any]
    setting: str
    labels: tuple[Hashable, ...] | None
    work_per_cell: float

    def gpupca_chunk(self, chunk: Any, *arguments: Any) -> Any:
        if type(chunk) is np.ndarray:
            # One that has crossed the network may be unaligned, and would be read another way.
            chunk = np.require(chunk, requirements="A")
        source = as_source(chunk)
        source.labels = self.labels
        n, d = source.shape
        backend = choose_backend(self.setting, source, n * d * self.work_per_cell)
        with backend.activate():
            return self.function(backend, source, *arguments)


def reduce_chunks(
    setting: str,
    source: DaskSource,
    function: Callable[..., Any],
    combine: Callable[..., Any],
    *,
    work_per_cell: float,
    by_row: tuple[np.ndarray | None, ...] = (),
    shared: Any = None,
) -> Any:
    """`combine(*parts)` of `function(backend, chunk, shared, *the chunk's rows of by_row)`.

    The tree's shape depends on the chunks alone, so the result does not depend on which worker
    finishes first, or on one being lost: Dask just runs its tasks again.
    """
    import dask

    step = dask.delayed(_Step(function, setting, source.labels, work_per_cell).gpupca_chunk)
    once = dask.delayed(shared, traverse=False)  # one copy in the graph, not one a chunk
    edges = np.cumsum([0, *source.sized.chunks[0]])
    parts = [
        step(chunk, once, *(None if values is None else values[start:stop] for values in by_row))
        for chunk, start, stop in zip(
            source.sized.to_delayed().ravel(), edges[:-1], edges[1:], strict=True
        )
        if stop > start
    ]
    join = dask.delayed(combine)
    while len(parts) > 1:
        parts = [join(*parts[first : first + FAN_IN]) for first in range(0, len(parts), FAN_IN)]
    # Workers in this process would wait for the BLAS mode that the caller holds.
    with blas_mode(None):
        return parts[0].compute()
