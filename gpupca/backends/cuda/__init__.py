"""The CUDA backend. CuPy is imported when a backend is built, never by importing this package."""

from gpupca.backends.cuda.backend import CudaBackend
from gpupca.backends.cuda.card import CudaUnavailableError

__all__ = ["CudaBackend", "CudaUnavailableError"]
