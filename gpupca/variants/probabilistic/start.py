"""Column statistics and a first model for data with missing cells."""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Backend
from gpupca.linalg.centring import LARGEST_VARIANCE, SMALLEST_VARIANCE
from gpupca.linalg.eigen import leading_eigenpairs
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.krylov import block_krylov
from gpupca.linalg.promise import SINGLE
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.variants.probabilistic.posterior import refuse_infinite, zero_missing

# Beyond this, the pairwise covariance costs more than the steps that it saves.
PAIRWISE_COLUMNS = 1024


@dataclass(frozen=True)
class Observed:
    """Of the observed cells, by column."""

    counts: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # about the mean
    rows: int  # the rows with any observed cell


def measure_observed(backend: Backend, source: Source) -> Observed:
    """Validate the values, and measure each column."""
    xp = backend.xp

    def sums(block: Array, _: slice) -> tuple[Array, ...]:
        seen = zero_missing(backend, block)
        rows, columns = xp.ones(len(block)), xp.ones(block.shape[1])
        used = (seen @ columns > 0).sum()
        return rows @ seen, rows @ block, rows @ xp.square(block, out=block), used

    origin = backend.on_part(source, 0, _largest_of_sample)
    for _ in range(3):
        found = backend.fold(Centred(source, origin), sums, FLOAT64)
        counts, totals, squares, rows = map(backend.to_host, found)
        if not counts.all():
            raise ValueError(
                f"X has no observed value in {source.column_name(int(counts.argmin()))}. "
                "Drop that column."
            )
        if not squares.max() < LARGEST_VARIANCE:
            refuse_infinite(backend, source)
            name = source.column_name(int(squares.argmax()))
            raise ValueError(f"The values in {name} are too large. Divide the data by a constant.")
        origin, centred = origin + totals / counts, squares - totals**2 / counts
        if (squares <= 1e4 * centred).all():
            break
    if centred.max() < SMALLEST_VARIANCE and totals.any():
        raise ValueError("The values in X are too small. Multiply the data by a constant.")
    return Observed(counts, origin, np.maximum(centred, 0), int(rows))


def _largest_of_sample(backend: Backend, part: Source, _: slice) -> np.ndarray:
    sample = backend.to_host(part.read(part.sample_rows())).astype(np.float64)
    return np.nan_to_num(np.fmax.reduce(sample), posinf=0, neginf=0)


def first_axes(
    backend: Backend, data: Centred, observed: Observed, count: int, seed: int
) -> Eigenpairs:
    """Leading eigenpairs of an estimate of the covariance."""
    xp, d = backend.xp, data.shape[1]
    if d <= PAIRWISE_COLUMNS:

        def products(block: Array, _: slice) -> tuple[Array, Array]:
            seen = zero_missing(backend, block).astype(FLOAT32)
            return block.T @ block, seen.T @ seen

        scatter, shared = backend.fold(data, products, FLOAT64)
        return leading_eigenpairs(backend, scatter / xp.maximum(shared, 1), count, SINGLE)

    # Scaling each column up for its missing cells leaves the covariances between columns unbiased.
    gains = backend.asarray(np.sqrt(observed.rows) / observed.counts)[:, None]

    def apply(vectors: Array) -> Array:
        scaled = vectors * gains

        def product(block: Array, _: slice) -> Array:
            zero_missing(backend, block)
            return block.T @ (block @ scaled)

        return backend.fold(data, product, FLOAT64) * gains

    return block_krylov(backend, apply, d, count, SINGLE, seed=seed)
