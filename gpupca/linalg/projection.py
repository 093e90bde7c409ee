"""Row-by-row results of a fitted model: scores and reconstructions."""

from typing import Any

import numpy as np

from gpupca.backends.base import Backend, scores_of
from gpupca.linalg.centring import refuse_non_finite
from gpupca.linalg.precision import float_costs, settle
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred


def project(
    backend: Backend,
    data: Centred,
    axes: np.ndarray,
    dtype: np.dtype,
    out: Any = None,
    *,
    implicit: bool = False,
) -> Any:
    """B @ axes, computed in `dtype`, into `out` or a new array beside the user's data."""
    if out is None:
        out = backend.empty_result(data.source, (data.shape[0], axes.shape[1]), dtype)
    if axes.shape[1] == 0:
        refuse_non_finite(backend, data.source)
        return out

    def attempt(arithmetic: str) -> bool | None:
        with np.errstate(over="ignore"):
            on_backend = backend.asarray(axes.astype(arithmetic, copy=False))
        if backend.project(data, on_backend, out, implicit=implicit):
            return True
        refuse_non_finite(backend, data.source)
        return None

    if settle(float_costs(dtype), attempt) is None:
        raise overflow_error(out.dtype)
    return out


def overflow_error(dtype: np.dtype) -> ValueError:
    return ValueError(f"The result overflows {dtype}. Use float64, or rescale the data.")


def project_few(
    rows: np.ndarray, mean: np.ndarray, scale: np.ndarray | None, axes: np.ndarray, dtype: np.dtype
) -> np.ndarray | None:
    """The scores of a few host rows with no set-up, or None if they are not all finite."""
    with np.errstate(all="ignore"):
        centred = rows - mean
        if scale is not None:
            centred /= scale
        scores = scores_of(centred.astype(np.promote_types(dtype, axes.dtype), copy=False), axes)
        scores = scores.astype(dtype, copy=False)
    return scores if scores.size and np.isfinite(scores).all() else None


def reconstruct_few(scores: np.ndarray, axes: np.ndarray, mean: np.ndarray) -> np.ndarray | None:
    """`reconstruct` for a few host rows, or None if the results are not all finite."""
    with np.errstate(all="ignore"):
        rows = np.dot(scores.astype(axes.dtype, copy=False), axes)
        rows += mean.astype(axes.dtype, copy=False)
    return rows if np.isfinite(rows).all() else None


def reconstruct(
    backend: Backend, scores: Source, axes: np.ndarray, mean: np.ndarray, out: Any
) -> None:
    """Set `out` to scores @ axes + mean, computed in the dtype of `axes`."""
    with np.errstate(over="ignore"):
        shift = backend.asarray(mean.astype(axes.dtype))
    if not backend.reconstruct(scores, backend.asarray(axes), shift, out):
        refuse_non_finite(backend, scores)
        raise overflow_error(out.dtype)
