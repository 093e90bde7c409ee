"""Reduce a batch to d x d numbers that keep the promise whatever they are merged with.

Its scatter joins the running one if the ledger can bear the rounding. A batch with directions too
small for that is kept as a factor instead, which holds twice the digits of a scatter.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import lapack, solve_triangular

from gpupca.backends.base import FLOAT32, Array, Backend, Scatter
from gpupca.backends.cpu import CpuBackend
from gpupca.linalg.centring import check_range
from gpupca.linalg.orthogonal import scatter_factor, triangular_factor
from gpupca.linalg.precision import EXACT, Doubt, Record, scatter_costs, settle, takes_float64
from gpupca.pca.streaming.ledger import HELD, TOLERANCE, Ledger
from gpupca.sources.centred import Centred

# Dither seldom passes with fewer rows than this in all, or than so many for each column.
FEWEST_ROWS, ROWS_PER_COLUMN = 8192, 200
# The smallest eigenvalue may lie this far under the smallest pivot of a Cholesky factor.
PIVOT_MARGIN = 1e3
# Far under a null direction's variance, and enough to keep an exact zero's rounding from making
# the residuals' scatter indefinite.
JITTER = 1e-20


@dataclass(frozen=True)
class Condensed:
    """A running scatter. The last batch is in `matrix` or else in `rows`, about `offset`."""

    matrix: Array | None  # on the backend
    ledger: Ledger
    offset: np.ndarray | float = 0.0
    rows: tuple[np.ndarray, ...] = ()  # of a factor, on the host


def condense(
    backend: Backend,
    data: Centred,
    dtype: np.dtype,
    earlier: Condensed,
    recentre: float | None = None,
    seed: int = 0,
) -> Condensed:
    """Add a batch within the promise for `dtype`. `seed` is the count of the rows before it.

    `recentre` is the batch's total weight, if its origin is a guess.
    """
    ledger, n = earlier.ledger, data.shape[0]

    def attempt(arithmetic: str) -> Condensed | Doubt[Condensed] | None:
        result, exact = backend.scatter(data, arithmetic, seed), arithmetic in EXACT
        underflowed = result.sums[result.squares == 0].any()
        if arithmetic == "float64":
            check_range(backend, data, result.squares)
        elif underflowed or not np.isfinite(result.squares).all():
            return None
        matrix, offset = result.matrix, np.zeros(data.shape[1])
        if recentre is not None:
            offset = result.sums / recentre
            root = backend.asarray(offset * np.sqrt(recentre))
            matrix -= root[:, None] * root
        total = matrix
        if earlier.matrix is not None:
            # Only an exact batch may be needed again, to be factorised.
            total = backend.xp.add(matrix, earlier.matrix, out=None if exact else matrix)
        borne = ledger.charged(result, n).borne(backend, total, dtype)
        if borne is not None and not underflowed:
            return Condensed(total, borne, offset)
        return Doubt(partial(factorised, result, offset)) if exact else None

    def factorised(result: Scatter, offset: np.ndarray) -> Condensed:
        centred = replace(data, offset=offset)
        if dtype == FLOAT32:
            factor = _mended_factor(backend, centred, result)
        else:
            factor = backend.to_host(triangular_factor(backend, centred))
        record.note("refinement" if dtype == FLOAT32 else "QR")
        return Condensed(earlier.matrix, replace(ledger, rows=ledger.rows + n), offset, (factor,))

    record = Record(arithmetics=list(ledger.arithmetics))
    costs = _costs(backend, data, dtype, ledger)
    done = settle(costs, attempt, record)
    assert done is not None  # what float64 leaves in doubt is factorised
    first = min(costs, key=costs.__getitem__)
    failed = first == "int16" and done.ledger.dithered == ledger.dithered
    # A stream that has borne dither before needs only a little more weight to bear it again.
    pause = done.ledger.rows / (8 if ledger.dithered else 2) if failed else ledger.pause - n
    ledger = replace(done.ledger, pause=pause, arithmetics=tuple(record.arithmetics))
    return replace(done, ledger=ledger)


def _costs(backend: Backend, data: Centred, dtype: np.dtype, ledger: Ledger) -> dict[str, float]:
    source, (n, d), rows = data.source, data.shape, ledger.rows + data.shape[0]
    if takes_float64((n, d), source.dtype, source.stored):
        return {"float64": 0.0}
    whole = data.root_weights is None and source.fill is None
    costs = scatter_costs(
        backend.hardware(), (n, d), source.dtype, source.stored, whole=whole, count=d, of=rows
    )
    fewest = max(FEWEST_ROWS, ROWS_PER_COLUMN * d * (ledger.dithered + n) / rows)
    # Tensor cores lose too much as they add for any but white data to pass.
    allowed = EXACT | {"int16"} if rows >= fewest and ledger.pause <= 0 else EXACT
    return {name: cost for name, cost in costs.items() if name in allowed}


def _mended_factor(backend: Backend, data: Centred, scatter: Scatter) -> np.ndarray:
    """A factor of the scatter that also resolves the directions which squaring has blurred.

    Cholesky's method takes the columns that stand clear of rounding. What those leave of the
    others is small, and one pass measures it from the data to its own precision.
    """
    live = np.flatnonzero(scatter.squares > 0)
    norms, d = np.sqrt(scatter.squares[live]), len(scatter.squares)
    if not len(live):
        return np.zeros((1, d))
    matrix = backend.to_host(scatter.matrix)[np.ix_(live, live)] / norms / norms[:, None]
    blur = (scatter.rounding.bias[live] / scatter.squares[live]).max() + HELD
    host = CpuBackend()
    with backend.dense_work(d):
        upper, pivots, rank, _ = lapack.dpstrf(matrix, PIVOT_MARGIN * blur / TOLERANCE[FLOAT32])
        upper, columns, norms = np.triu(upper), live[pivots - 1], norms[pivots - 1]
        head, rest = upper[:rank, :rank], len(live) - rank
        residuals = np.zeros((d, rest))
        weights = np.concatenate([-solve_triangular(head, upper[:rank, rank:]), np.eye(rest)])
        residuals[columns] = weights / norms[:, None]
    if rest:
        products = backend.to_host(backend.exact_normal_product(data, backend.asarray(residuals)))
        with backend.dense_work(d):
            cross = products[columns[:rank]] / norms[:rank, None]
            cross = solve_triangular(head, cross, trans="T")
            inner = residuals.T @ products - cross.T @ cross + JITTER * np.eye(rest)
            upper[:rank, rank:] += cross
            upper[rank:, rank:] = scatter_factor(host, (inner + inner.T) / 2)
    factor = np.zeros((len(live), d))
    factor[:, columns] = upper * norms
    return factor
