"""What the observed cells of each row say about its latent scores, under probabilistic PCA.

The model is x = mean + W z + e, with z standard normal and e of variance `noise` in each cell.
Given the observed cells o, z has mean M⁻¹Wₒᵀxₒ and covariance noise·M⁻¹, where M = WₒᵀWₒ + noise·I.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred

# Up to this order, sweeping all rows' systems together beats a LAPACK call for each.
SWEPT_ORDER = 20


@dataclass(frozen=True)
class Beliefs:
    """For a block of rows. The rows are the last axis of `means` and `covariances`."""

    seen: Array  # 1.0 where a cell is observed
    cells: Array  # the count of observed cells
    squares: Array  # the sum of their squares
    means: Array
    covariances: Array
    log_densities: Array  # of the observed cells


class Posterior:
    def __init__(self, backend: Backend, loadings: Array, noise: float) -> None:
        self._backend, self.loadings, self._noise = backend, loadings, float(noise)
        d, k = loadings.shape
        self.upper, self.unpack = packing(backend, k)
        # One product of these with the mask gives every row's WₒᵀWₒ, and its count of cells.
        pairs = loadings.T[self.upper[0]] * loadings.T[self.upper[1]]
        self._pairs = backend.xp.concatenate([pairs, backend.xp.ones((1, d))])
        room = backend.hardware().buffer_bytes // 256
        self.max_rows = max(room // (d + 4 * (k + 1) ** 2), min(64, 8 * room // d), 1)

    def infer(self, block: Array) -> Beliefs:
        """`block` is centred, with NaN in the missing cells. Those are set to 0."""
        xp, k = self._backend.xp, self.loadings.shape[1]
        seen = zero_missing(self._backend, block)
        packed = self._pairs @ seen.T
        systems = xp.empty((k + 1, k + 1, len(block)))
        systems[:k, :k] = packed[self.unpack]
        systems[xp.arange(k), xp.arange(k)] += self._noise
        systems[k, :k] = systems[:k, k] = self.loadings.T @ block.T
        systems[k, k] = squares = xp.einsum("ij,ij->i", block, block)
        log_determinants = (_sweep if k <= SWEPT_ORDER else _factorise)(xp, systems)
        cells = packed[-1]
        deviances = systems[k, k] / self._noise + log_determinants
        deviances += cells * float(np.log(2 * np.pi)) + (cells - k) * float(np.log(self._noise))
        covariances = systems[:k, :k] * -self._noise
        return Beliefs(seen, cells, squares, systems[k, :k], covariances, -0.5 * deviances)


def packing(backend: Backend, order: int) -> tuple[tuple[Array, Array], Array]:
    """The indices of a symmetric matrix's upper triangle, and each cell's place among them."""
    rows, columns = np.triu_indices(order)
    places = np.empty((order, order), np.int64)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return (backend.asarray(rows), backend.asarray(columns)), backend.asarray(places)


def zero_missing(backend: Backend, block: Array) -> Array:
    """Set NaN to 0 in place. Returns 1.0 for the other cells and 0.0 for those."""
    xp = backend.xp
    seen = block == block
    # Clearing the bits needs no branch, which cells missing at random would defeat.
    bits = block.view(np.int64)
    xp.multiply(bits, seen, out=bits)
    return seen.astype(FLOAT64)


def refuse_infinite(backend: Backend, source: Source) -> None:
    xp = backend.xp
    counts = backend.fold(Centred(source), lambda block, _: xp.isinf(block).sum(axis=0), FLOAT64)
    infinite = backend.to_host(counts) > 0
    if infinite.any():
        raise ValueError(
            f"Input X contains infinity in {source.column_name(int(infinite.argmax()))}. "
            "Set those cells to NaN to treat them as missing."
        )


def _sweep(xp: Any, systems: Array) -> Array:
    """Turn each [[M, b], [bᵀ, c]] into [[−M⁻¹, M⁻¹b], [·, c − bᵀM⁻¹b]]. Returns log det M."""
    pivots = xp.empty((len(systems) - 1, systems.shape[2]))
    update = xp.empty_like(systems)
    for i in range(len(pivots)):
        pivots[i] = systems[i, i]
        line = systems[i] / pivots[i]
        xp.multiply(systems[i][:, None], line, out=update)
        systems -= update
        line[i] = -1 / pivots[i]
        systems[i] = systems[:, i] = line
    return xp.log(pivots).sum(axis=0)


def _factorise(xp: Any, systems: Array) -> Array:
    """The same by Cholesky factors."""
    lower = xp.linalg.cholesky(systems[:-1, :-1].transpose(2, 0, 1))
    inverse = xp.linalg.inv(lower)
    half = inverse @ systems[-1, :-1].T[:, :, None]
    systems[-1, -1] -= (half * half).sum(axis=(1, 2))
    systems[-1, :-1] = (half.transpose(0, 2, 1) @ inverse)[:, 0].T
    systems[:-1, :-1] = -(inverse.transpose(0, 2, 1) @ inverse).transpose(1, 2, 0)
    return 2 * xp.log(lower.diagonal(axis1=1, axis2=2)).sum(axis=1)
