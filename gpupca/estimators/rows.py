"""The one runner of row-by-row results: few rows, `out=`, laziness and the result's kind."""

import copy
import math
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from gpupca.backends import choice
from gpupca.backends.base import Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import UNCHECKED_BYTES, require_memory
from gpupca.linalg.row_job import RowJob
from gpupca.sources import as_source, gradients, results
from gpupca.sources.base import Source

FEW_ROWS = 1 << 12  # NumPy is slow on many short rows


def compute(
    setting: str,
    source: Source,
    job: RowJob,
    out: Any = None,
    progress_bar: Callable[[str], AbstractContextManager[Any]] = nullcontext,
) -> Any:
    """The job's result in `out`, or else in the kind of container that the data came in."""
    result = _without_a_pass(setting, source, job) if out is None else None
    if result is None:
        with progress_bar(job.action):
            task = partial(_by_pass, source=source, job=job, out=out)
            result = choice.run(setting_for(setting, out), source, job.cost, task)
    return result if source.tracked is None else _with_gradient(source, job, result, out)


def compute_on(
    backend: Backend, source: Source, job: RowJob, out: Any, setting: str, kept: Any = None
) -> Any:
    """The same inside a fit, whose backend is active and may have `kept` a copy of the source."""
    result = _without_a_pass(setting, source, job) if out is None else None
    if result is None:
        result = _by_pass(backend, kept or source, job, out)
    return result if source.tracked is None else _with_gradient(source, job, result, out)


def setting_for(setting: str, out: Any) -> str:
    """Only a GPU can write to an `out` that lies on one."""
    if not (hasattr(out, "__cuda_array_interface__") or type(out).__module__.startswith("cupy")):
        return setting
    if choice.resolve(setting) == "cpu":
        raise TypeError("out is on a GPU but the backend is 'cpu'. Pass a NumPy array or memmap.")
    return "cuda"


def check_room(backend: Backend, source: Source, shape: tuple[int, ...], dtype: np.dtype) -> None:
    size = math.prod(shape) * dtype.itemsize
    if size > UNCHECKED_BYTES:
        holder = CpuBackend() if source.device is None else backend
        remedy = "Pass fewer rows at a time, or a memmap as out= where the method takes one."
        require_memory(size, holder.hardware(), "The result", remedy)


def _without_a_pass(setting: str, source: Source, job: RowJob) -> Any:
    if source.lazy:
        # A copy, so that no later fit or edit of the model changes a result yet to be computed.
        function = partial(_of_chunk, setting, copy.deepcopy(job), source.labels)
        return results.deferred(source, function, job.shape, job.dtype)
    if job.few is None or source.device is not None or setting not in ("auto", "cpu"):
        return None
    n, d = source.shape
    if source.stored is None:
        few = source.in_memory and n <= FEW_ROWS and n * max(d, *job.shape, 1) <= job.few_cells
    else:
        cells = max(4 * source.stored, n * math.prod(job.shape), d)
        few = job.few_may_be_sparse and not source.may_wait and cells <= job.few_cells
    result = job.few(source.for_products().read(slice(None))) if few else None
    return None if result is None else source.wrap(result)


def _by_pass(backend: Backend, source: Source, job: RowJob, out: Any) -> Any:
    shape = (source.shape[0], *job.shape)
    if out is not None:
        job.fill(backend, source, results.writable(out, shape, source))
        return out
    check_room(backend, source, shape, job.dtype)
    result = backend.empty_result(source, shape, job.dtype)
    job.fill(backend, source, result)
    return source.wrap(result)


def _with_gradient(source: Source, job: RowJob, result: Any, out: Any) -> Any:
    if out is not None and not hasattr(out, "requires_grad"):
        return out
    slope, values = None if job.slope is None else job.slope(), result.detach()
    tracked = gradients.attach(source.tracked, values, slope, job.action, job.accepts_missing)
    return tracked if out is None else out.copy_(tracked.clone())


def _of_chunk(setting: str, job: RowJob, labels: tuple[Hashable, ...] | None, chunk: Any) -> Any:
    source = as_source(chunk, allow_missing=job.accepts_missing)
    source.labels = labels
    return compute(setting, source, job)
