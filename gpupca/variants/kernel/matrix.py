"""A symmetric kernel matrix as the tiles of its lower triangle, held or made again at each use."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.progress import Stage
from gpupca.sources.base import Source
from gpupca.variants.kernel.reference import Reference
from gpupca.variants.kernel.tiling import Tiling

Place = tuple[int, int]
# Gets a tile, and its rows and columns in the matrix.
TileFunction = Callable[[Array, slice, slice], Any]


class KernelMatrix:
    """Up to `room` bytes of tiles are held. Results do not depend on how many that is."""

    def __init__(
        self,
        tiling: Tiling,
        edges: list[slice],
        make_tile: Callable[[int, int], Array],
        dtype: np.dtype,
        room: int,
        resolution: float = 0.0,
    ) -> None:
        self.backend, self.tiling, self.spans = tiling.backend, tiling, edges
        self.make_tile, self.dtype = make_tile, dtype
        self.order, self.passes = edges[-1].stop, 0
        self.places = [(i, j) for i in range(len(edges)) for j in range(i + 1)]
        self.side = -(-self.order // len(edges))
        self.least_eigenvalue = self.order * resolution
        self.hold(room)

    def hold(self, room: int) -> None:
        slots = min(len(self.places), max(0, room) // (self.side**2 * self.dtype.itemsize))
        # One allocation gets huge pages, which makes its first use several times quicker.
        self._store = self.backend.xp.empty((slots, self.side**2), self.dtype)
        self._held: dict[Place, Array] = {}
        self.held_bytes, self.held_ratio = self._store.nbytes, slots / len(self.places)

    @classmethod
    def of_rows(cls, reference: Reference, room: int) -> Self:
        def make_tile(i: int, j: int) -> Array:
            return reference.kernel.tile(reference.points(i), reference.points(j))

        return cls(
            reference.tiling,
            reference.spans,
            make_tile,
            reference.dtype,
            room,
            reference.kernel.resolution,
        )

    @classmethod
    def precomputed(cls, backend: Backend, source: Source, room: int) -> Self:
        tiling = Tiling(backend)
        edges = tiling.edges(source.shape[0])

        def make_tile(i: int, j: int) -> Array:
            chunk = source.read(edges[i], edges[j])
            values = chunk if source.stored is None else backend.to_host(chunk)
            return backend.xp.ascontiguousarray(backend.asarray(values, FLOAT64))

        return cls(tiling, edges, make_tile, FLOAT64, room)

    def times(self, vectors: Array, also: TileFunction | None = None) -> Array:
        """K @ vectors in float64. `also` sees each tile on the way."""
        reduced = self.backend.xp.ascontiguousarray(vectors, dtype=self.dtype)

        def multiply(tile: Array, rows: slice, columns: slice) -> list[tuple[slice, Array]]:
            if also is not None:
                also(tile, rows, columns)
            # BLAS is quicker with the tile on the right, and that product brings it into cache.
            parts = [(columns, (reduced[rows].T @ tile).T)]
            if rows != columns:
                parts.append((rows, tile @ reduced[columns]))
            return parts

        total = self.backend.xp.zeros(vectors.shape)
        for parts in self._visit(multiply, 16 * self.side * vectors.shape[1]):
            for span, part in parts:
                total[span] += part
        return require_finite(self.backend, total)

    def centred_times(self, vectors: Array) -> Array:
        """The same for the kernel centred in feature space."""
        images = self.times(vectors - column_means(self.backend, vectors))
        images -= column_means(self.backend, images)
        return images

    def dense(self) -> Array:
        matrix = self.backend.xp.empty((self.order, self.order))

        def place(tile: Array, rows: slice, columns: slice) -> None:
            matrix[rows, columns], matrix[columns, rows] = tile, tile.T

        for _ in self._visit(place, 0):
            pass
        return require_finite(self.backend, matrix)

    def centred(self) -> Array:
        matrix = self.dense()
        for side in (matrix, matrix.T):
            side -= column_means(self.backend, side)
        return matrix

    @property
    def means(self) -> np.ndarray:
        """Of each row, on the host."""
        return self._survey[0]

    @property
    def row_length(self) -> float:
        """A row's typical length, judged by the diagonal tiles. Rounding scales with it."""
        return self._survey[1]

    @cached_property
    def _survey(self) -> tuple[np.ndarray, float]:
        xp = self.backend.xp
        sizes = xp.zeros(self.order)

        def measure(tile: Array, rows: slice, columns: slice) -> None:
            if rows == columns:
                sizes[rows] = xp.abs(tile).mean(dtype=FLOAT64)

        sums = self.times(xp.ones((self.order, 1)), measure)
        length = float(sizes.mean()) * self.order**0.5
        return self.backend.to_host(sums[:, 0]) / self.order, length

    def _tile(self, place: Place) -> Array:
        if place in self._held:
            return self._held[place]
        tile, slot = self.make_tile(*place), place[0] * (place[0] + 1) // 2 + place[1]
        if slot < len(self._store):
            self._held[place] = self._store[slot, : tile.size].reshape(tile.shape)
            self._held[place][...] = tile
        return tile

    def _visit(self, function: TileFunction, size: int) -> Iterator[Any]:
        def work(place: Place) -> Any:
            return function(self._tile(place), self.spans[place[0]], self.spans[place[1]])

        self.passes += 1
        stage = Stage(f"kernel pass {self.passes}", len(self.places))
        for done, result in enumerate(self.tiling.run(work, self.places, size), 1):
            yield result
            stage.reach(done)


class NonFiniteKernelError(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "The kernel has values that are NaN or overflow. Scale the data or lower gamma or "
            "degree; a fractional degree needs gamma·x·y + coef0 ≥ 0."
        )


def column_means(backend: Backend, matrix: Array) -> Array:
    """As a product, since a GPU gives `mean(axis=0)` of few columns to few of its threads."""
    return backend.xp.ones(len(matrix)) @ matrix / len(matrix)


def require_finite(backend: Backend, values: Array) -> Array:
    if not bool(backend.xp.isfinite(values).all()):
        raise NonFiniteKernelError
    return values
