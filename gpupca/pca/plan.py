"""The routes to a PCA, and what each should cost."""

import math
from dataclasses import dataclass

from gpupca.backends.base import FLOAT32, Hardware
from gpupca.backends.memory import require_memory
from gpupca.linalg.eigen import eigen_seconds, krylov_block
from gpupca.linalg.krylov import basis_capacity, expected_steps
from gpupca.linalg.promise import Promise
from gpupca.linalg.rounding import NARROW_ORDER
from gpupca.pca.iterative import FIRST_COUNT
from gpupca.pca.selection import Selection

SOLVERS = ("auto", "covariance_eigh", "full", "randomized", "arpack")
# Under this many multiply-adds, float64 takes no noticeable time and never needs a second pass.
NEGLIGIBLE_WORK = 8e6
# Krylov's passes cost more than the whole scatter of a side shorter than this.
SHORT = 200
# Dither averages out over the long side, so 16-bit products need it to be long.
SHORTEST_DITHERED = 4096


@dataclass(frozen=True)
class Workload:
    rows: int
    columns: int
    selection: Selection
    promise: Promise
    data_bytes: int
    stored: int | None = None  # if sparse
    on_host: bool = True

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
    block: int = 0  # Krylov vectors a pass
    pass_seconds: float = 0.0


def routes(work: Workload, hardware: Hardware, solver: str = "auto") -> list[Route]:
    """The routes that fit in memory, best first. Raises MemoryError if there is none."""
    if solver == "full":
        options = [_svd(work, hardware)]
    elif solver in ("randomized", "arpack"):
        options = [_krylov(work, hardware)]
    elif solver == "covariance_eigh" or work.selection in (None, "mle") or work.short < SHORT:
        options = [_scatter(work, hardware)]
    else:
        options = sorted([_scatter(work, hardware), _krylov(work, hardware)], key=_seconds)
    fitting = [route for route in options if route.state_bytes <= hardware.free_bytes]
    if not fitting:
        remedy = "Ask for fewer components, as a count"
        require_memory(
            min(route.state_bytes for route in options),
            hardware,
            f"PCA of {work.rows:,} x {work.columns:,} with n_components={work.selection!r}",
            f"{remedy}." if solver == "auto" else f"{remedy}, with svd_solver='auto'.",
        )
    return fitting


def fit_multiply_adds(rows: int, columns: int, selection: Selection) -> float:
    """Roughly the work of the best route, before a backend is chosen."""
    short = min(rows, columns)
    if isinstance(selection, int):
        return rows * columns * min(short / 2, 6 * selection + 200)
    return rows * columns * short / 2 + 10 * short**3


def krylov_count_limit(work: Workload, hardware: Hardware) -> int:
    """The most components that a Krylov search of open count has the memory for."""
    count = FIRST_COUNT
    while count < work.short and _krylov_bytes(work, 2 * count, count) <= hardware.free_bytes:
        count *= 2
    return count


def _seconds(route: Route) -> float:
    return route.seconds


def _read_seconds(work: Workload, hardware: Hardware) -> float:
    streamed = work.on_host and 2 * work.data_bytes > hardware.free_bytes
    rate = min(hardware.read_rate, hardware.upload_rate) if streamed else hardware.read_rate
    return work.data_bytes / rate


def _result_bytes(work: Workload, count: int) -> int:
    # The axes, their orthonormalised copy, and the copy that becomes the components.
    return 3 * 8 * work.columns * count


def _scatter(work: Workload, hardware: Hardware) -> Route:
    order, wide = work.short, work.rows < work.columns
    eigen = eigen_seconds(hardware, order, work.count, work.promise)
    costs = _scatter_costs(work, hardware, eigen)
    arithmetic = min(costs, key=costs.__getitem__)
    seconds = costs[arithmetic] + (3 if wide else 1) * _read_seconds(work, hardware) + eigen
    # The scatter, and LAPACK's copy and workspace should all eigenvectors be needed.
    state = 4 * 8 * order**2 + _result_bytes(work, work.count or (order if wide else 0))
    return Route("gram" if wide else "covariance", arithmetic, seconds, state)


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
    if work.stored is not None and "sparse" in rates and compiled:
        # A dense product first has to fill in every cell.
        costs = {name: cost + 8 * work.cells / hardware.read_rate for name, cost in costs.items()}
        costs["sparse"] = work.stored**2 / long / 2 / rates["sparse"]
    return costs


def _svd(work: Workload, hardware: Hardware) -> Route:
    state = 10 * 8 * work.short**2 + _result_bytes(work, work.count or work.short)
    return Route("svd", "float64", 2 * work.cells * work.short / hardware.rates["float64"], state)


def _krylov_bytes(work: Workload, count: int, block: int) -> int:
    capacity = basis_capacity(work.short, count, block)
    vectors = capacity + 2 * count + 6 * block
    return 8 * (work.short * vectors + 4 * capacity**2) + _result_bytes(work, count)


def _krylov(work: Workload, hardware: Hardware) -> Route:
    needs_all = work.selection in (None, "mle")
    count = work.count or (work.short if needs_all else min(work.short, FIRST_COUNT))
    arithmetic = work.promise.dtype.name
    per_vector = 2 * work.cells / hardware.rates[arithmetic]
    if work.stored is not None:
        # Sparse products are bound by memory, at about a quarter of the dense float64 rate.
        arithmetic, per_vector = "float64", 8 * work.stored / hardware.rates["float64"]
        if work.cells < hardware.compiled_cells:
            per_vector *= 4  # SciPy's products
    per_vector += 12 * work.short * (count + 16) / hardware.rates["float64"]
    fixed = hardware.step_reads * _read_seconds(work, hardware) + hardware.step_latency
    block = krylov_block(count, per_vector, fixed, least=16 if work.stored is None else 8)
    step, steps = block * per_vector + fixed, expected_steps(count, block, work.promise)
    seconds = (steps + 1) * step + 2 * eigen_seconds(
        hardware, int(steps * block), None, work.promise
    )
    if work.count is None and not needs_all:
        seconds = math.inf  # the count may turn out to be anything, so this is a last resort
    return Route("krylov", arithmetic, seconds, _krylov_bytes(work, count, block), block, step)
