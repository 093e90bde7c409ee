"""The routes to a PCA, and what each should cost."""

import math
from dataclasses import dataclass

from gpupca.backends.base import FLOAT32, Hardware
from gpupca.backends.memory import require_memory
from gpupca.linalg import cost
from gpupca.linalg.krylov import basis_capacity
from gpupca.linalg.promise import Promise
from gpupca.linalg.rounding import NARROW_ORDER
from gpupca.pca.iterative import FIRST_COUNT
from gpupca.pca.selection import Selection
from gpupca.sources.base import Source

SOLVERS = ("auto", "covariance_eigh", "full", "randomized", "arpack")
# Under this many multiply-adds, float64 takes no noticeable time and never needs a second pass.
NEGLIGIBLE_WORK = 8e6
# Krylov's passes cost more than the whole scatter of a side shorter than this.
SHORT = 200
# Dither averages out over the long side, so 16-bit products need it to be long.
SHORTEST_DITHERED = 4096
SVD_SLOWDOWN = 3  # beside an eigendecomposition of the same order


@dataclass(frozen=True)
class Workload:
    rows: int
    columns: int
    selection: Selection
    promise: Promise
    data_bytes: int
    stored: int | None = None  # if sparse
    on_host: bool = True

    @staticmethod
    def of(source: Source, selection: Selection) -> "Workload":
        (n, d), size, stored = source.shape, source.dtype.itemsize, source.stored
        held = n * d * size if stored is None else stored * (size + 4)
        promise = Promise.of(source.dtype)
        return Workload(n, d, selection, promise, held, stored, source.device is None)

    @property
    def short(self) -> int:
        return min(self.rows, self.columns)

    @property
    def cells(self) -> int:
        return self.rows * self.columns

    @property
    def count(self) -> int | None:
        return max(1, self.selection) if isinstance(self.selection, int) else None


@dataclass(frozen=True)
class Route:
    """One way to do a workload, and what it should cost."""

    solver: str
    arithmetic: str
    seconds: float
    state_bytes: int
    order: int  # of its largest eigendecomposition
    block: int = 0  # Krylov vectors a pass
    pass_seconds: float = 0.0


def routes(work: Workload, hardware: Hardware, solver: str = "auto") -> list[Route]:
    """The routes that the hardware has room for, best first. Raises MemoryError if none."""
    options = _options(work, hardware, solver)
    fitting = [route for route in options if _fits(route, hardware)]
    if not fitting:
        what = f"PCA of {work.rows:,} x {work.columns:,} with n_components={work.selection!r}"
        remedy = "Ask for fewer components, as a count"
        remedy += "." if solver == "auto" else ", with svd_solver='auto'."
        least = min(options, key=lambda route: route.state_bytes)
        require_memory(least.state_bytes, hardware, what, remedy)
        cost.require_eigh(hardware, least.order, what, remedy)
    return fitting


def pca_seconds(work: Workload, hardware: Hardware, solver: str = "auto") -> float:
    """What the best route should take, uploads included. Infinite if there is none."""
    options = _options(work, hardware, solver)
    seconds = next((route.seconds for route in options if _fits(route, hardware)), math.inf)
    return seconds + work.on_host * work.data_bytes / hardware.upload_rate


def fit_multiply_adds(rows: int, columns: int, selection: Selection) -> float:
    """Roughly the work of the best route, before a backend is chosen."""
    short = min(rows, columns)
    if isinstance(selection, int):
        return rows * columns * min(short / 2, 6 * selection + 200)
    return rows * columns * short / 2 + 10 * short**3


def krylov_count_limit(work: Workload, hardware: Hardware) -> int:
    """The most components that a Krylov search of open count has room for."""
    count = FIRST_COUNT
    while count < work.short and _fits(_krylov(work, hardware, 2 * count), hardware):
        count *= 2
    return count


def _options(work: Workload, hardware: Hardware, solver: str) -> list[Route]:
    if solver == "full":
        return [_svd(work, hardware)]
    needs_all = work.selection in (None, "mle")
    count = work.count or (work.short if needs_all else min(work.short, FIRST_COUNT))
    if solver in ("randomized", "arpack"):
        return [_krylov(work, hardware, count)]
    scatter = _scatter(work, hardware)
    if solver == "covariance_eigh" or needs_all or work.short < SHORT:
        return [scatter]
    krylov = _krylov(work, hardware, count)
    # An open count may turn out to be anything, so Krylov is then a last resort.
    first = work.count is not None and krylov.seconds < scatter.seconds
    return [krylov, scatter] if first else [scatter, krylov]


