"""Checking a set-up, and preparing one."""

import os
import platform
from importlib.metadata import PackageNotFoundError, version

from threadpoolctl import threadpool_info

from gpupca.backends.base import Hardware
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cpu.blas_threads import allowed_threads
from gpupca.backends.cpu.compiled.precompile import cache_folder, compile_all
from gpupca.backends.cuda import CudaBackend, CudaUnavailableError

PACKAGES = ("gpupca", "numpy", "scipy", "scikit-learn", "numba")


def precompile() -> None:
    """Compile the CPU kernels now, so that no later fit waits for them.

    This fills the kernel cache for float32 and float64 data, dense and sparse, in every layout.
    It takes about a minute the first time, in up to four processes, and is meant for a Dockerfile.
    Without it, each kernel compiles when it is first needed.

    The cache is the folder ``$GPUPCA_CACHE_DIR``, or else ``gpupca`` in ``$XDG_CACHE_HOME`` or
    ``~/.cache``. It serves processors of the kind that filled it.

    Raises
    ------
    OSError
        If the cache's folder cannot be written.

    See Also
    --------
    show_config : Print the cache's folder, among other facts.

    Examples
    --------
    >>> import gpupca
    >>> gpupca.precompile()  # doctest: +SKIP
    """
    compile_all()


def show_config() -> None:
    """Print versions, and each backend's hardware or the reason that it cannot be used.

    Put its output in a bug report.

    See Also
    --------
    precompile : Fill the cache of CPU kernels.

    Examples
    --------
    >>> import gpupca
    >>> gpupca.show_config()
    Software
    ...
    CPU backend
    ...
    CUDA backend
    ...
    """
    sections = {"Software": _software(), "CPU backend": _cpu(), "CUDA backend": _cuda()}
    for title, facts in sections.items():
        print(title)
        for name, fact in facts.items():
            print(f"  {name:<16}{fact}")


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


def _software() -> dict[str, str]:
    return {
        **{name: _version(name) for name in PACKAGES},
        "python": platform.python_version(),
        "system": platform.platform(),
        "GPUPCA_BACKEND": os.environ.get("GPUPCA_BACKEND", "not set"),
    }


def _capacity(hardware: Hardware) -> dict[str, str]:
    return {
        "free memory": f"{hardware.free_bytes / 1e9:.1f} GB",
        "arithmetic": ", ".join(hardware.rates),
    }


def _cpu() -> dict[str, str]:
    capacity = _capacity(CpuBackend().hardware())
    libraries = [
        f"{library['internal_api']} {library['version']} ({library['num_threads']} threads)"
        for library in threadpool_info()
        if library["user_api"] == "blas"
    ]
    return {
        "processor": f"{platform.machine()}, {os.cpu_count()} logical cores",
        "threads": str(allowed_threads()),
        "kernel cache": cache_folder(),
        "BLAS": ", ".join(libraries) or "not known to threadpoolctl",
        **capacity,
    }


def _cuda() -> dict[str, str]:
    try:
        backend = CudaBackend()
        hardware = backend.hardware()
    except (CudaUnavailableError, MemoryError) as error:
        return {"unavailable": str(error)}
    device, runtime = backend.device, backend.xp.cuda.runtime
    driver = runtime.driverGetVersion()
    passed = "float16" in hardware.rates
    return {
        "cupy": backend.xp.__version__,
        "driver": f"CUDA {driver // 1000}.{driver % 1000 // 10}",
        "device": f"{device.number} of {runtime.getDeviceCount()}: {device.name()}",
        "capability": f"{device.capability / 10:.1f}",
        "tensor cores": "passed the self-check" if passed else "too old, or failed the self-check",
        **_capacity(hardware),
    }
