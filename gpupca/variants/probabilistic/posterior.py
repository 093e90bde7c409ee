"""What the observed cells of each row say about its latent scores, under probabilistic PCA.

The model is x = mean + W z + e, with z standard normal and e of variance `noise` in each cell.
Given the observed cells o, z has mean M⁻¹Wₒᵀxₒ and covariance noise·M⁻¹, where M = WₒᵀWₒ + noise·I.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred


@dataclass(frozen=True)
class Beliefs:
    """For a block of rows. The rows are the last axis of `root`."""

    seen: Array  # 1.0 where a cell is observed
    cells: Array  # the count of observed cells
    squares: Array  # the sum of their squares
    # A lower triangular G with GᵀG the covariance of z, above one more row with the mean of z.
    root: Array
    log_densities: Array  # of the observed cells

    @property
    def means(self) -> Array:
        return self.root[-1]


class Posterior:
    """Solves the small systems of all rows together, so each operation spans a whole block.

    The operations are kept few, because threads queue for the interpreter between them.
    """

    def __init__(self, backend: Backend, loadings: Array, noise: float) -> None:
        self._backend, self.loadings, self._noise = backend, loadings, float(noise)
        d, k = loadings.shape
        self._upper = upper = tuple(backend.asarray(packing(k)[0]))
        # One product of these with the mask gives every row's WₒᵀWₒ, and its count of cells.
        pairs = loadings.T[upper[0]] * loadings.T[upper[1]]
        self._pairs = backend.xp.concatenate([pairs, backend.xp.ones((1, d))])
        room = backend.hardware().buffer_bytes // 128
        self.max_rows = max(room // (d + 2 * (k + 1) ** 2), 1)

    @staticmethod
    def of(backend: Backend, axes: np.ndarray, variances: np.ndarray, noise: float) -> "Posterior":
        """For a fitted model, with orthonormal columns `axes`."""
        loadings = backend.asarray(axes * np.sqrt(np.maximum(variances - noise, 0)))
        # Only constant data has no noise. Its loadings are zero, so any value gives the mean.
        return Posterior(backend, loadings, noise or 1.0)

    def complete(self, block: Array) -> Beliefs:
        """Set the missing cells of a centred block to their expected values."""
        beliefs = self.infer(block)
        block += (1 - beliefs.seen) * (beliefs.means.T @ self.loadings.T)
        return beliefs

    def draw(self, block: Array, normal: Array) -> Array:
        """What the missing cells might hold, from a standard normal for each score and cell."""
        beliefs, k = self.infer(block), self.loadings.shape[1]
        scores = beliefs.means + self._backend.dots(normal.T[:k, None], beliefs.root[:k], 0)
        return scores.T @ self.loadings.T + self._noise**0.5 * normal[:, k:]

    def infer(self, block: Array) -> Beliefs:
        """`block` is centred, with NaN in the missing cells. Those are set to 0."""
        xp, k, noise = self._backend.xp, self.loadings.shape[1], self._noise
        dots, seen = self._backend.dots, zero_missing(self._backend, block)
        packed = self._pairs @ seen.T
        # With M = RᵀR, Cholesky's steps turn [M, Wₒᵀxₒ, √noise·I] into R⁻ᵀ times it, row by row.
        table, pivots = xp.zeros((k + 1, 2 * k + 1, len(block))), xp.empty((k, len(block)))
        table[self._upper], table[:k, k] = packed[:-1], self.loadings.T @ block.T
        for j in range(k):
            line = table[j, j : j + k + 2]
            line[-1] = noise**0.5
            if j:
                line -= dots(table[:j, j, None], table[:j, j : j + k + 2], 0)
            pivots[j] = xp.maximum(line[0], 0) + noise
            line /= xp.sqrt(pivots[j])
        solved, root = table[:k, k], table[:, k + 1 :]
        root[k] = dots(solved[:, None], root[:k], 0) / noise**0.5
        cells, squares = packed[-1], dots(block, block, 1)
        deviances = (squares - dots(solved, solved, 0)) / noise
        deviances += xp.log(pivots / noise).sum(axis=0) + cells * float(np.log(2 * np.pi * noise))
        return Beliefs(seen, cells, squares, root, -0.5 * deviances)

    def second_moments(self, beliefs: Beliefs) -> Array:
        """The expected products of the pairs in (z, 1), in the order of `packing`."""
        xp, root, parts = self._backend.xp, beliefs.root, []
        for j in range(root.shape[1]):
            parts += [self._backend.dots(root[j:, j, None], root[j:, j:], 0), root[-1:, j]]
        return xp.concatenate([*parts, xp.ones((1, root.shape[2]))])


@lru_cache(maxsize=8)
def packing(order: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of a symmetric matrix's upper triangle, and each cell's place among them."""
    rows, columns = upper = np.array(np.triu_indices(order))
    places = np.empty((order, order), np.int64)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return upper, places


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
    counts = backend.fold(
        Centred(source), lambda block, _: xp.ones(len(block)) @ xp.isinf(block), FLOAT64
    )
    infinite = backend.to_host(counts) > 0
    if infinite.any():
        raise ValueError(
            f"Input X contains infinity in {source.column_name(int(infinite.argmax()))}. "
            "Set those cells to NaN to treat them as missing."
        )
