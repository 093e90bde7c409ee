"""Loading CuPy, and errors that say why a GPU cannot be used and what to do about it."""

import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

# Of the runtime and the driver alike.
OUT_OF_MEMORY, STUB_DRIVER, OLD_DRIVER, DEVICE_BUSY, NO_DEVICE = 2, 34, 35, 46, 100
# cuBLAS says NOT_INITIALIZED or ALLOC_FAILED where it has no memory to start in.
CUBLAS_OUT_OF_MEMORY = (1, 3)


class CudaUnavailableError(RuntimeError):
    """CuPy, its libraries, the driver or a device is missing, or cannot be used just now."""


class NoDeviceError(CudaUnavailableError):
    """There is no CuPy, no driver or no visible device, so nobody expects a GPU to be used."""


def _torch_cuda_version() -> str | None:
    """`torch.version.cuda`, without the seconds that importing torch takes."""
    if "torch" in sys.modules:
        return getattr(getattr(sys.modules["torch"], "version", None), "cuda", None)
    spec = find_spec("torch")
    file = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    return runpy.run_path(str(file)).get("cuda") if file and file.exists() else None


def install_advice() -> str:
    """torch pins the CUDA libraries that CuPy loads too, so where it is installed it decides."""
    version = _torch_cuda_version()
    if version is None:
        return (
            'In the checkout, run pip install ".[cuda12]" or ".[cuda13]", to match the CUDA '
            "version that nvidia-smi prints."
        )
    major = int(version.partition(".")[0])
    if major < 12:
        return f"CuPy needs CUDA 12 or later and your torch has {version}: upgrade torch first."
    return f'In the checkout, run pip install ".[cuda{major}]", to match torch\'s CUDA {version}.'


def load_cupy() -> Any:
    try:
        cupy = import_module("cupy")
    except Exception as error:  # a CuPy built for another CUDA fails in several ways
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        state = "is not installed" if absent else f"does not load ({error})"
        kind = NoDeviceError if absent else CudaUnavailableError
        raise kind(f"CUDA needs CuPy, which {state}. {install_advice()}") from error
    if cupy.cuda.runtime.is_hip:
        raise CudaUnavailableError(
            'This CuPy is built for ROCm, and only NVIDIA GPUs are supported. Use backend="cpu".'
        )
    return cupy


def count_devices(cupy: Any) -> int:
    runtime = cupy.cuda.runtime
    try:
        return runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status in (STUB_DRIVER, OLD_DRIVER):
            missing = error.status == STUB_DRIVER or not runtime.driverGetVersion()
            raise (NoDeviceError if missing else CudaUnavailableError)(
                f"The NVIDIA driver is {'missing' if missing else 'too old for this CuPy'}. "
                "Install a current one, so that nvidia-smi runs."
            ) from error
        raise (NoDeviceError if error.status == NO_DEVICE else CudaUnavailableError)(
            f"No CUDA device can be used ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "and that this process was not forked from one that had used CUDA."
        ) from error


def load_libraries(cupy: Any) -> None:
    """CuPy imports without them, and loads each when it is first named."""
    try:
        _ = cupy.cuda.cublas, cupy.cuda.cusolver, cupy.cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise CudaUnavailableError(
            f"CuPy cannot load the CUDA libraries cuBLAS, cuSOLVER and NVRTC. {install_advice()}"
        ) from error


@contextmanager
def explained(cupy: Any, number: int) -> Iterator[None]:
    """A full device raises MemoryError, and one that another process holds is unavailable."""
    cuda = cupy.cuda
    of_cuda = cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError
    try:
        yield
    except (*of_cuda, cuda.cublas.CUBLASError, cuda.memory.OutOfMemoryError) as error:
        if isinstance(error, of_cuda) and error.status == DEVICE_BUSY:
            raise CudaUnavailableError(
                f"CUDA device {number} is busy: another process holds it in exclusive mode. "
                'Wait for it, choose another with CUDA_VISIBLE_DEVICES, or use backend="cpu".'
            ) from error
        full = (OUT_OF_MEMORY,) if isinstance(error, of_cuda) else CUBLAS_OUT_OF_MEMORY
        if not isinstance(error, MemoryError) and error.status not in full:
            raise
        raise MemoryError(
            f"CUDA device {number} is full ({error}). Free some of its memory, such as torch's "
            'cache with torch.cuda.empty_cache(), or use backend="cpu".'
        ) from error
