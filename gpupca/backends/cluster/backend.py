"""Passes over the data on Dask's workers, and the small algebra between them on the client."""

import inspect
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from gpupca.backends.base import (
    FLOAT64,
    Array,
    Backend,
    BlockFunction,
    Hardware,
    PartFunction,
    PartsCombiner,
    Scatter,
    add,
)
from gpupca.backends.cluster.parts import root_of
from gpupca.backends.cluster.tasks import Pass
from gpupca.backends.cluster.workers import describe
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cpu.backend import HostBackend
from gpupca.backends.rounding import Rounding
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred

CentredFunction = Callable[[Backend, Centred, slice], Any]


class ClusterBackend(HostBackend):
    """`setting` chooses the backend on each worker. The client's arrays are NumPy's.

    A function for `fold` or `map` has captured such arrays, so it runs on the workers' CPUs.
    Data that lies on the client stays there.
    """

    def __init__(self, setting: str) -> None:
        super().__init__()
        self.setting, self.name = setting, f"dask ({setting})"

    @property
    def local(self) -> Backend:
        return CpuBackend()

    def hardware(self) -> Hardware:
        return describe(self.name, self.local.hardware())

    def activate(self) -> AbstractContextManager[Any]:
        # No BLAS mode is held: workers in this process would wait for it while Dask computes.
        return nullcontext()

    def fold_parts(
        self,
        source: Source,
        function: PartFunction,
        combine: PartsCombiner,
        positional: bool = True,
    ) -> Any:
        if not source.distributed:
            return self.local.fold_parts(source, function, combine)
        work = Pass(source, self.setting, source.shape[1] / 2, positional=positional)
        return work.fold(function, partial(_unless_first, combine))

    def map_parts(self, source: Source, function: PartFunction, out: Any) -> None:
        if not source.distributed:
            return self.local.map_parts(source, function, out)
        work = Pass(source, self.setting, math.prod(out.shape[1:]))
        for rows, result in work.each(function, out.nbytes // len(out)):
            out[rows] = result

    def on_part(self, source: Source, row: int, function: PartFunction) -> Any:
        if not source.distributed:
            return self.local.on_part(source, row, function)
        return Pass(source, self.setting, positional=False).one(function, row)

    def fold(
        self,
        data: Centred,
        function: BlockFunction,
        dtype: np.dtype,
        *,
        combine: Callable[[Any, Any], Any] = add,
        max_rows: int | None = None,
        implicit: bool = False,
    ) -> Any:
        def fold(backend: Backend, part: Centred, span: slice) -> Any:
            placed = partial(_placed, function, span.start)
            return backend.fold(
                part, placed, dtype, combine=combine, max_rows=max_rows, implicit=implicit
            )

        reads_rows = list(inspect.signature(function).parameters)[1:2] != ["_"]
        return self._fold(data, fold, None, reads_rows, combine)

    def map(
        self,
        data: Centred,
        function: BlockFunction,
        dtype: np.dtype,
        out: Any,
        *,
        max_rows: int | None = None,
        implicit: bool = False,
    ) -> bool:
        def fill(backend: Backend, part: Centred, span: slice, result: Array) -> bool:
            placed = partial(_placed, function, span.start)
            return backend.map(part, placed, dtype, result, max_rows=max_rows, implicit=implicit)

        return self._fill(data, fill, None, out)

    def column_sums(self, data: Centred) -> tuple[np.ndarray, np.ndarray]:
        return self._by_column(data, lambda backend, part: backend.column_sums(part))

    def observed_sums(self, data: Centred) -> tuple[np.ndarray, np.ndarray]:
        return self._by_column(data, lambda backend, part: backend.observed_sums(part))

    def scatter(self, data: Centred, arithmetic: str, seed: int = 0) -> Scatter:
        def scatter(backend: Backend, part: Centred, span: slice) -> Scatter:
            return backend.scatter(part, _nearest(arithmetic, backend), seed + span.start)

        if not data.source.distributed:
            return self.local.scatter(data, arithmetic, seed)
        total = self._fold(data, scatter, data.shape[1] / 2, False, _add_scatters)
        return replace(total, matrix=np.require(total.matrix, requirements=["A", "W"]))

    def project(self, data: Centred, axes: Array, out: Any, *, implicit: bool = False) -> bool:
        if _lies_across(data):
            with np.errstate(all="ignore"):
                out[:] = self.transposed_product(data.T, axes, implicit=implicit)
            return bool(np.isfinite(out).all())

        def fill(backend: Backend, part: Centred, _: slice, result: Array) -> bool:
            return backend.project(part, backend.asarray(axes), result, implicit=implicit)

        return self._fill(data, fill, axes.shape[1], out)

    def transposed_product(self, data: Centred, vectors: Array, *, implicit: bool = False) -> Array:
        if _lies_across(data):
            out = np.empty((data.shape[1], *vectors.shape[1:]))
            self.project(data.T, vectors, out, implicit=implicit)
            return out

        def product(backend: Backend, part: Centred, span: slice) -> Array:
            own = backend.asarray(np.ascontiguousarray(vectors[span]))
            return backend.transposed_product(part, own, implicit=implicit)

        return self._fold(data, product, math.prod(vectors.shape[1:]), True)

    def normal_product(self, data: Centred, vectors: Array, *, implicit: bool = False) -> Array:
        if _lies_across(data):
            scores = self.transposed_product(data.T, vectors, implicit=implicit)
            return self.transposed_product(data, scores.astype(vectors.dtype), implicit=implicit)

        def product(backend: Backend, part: Centred, _: slice) -> Array:
            return backend.normal_product(part, backend.asarray(vectors), implicit=implicit)

        return self._fold(data, product, 2 * vectors.shape[1], False)

    def projected_scatter(
        self, data: Centred, axes: Array, exact: Array | None = None
    ) -> tuple[Array, Array | None]:
        if exact is not None:
            return super().projected_scatter(data, axes, exact)

        def scatter(backend: Backend, part: Centred, _: slice) -> Array:
            return backend.projected_scatter(part, backend.asarray(axes))[0]

        return self._fold(data, scatter, axes.shape[1], False), None

    def _by_column(
        self, data: Centred, sums: Callable[[Backend, Centred], tuple[np.ndarray, np.ndarray]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sums down the columns, which bands of either kind can give."""
        if not _lies_across(data):
            return self._fold(data, lambda backend, part, _: sums(backend, part), 2, False)
        work, on_part = self._pass(data.T, lambda backend, part, _: sums(backend, part.T), 2, False)
        first, second = zip(*(result for _, result in work.each(on_part)), strict=True)
        return np.concatenate(first), np.concatenate(second)

    def _fold(
        self,
        data: Centred,
        function: CentredFunction,
        cell_work: float | None,
        reads_rows: bool,
        combine: Callable[[Any, Any], Any] = add,
    ) -> Any:
        if not data.source.distributed:
            return function(self.local, data, slice(0, data.shape[0]))
        work, on_part = self._pass(data, function, cell_work, reads_rows or data.transposed)
        return work.fold(on_part, lambda _, total, part: combine(total, part))

    def _fill(
        self,
        data: Centred,
        fill: Callable[[Backend, Centred, slice, Array], bool],
        cell_work: float | None,
        out: Any,
    ) -> bool:
        if not data.source.distributed:
            return fill(self.local, data, slice(0, len(out)), out)
        shape, dtype, finite = out.shape[1:], out.dtype, True

        def filled(backend: Backend, part: Centred, span: slice) -> tuple[np.ndarray, bool]:
            result = np.empty((part.shape[0], *shape), dtype)
            return result, fill(backend, part, span, result)

        work, on_part = self._pass(data, filled, cell_work, True)
        for rows, (result, sound) in work.each(on_part, out.nbytes // len(out)):
            out[rows], finite = result, finite and sound
        return finite

    def _pass(
        self, data: Centred, function: CentredFunction, cell_work: float | None, positional: bool
    ) -> tuple[Pass, PartFunction]:
        """Without `cell_work`, the function stays on the CPU."""
        steps = {field.name: getattr(data, field.name) for field in fields(data)}
        del steps["source"]
        on_part = partial(_on_centred, function, steps)
        setting = None if cell_work is None else self.setting
        positional |= data.root_weights is not None
        return Pass(data.source, setting, cell_work or 1, data.transposed, positional), on_part


def _lies_across(data: Centred) -> bool:
    """Whether the chunks hold whole columns of B, so that its rows would have to be gathered."""
    return data.source.distributed and root_of(data.source).in_columns != data.transposed


def _on_centred(
    function: CentredFunction, steps: dict[str, Any], backend: Backend, part: Source, span: slice
) -> Any:
    own: dict[str, Any] = {
        name: value[span]
        for name, value in steps.items()
        if isinstance(value, np.ndarray) and (name == "root_weights") != steps["transposed"]
    }
    return function(backend, Centred(part, **steps | own), span)


def _placed(function: BlockFunction, start: int, block: Array, rows: slice) -> Any:
    return function(block, slice(start + rows.start, start + rows.stop))


def _unless_first(combine: PartsCombiner, backend: Backend, total: Any, part: Any) -> Any:
    return part if total is None else combine(backend, total, part)


def _nearest(arithmetic: str, backend: Backend) -> str:
    """What a worker offers in place of the client's choice. Its result reports its own rounding."""
    if arithmetic in ("float32", "float64"):
        return arithmetic
    rates = backend.hardware().rates
    if arithmetic not in ("int16", "float16"):
        return arithmetic if arithmetic in rates else FLOAT64.name
    return next((name for name in ("int16", "float16") if name in rates), "float32")


def _add_scatters(total: Scatter | None, part: Scatter) -> Scatter:
    if total is None:
        return replace(part, matrix=part.matrix.copy())
    a, b = total.rounding, part.rounding
    rounding = Rounding(max(a.relative, b.relative), a.bias + b.bias, np.maximum(a.grain, b.grain))
    matrix = add(total.matrix, part.matrix)
    return Scatter(matrix, total.sums + part.sums, total.squares + part.squares, rounding)
