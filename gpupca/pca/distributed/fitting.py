"""PCA of a Dask source: one pass of merged summaries, or Krylov passes where it is wide."""

import numpy as np

from gpupca.backends.base import Backend
from gpupca.backends.memory import require_memory
from gpupca.linalg.centring import Scale
from gpupca.linalg.krylov import EXTRA
from gpupca.linalg.plan import Plan
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.distributed.backend import ClusterBackend
from gpupca.pca.distributed.moments import measure_chunks, summarise_chunks
from gpupca.pca.iterative import FIRST_COUNT, solve_by_krylov
from gpupca.pca.job import Job
from gpupca.pca.plan import Workload, routes
from gpupca.pca.selection import Selection, select_count
from gpupca.pca.streaming.moments import Moments
from gpupca.pca.streaming.solve import solve_summary
from gpupca.sources.dask import DaskSource

# A larger summary (128 MB here) costs too much to hold and to send.
LARGEST_SUMMARY = 4096**2
# With fewer rows than this for each Krylov vector, the products would cost more than the rows.
ROWS_PER_VECTOR = 40


def decompose_chunks(
    backend: Backend,
    source: DaskSource,
    work: Workload,
    center: bool,
    scale: Scale,
    weights: np.ndarray | None,
    solver: str,
    seed: int,
) -> tuple[Decomposition, Plan]:
    client = backend if isinstance(backend, ClusterBackend) else ClusterBackend(backend.name)
    (n, d), selection, hardware = source.shape, work.selection, client.hardware()
    name = f"dask ({client.setting})"
    state = Moments.empty(d).working_bytes(n)
    # A pass over a cluster has a large fixed cost, so the block is as wide as is of use.
    block = (work.count or FIRST_COUNT) + EXTRA
    few_rows = n <= min(d, ROWS_PER_VECTOR * block) and 2 * state <= hardware.free_bytes
    if not _by_krylov(selection, solver, few_rows or min(n, d) * d <= LARGEST_SUMMARY):
        remedy = "Ask for a count of components, with svd_solver='auto'."
        require_memory(state, hardware, f"A summary of {d:,} columns", remedy)
        summary = summarise_chunks(client.setting, source, center=center, weights=weights)
        found = solve_summary(client, summary, selection, scale=scale, seed=seed)
        reason = "each chunk's moments merge in a tree"
        return found, Plan(name, "summary", summary.precision, 1, state, reason)

    (route,) = routes(work, hardware, "randomized")
    columns = measure_chunks(client.setting, source, center, scale, weights)
    client.total_variance = float(columns.scaled_variance.sum())
    job = Job(
        client, source, selection, center, scale, weights, seed, work.promise, columns, passes=1
    )
    searched = solve_by_krylov(job, block)
    assert searched is not None
    passes = 2 * job.passes - 2 if n < d else job.passes  # B(BᵀV) reads the chunks twice
    reason = "wide chunks send back products, not d x d moments"
    plan = Plan(name, "krylov", ", then ".join(job.arithmetics), passes, route.state_bytes, reason)
    return searched.leading(select_count(client, selection, searched, seed)), plan


def _by_krylov(selection: Selection, solver: str, summary_is_cheap: bool) -> bool:
    if solver != "auto":
        return solver in ("randomized", "arpack")
    return selection not in (None, "mle") and not summary_is_cheap
