"""PCA of the rows behind some moments, with no further look at them."""

from dataclasses import replace

import numpy as np

from gpupca.backends.base import FLOAT64, Backend, Scatter
from gpupca.backends.rounding import float_rounding
from gpupca.linalg.centring import Scale, columns_from_sums
from gpupca.linalg.eigen import leading_eigenpairs
from gpupca.linalg.promise import Promise, orient
from gpupca.linalg.rounding import doubtful
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.direct import solve_by_scatter
from gpupca.pca.job import Job
from gpupca.pca.selection import Selection, select_count
from gpupca.pca.streaming.ledger import TOLERANCE
from gpupca.pca.streaming.moments import Moments
from gpupca.sources.centred import Centred
from gpupca.sources.dense import DenseSource

# Orthonormal rows, their sums of squares, and the sum of squares that they leave, if known.
_Axes = tuple[np.ndarray, np.ndarray, float | None]


def solve_moments(
    backend: Backend,
    moments: Moments,
    n_components: Selection,
    *,
    scale: Scale = False,
    seed: int = 0,
) -> Decomposition:
    """The weight must be above 1. None means min(rows, columns) components."""
    d, squares = len(moments.origin), moments.squares(backend)
    # Only the columns' variances and scales are wanted, so there is no data behind them.
    nothing = Centred(DenseSource(squares[None]))
    columns = columns_from_sums(nothing, np.zeros(d), squares, moments.weight, scale)
    count = max(1, n_components) if isinstance(n_components, int) else min(moments.count, d)
    factor = np.ones(d) if columns.scale is None else 1 / columns.scale
    axes = None
    if moments.matrix is not None or moments.height >= d:
        with backend.dense_work(d):
            axes = _by_scatter(backend, moments, factor, count)
    components, values, tail = axes or _by_factor(backend, moments, factor, count, seed)
    divisor = moments.weight - 1
    found = Decomposition(
        components,
        values / divisor,
        float(columns.scaled_variance.sum()),
        moments.mean,
        columns.variance,
        columns.scale,
        moments.weight,
        moments.dtype,
        rows=moments.count,
        tail_variance=None if tail is None or moments.dropped is not None else tail / divisor,
    )
    return found.leading(select_count(backend, n_components, found, seed))


def _promise(moments: Moments) -> Promise:
    """What the rounding that the moments hold leaves of the tolerances."""
    promise = Promise.of(moments.dtype)
    return replace(promise, deviation_rtol=promise.deviation_rtol - TOLERANCE[moments.dtype] / 2)


def _by_scatter(backend: Backend, moments: Moments, factor: np.ndarray, count: int) -> _Axes | None:
    """None if the spectrum is too steep to be read from its squares."""
    matrix, on_backend = moments.scatter(backend), backend.asarray(factor)
    matrix *= on_backend
    matrix *= on_backend[:, None]
    squares, promise = backend.to_host(matrix.diagonal().copy()), _promise(moments)
    trace, rows = squares.sum(), moments.height + 1
    pairs = leading_eigenpairs(backend, matrix, count, promise)
    values, complete = pairs.values, len(pairs.values) == len(factor)
    tail = max(0.0, float(values[count:].sum() if complete else trace - values[:count].sum()))
    scatter = Scatter(matrix, 0 * squares, squares, float_rounding(squares, rows, FLOAT64, rows))
    pairs = replace(pairs, vectors=pairs.vectors[:, :count])
    if doubtful(backend, scatter, pairs, promise, tail, len(factor) - count):
        return None
    components = backend.to_host(backend.transposed(pairs.vectors))
    orient(components)
    return components, values[:count], tail


def _by_factor(
    backend: Backend, moments: Moments, factor: np.ndarray, count: int, seed: int
) -> _Axes:
    """The factor's rows can be read again, so the batch solver and its refinement apply."""
    if moments.matrix is not None:
        with backend.dense_work(len(factor)):
            whole = backend.to_host(moments.factor(backend))
        moments = replace(moments, matrix=None, rows=(whole,))
    padding = np.zeros((max(0, max(2, count) - moments.height), len(factor)))
    rows = np.concatenate([*moments.rows, padding])
    rows *= factor
    source = backend.keep(DenseSource(rows))
    job = Job(backend, source, count, False, False, None, seed, _promise(moments))
    with backend.dense_work(min(rows.shape)):
        found = solve_by_scatter(job)
    divisor = len(rows) - 1
    return found.components, found.variances * divisor, found.unexplained * divisor
