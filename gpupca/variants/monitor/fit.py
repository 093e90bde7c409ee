"""Learns a monitor's limits and its reference for drift, from folds of the training rows."""

from collections.abc import Callable

import numpy as np

from gpupca.backends.base import Backend
from gpupca.progress import Stage
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.views import RowSubset
from gpupca.variants.monitor.control import measure_distances
from gpupca.variants.monitor.drift import FOLDS, Reference
from gpupca.variants.monitor.limits import control_limits
from gpupca.variants.monitor.subspace import Subspace


def calibrate(
    backend: Backend,
    source: Source,
    model: Subspace,
    total_variance: float,
    refit: Callable[[Source], Subspace],
    alpha: float,
) -> tuple[float, float, Reference]:
    """The limits of T² and the SPE. `refit` fits the user's estimator to some of the rows."""
    n, dtype = source.shape[0], working_dtype(source.dtype)

    def distances(rows: Source, subspace: Subspace) -> np.ndarray:
        out = np.empty((rows.shape[0], 2))
        return measure_distances(backend, rows, subspace, total_variance, dtype, out)

    # Folds are runs of rows: in a series, a row's neighbours would give it away.
    folds = np.arange(n) * FOLDS // n
    parts, stage = [], Stage("limits", FOLDS)
    for fold in range(FOLDS):
        stage.reach(fold)
        subspace = refit(RowSubset(source, folds != fold))
        parts.append(distances(RowSubset(source, folds == fold), subspace))
    held_out, fitted = np.concatenate(parts), distances(source, model)
    if model.noise is not None and (observed := fitted.any(axis=1)).any():
        held_out, fitted = held_out[observed], fitted[observed]  # empty rows would lower the limits
    limits = control_limits(model, dtype, held_out, fitted, alpha)
    return *limits, Reference.of(backend, source, refit(RowSubset(source, folds % 2 == 0)), model)
