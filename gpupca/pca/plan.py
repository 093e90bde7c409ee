"""The routes to a PCA, and what each should cost."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpupca.backends.base import FLOAT32, Hardware
from gpupca.backends.memory import require_memory
from gpupca.linalg import cost
from gpupca.linalg.krylov import EXTRA, basis_capacity
from gpupca.linalg.precision import EXACT, scatter_costs
from gpupca.linalg.promise import Promise
from gpupca.pca.forecast import Forecast
from gpupca.pca.iterative import FIRST_COUNT
from gpupca.pca.selection import RULES, Selection
from gpupca.sources.base import Source

SOLVERS = ("auto", "covariance_eigh", "full", "randomized", "arpack")
# Krylov's passes cost more than the whole scatter of a side shorter than this.
SHORT = 200
STEEP = 1e-3  # the least variance, over the largest, that float32 products resolve
# A sample may show Krylov to be this many times better placed than it seemed ...
MOST_GAINED = 2.0
SAMPLE_COST = 0.03  # ... and is worth this much of the fit's time
UNASKED_BYTES = 2 << 20  # of state: less than a pass takes for its blocks
SVD_SLOWDOWN = 3  # beside an eigendecomposition of the same order


@dataclass(slots=True)
class Workload:
    rows: int
    columns: int
    selection: Selection
    dtype: np.dtype
    stored: int | None = None  # if sparse
    on_host: bool = True
    forecast: Forecast | None = None
    fetch_seconds: float = 0.0  # to get lazy data into memory, along its long side ...
    product_fetch_seconds: float = 0.0  # ... and in the way that products read it

    @staticmethod
    def of(source: Source, selection: Selection) -> "Workload":
        (n, d), on_host = source.shape, source.device is None
        fetch = source.read_seconds(n < d), source.product_read_seconds()
        return Workload(n, d, selection, source.dtype, source.stored, on_host, None, *fetch)

    @property
    def promise(self) -> Promise:
        return Promise.of(self.dtype)

    @property
    def data_bytes(self) -> int:
        size = self.dtype.itemsize
        return self.cells * size if self.stored is None else self.stored * (size + 4)

    @property
    def short(self) -> int:
        return min(self.rows, self.columns)

    @property
    def cells(self) -> int:
        return self.rows * self.columns

    @property
    def count(self) -> int | None:
        return max(1, self.selection) if isinstance(self.selection, int) else None

    @property
    def likely_count(self) -> int | None:
        if self.forecast is not None and isinstance(self.selection, float):
            return self.forecast.count_for(self.selection)
        return self.count

    @property
    def is_steep(self) -> bool:
        """Whether reduced precision is likely to leave the last components in doubt."""
        if self.forecast is None or self.likely_count is None or self.promise.dtype != FLOAT32:
            return False
        return self.forecast.span(self.likely_count) < STEEP


@dataclass(slots=True)
class Route:
    """One way to do a workload, and what it should cost."""

    solver: str
    arithmetic: str
    seconds: float
    state_bytes: int
    order: int  # of its largest eigendecomposition
    block: int = 0  # Krylov vectors a pass
    pass_seconds: float = 0.0


def plain_route(work: Workload, solver: str) -> Route | None:
    """The route of work that has only one, and too little state to ask the hardware about."""
    if solver not in ("auto", "covariance_eigh") or work.short >= SHORT:
        return None
    name, state = _scatter_state(work)
    return Route(name, "", 0.0, state, work.short) if state <= UNASKED_BYTES else None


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


def sample_seconds(options: list[Route]) -> float:
    """What a look at the spectrum is worth: nothing, unless it may put Krylov first."""
    best, other = options[0], options[-1]
    close = best.solver != "krylov" == other.solver and other.seconds < MOST_GAINED * best.seconds
    return SAMPLE_COST * best.seconds if close else 0.0


def pca_seconds(work: Workload, hardware: Hardware, solver: str = "auto") -> float:
    """What the best route should take, uploads included. Infinite if there is none."""
    options = _options(work, hardware, solver)
    seconds = next((route.seconds for route in options if _fits(route, hardware)), math.inf)
    return seconds + work.on_host * work.data_bytes / hardware.upload_rate


def krylov_count_limit(work: Workload, hardware: Hardware, seconds: float = math.inf) -> int:
    """The most components that a Krylov search of open count has the room and the time for."""
    count = FIRST_COUNT
    while count < work.short:
        route = _krylov(work, hardware, 2 * count)
        if not _fits(route, hardware) or route.seconds > seconds:
            break
        count *= 2
    return count


def _options(work: Workload, hardware: Hardware, solver: str) -> list[Route]:
    if solver == "full":
        return [_svd(work, hardware)]
    needs_all = work.selection in (None, "mle")
    count = work.likely_count or (work.short if needs_all else min(work.short, FIRST_COUNT))
    if solver in ("randomized", "arpack"):
        return [_krylov(work, hardware, count)]
    scatter = _scatter(work, hardware)
    if solver == "covariance_eigh" or needs_all or work.short < SHORT:
        return [scatter]
    krylov = _krylov(work, hardware, count)
    # An unknown count may turn out to be anything, so Krylov is then a last resort.
    first = work.likely_count is not None and krylov.seconds < scatter.seconds
    return [krylov, scatter] if first else [scatter, krylov]


def _fits(route: Route, hardware: Hardware) -> bool:
    return route.state_bytes <= hardware.free_bytes and route.order <= hardware.largest_eigh


def _read_seconds(work: Workload, hardware: Hardware) -> float:
    return cost.read_seconds(hardware, work.data_bytes, work.on_host) + work.product_fetch_seconds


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
    count = 0 if isinstance(work.selection, float) else work.count or order
    shape, dtype = (max(work.rows, work.columns), order), work.dtype
    costs = scatter_costs(hardware, shape, dtype, work.stored, whole=True, count=count)
    arithmetic = min(costs, key=costs.__getitem__)
    seconds = costs[arithmetic] + _read_seconds(work, hardware) + eigen
    seconds += cost.exchange_seconds(hardware, 8 * order**2)
    seconds += work.fetch_seconds - work.product_fetch_seconds
    if work.is_steep and arithmetic not in EXACT:
        seconds += eigen + min(costs["float64"], seconds)  # to mend it, or to form it again
    if wide:
        seconds += _other_passes(work, hardware, _axes_made(work))
    name, state = _scatter_state(work)
    return Route(name, arithmetic, seconds, state, order)


def _axes_made(work: Workload) -> int:
    # Rules that look for the noise keep few components, and only those are turned into axes.
    return work.count or (min(work.short, FIRST_COUNT) if work.selection in RULES else work.short)


def _scatter_state(work: Workload) -> tuple[str, int]:
    """The solver's name and its bytes. Even a few components may need all pairs, to be refined."""
    name, axes = "covariance", work.count or 0
    if work.rows < work.columns:
        name, axes = "gram", _axes_made(work)
    return name, cost.eigh_bytes(work.short) + _result_bytes(work, axes)


