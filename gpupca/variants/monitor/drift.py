"""Whether, and how far, a window of rows has moved from a model's training data."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import subspace_angles

from gpupca.backends.base import Array, Backend
from gpupca.backends.work import Work
from gpupca.linalg.centring import measure_columns
from gpupca.linalg.distances import split_rows
from gpupca.linalg.orthogonal import orthonormalise
from gpupca.linalg.scatter_operator import ScatterOperator
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.views import RowSubset
from gpupca.storage.classes import stored
from gpupca.variants.monitor.comparison import Runs, compare
from gpupca.variants.monitor.control import Measure
from gpupca.variants.monitor.gaps import with_gaps_drawn
from gpupca.variants.monitor.subspace import Subspace

FOLDS = 10  # runs of the training rows
TESTED_ROWS = 8192  # of a window, and of the held-out rows
RUNS = 8  # of neighbouring rows, where only some of a window's are tested
RESIDUAL_DIRECTIONS = 64
LARGEST_FORMED_SCATTER = 2048


@dataclass(frozen=True)
class Drift:
    """What `Monitor.drift` returns: the verdict on a window, and the size of each change.

    Attributes
    ----------
    drifted : bool
        Whether any p-value is at most `alpha` / 3.
    p_values : dict of str to float
        For "mean", "axes" and "variance". A large change of one kind also shows in the others.
    mean_shift : float
        How far the mean moved, in the model's scaled units, over the root of the total variance.
    principal_angles : ndarray of shape (n_components,)
        Radians between the fitted components and the window's own, largest first.
    explained_now, explained_at_fit : float
        The proportion of the window's and the training data's variance along the components.
    inconclusive : bool
        The window differs by more than the training data did, but that data is too short to show
        how far normal windows go. `drifted` is then False. Fit on more, or test shorter windows.
    """

    drifted: bool
    p_values: dict[str, float]
    mean_shift: float
    principal_angles: np.ndarray
    explained_now: float
    explained_at_fit: float
    inconclusive: bool


@stored("DriftReference")
@dataclass(frozen=True)
class Reference:
    """Normal rows in the coordinates of a model that was fitted to the even folds alone.

    A model explains its own training rows too well, so windows are compared with the odd folds.
    The even ones help to show how the data wanders.
    """

    subspace: Subspace
    directions: np.ndarray  # random orthonormal columns, orthogonal to the subspace
    rows: np.ndarray  # a run of each odd fold
    dtype: np.dtype
    seen_rows: np.ndarray | None = None  # a run of each even fold; format 1 kept none
    fold_rows: int = 0

    @staticmethod
    def of(backend: Backend, source: Source, subspace: Subspace, model: Subspace) -> "Reference":
        """`subspace` is that of the even folds, and `model` that of all the rows."""
        n, (d, count) = source.shape[0], subspace.axes.shape
        directions = np.random.default_rng(0).normal(size=(d, min(d - count, RESIDUAL_DIRECTIONS)))
        if directions.size:
            on_backend = backend.asarray(directions), backend.asarray(subspace.axes)
            directions = backend.to_host(orthonormalise(backend, *on_backend))
        run = min(n, 2 * TESTED_ROWS) // FOLDS
        picked = -(-n * np.arange(FOLDS) // FOLDS)[:, None] + np.arange(run)
        runs = with_gaps_drawn(backend, RowSubset(source, picked.ravel()), model)
        rows = _coordinates(backend, runs, subspace, directions).reshape(FOLDS, run, -1)
        seen, held_out = np.concatenate(rows[::2]), np.concatenate(rows[1::2])
        dtype = working_dtype(source.dtype)
        return Reference(subspace, directions, held_out, dtype, seen, n // FOLDS)

    def _runs(self) -> Runs:
        parts = [rows for rows in (self.rows, self.seen_rows) if rows is not None]
        run = len(self.rows) // (FOLDS // 2)
        rows = np.concatenate([part[: run * FOLDS // 2] for part in parts])
        folds = np.r_[1:FOLDS:2, 0:FOLDS:2][: len(rows) // run]
        starts = folds * max(run, self.fold_rows)
        return Runs(rows.reshape(len(folds), run, -1), starts, folds % 2 == 1)

    def test(
        self, backend: Backend, window: Source, dtype: np.dtype, level: float
    ) -> tuple[dict[str, float], bool]:
        """The p-values of a window stored as `dtype`, and whether training is too short to tell."""
        n, count = window.shape[0], self.subspace.axes.shape[1]
        times = np.arange(min(n, TESTED_ROWS))
        if n > TESTED_ROWS:
            run = TESTED_ROWS // RUNS
            times = np.linspace(0, n - run, RUNS, dtype=np.int64).repeat(run) + times % run
            window = RowSubset(window, times)
        rows = _coordinates(backend, window, self.subspace, self.directions)
        rounding = max(map(self.subspace.rounding, (self.dtype, working_dtype(dtype))))
        with backend.dense_work(RESIDUAL_DIRECTIONS):
            return compare(self._runs(), rows, times, count, rounding, level)


def _coordinates(
    backend: Backend, source: Source, subspace: Subspace, directions: np.ndarray
) -> np.ndarray:
    """The scores, the residual along `directions` and the residual's length, on the host."""
    on_backend = backend.asarray(directions)

    def reduced(backend: Backend, rows: Array, axes: Array, _: Array) -> Array:
        xp, (scores, squares) = backend.xp, split_rows(backend, rows, axes)
        return xp.concatenate([scores, rows @ on_backend, xp.sqrt(squares)[:, None]], axis=1)

    out = np.empty((source.shape[0], subspace.axes.shape[1] + directions.shape[1] + 1))
    Measure(replace(subspace, noise=None), reduced).fill(backend, source, out)
    return out


def drift_work(subspace: Subspace) -> Work:
    d = len(subspace.mean)
    return Work(per_row=d * min(d, LARGEST_FORMED_SCATTER) / 2, float64=True, passes=3)


def measure_drift(
    backend: Backend,
    window: Source,
    subspace: Subspace,
    total_variance: float,
    reference: Reference,
    alpha: float,
) -> Drift:
    (n, d), count = window.shape, subspace.axes.shape[1]
    dtype, window = window.dtype, with_gaps_drawn(backend, window, subspace)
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
    p_values, too_short = reference.test(backend, window, dtype, level)
    drifted = min(p_values.values()) <= level
    total_variance = total_variance or 1.0
    return Drift(
        drifted=drifted,
        p_values=p_values,
        mean_shift=float(shift / np.sqrt(total_variance)),
        principal_angles=angles,
        explained_now=explained,
        explained_at_fit=subspace.variance / total_variance,
        inconclusive=too_short and not drifted,
    )
