"""Learns a monitor's limits and its reference for drift, from folds of the training rows."""

from collections.abc import Callable

import numpy as np

from gpupca.backends.base import Backend
from gpupca.progress import Stage
from gpupca.sources.base import Source
from gpupca.sources.views import RowSubset
from gpupca.variants.monitor.control import Pairs
from gpupca.variants.monitor.drift import FOLDS, Reference
from gpupca.variants.monitor.limits import control_limits
from gpupca.variants.monitor.subspace import Subspace


def calibrate(
    backend: Backend,
    source: Source,
    pairs: Pairs,
    refit: Callable[[Source], Subspace],
    alpha: float,
) -> tuple[float, float, Reference]:
    """The limits of T² and the SPE. `refit` fits the user's estimator to some of the rows."""
    n, model = source.shape[0], pairs.subspace

    def distances(rows: Source, subspace: Subspace) -> np.ndarray:
        out = np.empty((rows.shape[0], 2))
        pairs._replace(subspace=subspace).fill(backend, rows, out)
        return out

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
    limits = control_limits(model, pairs.precision, held_out, fitted, alpha)
    return *limits, Reference.of(backend, source, refit(RowSubset(source, folds % 2 == 0)), model)
