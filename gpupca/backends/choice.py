"""Turns an estimator's `backend` setting into a backend."""

import os
from functools import cache

from gpupca.backends.base import Backend, Hardware
from gpupca.backends.cpu import CpuBackend
from gpupca.sources.base import Source, working_dtype

# Host work this short is not worth starting CUDA for.
SHORTEST_UPLOADED_SECONDS = 0.05
BACKENDS = ("auto", "cpu", "cuda")
# No processor takes SHORTEST_UPLOADED_SECONDS over less than this.
SMALL_WORK = 1e8


def resolve(setting: str) -> str:
    """The setting, with GPUPCA_BACKEND saying what "auto" means."""
    name = "backend"
    if setting == "auto":
        name, setting = "GPUPCA_BACKEND", os.environ.get("GPUPCA_BACKEND") or "auto"
    if setting not in BACKENDS:
        raise ValueError(f"{name} must be one of {BACKENDS}, not {setting!r}.")
    return setting


def data_bytes(source: Source) -> int:
    n, d = source.shape
    if source.stored is None:
        return n * d * source.dtype.itemsize
    return source.stored * (source.dtype.itemsize + 4)


def choose_backend(setting: str, source: Source, multiply_adds: float) -> Backend:
    """Device data stays on its device. Host data goes to a GPU only where that is quicker."""
    setting = resolve(setting)
    if source.device is not None and setting == "cpu":
        raise ValueError(
            "The data is on a GPU but the backend is 'cpu'. Use backend='auto', or move the "
            "data to the host with .get() or .cpu()."
        )
    if source.device is not None or setting == "cuda":
        return _cuda(source.device)
    cpu = CpuBackend()
    if setting == "cpu" or multiply_adds < SMALL_WORK:
        return cpu
    work = multiply_adds, data_bytes(source), working_dtype(source.dtype).name
    cpu_seconds = rough_seconds(cpu.hardware(), *work)
    if cpu_seconds < SHORTEST_UPLOADED_SECONDS or not cuda_works(os.getpid()):
        return cpu
    cuda = _cuda(None)
    with cuda.activate():
        return cuda if rough_seconds(cuda.hardware(), *work) < cpu_seconds else cpu


@cache
def cuda_works(process: int) -> bool:
    """Asked again in each process, because a CUDA context does not survive a fork."""
    from gpupca.backends.cuda import CudaUnavailableError

    try:
        _cuda(None)
    except CudaUnavailableError:
        return False
    return True


def _cuda(device: int | None) -> Backend:
    from gpupca.backends.cuda import CudaBackend

    return CudaBackend(device)


def rough_seconds(hardware: Hardware, multiply_adds: float, data_bytes: int, dtype: str) -> float:
    """For host data, enough to tell which processor is quicker."""
    rate = min(hardware.read_rate, hardware.upload_rate)
    return multiply_adds / hardware.rates[dtype] + data_bytes / rate
