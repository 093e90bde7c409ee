"""Each row's squared distance along some axes (T²) and from them (SPE), and its likelihood.

The SPE is |x|² − |scores|², which takes one product but cancels where the axes fit a row well.
So that pass bounds each row's error, and the rows in doubt are redone from their residual.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import fdtri

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Backend
from gpupca.linalg.centring import refuse_non_finite
from gpupca.linalg.precision import Doubt, float_costs, settle
from gpupca.sources.centred import Centred
from gpupca.sources.views import RowSubset

# The error allowed in the SPE, and in the larger of T² and 1, for each working type.
RTOL = {FLOAT32: 1e-4, FLOAT64: 1e-9}
# An arithmetic is tried if a typical row's error could be this many times larger and pass.
TYPICAL_MARGIN = 1.7
# On fewer cells, bounding the errors takes longer than the product that it saves.
FEWEST_CELLS = 1 << 15
RESIDUALS_COST = 5.0  # of a pass that forms them in float64, as in `float_costs`


def split_rows(backend: Backend, rows: Array, axes: Array) -> tuple[Array, Array]:
    """The scores, and the squared length of each residual, which takes the place of its row."""
    scores = rows @ axes
    rows -= scores @ axes.T
    return scores, backend.dots(rows, rows, 1)


def t2_and_spe(backend: Backend, rows: Array, axes: Array, stds: Array) -> Array:
    """Both distances of centred rows, which are overwritten, without cancellation."""
    result = backend.xp.empty((len(rows), 2))
    scores, result[:, 1] = split_rows(backend, rows, axes)
    scores /= stds
    result[:, 0] = backend.dots(scores, scores, 1)
    return result


def gaussian_t2_limit(components: int, rows: int, alpha: float) -> float:
    """The F limit for a new Gaussian row, given a mean and variances estimated from `rows`."""
    if not 0 < components < rows:
        return 0.0
    scale = components * (rows**2 - 1) / (rows * (rows - components))
    return float(scale * fdtri(components, rows - components, 1 - alpha))


@dataclass(frozen=True)
class _Limits:
    """How large a row's sum of squares may be for that difference to be accurate enough."""

    underflow: float  # a sum with as much rounding as underflow can cause
    per_t2: float
    per_spe: float | None

    def hold(self, xp: Any, squares: Array, t2: Array, spe: Array) -> Array:
        squares = squares + self.underflow
        # Strictly, so that a sum that has overflowed fails.
        within = squares < self.per_t2 * xp.maximum(t2, 1)
        return within if self.per_spe is None else within & (squares < self.per_spe * spe)


@dataclass(frozen=True)
class Distances:
    axes: np.ndarray  # orthonormal columns
    stds: np.ndarray
    usual_spe: float | None  # None if the SPE is not wanted
    precision: np.dtype  # whose tolerances to keep

    def fill(
        self, backend: Backend, data: Centred, finish: Callable[[Array], Array], out: Any
    ) -> bool:
        """Set `out` to `finish` of the n x 2 distances. Returns whether it is all finite."""
        usual_spe, n = self.usual_spe or 0.0, data.shape[0]
        usual = TYPICAL_MARGIN * (float(self.stds @ self.stds) + usual_spe)
        costs = {"residuals": RESIDUALS_COST}
        if n * data.shape[1] >= FEWEST_CELLS:
            for name, cost in float_costs(self.precision).items():
                if self._limits(np.dtype(name)).hold(np, usual, len(self.stds), usual_spe):
                    costs[name] = cost

        def attempt(arithmetic: str) -> bool | Doubt[bool]:
            if arithmetic == "residuals":
                return self._exact_pass(backend, data, finish, out)
            if self._difference_pass(backend, data, np.dtype(arithmetic), finish, out):
                return True
            xp = np if isinstance(out, np.ndarray) else backend.xp
            cells = np.flatnonzero(~backend.to_host(xp.isfinite(out)))
            rows = np.unique(cells // (out.size // n))

            def mend() -> bool:
                redone = xp.empty((len(rows), *out.shape[1:]), out.dtype)
                picked = replace(data, source=RowSubset(data.source, rows))
                finite = self._exact_pass(backend, picked, finish, redone)
                out[xp.asarray(rows)] = redone
                return finite

            return Doubt(mend, RESIDUALS_COST * len(rows) / n)

        return bool(settle(costs, attempt))

    def _limits(self, dtype: np.dtype) -> _Limits:
        d, info = len(self.axes), np.finfo(dtype)
        # The error of |x|² − |scores|² over |x|², and twice that of the scores over |x|. On few
        # distinct values a sum's roundings lean one way, so it grows with d and not with its root.
        error = (16 + 0.4 * d) * float(info.eps) + 2 * float(np.finfo(self.axes.dtype).eps)
        room = RTOL[self.precision] / error
        # An error of e in the scores moves T² by up to 2·e·T over the smallest standard deviation.
        reach = room * float(self.stds.min(initial=np.inf))
        per_spe = None if self.usual_spe is None else room
        return _Limits(d * float(info.tiny) / error, reach * reach, per_spe)

    def _difference_pass(
        self,
        backend: Backend,
        data: Centred,
        dtype: np.dtype,
        finish: Callable[[Array], Array],
        out: Any,
    ) -> bool:
        """Whether every row holds. Those in doubt get NaN."""
        xp, limits = backend.xp, self._limits(dtype)
        axes = backend.asarray(np.ascontiguousarray(self.axes, dtype))
        with np.errstate(over="ignore"):
            weights = np.array([self.stds**-2.0, -np.ones_like(self.stds)], dtype)
        on_backend = backend.asarray(weights)

        def by_difference(block: Array, _: slice) -> Array:
            squares = backend.dots(block, block, 1)
            scores = backend.scores(block, axes).astype(dtype, copy=False)
            scores *= scores
            pairs = on_backend @ scores.T
            pairs[1] += squares
            sure = limits.hold(xp, squares, pairs[0], pairs[1])
            return finish(xp.where(sure, pairs, np.nan).T.astype(FLOAT64, copy=False))

        return backend.map(data, by_difference, dtype, out)

    def _exact_pass(
        self, backend: Backend, data: Centred, finish: Callable[[Array], Array], out: Any
    ) -> bool:
        axes, stds = backend.asarray(self.axes, FLOAT64), backend.asarray(self.stds)

        def exact(block: Array, _: slice) -> Array:
            return finish(t2_and_spe(backend, block, axes, stds))

        return backend.map(data, exact, FLOAT64, out)


def log_likelihoods(
    backend: Backend,
    data: Centred,
    components: np.ndarray,
    variances: np.ndarray,
    noise: float,
    out: Any,
) -> Any:
    """Each row's log-density under probabilistic PCA (Tipping and Bishop, 1999).

    With `noise` 0 the density is that within the span of `components`.
    """
    count, d = components.shape
    spectrum = np.concatenate([variances, np.full(d - count if noise else 0, noise)])
    constant = float(np.log(2 * np.pi * spectrum).sum())
    if data.factor is not None:
        constant -= 2 * float(np.log(data.factor).sum())

    def density(pairs: Array) -> Array:
        return -0.5 * (pairs[:, 0] + (pairs[:, 1] / noise if noise else 0) + constant)

    usual_spe = noise * (d - count) if noise else None
    distances = Distances(components.T, np.sqrt(variances), usual_spe, out.dtype)
    if not distances.fill(backend, data, density, out):
        refuse_non_finite(backend, data.source)
    return out
