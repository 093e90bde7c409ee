"""Runs a sparse PCA."""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import Backend, Hardware
from gpupca.linalg.plan import Plan
from gpupca.linalg.scatter_operator import ScatterOperator
from gpupca.sources.base import Source
from gpupca.variants.sparse import penalised
from gpupca.variants.sparse.components import SparseFit, added_squares, unit_rows
from gpupca.variants.sparse.plan import open_scatter, sparse_plan, sparse_seconds
from gpupca.variants.sparse.truncated import truncated_loadings


@dataclass(frozen=True)
class SparseModel:
    components: np.ndarray
    variances: np.ndarray  # what each component adds to those before it
    total_variance: float
    mean: np.ndarray
    errors: list[float]
    converged: bool
    zeroing_alpha: float  # all loadings are zero at the optimum if and only if alpha reaches it
    plan: Plan


@dataclass(frozen=True)
class SparseProblem:
    count: int
    alpha: float
    nonzero: int | None  # the loadings of each component, in place of `alpha`
    start: tuple[np.ndarray, np.ndarray] | None  # scores and loadings
    tol: float
    max_steps: int
    seed: int

    def cost(self, source: Source, hardware: Hardware) -> float:
        return sparse_seconds(source, hardware, self.count)

    def fit(self, source: Source, backend: Backend) -> SparseModel:
        (n, d), scatter = source.shape, open_scatter(backend, source, self.count)
        with backend.dense_work(d):
            found = self._solve(backend, scatter)
            components = unit_rows(found.loadings)
            squares = added_squares(scatter, components)
        solver = "coordinate descent" if self.nonzero is None else "truncated power"
        return SparseModel(
            components,
            squares / (n - 1),
            float(scatter.diagonal.sum()) / (n - 1),
            scatter.mean,
            found.errors,
            found.converged,
            float(np.sqrt(scatter.diagonal.max())),
            sparse_plan(backend, scatter, self.count, solver),
        )

    def _solve(self, backend: Backend, scatter: ScatterOperator) -> SparseFit:
        if self.nonzero is not None:
            return truncated_loadings(scatter, self.count, self.nonzero, self.max_steps, self.seed)
        settings = self.alpha, self.tol, self.max_steps
        if self.start is None:
            return penalised.penalised_loadings(scatter, self.count, *settings)
        scores, guess = self.start
        return penalised.descend_from_scores(backend, scatter, scores, guess, *settings)
