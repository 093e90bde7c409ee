"""The time and the memory that principal component pursuit should take."""

import math

from gpupca.backends.base import Backend, Hardware
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import require_memory
from gpupca.backends.work import Work
from gpupca.sources.base import Source, working_dtype

USUAL_STEPS, USUAL_WIDTH = 40, 24
CELL_BYTES = 160  # what the elementwise work of a step moves for each cell
# A step's QR and SVD keep a GPU waiting as long as this many Krylov steps do.
STEP_LATENCIES = 3


def pursuit_seconds(source: Source, hardware: Hardware) -> float:
    n, d = source.shape
    if _state_bytes(n, d) > hardware.free_bytes:
        return math.inf
    products = USUAL_STEPS * 3 * d * min(n, d, USUAL_WIDTH)
    work = Work(per_row=products, float64=True, steps=USUAL_STEPS * STEP_LATENCIES)
    moved = USUAL_STEPS * CELL_BYTES * n * d / hardware.read_rate
    return work(source, hardware) + moved + _result_bytes(source) / hardware.upload_rate


def require_room(backend: Backend, source: Source) -> int:
    """Refuse a fit that cannot be held. Returns the bytes that it needs."""
    state, results = _state_bytes(*source.shape), _result_bytes(source)
    results += source.distributed * results // 2  # the rows come to the client
    remedy = "Fit a sample of the rows, and transform the rest."
    shares_memory = backend.hardware().upload_rate == math.inf
    on_host = results + state * shares_memory
    require_memory(on_host, CpuBackend().hardware(), "RobustPCA", remedy)
    require_memory(state, backend.hardware(), "RobustPCA", remedy)
    return state + results


def _state_bytes(n: int, d: int) -> int:
    """One float64 matrix and its factors."""
    rank = min(n, d, 32 + min(n, d) // 8)  # a generous guess
    return 8 * n * d + 64 * (n + d) * rank


def _result_bytes(source: Source) -> int:
    return 2 * working_dtype(source.dtype).itemsize * math.prod(source.shape)
