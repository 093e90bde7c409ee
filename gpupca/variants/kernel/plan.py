"""Chooses how an exact kernel PCA finds its eigenpairs, and how much of the kernel it holds."""

import math
from dataclasses import dataclass

from gpupca.backends.base import FLOAT64, Hardware
from gpupca.backends.memory import require_memory
from gpupca.linalg.eigen import eigen_seconds, krylov_block
from gpupca.linalg.krylov import EXTRA, basis_capacity, expected_steps
from gpupca.linalg.promise import Promise

# The time of one kernel entry beside its dot product, in multiply-adds.
ENTRY_COST = 100
# The n x n float64 arrays alive at once in a full eigendecomposition, and the n x k ones after it.
DENSE_COPIES = 5
RESULT_COPIES = 5


@dataclass(frozen=True)
class KernelRoute:
    state_bytes: int
    room: int  # the bytes of tiles that may be held besides
    block: int = 0  # Krylov vectors a pass; 0 for a full eigendecomposition
    patience: float = math.inf  # the Krylov steps worth a full one, if that fits

    @property
    def krylov(self) -> bool:
        return self.block > 0


def kernel_route(
    hardware: Hardware, n: int, width: int, count: int | None, solver: str
) -> KernelRoute:
    """For `n` rows of `width` stored numbers. Raises MemoryError if nothing fits."""
    promise, rate = Promise.of(FLOAT64), hardware.rates["float64"]
    dense_bytes = 8 * n * (width + DENSE_COPIES * n)
    if count is not None and solver != "dense":
        per_vector = n * (n + 12 * count) / rate
        fixed = 4 * n * n / hardware.read_rate + hardware.step_latency
        if 4 * n * n > hardware.free_bytes // 2:
            fixed += (ENTRY_COST + width) * n * n / 2 / rate
        block = krylov_block(count, per_vector, fixed, least=8)
        if block < count <= 1.5 * block:
            block = 4 * math.ceil(count / 4)  # covering the count saves a fifth of the steps
        step, steps = block * per_vector + fixed, expected_steps(count, block, promise)
        ritz = 2 * eigen_seconds(hardware, min(n, int(steps * block)), None, promise)
        dense_seconds = eigen_seconds(hardware, n, None, promise)
        dense_seconds *= hardware.partial_eigh if 8 * count <= n else 1
        dense_fits = dense_bytes <= hardware.free_bytes
        if solver != "auto" or not dense_fits or steps * step + ritz < dense_seconds:
            vectors = basis_capacity(n, count, block) + RESULT_COPIES * (count + EXTRA)
            state = 8 * n * (width + vectors)
            require_memory(state, hardware, "KernelPCA", "Lower n_components, or set n_landmarks.")
            patience = max(dense_seconds / step, 20) if dense_fits else math.inf
            return KernelRoute(state, (hardware.free_bytes - state) // 2, block, patience)
    remedy = "Set a small n_components with eigen_solver='auto', or set n_landmarks."
    require_memory(dense_bytes, hardware, "KernelPCA's full eigendecomposition", remedy)
    return KernelRoute(dense_bytes, min(8 * n * n, hardware.free_bytes - dense_bytes))
