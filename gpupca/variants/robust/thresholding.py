"""The large singular values of a matrix that changes a little between calls."""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import Array, Backend

SPARE_DIRECTIONS = 8


@dataclass(frozen=True)
class LowRank:
    """The matrix 1·meanᵀ + left·diag(values)·right. Only `values` is on the host."""

    mean: Array
    left: Array
    values: np.ndarray
    right: Array

    def factors(self, backend: Backend) -> tuple[Array, Array]:
        """Two matrices whose product is this one, mean included."""
        xp = backend.xp
        scores = self.left * backend.asarray(self.values)
        left = xp.concatenate([xp.ones((len(scores), 1)), scores], axis=1)
        return left, xp.concatenate([self.mean[None], self.right])


class SingularTracker:
    """Takes one step of subspace iteration a call, from where the last call ended."""

    def __init__(self, backend: Backend, shape: tuple[int, int], center: bool, seed: int) -> None:
        self._backend, self._center = backend, center
        self._limit = min(shape[0] - center, shape[1])
        self._random = np.random.default_rng(seed)
        self._basis = backend.xp.empty((0, shape[1]))
        self._resize(SPARE_DIRECTIONS)

    def above(self, matrix: Array, threshold: float) -> LowRank:
        """The mean of `matrix`, and the singular triplets of the rest that pass `threshold`."""
        while True:
            found = self.step(matrix)
            rank, width = int((found.values > threshold).sum()), len(found.values)
            if rank < width or width == self._limit:
                break
            self._resize(2 * width)
        self._resize(rank + max(SPARE_DIRECTIONS, rank // 8))
        return LowRank(found.mean, found.left[:, :rank], found.values[:rank], found.right[:rank])

    def step(self, matrix: Array) -> LowRank:
        """Estimates of the leading triplets, whose values are never too large."""
        backend, xp, n = self._backend, self._backend.xp, len(matrix)
        first = int(self._center)
        # With a constant first column, the other columns of the frame see only centred values.
        images = xp.concatenate([xp.ones((n, first)), matrix @ self._basis.T], axis=1)
        with backend.dense_work(images.shape[1]):
            frame = xp.linalg.qr(images)[0]
        small = frame.T @ matrix
        with backend.dense_work(len(small)):
            right, values, turn = xp.linalg.svd(small[first:].T, full_matrices=False)
        self._basis = right.T
        mean = frame[0, :first] @ small[:first] if first else xp.zeros(matrix.shape[1])
        return LowRank(mean, frame[:, first:] @ turn.T, backend.to_host(values), self._basis)

    def _resize(self, width: int) -> None:
        kept = self._basis[: min(width, self._limit)]
        shape = (min(width, self._limit) - len(kept), kept.shape[1])
        fresh = self._backend.asarray(self._random.standard_normal(shape))
        self._basis = self._backend.xp.concatenate([kept, fresh])
