"""Seeded matrices with a chosen shape, spectrum and dtype."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np
import scipy.sparse

from benchmarks import real

BLOCK_CELLS = 1 << 22  # small, so that making the input does not set the peak of memory

# The standard deviations along the principal axes, from the axes' numbers 1, 2, ...
SPECTRA = {
    "power": lambda index: index**-0.5,
    "flat": lambda index: np.linspace(1, 0.9, len(index)),
    "steep": lambda index: np.geomspace(1, 1e-5, len(index)),
    "deficient": lambda index: index[: max(1, len(index) // 4)] ** -0.5,
    "low_rank": lambda index: np.ones(max(1, len(index) // 20)),
}


@dataclass(frozen=True)
class Data:
    """A recipe for a matrix. `kind` is "genotypes", or is in SPECTRA or `benchmarks.real`."""

    rows: int
    columns: int
    dtype: str = "float32"
    kind: str = "power"
    offset: float = 1.0  # the size of the column means, in standard deviations of a cell
    density: float | None = None  # the filled proportion of a CSR matrix
    seed: int = 0

    def __str__(self) -> str:
        words = [f"{self.rows:,} x {self.columns:,}", self.dtype]
        words += [self.kind] if self.kind != "power" else []
        words += [f"offset {self.offset:g}"] if self.offset > 1 else []
        words += [f"{self.density:.0%} filled"] if self.density else []
        return " ".join(words)


def host(array: Any) -> Any:
    """A CuPy array or a tensor as a NumPy array; anything else as it is."""
    library = type(array).__module__.partition(".")[0]
    if library == "torch":
        return array.cpu().numpy()
    return array.get() if library in ("cupy", "cupyx") else array


def namespace(array: Any) -> Any:
    """CuPy for its arrays, and NumPy for all else."""
    return sys.modules["cupy"] if type(array).__module__.startswith("cupy") else np


def row_blocks(rows: int, columns: int) -> Iterator[slice]:
    step = max(1, BLOCK_CELLS // columns)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


@lru_cache(maxsize=1)  # neighbouring workloads share their matrix
def generate(data: Data, xp: Any = np) -> Any:
    """The matrix as an array of `xp`, or as a SciPy CSR array if it is text or has a density."""
    dtype = np.dtype(data.dtype)
    if data.kind in real.SPARSE:
        return real.SPARSE[data.kind](data.rows, data.columns, data.seed).astype(dtype, copy=False)
    if data.kind == "genotypes":
        return _genotypes(data)
    blocks = _gaussian_blocks(data, xp) if data.kind in SPECTRA else _real_blocks(data, xp)
    if data.density:
        return scipy.sparse.vstack([_thinned(block, data.density, dtype) for _, block in blocks])
    X = xp.empty((data.rows, data.columns), dtype)
    for rows, block in blocks:
        X[rows] = _stored(block, dtype)
    return X


def _gaussian_blocks(data: Data, xp: Any) -> Iterator[tuple[slice, Any]]:
    """Rows along random orthogonal axes, scaled so that a cell's deviation is 1."""
    rng = xp.random.default_rng(data.seed)
    working = np.float64 if data.dtype == "float64" else np.float32
    deviations = SPECTRA[data.kind](np.arange(1.0, min(data.rows, data.columns) + 1))
    deviations *= math.sqrt(data.columns) / np.linalg.norm(deviations)
    axes = xp.linalg.qr(rng.standard_normal((data.columns, len(deviations)), dtype=working))[0]
    axes *= xp.asarray(deviations, dtype=working)
    mean = data.offset * rng.standard_normal(data.columns, dtype=working)
    for rows in row_blocks(data.rows, data.columns):
        block = rng.standard_normal((rows.stop - rows.start, len(deviations)), dtype=working)
        yield rows, block @ axes.T + mean


def _genotypes(data: Data) -> np.ndarray:
    """Simulated int8 calls of eight populations that have drifted apart; 1% are -127, missing."""
    rng, X = np.random.default_rng(data.seed), np.empty((data.rows, data.columns), np.int8)
    ancestral = rng.uniform(0.1, 0.9, data.columns)
    frequencies = (ancestral + 0.05 * rng.standard_normal((8, data.columns))).astype(np.float32)
    for rows in row_blocks(data.rows, data.columns):
        p = frequencies[np.arange(rows.start, rows.stop) % 8].clip(0.02, 0.98)
        draws = rng.random(p.shape, np.float32)
        X[rows] = (draws < p * p).astype(np.int8) + (draws < p * (2 - p))
        X[rows][rng.random(p.shape, np.float32) < 0.01] = -127
    return X


def _real_blocks(data: Data, xp: Any) -> Iterator[tuple[slice, Any]]:
    draw = real.DENSE[data.kind](data.columns, data.seed, xp)
    for rows in row_blocks(data.rows, data.columns):
        block = draw(rows.stop - rows.start)
        # Pixels stay as they are in uint8. For other types they run from 0 to 4.
        yield rows, block / 64 if block.dtype == np.uint8 and data.dtype != "uint8" else block


def _stored(block: Any, dtype: np.dtype) -> Any:
    if block.dtype == dtype:
        return block
    if dtype.kind == "b":
        return block > 0.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        block = (20 * block + (100 if dtype.kind == "u" else 0)).round()
        block = block.clip(limits.min, limits.max)
    return block.astype(dtype, copy=False)


def _thinned(block: Any, density: float, dtype: np.dtype) -> scipy.sparse.csr_array:
    """Keeping the largest cells, not random ones, leaves the columns correlated."""
    kept = block >= np.quantile(host(block[:1000]), 1 - density)
    rows, columns = (host(index).astype(np.int32) for index in namespace(block).nonzero(kept))
    starts = np.searchsorted(rows, np.arange(len(block) + 1)).astype(np.int32)
    return scipy.sparse.csr_array((host(_stored(block[kept], dtype)), columns, starts), block.shape)
