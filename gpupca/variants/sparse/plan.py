"""Whether the columns' scatter is worth forming, where it is multiplied, and what that costs."""

from gpupca.backends.base import Backend, Hardware
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import require_memory
from gpupca.backends.work import Work
from gpupca.linalg.centring import measure_columns
from gpupca.linalg.cost import krylov_bytes, matrix_product
from gpupca.linalg.krylov import EXTRA
from gpupca.linalg.plan import Plan
from gpupca.linalg.scatter_operator import ScatterOperator
from gpupca.sources.base import Source

# The k x d float64 arrays alive at once in the descents, and the d x d ones in forming the scatter.
DESCENT_COPIES = 60
SCATTER_COPIES = 4
USUAL_PRODUCTS = 200
# A product's trip to the backend and back, as a proportion of the latency of a Krylov step.
ROUND_TRIP = 0.25


def sparse_seconds(source: Source, hardware: Hardware, count: int) -> float:
    """Without the sweeps between the products, which run on the host in any case."""
    d = source.shape[1]
    if not _forms_scatter(source, hardware):
        products = USUAL_PRODUCTS
        work = Work(4 * products * count, float64=True, passes=products, steps=products)
        return work(source, hardware)
    filled = d if source.stored is None else source.stored / source.shape[0]
    product = min(_product_seconds(one, d, count) for one in (hardware, CpuBackend().hardware()))
    return Work(filled / 2, float64=True, passes=2)(source, hardware) + USUAL_PRODUCTS * product


def open_scatter(backend: Backend, source: Source, count: int) -> ScatterOperator:
    d, hardware, host = source.shape[1], backend.hardware(), CpuBackend()
    size = 8 * count * (DESCENT_COPIES * d + 4 * count)
    require_memory(size, host.hardware(), "SparsePCA", "Lower n_components.")
    formed = _forms_scatter(source, hardware)
    if not formed:
        require_memory(
            _search_bytes(source.shape, count), hardware, "SparsePCA", "Lower n_components."
        )
    scatter = ScatterOperator(backend, measure_columns(backend, backend.keep(source)), formed)
    if formed and _product_seconds(host.hardware(), d, count) < _product_seconds(
        hardware, d, count
    ):
        scatter.backend, scatter.matrix = host, backend.to_host(scatter.matrix)
    return scatter


def sparse_plan(backend: Backend, scatter: ScatterOperator, count: int, solver: str) -> Plan:
    d, formed = scatter.size, scatter.matrix is not None
    held = 8 * d * d if formed else _search_bytes(scatter.data.shape, count)
    reason = (
        "the columns' scatter is formed once"
        if formed
        else "the columns' scatter is too large to be worth forming, so each step is a pass"
    )
    size = 8 * count * DESCENT_COPIES * d + held
    return Plan(backend.name, solver, "float64", 1 + scatter.passes, size, reason)


def _forms_scatter(source: Source, hardware: Hardware) -> bool:
    n, d = source.shape
    # A product costs d² with the scatter, and twice the stored values plus a pass without.
    pass_cost = 4 * n * d if source.stored is None else 40 * source.stored
    pass_cost += int(hardware.pass_latency * hardware.read_rate / 8)
    return d * d <= max(pass_cost, 1 << 18) and SCATTER_COPIES * 8 * d * d <= hardware.free_bytes


def _product_seconds(hardware: Hardware, order: int, count: int) -> float:
    product = matrix_product(hardware, order)
    return product.fixed + 2 * count * product.per_vector + ROUND_TRIP * hardware.step_latency


def _search_bytes(shape: tuple[int, int], count: int) -> int:
    count = min(count, shape[0])
    return krylov_bytes(shape[1], count, count + EXTRA)
