import pytest
from threadpoolctl import threadpool_limits

from gpupca.backends.cpu import CpuBackend, backend, choices, machine, walk
from gpupca.backends.cpu.compiled import panel, pieces


@pytest.fixture(autouse=True, scope="module")
def _one_blas_thread():
    """The references are small, and BLAS's threads would spin against those of the passes."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(params=["numpy", "blas", "kernels", "shared panels"])
def cpu(request, monkeypatch):
    """A three-thread backend that sends small inputs down each of the paths of large ones."""
    monkeypatch.setattr(backend, "THREAD_CELLS", 1)
    if request.param != "numpy":
        monkeypatch.setattr(machine, "COMPILED_CELLS", 0)
        monkeypatch.setattr(machine, "IS_X86", request.param != "blas")
        monkeypatch.setattr(pieces, "CONVERSION_CELLS", 1)
        monkeypatch.setattr(walk, "TURN_WORK", 1 << 22)
        monkeypatch.setattr(panel, "CHAIN", 2)
    if request.param == "shared panels":
        monkeypatch.setattr(choices, "HELD_BYTES", 0)
        monkeypatch.setattr(panel, "PRIVATE_ORDER", 0)
        monkeypatch.setattr(panel, "SUPERBLOCK_BYTES", 1 << 17)
    return CpuBackend(threads=3)
