"""PCA of the rows behind a summary, with no further look at them."""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpupca.backends.base import FLOAT32, Backend
from gpupca.linalg.centring import Columns, Scale, columns_from_sums
from gpupca.linalg.eigen import leading_eigenpairs
from gpupca.linalg.promise import MARGIN, Promise, orient
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.direct import REFINE_BELOW, solve_by_scatter
from gpupca.pca.job import Job
from gpupca.pca.selection import Selection, select_count
from gpupca.pca.streaming.condense import FLOOR
from gpupca.pca.streaming.moments import Moments
from gpupca.sources.centred import Centred
from gpupca.sources.dense import DenseSource

# A float64 eigendecomposition gives the sum of the rest to two digits, down to this share of λ₁.
SMALLEST_TAIL = 1e-10

# Orthonormal rows, their sums of squares, and the sum of squares that they leave, if known.
_Axes = tuple[np.ndarray, np.ndarray, float | None]


def solve_summary(
    backend: Backend,
    summary: Moments,
    n_components: Selection,
    *,
    scale: Scale = False,
    seed: int = 0,
) -> Decomposition:
    """The summary's weight must be above 1. None means min(rows, columns) components."""
    d, columns = len(summary.origin), summary_columns(backend, summary, scale)
    count = max(1, n_components) if isinstance(n_components, int) else min(summary.count, d)
    factor = np.ones(d) if columns.scale is None else 1 / columns.scale
    axes = None
    if summary.matrix is not None or summary.height >= d:
        with backend.dense_work(d):
            axes = _by_scatter(backend, summary, factor, count)
    components, values, tail = axes or _by_factor(backend, summary, factor, count, seed)
    divisor = summary.weight - 1
    found = Decomposition(
        components,
        values / divisor,
        float(columns.scaled_variance.sum()),
        summary.mean,
        columns.variance,
        columns.scale,
        summary.weight,
        summary.dtype,
        rows=summary.count,
        tail_variance=None if tail is None or summary.dropped is not None else tail / divisor,
    )
    return found.leading(select_count(backend, n_components, found, seed))


def warn_of_blurred_whitening(found: Decomposition) -> None:
    """float32 rows are squared in float64, which blurs directions that are all but null."""
    if found.dtype != FLOAT32:
        return
    columns = found.column_variances / (1 if found.scale is None else found.scale**2)
    rounding = FLOOR * np.einsum("kj,kj,j->k", found.components, found.components, columns)
    blurred = found.live() & (rounding > 1e-3 * found.variances)
    if blurred.any():
        warnings.warn(
            f"From component {blurred.argmax() + 1} on, the variances are too small for a summary "
            "of float32 rows, and whitened scores may miss unit variance by a few percent. "
            "Keep fewer components, or pass float64.",
            ConvergenceWarning,
            stacklevel=2,
        )


def summary_columns(backend: Backend, summary: Moments, scale: Scale) -> Columns:
    """The columns' variances and scales. There is no data behind the result, and no mean."""
    squares = summary.squares(backend)
    nothing = Centred(DenseSource(squares[None]))
    return columns_from_sums(nothing, np.zeros_like(squares), squares, summary.weight, scale)


def _by_scatter(backend: Backend, summary: Moments, factor: np.ndarray, count: int) -> _Axes | None:
    """None if the spectrum is too steep to be read from its squares."""
    matrix, on_backend = summary.scatter(backend), backend.asarray(factor)
    matrix *= on_backend
    matrix *= on_backend[:, None]
    trace = float(matrix.trace())
    pairs = leading_eigenpairs(backend, matrix, count, Promise.of(summary.dtype))
    values = np.maximum(pairs.values, 0)
    complete = len(values) == len(factor)
    tail = max(0.0, float(values[count:].sum() if complete else trace - values[:count].sum()))
    blurred_tail = count < len(factor) and tail < SMALLEST_TAIL * values[0]
    if blurred_tail or _blurred(values[:count], summary.dtype):
        return None
    components = backend.to_host(backend.transposed(pairs.vectors[:, :count]))
    orient(components)
    return components, values[:count], tail


def _blurred(values: np.ndarray, dtype: np.dtype) -> bool:
    """Whether an eigensolver's rounding, which follows the largest value, spoils a small one."""
    if dtype != FLOAT32:
        return bool(values[-1] < REFINE_BELOW * values[0])
    allowed = MARGIN * Promise.of(dtype).variance_error(values, values[0])
    return bool((allowed < 4 * np.finfo(np.float64).eps * values[0]).any())


def _by_factor(
    backend: Backend, summary: Moments, factor: np.ndarray, count: int, seed: int
) -> _Axes:
    """The factor's rows can be read again, so the batch solver and its refinement apply."""
    if summary.matrix is not None:
        with backend.dense_work(len(factor)):
            whole = backend.to_host(summary.factor(backend))
        summary = replace(summary, matrix=None, rows=(whole,))
    padding = np.zeros((max(0, max(2, count) - summary.height), len(factor)))
    rows = np.concatenate([*summary.rows, padding])
    rows *= factor
    source = backend.keep(DenseSource(rows))
    job = Job(backend, source, count, False, False, None, seed, Promise.of(summary.dtype))
    with backend.dense_work(min(rows.shape)):
        found = solve_by_scatter(job)
    divisor = len(rows) - 1
    return found.components, found.variances * divisor, found.unexplained * divisor