def _fits(route: Route, hardware: Hardware) -> bool:
    return route.state_bytes <= hardware.free_bytes and route.order <= hardware.largest_eigh


def _read_seconds(work: Workload, hardware: Hardware) -> float:
    return cost.read_seconds(hardware, work.data_bytes, work.on_host)


def _other_passes(work: Workload, hardware: Hardware, count: int) -> float:
    """Measuring the columns first and, for wide data, finding the axes from the scores last."""
    read = _read_seconds(work, hardware)
    seconds = read + cost.exchange_seconds(hardware, 16 * work.columns)
    if work.rows < work.columns:
        product = cost.normal_product(hardware, (work.rows, work.columns), work.stored, read)
        seconds += read + hardware.pass_latency + count * product.per_vector / 2
    return seconds


def _result_bytes(work: Workload, count: int) -> int:
    # The axes, their orthonormalised copy, and the copy that becomes the components.
    return 3 * 8 * work.columns * count


def _scatter(work: Workload, hardware: Hardware) -> Route:
    order, wide = work.short, work.rows < work.columns
    eigen = cost.eigen_seconds(hardware, order, work.count, work.promise)
    costs = _scatter_costs(work, hardware, eigen)
    arithmetic = min(costs, key=costs.__getitem__)
    seconds = costs[arithmetic] + _read_seconds(work, hardware) + eigen
    seconds += cost.exchange_seconds(hardware, 8 * order**2)
    if wide:
        seconds += _other_passes(work, hardware, work.count or order)
    state = cost.eigh_bytes(order) + _result_bytes(work, work.count or (order if wide else 0))
    # Even a few components need all the pairs, should they have to be refined.
    return Route("gram" if wide else "covariance", arithmetic, seconds, state, order)


def _scatter_costs(work: Workload, hardware: Hardware, eigen: float) -> dict[str, float]:
    """The seconds of the products, in each arithmetic that is likely to hold."""
    rates, order, long = hardware.rates, work.short, max(work.rows, work.columns)
    products, compiled = work.cells * order / 2, work.cells >= hardware.compiled_cells
    costs = {"float64": products / rates["float64"]}
    # Centred wide data has a null direction, which only float64 can show to be null.
    reaches_null = work.rows <= work.columns and (
        work.selection in (None, "mle", "parallel") or work.count == work.rows
    )
    worthwhile = products > NEGLIGIBLE_WORK and order > NARROW_ORDER
    if work.promise.dtype == FLOAT32 and worthwhile and not reaches_null:
        names = ["int16", "float16"] if compiled and long >= SHORTEST_DITHERED else []
        # The smaller half of a spectrum is left in doubt by float32, whose errors may all agree,
        # and about every other time by dither. Then the eigenvectors are found twice, too.
        deep = not isinstance(work.selection, float) and 2 * (work.count or order) > order
        risk = (costs["float64"] + eigen) / 2 if deep else 0
        costs |= {name: products / rates[name] + risk for name in names if name in rates}
        if not deep:
            costs["float32"] = products / rates["float32"] + eigen / 5
    if work.stored is not None:
        # A dense product first has to fill in every cell.
        filling = 8 * work.cells / hardware.read_rate
        costs = {name: seconds + filling for name, seconds in costs.items()}
        if "sparse" in rates and compiled:
            costs["sparse"] = work.stored**2 / long / 2 / rates["sparse"]
    return costs


def _svd(work: Workload, hardware: Hardware) -> Route:
    state = 10 * 8 * work.short**2 + _result_bytes(work, work.count or work.short)
    seconds = 2 * work.cells * work.short / hardware.rates["float64"]
    seconds += SVD_SLOWDOWN * cost.eigh_seconds(hardware, work.short)
    return Route("svd", "float64", seconds, state, work.short)


def _krylov(work: Workload, hardware: Hardware, count: int) -> Route:
    arithmetic = work.promise.dtype.name if work.stored is None else "float64"
    shape, read = (work.rows, work.columns), _read_seconds(work, hardware)
    product = cost.normal_product(hardware, shape, work.stored, read, arithmetic)
    search = cost.krylov_cost(hardware, work.short, count, work.promise, product)
    seconds = search.seconds + _other_passes(work, hardware, count)
    state = search.state_bytes + _result_bytes(work, count)
    order = basis_capacity(work.short, count, search.block)
    return Route("krylov", arithmetic, seconds, state, order, search.block, search.step_seconds)
