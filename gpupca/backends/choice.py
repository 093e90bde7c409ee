"""Turns an estimator's `backend` setting into a backend, and a GPU's failure into a CPU's work."""

import os
import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from typing import TypeVar

from gpupca.backends.base import Backend
from gpupca.backends.cluster import ClusterBackend
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.work import Cost
from gpupca.sources.base import Source

Result = TypeVar("Result")

BACKENDS = ("auto", "cpu", "cuda")
# Host work this short gains nothing from a GPU, whose launches and small transfers add up.
SHORTEST_UPLOADED_SECONDS = 0.05
# Importing CuPy, making a context and loading cuBLAS and the kernels.
CUDA_START_SECONDS = 1.5

_failures: ContextVar[list[str]] = ContextVar("gpupca_failures")


class one_call:
    """Inside `with`, a GPU that has failed is not tried again. `note` gets the reason once."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self.note, self.failures = note, _failures.get([])

    def __enter__(self) -> None:
        self.token = _failures.set(self.failures)

    def __exit__(self, error: object, *_: object) -> None:
        _failures.reset(self.token)
        if self.failures and error is None:
            self.note(self.failures[0])


def resolve(setting: str) -> str:
    """The setting, with GPUPCA_BACKEND saying what "auto" means."""
    name = "backend"
    if setting == "auto":
        name, setting = "GPUPCA_BACKEND", os.environ.get("GPUPCA_BACKEND") or "auto"
    if setting not in BACKENDS:
        raise ValueError(f"{name} must be one of {BACKENDS}, not {setting!r}.")
    return setting


def run(
    setting: str,
    source: Source,
    cost: Cost,
    task: Callable[[Backend], Result],
    device: int | None = None,
) -> Result:
    """`task` of the active backend that suits. It may be called twice, so it consumes nothing.

    Device data stays on its device. Under "auto", host data goes to a GPU only where that should
    be quicker, and comes back to the CPU if anything goes wrong there. `device` is the GPU to
    use for host data whatever the cost, because it holds the task's state.
    """
    setting = resolve(setting)
    backend = _required(setting, source, device)
    failures, reason = _failures.get([]), None
    if backend is None and not failures:
        try:
            cuda = _quicker_gpu(source, cost) if device is None else _cuda(device)
            if cuda is not None:
                with cuda.activate():
                    return task(cuda)
        except Warning:  # one that the user has made an error
            raise
        except Exception as error:
            reason = f"the GPU failed with {type(error).__name__}: {error}"
    # Outside the handler, whose traceback holds the device's arrays.
    backend = backend or CpuBackend()
    with backend.activate():
        result = task(backend)
    # Only now is the GPU known to be at fault, and not the input.
    if reason is not None:
        failures.append(reason)
        warnings.warn(
            f"gpupca finished on the CPU because {reason} (backend='cpu' skips the attempt).",
            RuntimeWarning,
            stacklevel=2,
        )
    return result


def _required(setting: str, source: Source, device: int | None) -> Backend | None:
    """The backend that the setting or the data's place demands, if either does."""
    if source.distributed:
        return ClusterBackend(setting)
    if source.device is not None and setting == "cpu":
        raise ValueError(
            "The data is on a GPU but the backend is 'cpu'. Use backend='auto', or move the "
            "data to the host with .get() or .cpu()."
        )
    if source.device is not None or setting == "cuda":
        return _cuda(device if source.device is None else source.device)
    return CpuBackend() if setting == "cpu" else None


def _quicker_gpu(source: Source, cost: Cost) -> Backend | None:
    started = sys.modules.get("cupy") is not None
    if not (started or _has_cupy()):
        return None
    cpu_seconds = cost(source, CpuBackend().hardware()) - (0 if started else CUDA_START_SECONDS)
    if cpu_seconds < SHORTEST_UPLOADED_SECONDS:
        return None
    from gpupca.backends.cuda import NoDeviceError

    try:
        cuda = _cuda(None)
    except NoDeviceError:
        return None
    with cuda.activate():
        return cuda if cost(source, cuda.hardware()) < cpu_seconds else None


@cache
def _has_cupy() -> bool:
    return find_spec("cupy") is not None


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
