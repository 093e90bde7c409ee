"""The rows that a model keeps: the training rows or the landmarks, validated and on the host."""

from typing import Any, NoReturn

import numpy as np
import scipy.sparse

from gpupca.backends.base import FLOAT64, Backend
from gpupca.linalg.centring import refuse_non_finite
from gpupca.sources.base import SAMPLE_ROWS, Chunk, Source, working_dtype
from gpupca.sources.views import RowSubset
from gpupca.variants.kernel.functions import Anchor, KernelSettings, Rows

# A NumPy array or a SciPy CSR array, in the working dtype.
HostRows = Any
# Below this fill, SciPy's sparse products on the host beat dense ones.
THIN_FILL = 0.02
ANCHOR_CELLS = 1 << 13  # medians are slow, and a rough one will do
# Squares of anything larger, and their sums, overflow.
LARGEST_VALUE = 1e140


def host_rows(backend: Backend, source: Source, chunk: Chunk) -> HostRows:
    if source.stored is None:
        return backend.to_host(chunk)
    return scipy.sparse.csr_array(chunk if source.device is None else chunk.get())


def in_range(rows: Rows) -> bool:
    values = rows.data if scipy.sparse.issparse(rows) else rows
    return not values.size or max(float(values.max()), -float(values.min())) < LARGEST_VALUE


def refuse_values(backend: Backend, source: Source) -> NoReturn:
    refuse_non_finite(backend, source)
    raise ValueError(
        "X has values too large to square in float64. Divide the data by a constant first."
    )


def collect_rows(backend: Backend, source: Source, copy: bool = True) -> HostRows:
    """All the rows, validated and on the host."""
    dtype = working_dtype(source.dtype)
    if source.stored is not None:
        parts = [host_rows(backend, source, chunk) for _, chunk in source.chunks(source.shape[0])]
        rows = scipy.sparse.vstack(parts, format="csr", dtype=dtype)
    elif source.in_memory and not copy:
        rows = backend.to_host(source.read(slice(None))).astype(dtype, copy=False)
    else:
        rows = np.empty(source.shape, dtype)
        for start, chunk in source.chunks(source.chunk_end(0)):
            rows[start : start + len(chunk)] = backend.to_host(chunk)
    if not in_range(rows):
        refuse_values(backend, source)
    return rows


def collect_landmarks(backend: Backend, source: Source, indices: np.ndarray) -> HostRows:
    """The rows at ascending `indices`, each picked where it lies."""

    def of_part(backend: Backend, part: Source, _: slice) -> list[HostRows]:
        return [collect_rows(backend, part)]

    parts = backend.fold_parts(RowSubset(source, indices), of_part, lambda _, a, b: a + b)
    if scipy.sparse.issparse(parts[0]):
        return scipy.sparse.vstack(parts, format="csr")
    return np.concatenate(parts)


def is_thin(rows: HostRows, settings: KernelSettings) -> bool:
    """Whether the rows stay sparse. A user's function gets them as they came."""
    if not scipy.sparse.issparse(rows):
        return False
    return callable(settings.kernel) or rows.nnz < THIN_FILL * rows.shape[0] * rows.shape[1]


def find_anchor(backend: Backend, rows: HostRows, settings: KernelSettings) -> Anchor | None:
    if is_thin(rows, settings):
        return None
    n, d = rows.shape
    count = min(SAMPLE_ROWS, max(15, ANCHOR_CELLS // d))
    return Anchor.of(backend.to_host(rows[:: -(-n // count)]).astype(FLOAT64))
