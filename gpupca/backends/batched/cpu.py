"""Batches on the host: a chunk for each thread, and in the kernels a member for each SIMD lane."""

from typing import Any

import numpy as np

from gpupca.backends.batched.arrays import Batches
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cpu.blas_threads import allowed_threads
from gpupca.backends.cpu.walk import aligned_zeros

CHUNK_CELLS = 1 << 19  # whose temporaries stay in the cache
GROUP = 8  # members that fill the widest register
# Beyond this order a register's worth of matrices overflows the cache, and LAPACK is as quick.
LARGEST_COMPILED = 160
# NumPy's seconds under which loading the kernels does not pay, and under which a thread does not.
COMPILED_SECONDS, THREAD_SECONDS = 3e-3, 5e-4


class CpuBatches(Batches):
    def __init__(self, backend: CpuBackend, shape: tuple[int, int, int]) -> None:
        super().__init__(backend, shape)
        members, n, d = shape
        order = min(n, d)
        seconds = members * (1e-6 + 2e-9 * n * d + 5e-8 * order**2)
        small = order <= LARGEST_COMPILED and n * d <= CHUNK_CELLS
        self._compiled = small and members > 2 and seconds > COMPILED_SECONDS
        threads = backend.threads or allowed_threads()
        self._threads = max(1, min(threads, int(seconds / THREAD_SECONDS)))

    def chunks(self) -> list[slice]:
        members, n, d = self.shape
        turns = -(-members * n * d // (CHUNK_CELLS * self._threads))
        unit = GROUP if self._compiled else 1
        return self._cut(-(-members // (turns * self._threads * unit)) * unit, members)

    def moments(self, values: Any, weights: Any, center: bool) -> tuple[np.ndarray, np.ndarray]:
        if not self._compiled:
            return super().moments(values, weights, center)
        from gpupca.kernels.member_moments import PITCH, TILE, Space, moments

        (members, n, d), mean = values.shape, self.origins(values, weights, center)
        side, scatter = -(-d // TILE) * TILE, np.empty((members, d, d))
        space = Space(*_vectors(side * PITCH, side * side, PITCH, d, d, d))
        weights = np.broadcast_to(1.0 if weights is None else weights[:, :, None], (members, n, 1))
        moments(values, weights, float(center), mean[:, None], scatter, space)
        return mean, scatter

    def eigenpairs(self, matrices: Any, count: int, tie: float) -> tuple[np.ndarray, np.ndarray]:
        if not self._compiled:
            return super().eigenpairs(matrices, count, tie)
        from gpupca.kernels.member_eigen import Space, eigenpairs

        members, m, _ = matrices.shape
        values, vectors = np.empty((members, count)), np.empty((members, count, m))
        eigenpairs(matrices, tie, values, vectors, Space(*_vectors(m * m, m * m, m, m, m, m), m))
        return values, vectors


def _vectors(*counts: int) -> list[np.ndarray]:
    """Zeroed room for each count of vectors."""
    whole = aligned_zeros(GROUP * sum(counts), np.float64)
    ends = GROUP * np.cumsum(counts)
    return [whole[end - GROUP * count : end] for count, end in zip(counts, ends, strict=True)]
