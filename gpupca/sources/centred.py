"""A source with its centring, scaling and weights, which the passes apply block by block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpupca.progress import Stage
from gpupca.sources.base import Chunk, Source


@dataclass(frozen=True)
class Centred:
    """The matrix B[i, j] = root_weights[i] * ((X[i, j] - origin[j]) - offset[j]) * factor[j].

    The vectors are float64 on the host, and None leaves that step out. The mean comes in two
    parts because one float64 cannot hold the mean of data far from zero to all its digits.
    When `transposed`, the passes see Bᵀ: the rows of their blocks are the features.
    """

    source: Source
    origin: np.ndarray | None = None
    offset: np.ndarray | None = None
    factor: np.ndarray | None = None
    root_weights: np.ndarray | None = None
    transposed: bool = False
    # Of X's columns, if measured. It shows a pass whether the mean is small beside the spread.
    variance: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        n, d = self.source.shape
        return (d, n) if self.transposed else (n, d)

    @property
    def T(self) -> "Centred":
        return replace(self, transposed=not self.transposed)

    def for_products(self) -> "Centred":
        return replace(self, source=self.source.for_products())

    def shifts(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Two vectors of `dtype` to subtract in turn, which together keep the mean's digits."""
        origin = np.zeros(self.source.shape[1]) if self.origin is None else self.origin
        high = origin.astype(dtype)
        low = origin - high if self.offset is None else (origin - high) + self.offset
        return high, low.astype(dtype)

    def gaps(self, dtype: np.dtype) -> np.ndarray | None:
        """By feature, what a NaN becomes once centred and scaled. None if it stays NaN."""
        fill = self.source.fill
        if fill is None:
            return None
        for shift in (self.origin, self.offset):
            fill = fill if shift is None else fill - shift
        return (fill if self.factor is None else fill * self.factor).astype(dtype)

    def chunks(self, max_rows: int) -> Iterator[tuple[int, Chunk]]:
        """One pass over the raw values. Progress shows, and Ctrl-C lands, between chunks."""
        stage = Stage("reading", self.shape[0])
        for start, chunk in self.source.chunks(max_rows, self.transposed):
            yield start, chunk
            stage.reach(start + chunk.shape[0])
