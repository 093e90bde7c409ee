"""The CUDA backend. CuPy is imported when a backend is built, never by importing this package."""

from gpupca.backends.cuda.backend import CudaBackend
from gpupca.backends.cuda.errors import CudaUnavailableError, NoDeviceError

__all__ = ["CudaBackend", "CudaUnavailableError", "NoDeviceError"]
