"""Whether, and how far, a window of rows has moved from a model's training data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import subspace_angles

from gpupca.backends.base import Array, Backend
from gpupca.linalg.centring import measure_columns
from gpupca.linalg.distances import split_rows
from gpupca.linalg.orthogonal import orthonormalise
from gpupca.linalg.scatter_operator import ScatterOperator
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.views import RowSubset
from gpupca.storage.classes import stored
from gpupca.variants.monitor.control import Subspace, measure_rows
from gpupca.variants.monitor.permutation import two_sample_p_values

TESTED_ROWS = 8192
RUNS = 8  # of neighbouring rows, where only some rows are tested
RESIDUAL_DIRECTIONS = 64
LARGEST_FORMED_SCATTER = 2048


@dataclass(frozen=True)
class Drift:
    """The verdict on a window, and the size of each change."""

    drifted: bool
    p_values: dict[str, float]  # of "mean", "axes" and "variance"
    mean_shift: float  # in the model's scaled units, over the root of the total variance
    principal_angles: np.ndarray  # radians between the fitted and the window's axes, descending
    explained_now: float  # the share of the window's variance along the fitted axes
    explained_at_fit: float


@stored("DriftReference")
@dataclass(frozen=True)
class Reference:
    """Normal rows in the coordinates of a model that was fitted without them.

    A model explains its own training rows too well, so new rows would always look different.
    """

    subspace: Subspace
    directions: np.ndarray  # random orthonormal columns, orthogonal to the subspace
    rows: np.ndarray
    dtype: np.dtype

    @staticmethod
    def of(backend: Backend, held_out: Source, subspace: Subspace) -> "Reference":
        d, count = subspace.axes.shape
        directions = np.random.default_rng(0).normal(size=(d, min(d - count, RESIDUAL_DIRECTIONS)))
        if directions.size:
            on_backend = backend.asarray(directions), backend.asarray(subspace.axes)
            directions = backend.to_host(orthonormalise(backend, *on_backend))
        rows = _coordinates(backend, held_out, subspace, directions)
        return Reference(subspace, directions, rows, working_dtype(held_out.dtype))

    def p_values(self, backend: Backend, window: Source, level: float) -> dict[str, float]:
        rows = _coordinates(backend, window, self.subspace, self.directions)
        rounding = max(map(self.subspace.rounding, (self.dtype, working_dtype(window.dtype))))
        count = self.subspace.axes.shape[1]
        with backend.dense_work(RESIDUAL_DIRECTIONS):
            return two_sample_p_values(self.rows, rows, count, rounding, level)


def _coordinates(
    backend: Backend, source: Source, subspace: Subspace, directions: np.ndarray
) -> np.ndarray:
    """The scores, the residual along `directions` and the residual's length, on the host."""
    n = source.shape[0]
    if n > TESTED_ROWS:
        run = TESTED_ROWS // RUNS
        starts = np.linspace(0, n - run, RUNS, dtype=np.int64)
        source = RowSubset(source, (starts[:, None] + np.arange(run)).ravel())
    on_backend = backend.asarray(directions)

    def reduced(xp: Any, rows: Array, axes: Array, _: Array) -> Array:
        scores, squares = split_rows(xp, rows, axes)
        return xp.concatenate([scores, rows @ on_backend, xp.sqrt(squares)[:, None]], axis=1)

    out = np.empty((source.shape[0], subspace.axes.shape[1] + directions.shape[1] + 1))
    return measure_rows(backend, source, subspace, reduced, out)


def measure_drift(
    backend: Backend,
    window: Source,
    subspace: Subspace,
    total_variance: float,
    reference: Reference,
    alpha: float,
) -> Drift:
    (n, d), count = window.shape, subspace.axes.shape[1]
    factor = np.ones(d) if subspace.factor is None else subspace.factor
    columns = measure_columns(backend, window, center=bool(subspace.mean.any()))
    data = replace(columns.data, factor=subspace.factor)
    scaled = replace(columns, data=data, variance=columns.variance * factor**2)
    angles, explained = np.empty(0), 0.0
    if count and scaled.variance.any():
        scatter = ScatterOperator(backend, scaled, formed=d <= min(4 * n, LARGEST_FORMED_SCATTER))
        along = (scatter.apply(subspace.axes.T) * subspace.axes.T).sum()
        explained = float(along / scatter.diagonal.sum())
        angles = subspace_angles(subspace.axes, scatter.leading(count)[1].T)
    shift = np.linalg.norm((columns.mean - subspace.mean) * factor)
    level = alpha / 3  # the three tests share the false alarms
    p_values = reference.p_values(backend, window, level)
    total_variance = total_variance or 1.0
    return Drift(
        drifted=min(p_values.values()) <= level,
        p_values=p_values,
        mean_shift=float(shift / np.sqrt(total_variance)),
        principal_angles=angles,
        explained_now=explained,
        explained_at_fit=float(subspace.deviations @ subspace.deviations / total_variance),
    )
