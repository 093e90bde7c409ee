"""Runs a PCA fit: plan it, solve it, keep the components asked for."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from gpupca.backends.base import Backend, Hardware
from gpupca.linalg.centring import Scale, measure_columns, without_weightless_gaps
from gpupca.linalg.plan import Plan
from gpupca.linalg.quantiles import interquartile_range
from gpupca.pca import missing
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.direct import solve_by_scatter, solve_by_svd
from gpupca.pca.early_scores import EarlyScores
from gpupca.pca.forecast import forecast
from gpupca.pca.iterative import solve_by_krylov
from gpupca.pca.job import Job
from gpupca.pca.plan import (
    Route,
    Workload,
    krylov_count_limit,
    pca_seconds,
    plain_route,
    routes,
    sample_seconds,
)
from gpupca.pca.selection import Selection
from gpupca.sources.base import Source

REASONS = {
    "covariance": "tall data, so the columns' scatter is the smaller",
    "gram": "wide data, so the rows' scatter is the smaller",
    "krylov": "few components of a matrix whose sides are both large",
}


class Fitted(NamedTuple):
    decomposition: Decomposition
    plan: Plan
    fill: np.ndarray | None = None  # what missing cells counted as


class Request(NamedTuple):
    """What a user asks of `PCA`: its cost on a processor, and the steps around `decompose`."""

    selection: Selection
    center: bool
    scale: Scale | str
    weights: np.ndarray | None
    fills_missing: bool
    solver: str
    seed: int

    def seconds(self, source: Source, hardware: Hardware) -> float:
        return pca_seconds(Workload.of(source, self.selection), hardware, self.solver)

    def fit(self, backend: Backend, source: Source, early: EarlyScores | None = None) -> Fitted:
        selection, center, scale, weights, fills_missing, solver, seed = self
        solve = partial(decompose, center=center, scale=scale, weights=weights, solver=solver)
        source = without_weightless_gaps(backend, source.coded(), weights)
        if not fills_missing:
            return Fitted(*solve(backend, source, selection, seed=seed, early=early))
        source = backend.keep(source)
        means, observed, passes = missing.observed_means(backend, source, weights)
        selection = missing.within_observed(selection, source.shape[0], observed)
        found, plan = solve(backend, missing.filled(source, means), selection, seed=seed)
        plan = replace(plan, passes=plan.passes + passes)
        return Fitted(missing.without_empty_columns(found, observed), plan, means)


def decompose(
    backend: Backend,
    source: Source,
    n_components: Selection,
    *,
    center: bool = True,
    scale: Scale | str = False,
    weights: np.ndarray | None = None,
    solver: str = "auto",
    seed: int = 0,
    early: EarlyScores | None = None,
) -> tuple[Decomposition, Plan]:
    """PCA within the promise. Call it inside `backend.activate()`."""
    work = Workload(*source.shape, n_components, source.dtype, source.stored)
    if (only := plain_route(work, solver)) is not None:
        source, options = source.dense_if_small(), [only]
    else:
        work, hardware = Workload.of(source, n_components), backend.hardware()
        options = routes(work, hardware, solver)
        if isinstance(n_components, int | float) and (seconds := sample_seconds(options)):
            work.forecast = forecast(backend, source, center, scale, seconds)
            options = routes(work, hardware, solver)
    route = options[0]
    robust = isinstance(scale, str) and scale == "robust"
    if route.solver != "covariance" or robust:
        source = backend.keep(source)
    spread = interquartile_range(backend, source, weights) if robust else cast(Scale, scale)
    spread = bool(spread) if isinstance(spread, np.bool_) else spread
    job = Job(backend, source, n_components, center, spread, weights, seed, work.promise, early)
    if isinstance(spread, str) and not center:
        # Only sums about the mean have the digits to tell an allele that is all but fixed.
        measured = measure_columns(backend, source, scale=spread, weights=weights)
        job.scale, job.passes = cast(np.ndarray, measured.scale), 1
    reason = REASONS[route.solver] if solver == "auto" else f"svd_solver={solver!r}"
    found = _follow(job, work, *options)
    if found is None:
        route, reason = options[1], "the spectrum proved too flat for Krylov"
        found = _follow(job, work, route)
        assert found is not None
    plan = Plan(backend.name, route.solver, job.arithmetic, job.passes, route.state_bytes, reason)
    return found, plan


def _follow(
    job: Job, work: Workload, route: Route, fallback: Route | None = None
) -> Decomposition | None:
    """None if the fallback has turned out to be the quicker way."""
    if route.solver == "svd":
        return solve_by_svd(job)
    if route.solver != "krylov":
        with job.backend.dense_work(work.short):
            return solve_by_scatter(job)
    seconds = math.inf if fallback is None else fallback.seconds
    patience, hardware = seconds / route.pass_seconds, job.backend.hardware()
    most = math.inf if work.count else krylov_count_limit(work, hardware, seconds)
    found = solve_by_krylov(job, route.block, patience, most, route.arithmetic)
    if found is None and fallback is None:
        raise MemoryError(
            f"n_components={work.selection!r} needs more than {most} components, which is all "
            f"that fits in the {hardware.free_bytes:,} bytes free. Ask for a count instead."
        )
    return found
