"""Work on many small matrices at once."""

from gpupca.backends.base import Backend
from gpupca.backends.batched.arrays import Batches
from gpupca.backends.batched.cpu import CpuBatches
from gpupca.backends.cpu import CpuBackend


def batches_on(backend: Backend, shape: tuple[int, int, int]) -> Batches:
    """The operations for a batch of this shape."""
    if isinstance(backend, CpuBackend):
        return CpuBatches(backend, shape)
    from gpupca.backends.batched.cuda import CudaBatches

    return CudaBatches(backend, shape)
