"""What passes, Krylov searches and eigendecompositions should cost, in seconds and in bytes."""

import math
from dataclasses import dataclass

from gpupca.backends.base import Hardware
from gpupca.linalg.chebyshev import ROUND_PRODUCTS, subspace_width
from gpupca.linalg.krylov import EXTRA, MIN_STEPS, basis_capacity
from gpupca.linalg.promise import Promise

# For eigenvalues 1/i: the steps before pairs begin to converge, and how many then do for each new
# vector. Flatter spectra take longer.
BASE_STEPS, PAIRS_PER_VECTOR = 6, 0.45
GAP_WIDTH = 16  # the block for which those hold
WIDTH_POWER = 1 / 3  # a wider block sees a wider gap, and so begins sooner
FLOAT64_STEPS = 1.45  # times as many, for the float64 tolerances
BLOCKS = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
# Multiply-adds to orthogonalise one cell of a new vector, for each pair that the search follows.
ORTHOGONALISING = 12
RITZ_PROBLEMS = 2  # all of a search's take as long as this many of the size of its last
WORKING_BLOCKS = 6  # alive in a step, beside the basis
SMALLEST_KRYLOV_ORDER = 384  # for a matrix that is already formed
FILTER_PRODUCTS, FILTER_ROUNDS = 11, 5  # of a filtered search, for eigenvalues 1/i
EIGH_COPIES = 4  # the matrix, and LAPACK's copy and workspace
# What one stored value costs in Bᵀ(Bv), as bytes from memory. The cache saves the rest.
SPARSE_PRODUCT_BYTES = 3.2
SCIPY_SLOWDOWN = 4  # of its sparse products, which serve for inputs too small for the kernels


@dataclass(frozen=True)
class Product:
    """The seconds that an operator takes over a block of vectors."""

    fixed: float
    per_vector: float
    narrowest: int = 8  # a narrower block would take as long


@dataclass(frozen=True)
class KrylovCost:
    block: int  # vectors a step
    step_seconds: float
    seconds: float
    state_bytes: int


def read_seconds(hardware: Hardware, data_bytes: int, on_host: bool = False) -> float:
    """One read of data that is read again, and so is kept on the backend if there is room."""
    streamed = on_host and (2 * data_bytes > hardware.free_bytes or not hardware.keeps_data)
    return data_bytes / min(hardware.read_rate, hardware.upload_rate if streamed else math.inf)


def exchange_seconds(hardware: Hardware, result_bytes: int = 0) -> float:
    """Starting one pass and collecting its result. Only a cluster takes any time over these."""
    return hardware.pass_latency + result_bytes / hardware.result_rate


def normal_product(
    hardware: Hardware,
    shape: tuple[int, int],
    stored: int | None,
    read: float,
    arithmetic: str = "float64",
) -> Product:
    """Bᵀ(BV) along the short side of data that takes `read` seconds to read."""
    cells, rates = shape[0] * shape[1], hardware.rates
    fixed = hardware.step_reads * read + hardware.pass_latency
    sent = 8 * min(shape) / hardware.result_rate
    if stored is None:
        return Product(fixed, 2 * cells / rates[arithmetic] + sent, narrowest=16)
    each = max(2 / rates["float64"], SPARSE_PRODUCT_BYTES / hardware.read_rate)
    slowdown = SCIPY_SLOWDOWN if cells < hardware.compiled_cells else 1
    return Product(fixed, stored * each * slowdown + sent)


def matrix_product(hardware: Hardware, order: int, held_bytes: int | None = None) -> Product:
    """A float64 matrix that lies on the backend, whole or in `held_bytes`."""
    held = 8 * order**2 if held_bytes is None else held_bytes
    return Product(held / hardware.read_rate, order**2 / hardware.rates["float64"], narrowest=12)


def krylov_bytes(order: int, count: int, block: int) -> int:
    capacity = basis_capacity(order, count, block)
    vectors = capacity + 2 * count + WORKING_BLOCKS * block
    return 8 * order * vectors + eigh_bytes(capacity)


