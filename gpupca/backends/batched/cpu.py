"""Batches on the host: a chunk for each thread, and in the kernels a member for each SIMD lane."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gpupca.backends.batched.arrays import Batches
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cpu.blas_threads import allowed_threads

CHUNK_CELLS = 1 << 19  # whose temporaries stay in the cache
GROUP = 8  # members that fill the widest register
# Beyond this order a register's worth of matrices overflows the cache, and LAPACK is as quick.
LARGEST_COMPILED = 160
# NumPy's seconds under which loading the kernels does not pay, and under which a thread does not.
COMPILED_SECONDS, THREAD_SECONDS = 1e-3, 5e-4
LARGEST_MULTIPLIED = 100  # the cells of a matrix from which BLAS is the quicker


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
        space.panel[:] = 0
        weights = np.broadcast_to(1.0 if weights is None else weights[:, :, None], (members, n, 1))
        moments(values, weights, float(center), mean[:, None], scatter, space)
        return mean, scatter

    def eigenpairs(self, matrices: Any, count: int, tie: float) -> tuple[np.ndarray, np.ndarray]:
        if not self._compiled:
            return super().eigenpairs(matrices, count, tie)
        from gpupca.kernels.member_eigen import BLOCK, Space, eigenpairs

        members, m, _ = matrices.shape
        values, vectors = np.empty((members, count)), np.empty((members, count, m))
        tops = np.empty(3 * m + 10, np.int64)  # an eigenvalue takes about two sweeps
        space = Space(m, tops, *_vectors(m * m, 2 * m * len(tops), BLOCK * m, m, m, m, m))
        eigenpairs(matrices, tie, values, vectors, space)
        return values, vectors

    def multiply(self, values: Any, before: Any, matrices: Any, after: Any, out: Any) -> None:
        members, d, k = matrices.shape
        if not self._compiled or d * k > LARGEST_MULTIPLIED:
            return super().multiply(values, before, matrices, after, out)
        from gpupca.kernels.member_product import multiply

        before, after = (
            np.broadcast_to(0.0, (members, 1, side)) if shift is None else shift
            for shift, side in ((before, d), (after, k))
        )
        multiply(values, before, matrices.astype(float), after, out, *_vectors((d + 1) * (k + 2)))


def _vectors(*counts: int) -> list[np.ndarray]:
    """Room for each count of vectors, starting on a cache line."""
    from gpupca.kernels.lockstep import LANES

    whole = np.empty(LANES * sum(counts) + GROUP)
    edges = list(
        accumulate((LANES * count for count in counts), initial=-whole.ctypes.data % 64 // 8)
    )
    return [whole[start:stop] for start, stop in pairwise(edges)]
