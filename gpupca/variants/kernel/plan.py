"""Chooses how a kernel PCA finds its eigenpairs, and how much of the kernel it holds."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpupca.backends.base import FLOAT64, Hardware
from gpupca.backends.memory import require_memory
from gpupca.backends.work import Work
from gpupca.linalg import cost
from gpupca.linalg.krylov import EXTRA, basis_capacity
from gpupca.linalg.promise import Promise
from gpupca.pca.plan import Workload, pca_seconds
from gpupca.sources.base import Source

# The time of one kernel entry beside its dot product, in multiply-adds.
ENTRY_COST = 100
# The n x n float64 arrays alive at once in a full eigendecomposition, and the n x k ones after it.
DENSE_COPIES = 5
RESULT_COPIES = 5
LEAST_PATIENCE = 20  # Krylov steps


@dataclass(frozen=True)
class KernelRoute:
    state_bytes: int
    room: int  # the bytes of tiles that may be held besides
    block: int = 0  # Krylov vectors a pass; 0 for a full eigendecomposition
    patience: float = math.inf  # the Krylov steps worth a full one, if that fits

    @property
    def krylov(self) -> bool:
        return self.block > 0


def choose_landmarks(n: int, wanted: int | None, seed: int) -> np.ndarray | None:
    if wanted is None or wanted >= n:
        return None
    return np.sort(np.random.default_rng(seed).choice(n, wanted, replace=False))


def held_bytes(hardware: Hardware, rows: int, landmarks: int) -> int:
    """What Nyström's kernel takes between its passes. 0 if it is too large, or has to travel."""
    size = 8 * rows * landmarks
    held = 2 * size <= hardware.buffer_bytes and not cost.exchange_seconds(hardware, size)
    return size if held else 0


def kernel_seconds(
    linear: bool, count: int | None, landmarks: int | None, source: Source, hardware: Hardware
) -> float:
    n = source.shape[0]
    if linear:
        selection = None if count is None else min(count, *source.shape)
        return pca_seconds(Workload.of(source, selection), hardware)
    m = min(n, landmarks or n)
    if m < n:
        work, solving = Work(m, m * (ENTRY_COST + m), passes=2), cost.eigh_seconds(hardware, m)
    else:
        work = Work(n / 2, n * ENTRY_COST / 2)
        solving = cost.eigen_seconds(hardware, n, count, Promise.of(FLOAT64))
    return work(source, hardware) + solving


def kernel_route(
    hardware: Hardware, n: int, width: int, count: int | None, solver: str
) -> KernelRoute:
    """For `n` rows of `width` stored numbers. Raises MemoryError if nothing fits."""
    dense_bytes = 8 * n * (width + DENSE_COPIES * n)
    if count is not None and solver != "dense":
        product = cost.matrix_product(hardware, n, held_bytes=4 * n * n)
        if 4 * n * n > hardware.free_bytes // 2:
            tiles = (ENTRY_COST + width) * n * n / 2 / hardware.rates["float64"]
            product = replace(product, fixed=product.fixed + tiles)
        search = cost.krylov_cost(hardware, n, count, Promise.of(FLOAT64), product)
        dense_fits = dense_bytes <= hardware.free_bytes
        dense_seconds = cost.eigh_seconds(hardware, n, count) if dense_fits else math.inf
        if solver != "auto" or search.seconds < dense_seconds:
            vectors = basis_capacity(n, count, search.block) + RESULT_COPIES * (count + EXTRA)
            state = 8 * n * (width + vectors)
            require_memory(state, hardware, "KernelPCA", "Lower n_components, or set n_landmarks.")
            patience = max(dense_seconds / search.step_seconds, LEAST_PATIENCE)
            return KernelRoute(state, (hardware.free_bytes - state) // 2, search.block, patience)
    remedy = "Set a small n_components with eigen_solver='auto', or set n_landmarks."
    require_memory(dense_bytes, hardware, "KernelPCA's full eigendecomposition", remedy)
    cost.require_eigh(hardware, n, "KernelPCA", remedy)
    return KernelRoute(dense_bytes, min(8 * n * n, hardware.free_bytes - dense_bytes))
