"""Row-by-row results of a fitted model: scores and reconstructions."""

import math
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Backend, longest_sum, scores_of
from gpupca.linalg.centring import refuse_non_finite
from gpupca.linalg.precision import float_costs, settle
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred

# Up to this many cells, one call of NumPy less saves more than float32 or a sweep less does.
FEWEST_CALLS_CELLS = 1 << 13


def project(
    backend: Backend,
    data: Centred,
    axes: np.ndarray,
    dtype: np.dtype,
    out: Any,
    *,
    implicit: bool = False,
) -> None:
    """Set `out` to B @ axes, computed in `dtype`."""
    if axes.shape[1] == 0:
        return refuse_non_finite(backend, data.source)

    def attempt(arithmetic: str) -> bool | None:
        with np.errstate(over="ignore"):
            on_backend = backend.asarray(axes.astype(arithmetic, copy=False))
        if backend.project(data, on_backend, out, implicit=implicit):
            return True
        refuse_non_finite(backend, data.source)
        return None

    if settle(float_costs(dtype), attempt) is None:
        raise overflow_error(out.dtype)


def overflow_error(dtype: np.dtype) -> ValueError:
    return ValueError(f"The result overflows {dtype}. Use float64, or rescale the data.")


@np.errstate(all="ignore")
def project_few(
    rows: Any,
    mean: np.ndarray,
    scale: np.ndarray | None,
    axes: np.ndarray,
    dtype: np.dtype,
    in_float64: bool = False,
) -> np.ndarray | None:
    """The scores of a few host rows in `dtype`, with no set-up. None unless all are finite.

    Sparse rows lose their mean after the product, in float64.
    """
    dense = isinstance(rows, np.ndarray)
    if dense and rows.size <= FEWEST_CALLS_CELLS:
        centred = rows - mean[None]  # for one row, equal shapes spare NumPy its iterator
        centred = centred if scale is None else centred / scale
        centred = centred.astype(np.promote_types(dtype, axes.dtype), copy=False)
        short = len(axes) <= longest_sum(len(rows), axes)
        scores = centred.dot(axes) if short else scores_of(centred, axes)  # `@` takes twice as long
    else:
        axes = axes if scale is None else axes / scale[:, None]
        if dense:
            # No value of this type is nearer to the mean, so what is left of it cannot cancel.
            nearest = mean.astype(FLOAT64 if in_float64 else dtype)
            axes = axes.astype(nearest.dtype, copy=False)
            scores, mean = scores_of(rows - nearest, axes), mean - nearest
        else:
            axes = np.ascontiguousarray(axes, FLOAT64)
            scores = rows @ axes
        if mean.any():
            scores -= mean.astype(axes.dtype, copy=False) @ axes
    return if_finite(scores.astype(dtype, copy=False))


def if_finite(values: np.ndarray) -> np.ndarray | None:
    """None also if their squares overflow, which leaves such rare values to a pass."""
    flat = values.ravel()
    return values if len(flat) and math.isfinite(flat.dot(flat)) else None


@np.errstate(all="ignore")
def reconstruct_few(scores: np.ndarray, axes: np.ndarray, mean: np.ndarray) -> np.ndarray | None:
    """`reconstruct` for a few host rows, or None unless the results are sure to be finite."""
    if len(scores) * axes.shape[1] <= FEWEST_CALLS_CELLS:
        rows = np.dot(scores.astype(axes.dtype, copy=False), axes)
        rows += mean
        return if_finite(rows)
    # With the mean as one more axis, the rows are written once and never read.
    left = np.ones((len(scores), len(axes) + 1), axes.dtype)
    left[:, :-1] = scores
    right = np.concatenate([axes, mean[None]], dtype=axes.dtype)
    bounded = np.vdot(left, left) < np.inf and np.vdot(right, right) < np.inf
    return left @ right if bounded else None


def reconstruct(
    backend: Backend, scores: Source, axes: np.ndarray, mean: np.ndarray, out: Any
) -> None:
    """Set `out` to scores @ axes + mean, computed in the dtype of `axes`."""
    with np.errstate(over="ignore"):
        shift = backend.asarray(mean.astype(axes.dtype))
    if not backend.reconstruct(scores, backend.asarray(axes), shift, out):
        refuse_non_finite(backend, scores)
        raise overflow_error(out.dtype)