def krylov_cost(
    hardware: Hardware, order: int, count: int, promise: Promise, product: Product, gap: float = 1.0
) -> KrylovCost:
    """At the best block width: narrow blocks need fewer products in all, wide ones fewer steps.

    `gap` is the last wanted eigenvalue over the one `GAP_WIDTH` later, where that is known.
    """
    base = BASE_STEPS * math.acosh(3) / math.acosh(2 * max(gap, 2) - 1)  # as Chebyshev's bound
    orthogonalising = ORTHOGONALISING * order * (count + 2 * EXTRA) / hardware.rates["float64"]
    longer = _longer(promise)

    def timed(block: int) -> tuple[float, float, int]:
        step = product.fixed + hardware.step_latency
        step += block * (product.per_vector + orthogonalising)
        delay = base * (GAP_WIDTH / block) ** WIDTH_POWER
        steps = max(MIN_STEPS, (count / (PAIRS_PER_VECTOR * block) + delay) * longer)
        basis = min(int(steps * block), basis_capacity(order, count, block))
        return steps * step + RITZ_PROBLEMS * eigh_seconds(hardware, basis), step, block

    widest = max(product.narrowest, 8 * ((count + EXTRA + 4) // 8))
    blocks = [block for block in BLOCKS if max(product.narrowest, count / 8) <= block < widest]
    seconds, step, block = min(map(timed, [*blocks, widest]))
    return KrylovCost(block, step, seconds, krylov_bytes(order, count, block))


def eigh_bytes(order: int) -> int:
    return EIGH_COPIES * 8 * order**2


def eigh_seconds(hardware: Hardware, order: int, count: int | None = None) -> float:
    """`Backend.eigh`. Infinite beyond the largest order that the backend can factorise."""
    if order > hardware.largest_eigh:
        return math.inf
    ratio = 1.0 if count is None else min(1.0, hardware.partial_eigh + 2 * count / order)
    return ratio * (order**3 / hardware.eigh_rate + order * hardware.eigh_latency)


def filter_cost(hardware: Hardware, order: int, count: int, promise: Promise) -> KrylovCost:
    """`filtered_eigenpairs`, of which a step is one product."""
    width, product = subspace_width(count), matrix_product(hardware, order)
    step = product.fixed + width * product.per_vector + hardware.round_latency / ROUND_PRODUCTS
    seconds = (FILTER_PRODUCTS + FILTER_ROUNDS * ROUND_PRODUCTS) * step * _longer(promise)
    seconds += eigh_seconds(hardware, width) if 2 * width < order else math.inf
    return KrylovCost(width, step, seconds, 8 * order * width * WORKING_BLOCKS)


def search_costs(
    hardware: Hardware, order: int, count: int, promise: Promise
) -> tuple[KrylovCost, KrylovCost]:
    """Of Lanczos and of the filter, on a formed matrix."""
    lanczos = krylov_cost(hardware, order, count, promise, matrix_product(hardware, order))
    return lanczos, filter_cost(hardware, order, count, promise)


def eigen_seconds(hardware: Hardware, order: int, count: int | None, promise: Promise) -> float:
    """`leading_eigenpairs` of a formed matrix: the quickest of `Backend.eigh` and the searches."""
    direct = eigh_seconds(hardware, order, count)
    if count is None or order < SMALLEST_KRYLOV_ORDER:
        return direct
    return min(direct, *(one.seconds for one in search_costs(hardware, order, count, promise)))


def _longer(promise: Promise) -> float:
    return 1.0 if promise.residual_rtol > 1e-5 else FLOAT64_STEPS


def require_eigh(hardware: Hardware, order: int, what: str, remedy: str) -> None:
    """Refuse as for a lack of memory, after which `backend="auto"` goes on with the CPU."""
    if order > hardware.largest_eigh:
        raise MemoryError(
            f"{what} needs the eigendecomposition of a matrix of order {order:,}, and the "
            f"{hardware.backend} backend stops at {hardware.largest_eigh:,}. {remedy} "
            "Or use backend='cpu'."
        )
