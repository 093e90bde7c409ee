"""Rows with missing cells, under a probabilistic PCA."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.sources.base import Chunk, Source
from gpupca.sources.centred import Centred
from gpupca.variants.monitor.subspace import Subspace
from gpupca.variants.probabilistic.posterior import Posterior, refuse_infinite


def posterior_of(backend: Backend, subspace: Subspace) -> Posterior:
    return Posterior.of(backend, subspace.axes, subspace.deviations**2, subspace.noise or 0.0)


def complete_row_gain(xp: Any, spe: Array, observed: Array, subspace: Subspace) -> Array:
    """What takes each SPE to the value that is as rare in a complete row, so one limit serves all.

    An SPE over the noise is about chi-squared, with a degree of freedom for each observed cell
    beyond the components. The cube root of that is about normal (Wilson and Hilferty, 1931).
    """
    d, count = subspace.axes.shape
    full, freedom = max(d - count, 1), xp.maximum(observed - count, 1)
    noise, spe = subspace.noise or 1.0, xp.maximum(spe, 1e-300)
    excess = (spe / (noise * freedom)) ** (1 / 3) - (1 - 2 / (9 * freedom))
    root = 1 - 2 / (9 * full) + excess * xp.sqrt(freedom / full)
    return xp.where((observed < d) & (observed > count), noise * full * root**3 / spe, 1.0)


def with_gaps_drawn(backend: Backend, source: Source, subspace: Subspace) -> Source:
    """`source`, or if it has gaps that the model allows, a view with a random draw in each."""
    if subspace.noise is None:
        return source
    refuse_infinite(backend, source)
    gaps = backend.fold(Centred(source), lambda block, _: (block != block).sum(), FLOAT64)
    return _Drawn(backend, source, subspace) if gaps else source


class _Drawn(Source):
    """Expected values would have too little variance, so that more gaps would look like drift."""

    def __init__(self, backend: Backend, source: Source, subspace: Subspace) -> None:
        self._to_host, self._source, self._subspace = backend.to_host, source, subspace
        self._posterior = posterior_of(CpuBackend(threads=1), subspace)
        self.shape, self.dtype, self.labels = source.shape, FLOAT64, source.labels

    def chunk_end(self, start: int, transposed: bool = False) -> int:
        return min(super().chunk_end(start, transposed), start + self._posterior.max_rows)

    def read(self, rows: slice, columns: slice = slice(None)) -> Chunk:
        values, subspace = self._to_host(self._source.read(rows)), self._subspace
        width = sum(subspace.axes.shape)
        # A row's draws depend on its number alone, so that every pass reads the same values.
        bits = np.random.PCG64(0)
        bits.advance(rows.indices(self.shape[0])[0] * width)
        normal = ndtri(np.random.Generator(bits).uniform(1e-16, 1, (len(values), width)))
        factor = 1.0 if subspace.factor is None else subspace.factor
        with np.errstate(all="ignore"):
            drawn = self._posterior.draw((values - subspace.mean) * factor, normal)
        return np.where(np.isnan(values), drawn / factor + subspace.mean, values)[:, columns]
