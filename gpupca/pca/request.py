"""What a user asks of `PCA`: its cost on a processor, and the steps around the decomposition."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpupca.backends.base import Backend, Hardware
from gpupca.linalg.centring import Scale, without_weightless_gaps
from gpupca.linalg.plan import Plan
from gpupca.pca import missing
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.early_scores import EarlyScores
from gpupca.pca.fit import decompose
from gpupca.pca.plan import Workload, pca_seconds
from gpupca.pca.selection import Selection
from gpupca.sources.base import Source


class Fitted(NamedTuple):
    decomposition: Decomposition
    plan: Plan
    fill: np.ndarray | None = None  # what missing cells counted as


class Request(NamedTuple):
    selection: Selection
    center: bool
    scale: Scale | str
    weights: np.ndarray | None
    fills_missing: bool
    solver: str
    seed: int
    early: EarlyScores | None = None

    def seconds(self, source: Source, hardware: Hardware) -> float:
        return pca_seconds(Workload.of(source, self.selection), hardware, self.solver)

    def fit(self, backend: Backend, source: Source) -> Fitted:
        source = without_weightless_gaps(backend, source.coded(), self.weights)
        if not self.fills_missing:
            return Fitted(*self._decompose(backend, source, self.selection))
        source = backend.keep(source)
        means, observed, passes = missing.observed_means(backend, source, self.weights)
        selection = missing.within_observed(self.selection, source.shape[0], observed)
        found, plan = self._decompose(backend, missing.filled(source, means), selection)
        plan = replace(plan, passes=plan.passes + passes)
        return Fitted(missing.without_empty_columns(found, observed), plan, means)

    def _decompose(
        self, backend: Backend, source: Source, selection: Selection
    ) -> tuple[Decomposition, Plan]:
        return decompose(
            backend,
            source,
            selection,
            center=self.center,
            scale=self.scale,
            weights=self.weights,
            solver=self.solver,
            seed=self.seed,
            early=self.early,
        )
