from contextlib import nullcontext

import pytest

from gpupca.backends.cuda import CudaBackend
from gpupca.backends.cuda.self_check import (
    fuses_scatter,
    fuses_scores,
    multiplies_bytes,
    tensor_core_truncation,
)
from tests import emulation
from tests.conftest import HAS_GPU


@pytest.fixture
def cuda():
    """An active backend, on the GPU if there is one."""
    with nullcontext() if HAS_GPU else emulation.install():
        backend = CudaBackend()
        with backend.activate():
            yield backend


@pytest.fixture
def emulated():
    """An active backend on the stand-in, for tests that look inside the device or break it."""
    with emulation.install():
        backend = CudaBackend()
        with backend.activate():
            yield backend


@pytest.fixture
def unchecked(emulated):
    """An emulated backend whose self-check is yet to run."""
    checks = fuses_scores, fuses_scatter, tensor_core_truncation, multiplies_bytes
    for check in checks:
        check.cache_clear()
    yield emulated
    for check in checks:
        check.cache_clear()


@pytest.fixture
def small_blocks(monkeypatch):
    """Small inputs then take many blocks, and host arrays go by the threaded upload."""
    monkeypatch.setattr("gpupca.backends.cuda.device.BUFFER_BYTES", 1 << 18)
    monkeypatch.setattr("gpupca.backends.cuda.transfer.PIECE_BYTES", 1 << 12)
