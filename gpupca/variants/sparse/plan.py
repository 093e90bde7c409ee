"""Runs a sparse PCA: measures the columns, and decides whether their scatter is worth forming."""

from gpupca.backends.base import Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import require_memory
from gpupca.linalg.centring import measure_columns
from gpupca.linalg.krylov import EXTRA, basis_capacity
from gpupca.linalg.plan import Plan
from gpupca.linalg.scatter_operator import ScatterOperator
from gpupca.sources.base import Source

# The k x d float64 arrays alive at once in a descent, and the d x d ones in forming the scatter.
DESCENT_COPIES = 24
SCATTER_COPIES = 4


def open_scatter(backend: Backend, source: Source, count: int) -> ScatterOperator:
    """Call it inside `backend.activate()`."""
    (n, d), hardware = source.shape, backend.hardware()
    size = 8 * count * (DESCENT_COPIES * d + 4 * count)
    require_memory(size, CpuBackend().hardware(), "SparsePCA", "Lower n_components.")
    # A product costs d² with the scatter, and twice the stored values plus a pass without.
    pass_cost = 4 * n * d if source.stored is None else 40 * source.stored
    formed = d * d <= max(pass_cost, 1 << 18) and SCATTER_COPIES * 8 * d * d <= hardware.free_bytes
    if not formed:
        require_memory(_basis_bytes(n, d, count), hardware, "SparsePCA", "Lower n_components.")
    return ScatterOperator(backend, measure_columns(backend, backend.keep(source)), formed)


def sparse_plan(scatter: ScatterOperator, count: int, solver: str) -> Plan:
    (n, d), formed = scatter.data.shape, scatter.matrix is not None
    size = 8 * count * DESCENT_COPIES * d + (8 * d * d if formed else _basis_bytes(n, d, count))
    reason = (
        "the columns' scatter is formed once"
        if formed
        else "the columns' scatter is too large to be worth forming, so each step is a pass"
    )
    return Plan(scatter.backend.name, solver, "float64", 1 + scatter.passes, size, reason)


def _basis_bytes(n: int, d: int, count: int) -> int:
    count = min(count, n)
    return 8 * d * basis_capacity(d, count, count + EXTRA)
