"""A report of the versions and hardware in use, for bug reports and for checking a set-up."""

import os
import platform
from importlib.metadata import PackageNotFoundError, version

from threadpoolctl import threadpool_info

from gpupca.backends.base import Hardware
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.cuda import CudaBackend, CudaUnavailableError

PACKAGES = ("gpupca", "numpy", "scipy", "scikit-learn", "numba")


def show_config() -> None:
    """Print versions, and each backend's hardware or the reason that it cannot be used."""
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
