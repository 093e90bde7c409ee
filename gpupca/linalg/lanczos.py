"""The basis of a block Lanczos search, and the operator projected on it.

A step waits for the backend twice, once for each round of Cholesky QR. All else that the search
needs, residuals included, follows on the host from what those two rounds fetch. The first round
takes off the large parts of the images, which lie along the last two blocks, in float64. Only the
second reads the whole basis, and it takes off so little that float32 may do.
"""

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.linalg.orthogonal import cholesky_factors, is_settled, orthonormalise, single_thread

# Up to this order the host solves a Ritz problem about as soon as a device would.
HOST_RITZ_ORDER = 384


class Lanczos:
    """Orthonormal rows of `dtype`: the locked ones, the `used` ones, and then the pending block."""

    def __init__(
        self, backend: Backend, first: Array, capacity: int, locked: Array | None, dtype: np.dtype
    ) -> None:
        size, self.width = first.shape
        self.backend, self.locked = backend, 0 if locked is None else locked.shape[1]
        self.rows = backend.xp.empty((self.locked + capacity + self.width, size), dtype)
        if locked is not None:
            self.rows[: self.locked] = locked.T
        self.projected = np.zeros((capacity, capacity))
        self.used = 0
        # In exact arithmetic, the next images have no part along the rows before this one.
        self.recent = 0
        self.coupling = np.zeros((0, self.width))  # the last images' parts along the pending block
        self.first = orthonormalise(backend, first, locked)
        self._place(self.first.T)

    @property
    def capacity(self) -> int:
        return len(self.projected)

    @property
    def end(self) -> int:
        return self.locked + self.used

    def pending(self) -> Array:
        """The next vectors whose images are needed, as float64 columns."""
        return self.rows[self.end : self.end + self.width].T.astype(FLOAT64, order="C")

    def extend(self, images: Array, unit: float) -> None:
        """Take in the pending block, whose images are `images` / `unit`, and find the next one."""
        backend, times, old = self.backend, self.backend.matmul, self.used
        self.used += self.width
        near = self.rows[self.recent : self.end].astype(FLOAT64, copy=False)
        rest = backend.transposed(images)
        rest *= 1 / unit
        overlap = times(rest, near.T)
        rest -= times(overlap, near)
        fetched = backend.to_host(backend.xp.concatenate([overlap, times(rest, rest.T)], axis=1))
        parts = self._advance(rest, fetched[:, len(near) :])
        parts[self.recent : self.end] += fetched[:, : len(near)].T
        new, self.coupling = parts[self.locked : self.end], parts[self.end :]
        self.projected[: self.used, old : self.used] = new
        self.projected[old : self.used, : self.used] = new.T
        # Rounding along the locked rows may be large beside the values that are left.
        self.recent = 0 if self.locked else old

    def _advance(self, rest: Array, gram: np.ndarray) -> np.ndarray:
        """Make the pending block from the rows `rest`. Returns their parts along all the rows."""
        backend, times, end = self.backend, self.backend.matmul, self.end
        room = min(len(rest), rest.shape[1] - end)
        if room == len(rest) and gram.diagonal().min() > 1e-290:
            factor, inverse = cholesky_factors(gram, shifted=True)
            rows = self._place(times(backend.asarray(inverse.T), rest))
            parts = backend.to_host(times(rows[end:], rows.T)).T.astype(FLOAT64)
            with single_thread():
                left = parts[end:] - parts[:end].T @ parts[:end]
                if is_settled(left):
                    parts[end:], inverse = cholesky_factors(left)
                    mixes = np.concatenate([-parts[:end] @ inverse, inverse])
                    self._place(times(backend.asarray(mixes.T, rows.dtype), rows))
                    return parts @ factor
        # The images have all but stayed within the basis, or the basis is all but complete.
        fresh = rest[:room].T
        rows = self._place((orthonormalise(backend, fresh, self.rows[:end].T) if room else fresh).T)
        return backend.to_host(times(rest, rows.T)).T

    def _place(self, pending: Array) -> Array:
        """Put `pending` after the used rows, and return all the rows up to its end."""
        self.width = len(pending)
        self.rows[self.end : self.end + self.width] = pending
        return self.rows[: self.end + self.width]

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
        shadows = self.backend.to_host(self.backend.matmul(self.combine(mixes), self.first))
        return len(self.first) * np.square(shadows).sum(axis=1)

    def combine(self, mixes: np.ndarray) -> Array:
        """Ritz vectors, as rows."""
        mixes = self.backend.asarray(mixes.T, self.rows.dtype)
        return self.backend.matmul(mixes, self.rows[self.locked : self.end])

    def restart(self, values: np.ndarray, mixes: np.ndarray) -> None:
        """Keep only these Ritz pairs, and the pending block."""
        pending = self.rows[self.end : self.end + self.width].copy()
        self.rows[self.locked : self.locked + len(values)] = self.combine(mixes)
        self.used, self.recent = len(values), 0
        self.projected[: self.used, : self.used] = np.diag(values)
        self._place(pending)

    def grow(self, capacity: int) -> None:
        more, held = capacity - self.capacity, self.rows
        self.rows = self.backend.xp.empty((len(held) + more, held.shape[1]), held.dtype)
        self.rows[: len(held)] = held
        self.projected = np.pad(self.projected, (0, more))
