"""The CPU backend."""

from gpupca.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
