"""The kernel between the rows that a model keeps and any other rows."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse

from gpupca.backends.base import FLOAT64, Array, Backend, add
from gpupca.progress import Stage
from gpupca.sources.base import Source
from gpupca.variants.kernel.functions import Anchor, KernelSettings, Points, Rows, make_kernel
from gpupca.variants.kernel.rows import HostRows, host_rows, in_range, is_thin, refuse_values
from gpupca.variants.kernel.tiling import Tiling, spans

SHARED_CELLS = 1 << 15  # fewer are prepared before a thread has woken

# Gets a run of a source's rows, and their place in it.
RunFunction = Callable[[Points, slice], Any]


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
        self.backend, self.rows, self.anchor, self.dtype = backend, rows, anchor, dtype
        self.kernel, self.tiling = make_kernel(backend, settings, anchor, dtype), Tiling(backend)
        self.thin = is_thin(rows, settings)
        self.count, d = rows.shape
        small = 16 * self.count * d <= self.tiling.buffer_bytes
        kept = self.thin or small or not scipy.sparse.issparse(rows)
        self.spans = (
            self.tiling.edges(self.count) if kept else spans(self.count, self.tiling.height(d))
        )
        each = backend.spread if self.count * d > SHARED_CELLS else map
        self._kept = list(each(self._prepare, self.spans)) if kept else None

    def points(self, index: int) -> Points:
        return self._prepare(self.spans[index]) if self._kept is None else self._kept[index]

    def reach(self) -> float:
        return max(self.points(index).reach for index in range(len(self.spans)))

    def panel(self, points: Points, origin: Array | None = None) -> Array:
        """The kernel between `points` and every reference row, less `origin` in each row."""
        xp = self.backend.xp
        panel = xp.empty((points.values.shape[0], self.count), self.dtype)
        for index, span in enumerate(self.spans):
            tile = self.kernel.tile(points, self.points(index))
            xp.subtract(tile, 0 if origin is None else origin[span], out=panel[:, span])
        return panel

    def expand(self, source: Source, coefficients: Array) -> Iterator[tuple[slice, Array]]:
        """k(rows, reference) @ coefficients in float64, for each run of rows in turn."""
        xp, count = self.backend.xp, coefficients.shape[1]
        with np.errstate(over="ignore"):
            reduced = xp.ascontiguousarray(coefficients, dtype=self.dtype)

        def combine(points: Points, rows: slice) -> tuple[slice, Array]:
            total = xp.zeros((rows.stop - rows.start, count))
            for index, span in enumerate(self.spans):
                total += self.kernel.tile(points, self.points(index)) @ reduced[span]
            return rows, total

        width = self._width(source) + count
        # A short batch is cut up too, so that threads share it.
        height = min(
            self.tiling.height(width), max(self.tiling.side // 8, source.shape[0] // 4 + 1)
        )
        return self._visit(source, combine, height, 8 * height * width)

    def fold(self, source: Source, function: RunFunction) -> Any:
        """The sum of `function`, which returns a matrix of the reference's order, over the rows."""
        width = self._width(source)
        # Taller runs spread the cost of adding up their results.
        height = min(4 * self.tiling.height(width), self.tiling.buffer_bytes // (64 * self.count))
        height = max(height, 16)
        # The solver's state has room for four results, however large they are.
        size = min(8 * (height * width + self.count**2), self.tiling.buffer_bytes // 8)
        return reduce(add, self._visit(source, function, height, size), None)

    def _width(self, source: Source) -> int:
        """The numbers that a loaded row takes."""
        n, d = source.shape
        return 1 + 2 * source.stored // n if self.thin and source.stored is not None else d

    def _visit(
        self, source: Source, function: RunFunction, height: int, size: int
    ) -> Iterator[Any]:
        """`function` of each run of at most `height` rows, whose task takes `size` bytes."""

        def runs() -> Iterator[tuple[int, Any]]:
            stage = Stage("reading", source.shape[0])
            for start, chunk in source.chunks(height):
                yield (
                    start,
                    chunk if source.stored is None else host_rows(self.backend, source, chunk),
                )
                stage.reach(start + chunk.shape[0])

        def work(run: tuple[int, Any]) -> Any:
            start, rows = run[0], self._load(run[1])
            if not in_range(rows):
                return None
            return function(self.kernel.prepare(rows), slice(start, start + rows.shape[0]))

        for result in self.tiling.run(work, runs(), size):
            if result is None:
                refuse_values(self.backend, source)
            yield result

    def _prepare(self, span: slice) -> Points:
        return self.kernel.prepare(self._load(self.rows[span]))

    def _load(self, rows: Any) -> Rows:
        sparse = scipy.sparse.issparse(rows)
        if self.thin:
            rows = rows if sparse else self.backend.to_host(rows).astype(FLOAT64)
            return scipy.sparse.csr_array(rows, dtype=FLOAT64)
        rows = self.backend.asarray(rows.toarray() if sparse else rows, FLOAT64)
        return self.backend.xp.ascontiguousarray(rows)
