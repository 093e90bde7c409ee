"""The rows that a model keeps, and the kernel between them and any other rows."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse

from gpupca.backends.base import FLOAT64, Array, Backend, add
from gpupca.progress import Stage
from gpupca.solvers.centring import refuse_non_finite
from gpupca.solvers.kernel_pca.functions import Anchor, KernelSettings, Points, Rows, make_kernel
from gpupca.solvers.kernel_pca.tiling import Tiling, spans
from gpupca.sources.base import SAMPLE_ROWS, Slab, Source, working_dtype

# A NumPy array or a SciPy CSR array, in the working dtype.
HostRows = Any
# Below this fill, SciPy's sparse products on the host beat dense ones.
THIN_FILL = 0.02
ANCHOR_CELLS = 1 << 17  # medians are slow, and a rough one will do
# Squares of anything larger, and their sums, overflow.
LARGEST_VALUE = 1e140


def _to_host(backend: Backend, source: Source, slab: Slab) -> HostRows:
    if source.stored is None:
        return backend.to_host(slab)
    return scipy.sparse.csr_array(slab if source.device is None else slab.get())


def _check_values(backend: Backend, source: Source, rows: Rows) -> None:
    values = rows.data if scipy.sparse.issparse(rows) else rows
    if values.size and not max(float(values.max()), -float(values.min())) < LARGEST_VALUE:
        refuse_non_finite(backend, source)
        raise ValueError(
            "X has values too large to square in float64. Divide the data by a constant first."
        )


def collect_rows(
    backend: Backend, source: Source, indices: np.ndarray | None = None, copy: bool = True
) -> HostRows:
    """The rows at `indices`, or all, validated and on the host."""
    dtype = working_dtype(source.dtype)
    if indices is not None:
        rows = _to_host(backend, source, source.take(indices)).astype(dtype, copy=False)
    elif source.stored is not None:
        parts = [_to_host(backend, source, slab) for _, slab in source.slabs(source.shape[0])]
        rows = scipy.sparse.vstack(parts, format="csr", dtype=dtype)
    elif source.in_memory and not copy:
        rows = backend.to_host(source.read(slice(None))).astype(dtype, copy=False)
    else:
        rows = np.empty(source.shape, dtype)
        for start, slab in source.slabs(source.slab_end(0)):
            rows[start : start + len(slab)] = backend.to_host(slab)
    _check_values(backend, source, rows)
    return rows


def _is_thin(rows: HostRows, settings: KernelSettings) -> bool:
    """Whether the rows stay sparse. A user's function gets them as they came."""
    if not scipy.sparse.issparse(rows):
        return False
    return callable(settings.kernel) or rows.nnz < THIN_FILL * rows.shape[0] * rows.shape[1]


def find_anchor(backend: Backend, rows: HostRows, settings: KernelSettings) -> Anchor | None:
    if _is_thin(rows, settings):
        return None
    n, d = rows.shape
    count = min(SAMPLE_ROWS, max(15, ANCHOR_CELLS // d))
    return Anchor.of(backend.to_host(rows[:: -(-n // count)]).astype(FLOAT64))


class Reference:
    """Rows in tiles, ready for the kernel. Sparse ones are made dense only a tile at a time."""

    def __init__(
        self,
        backend: Backend,
        rows: HostRows,
        settings: KernelSettings,
        anchor: Anchor | None,
        dtype: np.dtype,
    ) -> None:
        self.backend, self.rows, self.dtype = backend, rows, dtype
        self.kernel, self.tiling = make_kernel(backend, settings, anchor, dtype), Tiling(backend)
        self.thin = _is_thin(rows, settings)
        self.count, d = rows.shape
        small = 16 * self.count * d <= self.tiling.buffer_bytes
        kept = self.thin or small or not scipy.sparse.issparse(rows)
        self.spans = spans(self.count, self.tiling.side if kept else self.tiling.height(d))
        self._kept = backend.spread(self._prepare, self.spans) if kept else None

    def points(self, index: int) -> Points:
        return self._prepare(self.spans[index]) if self._kept is None else self._kept[index]

    def reach(self) -> float:
        return max(self.points(index).reach for index in range(len(self.spans)))

    def panel(self, points: Points) -> Array:
        """The kernel between `points` and every reference row."""
        tiles = [self.kernel.tile(points, self.points(i)) for i in range(len(self.spans))]
        return self.backend.xp.concatenate(tiles, axis=1)

    def expand(self, source: Source, coefficients: Array) -> Iterator[tuple[slice, Array]]:
        """k(rows, reference) @ coefficients in float64, for each run of rows in turn."""
        xp = self.backend.xp
        with np.errstate(over="ignore"):
            narrow = xp.ascontiguousarray(coefficients, dtype=self.dtype)

        def combine(run: tuple[slice, Rows]) -> tuple[slice, Array]:
            points = self.kernel.prepare(run[1])
            total = xp.zeros((run[1].shape[0], narrow.shape[1]))
            for index, span in enumerate(self.spans):
                total += self.kernel.tile(points, self.points(index)) @ narrow[span]
            return run[0], total

        width = self._width(source) + narrow.shape[1]
        height = self.tiling.height(width)
        return self.tiling.run(combine, self._runs(source, height), 8 * height * width)

    def fold(self, source: Source, function: Callable[[Points], Any]) -> Any:
        """The sum of `function`, which returns a matrix of the reference's order, over the rows."""
        width = self._width(source)
        # Taller runs spread the cost of adding up their results.
        height = min(4 * self.tiling.height(width), self.tiling.buffer_bytes // (64 * self.count))
        height = max(height, 16)
        # The solver's state has room for four results, however large they are.
        size = min(8 * (height * width + self.count**2), self.tiling.buffer_bytes // 8)
        parts = self.tiling.run(
            lambda run: function(self.kernel.prepare(run[1])), self._runs(source, height), size
        )
        return reduce(add, parts, None)

    def _width(self, source: Source) -> int:
        """The numbers that a loaded row takes."""
        n, d = source.shape
        return 1 + 2 * source.stored // n if self.thin and source.stored is not None else d

    def _runs(self, source: Source, height: int) -> Iterator[tuple[slice, Rows]]:
        stage = Stage("reading", source.shape[0])
        for start, slab in source.slabs(height):
            sparse = source.stored is not None
            rows = self._load(_to_host(self.backend, source, slab) if sparse else slab)
            _check_values(self.backend, source, rows)
            yield slice(start, start + rows.shape[0]), rows
            stage.reach(start + rows.shape[0])

    def _prepare(self, span: slice) -> Points:
        return self.kernel.prepare(self._load(self.rows[span]))

    def _load(self, rows: Any) -> Rows:
        sparse = scipy.sparse.issparse(rows)
        if self.thin:
            rows = rows if sparse else self.backend.to_host(rows).astype(FLOAT64)
            return scipy.sparse.csr_array(rows, dtype=FLOAT64)
        rows = self.backend.asarray(rows.toarray() if sparse else rows, FLOAT64)
        return self.backend.xp.ascontiguousarray(rows)
