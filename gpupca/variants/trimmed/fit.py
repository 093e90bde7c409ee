"""PCA of the rows that are not outliers, after ROBPCA (Hubert, Rousseeuw and Vanden Branden, 2005).

From a clean half of the rows, fit; judge every row by its distances within and from the fitted
subspace; and fit again to the rows that pass, until they stay the same.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend, Hardware
from gpupca.backends.memory import require_memory
from gpupca.backends.work import Work
from gpupca.linalg.centring import measure_columns
from gpupca.linalg.distances import split_rows
from gpupca.linalg.plan import Plan
from gpupca.linalg.promise import mean_squares
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.fit import decompose
from gpupca.pca.plan import Workload, pca_seconds
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.variants.trimmed.limits import SETTLED, orthogonal_excess, passing
from gpupca.variants.trimmed.outlyingness import SPARE_AXES, outlyingness

# Rows on a limit can swap sides for ever, so after this many fits rows may only join.
FREE_STEPS = 8
USUAL_STEPS = 4
LIMIT_SAMPLE = 1 << 14


@dataclass(frozen=True)
class Trimmed:
    decomposition: Decomposition  # of the rows kept
    plan: Plan
    kept: np.ndarray
    distances: np.ndarray  # 2 x rows: along the components, and from their span
    limits: tuple[float, float]
    steps: int
    converged: bool


@dataclass(frozen=True)
class Trimming:
    count: int
    scale: bool | str
    alpha: float
    max_outliers: float
    max_steps: int
    seed: int

    def cost(self, source: Source, hardware: Hardware) -> float:
        if self._state_bytes(source) > hardware.free_bytes:
            return math.inf
        per_cell = 2 * (USUAL_STEPS + 1) * self.count + 2 * SPARE_AXES
        judging = Work(per_row=per_cell * source.shape[1], float64=True, passes=6, steps=20)
        refit = pca_seconds(replace(Workload.of(source, self.count), on_host=False), hardware)
        return judging(source, hardware) + USUAL_STEPS * refit

    def fit(self, source: Source, backend: Backend) -> Trimmed:
        n, size = source.shape[0], self._state_bytes(source)
        require_memory(size, backend.hardware(), "TrimmedPCA", "Fit fewer rows.")
        source = backend.keep(source)
        measure_columns(backend, source)  # refuses values that cannot be used
        least_kept = max(n - math.floor(self.max_outliers * n), self.count + 2)
        ranks = outlyingness(
            backend, source, self.count, bool(self.scale), least_kept / n, self.seed
        )
        kept, half = np.zeros(n, bool), (n + self.count + 3) // 2
        kept[np.argpartition(ranks, half - 1)[:half]] = True
        drawn = np.random.default_rng(self.seed).choice(n, min(n, LIMIT_SAMPLE), replace=False)
        sample, fitted = backend.asarray(np.sort(drawn)), backend.asarray(kept)
        # Each of the two tests takes half of the false alarms.
        alpha, steps = self.alpha / 2, 0
        while True:
            found, plan = decompose(
                backend, source, self.count, scale=self.scale, weights=kept * 1.0, seed=self.seed
            )
            steps += 1
            scores, within, misses = _scores_and_distances(backend, source, found)
            sizes = int(kept.sum()), scores.shape[1] - 1, _rounding(found)
            orthogonal = orthogonal_excess(backend, misses, within, fitted, sample, *sizes, alpha)
            fitted, limit = passing(backend, scores, orthogonal.ratios, fitted, alpha, least_kept)
            if steps >= FREE_STEPS:
                fitted |= backend.asarray(kept)
            passed = backend.to_host(fitted)
            converged = bool((passed != kept).mean() < SETTLED and kept.sum() >= least_kept)
            if converged or steps == self.max_steps:
                break
            kept = passed
        return Trimmed(
            replace(found, rows=None),
            replace(plan, state_bytes=plan.state_bytes + size),
            kept,
            np.sqrt(backend.to_host(backend.xp.stack([within, misses]))),
            (limit, orthogonal.limit),
            steps,
            converged,
        )

    def _state_bytes(self, source: Source) -> int:
        """A few copies of every row's scores, and of the axes."""
        return 32 * sum(source.shape) * (self.count + SPARE_AXES)


def _scores_and_distances(
    backend: Backend, source: Source, found: Decomposition
) -> tuple[Array, Array, Array]:
    """A 1 and the whitened scores on the live components, their squares, and the residual's."""
    xp, live = backend.xp, found.live()
    axes = backend.asarray(found.components[live])
    gains = backend.asarray(found.variances[live] ** -0.5)

    def measure(block: Array, _: slice) -> Array:
        scores, misses = split_rows(backend, block, axes.T)
        return xp.concatenate([misses[:, None], scores * gains], axis=1)

    data = Centred(source, found.mean, factor=None if found.scale is None else 1 / found.scale)
    out = xp.empty((source.shape[0], 1 + len(axes)))
    backend.map(data, measure, FLOAT64, out)
    misses = out[:, 0].copy()
    out[:, 0] = 1
    return out, backend.dots(out[:, 1:], out[:, 1:], 1), misses


def _rounding(found: Decomposition) -> float:
    """The squared distance from the subspace that a row can owe to rounding alone."""
    stored = mean_squares(found.mean, found.column_variances, found.scale).sum()
    solved = (1e-4 if found.dtype != FLOAT64 else 1e-9) ** 2 * found.total_variance
    return float(solved + (8 * float(np.finfo(found.dtype).eps)) ** 2 * stored) or 1e-300
