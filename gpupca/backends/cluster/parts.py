"""Cuts a distributed source, or a view of one, into parts that workers open for themselves."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca.sources.base import Source, stack
from gpupca.sources.dask import DaskSource, chunk_source, lies_on_gpu
from gpupca.sources.row_order import Grid, Marks
from gpupca.sources.views import ColumnSubset, RowSubset

View = RowSubset | ColumnSubset


@dataclass(frozen=True)
class Part:
    """Whole rows of a source, or whole columns if `transposed`, less the chunks that hold them."""

    span: slice
    transposed: bool
    band: slice  # the place of those chunks in the Dask array
    allow_missing: bool
    views: tuple[tuple[type[View], np.ndarray], ...] = ()

    def open(self, chunks: list[Any], on_host: bool, grid: Grid) -> tuple[Source, Marks]:
        """The part, and the marks by which the order of its rows is checked."""
        if on_host:
            chunks = [chunk.get() if lies_on_gpu(chunk) else chunk for chunk in chunks]
        pieces = [chunk_source(chunk, self.allow_missing) for chunk in chunks]
        source = pieces[0]
        if len(pieces) > 1:
            joined = stack([piece.read(slice(None)) for piece in pieces], self.transposed)
            source = chunk_source(joined, False)
        found, declared = source.shape[self.transposed], self.band.stop - self.band.start
        if found != declared:
            raise ValueError(
                f"Dask chunks that should have {declared:,} {('rows', 'columns')[self.transposed]} "
                f"have {found:,}. If their sizes change each time they are computed, pass "
                "X.persist(). Otherwise call X.compute_chunk_sizes()."
            )
        marks = grid.mark(source, self.band, self.transposed)
        for view, indices in self.views:
            source = view(source, indices)
        return source, marks


def root_of(source: Source) -> DaskSource:
    while isinstance(source, View):
        source = source.source
    assert isinstance(source, DaskSource)
    return source


def in_order(source: Source) -> Source:
    """The same values, with no view that reorders rows: Dask moves those between its workers."""
    view = source
    while isinstance(view, View):
        if (np.diff(view.indices) < 0).any():
            return DaskSource(_as_array(source), root_of(source).allow_missing)
        view = view.source
    return source


def _as_array(source: Source) -> Any:
    if isinstance(source, View):
        array = _as_array(source.source)
        return array[source.indices] if isinstance(source, RowSubset) else array[:, source.indices]
    return root_of(source).sized


def cut(source: Source, transposed: bool, merged: bool = True) -> list[tuple[Part, list[Any]]]:
    """The parts of a source that is `in_order`, each with its delayed chunks."""
    if not isinstance(source, View):
        root = root_of(source)
        return [
            (Part(span, transposed, span, root.allow_missing), chunks)
            for span, chunks in root.bands(transposed, merged)
        ]
    parts = []
    for part, chunks in cut(source.source, transposed, merged):
        span, indices = part.span, source.indices
        if isinstance(source, ColumnSubset) == transposed:
            span = slice(*np.searchsorted(indices, (span.start, span.stop)).tolist())
            indices = indices[span] - part.span.start
        if len(indices):
            views = (*part.views, (type(source), indices))
            parts.append((replace(part, span=span, views=views), chunks))
    return parts
