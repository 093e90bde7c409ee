"""The large singular values of a matrix that changes a little between calls."""

import numpy as np

from gpupca.backends.base import Array, Backend

SPARE_DIRECTIONS = 8


class SingularTracker:
    """Takes one step of subspace iteration a call, from where the last call ended."""

    def __init__(self, backend: Backend, shape: tuple[int, int], center: bool, seed: int) -> None:
        self._backend, self._center = backend, center
        self._limit = min(shape[0] - center, shape[1])
        self._random = np.random.default_rng(seed)
        self._basis = backend.xp.empty((0, shape[1]))
        self._resize(SPARE_DIRECTIONS)

    def step(self, matrix: Array) -> tuple[Array, Array, Array, Array, Array]:
        """The mean, and the leading U (as two factors), s and Vᵀ of the rest. No s is too large."""
        backend, xp, n = self._backend, self._backend.xp, len(matrix)
        first = int(self._center)
        # With a constant first column, the other columns of the frame see only centred values.
        images = xp.concatenate([xp.ones((first, n)), self._basis @ matrix.T]).T
        with backend.dense_work(images.shape[1]):
            frame = xp.linalg.qr(images)[0]
        small = frame.T @ matrix
        with backend.dense_work(len(small)):
            right, values, turn = xp.linalg.svd(small[first:].T, full_matrices=False)
        self._basis = right.T
        mean = frame[0, :first] @ small[:first] if first else xp.zeros(matrix.shape[1])
        return mean, frame[:, first:], turn.T, values, self._basis

    def reached_past(self, rank: int) -> bool:
        """Whether the last step found more triplets than `rank`. Sizes the next one to it."""
        enough = rank < len(self._basis) or rank == self._limit
        self._resize(rank + max(SPARE_DIRECTIONS, rank // 8) if enough else 2 * rank)
        return enough

    def _resize(self, width: int) -> None:
        self._basis = self._basis[: min(width, self._limit)]
        if missing := min(width, self._limit) - len(self._basis):
            fresh = self._random.standard_normal((missing, self._basis.shape[1]))
            self._basis = self._backend.xp.concatenate([self._basis, self._backend.asarray(fresh)])