def _svd(work: Workload, hardware: Hardware) -> Route:
    state = 10 * 8 * work.short**2 + _result_bytes(work, work.count or work.short)
    seconds = 2 * work.cells * work.short / hardware.rates["float64"]
    seconds += SVD_SLOWDOWN * cost.eigh_seconds(hardware, work.short)
    return Route("svd", "float64", seconds, state, work.short)


def _krylov(work: Workload, hardware: Hardware, count: int) -> Route:
    arithmetic = work.promise.dtype.name
    shape, read = (work.rows, work.columns), _read_seconds(work, hardware)
    others = _other_passes(work, hardware, count)
    gap = 1.0 if work.forecast is None else work.forecast.gap(count, cost.GAP_WIDTH)
    if work.is_steep:
        exact = cost.normal_product(hardware, shape, work.stored, read)
        others += exact.fixed + (count + EXTRA) * exact.per_vector

    def route(arithmetic: str, product: cost.Product, seconds: float, state: int) -> Route:
        search = cost.krylov_cost(hardware, work.short, count, work.promise, product, gap)
        seconds += search.seconds + others
        state += search.state_bytes + _result_bytes(work, count)
        order = basis_capacity(work.short, count, search.block)
        return Route("krylov", arithmetic, seconds, state, order, search.block, search.step_seconds)

    product = cost.normal_product(hardware, shape, work.stored, read, arithmetic)
    best, copy_bytes = route(arithmetic, product, 0.0, 0), 2 * work.cells
    if work.stored is None and work.promise.dtype == FLOAT32 and hardware.reduced_step_reads:
        name = next(name for name in ("float16", "int16") if name in hardware.rates)
        # One pass makes the rounded copy, and one in float32 checks the result.
        check = product.fixed + (count + EXTRA) * product.per_vector + hardware.step_latency
        reduced = replace(hardware, step_reads=hardware.reduced_step_reads)
        product = cost.normal_product(
            reduced, shape, None, 4 * work.cells / hardware.read_rate, name
        )
        rounded = route(name, product, read + copy_bytes / hardware.read_rate + check, copy_bytes)
        if rounded.seconds < best.seconds and 2 * rounded.state_bytes <= hardware.free_bytes:
            return rounded
    return best
