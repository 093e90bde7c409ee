"""The moments of a Dask source, in one pass: each chunk's summary, merged in a tree."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from gpupca.backends.base import Backend
from gpupca.backends.cluster.tasks import reduce_chunks
from gpupca.backends.cpu import CpuBackend
from gpupca.linalg.centring import (
    Columns,
    Scale,
    check_range,
    first_guess,
    refuse_non_finite,
    total_weight,
)
from gpupca.pca.streaming.moments import Moments, summarise
from gpupca.pca.streaming.solve import summary_columns
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred
from gpupca.sources.dask import DaskSource


def summarise_chunks(
    setting: str, source: DaskSource, *, center: bool = True, weights: np.ndarray | None = None
) -> Moments:
    """`setting` chooses the backend on each worker."""
    work = source.shape[1] / 2
    return reduce_chunks(
        setting, source, _summary, _merge, work_per_cell=work, by_row=(weights,), shared=center
    )


def measure_chunks(
    setting: str, source: DaskSource, center: bool, scale: Scale, weights: np.ndarray | None
) -> Columns:
    """`measure_columns` for a Dask source, with nothing larger than a row from each chunk."""
    diagonal = partial(_diagonal, each=scale is not False)
    total = reduce_chunks(
        setting,
        source,
        diagonal,
        _merge_diagonals,
        work_per_cell=2,
        by_row=(weights,),
        shared=center,
    )
    columns = summary_columns(CpuBackend(), total, scale)
    origin, offset = (total.origin, total.offset) if center else (None, None)
    roots = None if weights is None else np.sqrt(weights)
    return replace(
        columns, data=Centred(source, origin, offset, columns.data.factor, roots), mean=total.mean
    )


def _summary(backend: Backend, chunk: Source, center: bool, weights: np.ndarray | None) -> Moments:
    return summarise(backend, chunk, center=center, weights=weights)


def _merge(*parts: Moments) -> Moments:
    backend = CpuBackend()
    with backend.activate():
        return reduce(Moments.merge, parts).compact(backend)


def _diagonal(
    backend: Backend, chunk: Source, center: bool, weights: np.ndarray | None, each: bool
) -> Moments:
    """A sketch of rank 0."""
    (n, d), weight = chunk.shape, total_weight(chunk, weights)
    if not weight:
        refuse_non_finite(backend, chunk)
        return replace(Moments.empty(d), count=n)
    data, origin, offset = first_guess(backend, chunk, center, weights), np.zeros(d), np.zeros(d)
    sums, squares = backend.column_sums(data)
    check_range(backend, data, squares, each)
    if data.origin is not None:
        origin, offset = data.origin, sums / weight
        _, squares = backend.column_sums(replace(data, offset=offset))
    return Moments(n, weight, origin, offset, working_dtype(chunk.dtype).name, dropped=squares)


def _merge_diagonals(*parts: Moments) -> Moments:
    total = reduce(Moments.merge, parts)
    return replace(total, rows=(), dropped=total.squares(CpuBackend()))
