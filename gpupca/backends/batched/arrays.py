"""Each operation on a batch, by the stacked routines that NumPy and CuPy share."""

from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend

CELL_BYTES = 64  # of a chunk's own memory, with all its float64 temporaries


class Batches:
    """Arrays have the members as their first axis, and results are float64 on the backend.

    Weights are None or have shape (members, rows). A row of weight 0 may hold anything.
    """

    def __init__(self, backend: Backend, shape: tuple[int, int, int]) -> None:
        self.backend, self.xp, self.shape = backend, backend.xp, shape

    def chunks(self) -> list[slice]:
        """The members to work on together."""
        members, n, d = self.shape
        return self._cut(self.backend.hardware().buffer_bytes // (CELL_BYTES * n * d), members)

    def _cut(self, step: int, members: int) -> list[slice]:
        step = max(1, step)
        return [slice(start, min(start + step, members)) for start in range(0, members, step)]

    def upload(self, values: Any) -> Array:
        """What a `Stack` has read, on the backend."""
        return self.backend.asarray(values)

    def origins(self, values: Array, weights: Array | None, center: bool) -> Array:
        """Each member's heaviest row. Less that, a constant column is exactly zero."""
        if not center:
            return self.xp.zeros(values.shape[::2])
        if weights is None:
            return values[:, 0].astype(FLOAT64, order="C")
        return values[self.xp.arange(len(values)), weights.argmax(axis=1)].astype(
            FLOAT64, order="C"
        )

    def centred(self, values: Array, weights: Array | None, center: bool) -> tuple[Array, Array]:
        """The means, and the rows less their mean and times the roots of their weights."""
        xp, mean = self.xp, self.origins(values, weights, center)
        rows = values - mean[:, None]
        if weights is not None:
            rows = xp.where(weights[:, :, None] > 0, rows, 0)
        if center:
            counts = xp.ones((1, values.shape[1])) if weights is None else weights
            offset = (counts / counts.sum(axis=1, keepdims=True))[:, None] @ rows
            rows -= offset
            mean += offset[:, 0]
        if weights is not None:
            rows *= xp.sqrt(weights)[:, :, None]
        return mean, rows

    def moments(self, values: Array, weights: Array | None, center: bool) -> tuple[Array, Array]:
        """The means, and the scatters about them."""
        mean, rows = self.centred(values, weights, center)
        return mean, rows.swapaxes(1, 2) @ rows

    def eigenpairs(self, matrices: Array, count: int, tie: float) -> tuple[Array, Array]:
        """The `count` largest values, descending and at least 0, and their `oriented` vectors."""
        values, vectors = self.xp.linalg.eigh(matrices)
        rows = vectors.swapaxes(1, 2)[:, ::-1][:, :count]
        return self.xp.maximum(values[:, ::-1][:, :count], 0), self.oriented(rows, tie)

    def singular_pairs(self, tall: Array, count: int) -> tuple[Array, Array]:
        """The eigenpairs of each tallᵀ·tall, accurate in σ rather than in σ², with any signs."""
        if tall.shape[1] > 2 * tall.shape[2]:
            tall = self.xp.linalg.qr(tall, mode="r")
        _, values, vectors = self.xp.linalg.svd(tall, full_matrices=False)
        return values[:, :count] ** 2, vectors[:, :count]

    def multiply(
        self, values: Array, before: Array, matrices: Array, after: Array, out: Array
    ) -> None:
        """Set `out` to (values − before) @ matrices + after, in the type of `matrices`.

        The two shifts have one row for each member, or are None.
        """
        xp, dtype = self.xp, matrices.dtype
        if before is None:
            rows = values.astype(dtype, copy=False)
        else:
            high = before.astype(dtype)
            rows = xp.subtract(values, high, dtype=dtype)
            if dtype != FLOAT64:
                rows -= (before - high).astype(dtype)
        result = rows @ matrices
        if after is not None:
            result += after.astype(dtype)
        out[...] = result

    def oriented(self, rows: Array, tie: float) -> Array:
        """With the first cell within the ratio `tie` of each row's largest made positive."""
        xp, sizes = self.xp, self.xp.abs(rows)
        first = (sizes >= (1 - tie) * sizes.max(axis=2, keepdims=True)).argmax(axis=2)
        return rows * xp.sign(xp.take_along_axis(rows, first[:, :, None], axis=2))

    def orthonormalise(self, rows: Array, start: int) -> None:
        """Gram-Schmidt in place on each member's rows, of which `start` are orthonormal already.

        The rows are no longer than about 1. One that depends on those before is replaced.
        """
        xp = self.xp
        fresh = self.backend.asarray(np.random.default_rng(0).standard_normal(rows.shape[1:]))
        for j in range(start, rows.shape[1]):
            row, earlier = rows[:, j : j + 1], rows[:, :j]
            for attempt in range(3):
                if j:
                    row = row - (row @ earlier.swapaxes(1, 2)) @ earlier
                length = xp.sqrt((row * row).sum(axis=2, keepdims=True))
                row = row / length if attempt else xp.where(length > 1e-3, row / length, fresh[j])
            rows[:, j : j + 1] = row
