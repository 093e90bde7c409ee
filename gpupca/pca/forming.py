"""The scatter matrix of a job's columns (covariance) or rows (Gram), in a given arithmetic."""

from dataclasses import replace

import numpy as np

from gpupca.backends.base import Backend, Scatter
from gpupca.linalg.centring import (
    Columns,
    check_range,
    columns_from_sums,
    first_guess,
    total_weight,
)
from gpupca.linalg.conditioning import Conditioning, find_conditioning
from gpupca.linalg.grid import Grid, find_grid
from gpupca.linalg.precision import with_plain_origin
from gpupca.pca.job import Job
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred


def form_gram(job: Job, arithmetic: str) -> tuple[Columns, Scatter] | None:
    """BBᵀ, or None if it is out of the arithmetic's range."""
    columns = job.columns()
    job.note(arithmetic)
    if arithmetic == "int8" and columns.data.origin is not None:
        # About a whole origin the products are exact. The rest of the mean comes off afterwards.
        scatter = job.backend.scatter(Centred(job.source, np.rint(columns.mean)).T, arithmetic)
        matrix = scatter.matrix
        means = matrix.mean(axis=1)
        means -= means.mean() / 2
        matrix -= means[:, None] + means
    else:
        scatter = job.backend.scatter(columns.data.T, arithmetic)
    if arithmetic != "float64" and _out_of_range(scatter.squares.sum(keepdims=True)):
        return None
    return columns, replace(scatter, sums=np.zeros_like(scatter.squares))


def prepared_ways(job: Job) -> dict[str, Grid | Conditioning]:
    """What a sample suggests in place of plain dither, where that might leave doubt."""
    backend, source, (n, d) = job.backend, job.source, job.source.shape
    plain = job.center and job.weights is None and source.fill is None and source.stored is None
    if not (plain and n >= d and (job.count or d) > d // 8):
        return {}
    rates = backend.hardware().rates
    # The columns' variances then come from rounded values, so they must not serve as scales.
    conditions = "conditioned int16" in rates and job.scale is False and not source.distributed

    def look(backend: Backend, part: Source, _: slice) -> dict[str, Grid | Conditioning]:
        sample = backend.to_host(part.read(part.sample_rows()))
        with np.errstate(all="ignore"), backend.dense_work(len(sample)):
            if "grid" in rates and (grid := find_grid(sample)):
                return {"grid": grid}
            way = find_conditioning(sample) if conditions else None
        return {"conditioned int16": way} if way else {}

    return backend.on_part(source, 0, look)


def form_covariance(
    job: Job, arithmetic: str, way: Grid | Conditioning | None = None
) -> tuple[Columns, Scatter] | None:
    """BᵀB and the columns' statistics from one pass, or None if the arithmetic does not suit."""
    backend, scaled = job.backend, job.scale is not False
    weight = total_weight(job.source, job.weights)
    data = first_guess(backend, job.source, job.center, job.weights)
    for _ in range(2):
        job.note(arithmetic)
        data = way.snapped(data) if way else with_plain_origin(data)
        raw = way.scatter(backend, data) if way else backend.scatter(data, arithmetic)
        if raw is None:
            return None
        if arithmetic == "float64":
            check_range(backend, data, raw.squares, each=scaled)
        elif _out_of_range(raw.squares.sum(keepdims=True)):
            return None
        elif scaled and arithmetic != "int8" and _out_of_range(raw.squares):
            # Only float64 can tell a constant column from one whose squares underflowed.
            exact = job.columns().variance
            if ((exact > 0) & (raw.squares < 1e-20)).any():
                return None
        columns = columns_from_sums(data, raw.sums, raw.squares, weight, job.scale)
        if not columns.cancelled:
            break
        data = columns.recentred()
    assert raw is not None
    return columns, _standardised(backend, raw, columns)


def _out_of_range(squares: np.ndarray) -> bool:
    return not (np.isfinite(squares).all() and squares.min() > 1e-20)


def _standardised(backend: Backend, raw: Scatter, columns: Columns) -> Scatter:
    """Move a scatter from the origin to the mean, and scale it, in place."""
    drift = raw.sums * ((columns.data.origin is not None) / columns.weight**0.5)
    matrix, on_backend = raw.matrix, backend.asarray(drift)
    matrix -= on_backend[:, None] * on_backend
    centred = Scatter(matrix, drift, raw.squares, raw.rounding)
    if columns.scale is None:
        return centred
    # A constant column is zero exactly, whatever dither or underflow floor it was given.
    return centred.scaled(backend, (columns.variance > 0) / columns.scale)
