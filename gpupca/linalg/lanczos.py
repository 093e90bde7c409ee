"""The basis of a block Lanczos search, and the operator projected on it.

A step waits for the backend twice, once for each round of Cholesky QR. All else that the search
needs, residuals included, follows on the host from what those two rounds fetch.
"""

import numpy as np

from gpupca.backends.base import Array, Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.linalg.orthogonal import cholesky_factors, is_settled, orthonormalise, single_thread

# Up to this order the host solves a Ritz problem about as soon as a device would.
HOST_RITZ_ORDER = 384


class Lanczos:
    """Orthonormal rows: the locked ones, the `used` ones, and then the `pending` block."""

    def __init__(self, backend: Backend, first: Array, capacity: int, locked: Array | None) -> None:
        size, block = first.shape
        self.backend, self.locked = backend, 0 if locked is None else locked.shape[1]
        self.rows = backend.xp.empty((self.locked + capacity + block, size))
        if locked is not None:
            self.rows[: self.locked] = locked.T
        self.projected = np.zeros((capacity, capacity))
        self.used = 0
        # In exact arithmetic, the next images have no part along the rows before this one.
        self.recent = 0
        self.first = self.pending = orthonormalise(backend, first, locked)
        self.coupling = np.zeros((0, block))  # the last images' parts along `pending`
        self._place(self.pending)

    @property
    def end(self) -> int:
        return self.locked + self.used

    def _place(self, vectors: Array) -> Array:
        """Put `vectors` after the used rows, and return all the rows up to their end."""
        self.rows[self.end : self.end + vectors.shape[1]] = vectors.T
        return self.rows[: self.end + vectors.shape[1]]

    def extend(self, images: Array) -> None:
        """Take in the pending block, whose `images` are given, and find the next one."""
        backend, times, old = self.backend, self.backend.matmul, self.used
        self.used += images.shape[1]
        near = self.rows[self.recent : self.end]
        overlap = times(near, images)
        rest = images - times(near.T, overlap)
        fetched = backend.to_host(backend.xp.concatenate([overlap, times(rest.T, rest)]))
        parts = self._advance(rest, fetched[len(near) :])
        parts[self.recent : self.end] += fetched[: len(near)]
        new, self.coupling = parts[self.locked : self.end], parts[self.end :]
        self.projected[: self.used, old : self.used] = new
        self.projected[old : self.used, : self.used] = new.T
        # Rounding along the locked rows may be large beside the values that are left.
        self.recent = 0 if self.locked else old

    def _advance(self, rest: Array, gram: np.ndarray) -> np.ndarray:
        """Make the pending block from `rest`. Returns the parts of `rest` along all the rows."""
        backend, times, end = self.backend, self.backend.matmul, self.end
        room = min(len(gram), len(rest) - end)
        if room == len(gram) and gram.diagonal().min() > 1e-290:
            factor, inverse = cholesky_factors(gram, shifted=True)
            rough = times(rest, backend.asarray(inverse))
            rows = self._place(rough)
            parts = backend.to_host(times(rows, rough))
            left = parts[end:] - np.einsum("ij,ik->jk", parts[:end], parts[:end])
            if is_settled(left):
                parts[end:], inverse = cholesky_factors(left)
                with single_thread():
                    mixes = np.concatenate([-parts[:end] @ inverse, inverse])
                    parts = parts @ factor
                self.pending = times(rows.T, backend.asarray(mixes))
                self._place(self.pending)
                return parts
        # The images have all but stayed within the basis, or the basis is all but complete.
        self.pending = rest[:, :room]
        if room:
            self.pending = orthonormalise(backend, self.pending, self.rows[:end].T)
        return backend.to_host(times(self._place(self.pending), rest))

    def ritz(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The leading Ritz values, and their vectors as mixes of the used rows, on the host."""
        square = self.projected[: self.used, : self.used]
        backend = CpuBackend() if self.used <= HOST_RITZ_ORDER else self.backend
        with backend.dense_work(self.used):
            values, mixes = backend.eigh(backend.asarray((square + square.T) / 2), count)
        return values[:count], np.ascontiguousarray(backend.to_host(mixes[:, :count]))

    def residuals(self, mixes: np.ndarray) -> np.ndarray:
        with single_thread():
            return np.linalg.norm(self.coupling @ mixes[-self.coupling.shape[1] :], axis=0)

    def crowds(self, mixes: np.ndarray) -> np.ndarray:
        """About how many eigenvectors each Ritz vector is a blend of, or the block if few.

        A random block has an equal weight on every eigenvector, so it has m / size on such a blend.
        """
        times = self.backend.matmul
        shadows = self.backend.to_host(times(self.first.T, self.combine(mixes)))
        return len(self.first) * np.square(shadows).sum(axis=0)

    def combine(self, mixes: np.ndarray) -> Array:
        used = self.rows[self.locked : self.end]
        return self.backend.matmul(used.T, self.backend.asarray(mixes))

    @property
    def capacity(self) -> int:
        return len(self.projected)

    def grow(self, capacity: int) -> None:
        more, held = capacity - self.capacity, self.rows
        self.rows = self.backend.xp.empty((len(held) + more, held.shape[1]))
        self.rows[: len(held)] = held
        self.projected = np.pad(self.projected, (0, more))

    def restart(self, values: np.ndarray, mixes: np.ndarray) -> None:
        """Keep only these Ritz pairs, and the pending block."""
        self.rows[self.locked : self.locked + len(values)] = self.combine(mixes).T
        self.used, self.recent = len(values), 0
        self.projected[: self.used, : self.used] = np.diag(values)
        self._place(self.pending)
