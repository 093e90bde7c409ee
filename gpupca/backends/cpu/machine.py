"""What the planner knows of the host."""

import platform
import time
from functools import lru_cache

from gpupca.backends.base import Hardware
from gpupca.backends.cpu.free_memory import free_bytes

# Every x86-64 processor has 16-bit dot products. Elsewhere BLAS does all the products.
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
# Smaller inputs never load or compile a kernel, which takes longer than their whole fit.
COMPILED_CELLS = 1 << 21
# Multiply-adds a second on one AVX2 core.
INTEGER_RATES = dict.fromkeys(("int16", "conditioned int16", "grid", "int8"), 7e10)
CORE_RATES = {"float64": 2e10, "float32": 4e10, "sparse": 1e9} | (INTEGER_RATES if IS_X86 else {})


def describe(threads: int) -> Hardware:
    """Reading the free memory takes as long as a small fit, so a reading serves for 50 ms."""
    return _describe(threads, int(20 * time.monotonic()))


@lru_cache(maxsize=4)
def _describe(threads: int, tick: int) -> Hardware:
    return Hardware(
        backend="cpu",
        free_bytes=free_bytes(),
        buffer_bytes=256 << 20,
        rates={name: rate * threads for name, rate in CORE_RATES.items()},
        read_rate=1e10 * threads**0.7,
        upload_rate=float("inf"),
        eigh_rate=5e9 * threads**0.5,
        eigh_latency=1e-5,
        step_latency=3e-4,
        step_reads=0.8,  # one read, partly hidden behind the products
        partial_eigh=0.4,
        compiled_cells=COMPILED_CELLS,
    )
