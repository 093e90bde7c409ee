"""Runs a function on each part of a distributed source where it lies, with the worker's backend."""

import pickle
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial, reduce
from itertools import groupby
from typing import Any

import numpy as np

from gpupca.backends.base import Backend, PartFunction, PartsCombiner
from gpupca.backends.cluster.parts import Part, cut, in_order, root_of
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cpu.blas_threads import blas_mode
from gpupca.backends.work import Work
from gpupca.sources.base import Source
from gpupca.sources.row_order import Grid, Marks

FAN_IN = 4
# Results by row come to the client in waves of about this size.
WAVE_BYTES = 256 << 20

# What a task returns: its result, and the marks of the rows behind it.
Outcome = tuple[Any, list[Marks]]


class Sealed:
    """A function whose captured arrays are read-only, on every scheduler alike.

    A write on a remote worker would otherwise be lost without a word.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        import cloudpickle

        self._buffers: list[Any] = []
        self._code = cloudpickle.dumps(function, 5, buffer_callback=self._keep)

    def _keep(self, buffer: pickle.PickleBuffer) -> None:
        self._buffers.append(np.frombuffer(buffer.raw(), np.uint8))

    def open(self) -> Callable[..., Any]:
        # A buffer that has crossed the network may be unaligned, which the kernels refuse.
        aligned = (part.copy() if part.ctypes.data % 16 else part for part in self._buffers)
        return pickle.loads(self._code, buffers=[memoryview(part).toreadonly() for part in aligned])


@dataclass(frozen=True)
class _Job:
    """All that a worker needs besides its part. It stands once in the graph."""

    function: Sealed
    setting: str | None
    cell_work: float
    grid: Grid
    labels: tuple[Hashable, ...] | None
    fill: np.ndarray | None


@dataclass(frozen=True)
class Pass:
    """One pass over the parts of `source`.

    `setting` chooses each worker's backend. None asks for its CPU wherever the chunks lie, for
    a function that has captured the client's arrays.
    """

    source: Source
    setting: str | None
    cell_work: float = 1.0  # multiply-adds, by which "auto" chooses
    transposed: bool = False
    positional: bool = True  # whether it matters where each row stands

    def fold(self, function: PartFunction, combine: PartsCombiner) -> Any:
        """The tree's shape depends on the chunks alone, so the result does not depend on which
        worker finishes first, or on one being lost: Dask just runs its tasks again."""
        source = in_order(self.source)
        outcomes: list[Outcome] = []
        for _, tasks in self._waves(source, function):
            outcomes += _compute(tasks if len(tasks) == 1 else _joined(tasks, combine))
            if len(outcomes) > 1:
                outcomes = [gpupca_combine(Sealed(combine), *outcomes)]
        ((result, marks),) = outcomes
        self._finish(source, marks)
        return result

    def each(self, function: PartFunction, row_bytes: int = 0) -> Iterator[tuple[slice, Any]]:
        """The place and the result of every part, in order."""
        source, marks = in_order(self.source), []
        for spans, tasks in self._waves(source, function, row_bytes):
            for span, (result, found) in zip(spans, _compute(tasks), strict=True):
                marks += found
                yield span, result
        self._finish(source, marks)

    def _waves(
        self, source: Source, function: PartFunction, row_bytes: int = 0
    ) -> Iterator[tuple[list[slice], list[Any]]]:
        """The places and the tasks of the parts, in runs that may be computed at once."""
        root = root_of(source)
        count, length = root.waves(self.transposed), root.shape[self.transposed]

        def wave(pair: tuple[Part, list[Any]]) -> tuple[int, int]:
            part = pair[0]
            return part.band.start * count // length, part.span.start * row_bytes // WAVE_BYTES

        for _, run in groupby(cut(source, self.transposed), wave):
            parts = list(run)
            yield [part.span for part, _ in parts], self._tasks(source, function, parts)

    def one(self, function: PartFunction, row: int) -> Any:
        source = in_order(self.source)
        part = next(pair for pair in cut(source, False, merged=False) if row < pair[0].span.stop)
        return _compute(self._tasks(source, function, [part]))[0][0]

    def _finish(self, source: Source, marks: list[Marks]) -> None:
        root = root_of(source)
        root.release()
        root.order.check(marks, self.positional)

    def _tasks(
        self, source: Source, function: PartFunction, parts: list[tuple[Part, list[Any]]]
    ) -> list[Any]:
        import dask

        grid, labels, fill = root_of(source).order.grid, self.source.labels, self.source.fill
        job = _Job(Sealed(function), self.setting, self.cell_work, grid, labels, fill)
        if len(parts) == 1:  # a small input's time goes on the nodes of its graph
            return [dask.delayed(partial(gpupca_part, parts[0][0], job))(*parts[0][1])]
        once = dask.delayed(job, traverse=False)
        return [dask.delayed(partial(gpupca_part, part))(once, *chunks) for part, chunks in parts]


def gpupca_part(part: Part, job: _Job, *chunks: Any) -> Outcome:
    from gpupca.backends.choice import run  # which imports this package

    source, marks = part.open(list(chunks), job.setting is None, job.grid)
    columns = part.span if part.transposed else slice(None)
    source.labels = job.labels and job.labels[columns]
    source.fill = None if job.fill is None else job.fill[columns]

    def task(backend: Backend) -> Any:
        return _on_host(backend, job.function.open()(backend, source, part.span))

    result = run(job.setting or "cpu", source, Work(per_value=job.cell_work), task)
    return result, [marks]


def gpupca_combine(combine: Sealed, *outcomes: Outcome) -> Outcome:
    backend = CpuBackend()
    # Passes report non-finite values through their results.
    with backend.activate(), np.errstate(all="ignore"):
        total = reduce(partial(combine.open(), backend), (result for result, _ in outcomes), None)
    return total, [one for _, marks in outcomes for one in marks]


def _joined(tasks: list[Any], combine: PartsCombiner) -> list[Any]:
    import dask

    once, join = dask.delayed(Sealed(combine), traverse=False), dask.delayed(gpupca_combine)
    while len(tasks) > 1:
        tasks = [join(once, *tasks[at : at + FAN_IN]) for at in range(0, len(tasks), FAN_IN)]
    return tasks


def _compute(tasks: list[Any]) -> tuple[Outcome, ...]:
    import dask

    # Workers in this process would wait for the BLAS mode that the caller holds.
    with blas_mode(None):
        return dask.compute(*tasks)


def _on_host(backend: Backend, value: Any) -> Any:
    if backend.xp is np:
        return value
    if isinstance(value, backend.xp.ndarray):
        return backend.to_host(value)
    if type(value) in (tuple, list):
        return type(value)(_on_host(backend, item) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value)]
        return replace(value, **{name: _on_host(backend, getattr(value, name)) for name in names})
    return value
