"""One PCA fit: what was asked, the work done so far, and the steps that all solvers share."""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Backend
from gpupca.linalg.centring import Columns, Scale, centres_implicitly, measure_columns
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.orthogonal import orthonormalise
from gpupca.linalg.precision import Record
from gpupca.linalg.promise import Promise, orient
from gpupca.pca.decomposition import Decomposition
from gpupca.pca.early_scores import EarlyScores
from gpupca.pca.selection import Selection, needs_components, select_count
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred

# Down to this ratio to the largest variance, float64 products leave axes orthonormal enough.
CLEAN_SPAN = {FLOAT32: 1e-8, FLOAT64: 1e-4}
SKEW = {FLOAT32: 3e-6, FLOAT64: 1e-10}  # of axes that are not worth orthonormalising


@dataclass
class Job(Record):
    backend: Backend
    source: Source
    selection: Selection
    center: bool
    scale: Scale
    weights: np.ndarray | None
    seed: int
    promise: Promise
    early: EarlyScores | None = None
    _columns: Columns | None = None

    @property
    def count(self) -> int | None:
        """The components to compute, if that is known before the spectrum is."""
        return max(1, self.selection) if isinstance(self.selection, int) else None

    def columns(self) -> Columns:
        if self._columns is None:
            self.passes += 1
            self._columns = measure_columns(
                self.backend,
                self.source,
                center=self.center,
                scale=self.scale,
                weights=self.weights,
            )
        return self._columns

    def tall_view(self, columns: Columns) -> Centred:
        """B or Bᵀ, whichever has fewer columns. Both have the same singular values."""
        n, d = self.source.shape
        return columns.data.T if n < d else columns.data

    def implicit(self, columns: Columns) -> bool:
        total = float(columns.scaled_variance.sum())
        return centres_implicitly(columns.data, total, self.promise.dtype)

    def suits_float32(self, columns: Columns) -> bool:
        """Whether products of the data, and their squares, stay well inside float32's range."""
        sizes = [columns.scaled_variance.sum(), columns.weight]
        if columns.scale is not None:
            sizes += [columns.scale.min(), columns.scale.max()]
        in_range = all(1e-15 < size < 1e15 for size in sizes)
        return self.promise.dtype == FLOAT32 and in_range and not self.implicit(columns)

    def finish(
        self, columns: Columns, pairs: Eigenpairs, tail: float | None = None, exact: bool = False
    ) -> Decomposition:
        """The result, from eigenpairs of the tall view's scatter and the sum of the rest.

        `exact` says that the pairs are those of a float64 scatter.
        """
        backend, (n, d) = self.backend, self.source.shape
        found = self.spectrum(columns, pairs.values[: pairs.vectors.shape[1]], tail)
        # Wide data's axes are as large as the data, so those that will be dropped are never made.
        early = self.selection != 0 and not needs_components(self.selection, found)
        if early:
            found = found.leading(self.select(found))
        axes = pairs.vectors[:, : len(found.variances)]
        if n < d:
            axes = self._from_left(columns, pairs.values[: axes.shape[1]], axes, exact)
        components = backend.transposed(axes)
        orient(components, backend)
        found.components = backend.to_host(components)
        return found if early else found.leading(self.select(found))

    def spectrum(
        self, columns: Columns, values: np.ndarray, tail: float | None = None
    ) -> Decomposition:
        """The result, but with no components yet."""
        (n, d), divisor = self.source.shape, columns.weight - 1
        return Decomposition(
            np.empty((0, d)),
            values / divisor,
            float(columns.scaled_variance.sum()),
            columns.mean,
            columns.variance,
            columns.scale,
            columns.weight,
            self.promise.dtype,
            rows=n,
            tail_variance=None if tail is None else max(tail, 0.0) / divisor,
        )

    def select(self, found: Decomposition) -> int:
        return select_count(self.backend, self.selection, found, self.seed)

    def _from_left(self, columns: Columns, values: np.ndarray, left: Array, exact: bool) -> Array:
        """BᵀU/σ. Orthonormalising in order takes out what large axes leak into small ones."""
        backend, (n, d), implicit = self.backend, self.source.shape, self.implicit(columns)
        live = int((values > self.promise.null_ratio**2 * values[0]).sum())
        axes = backend.xp.empty((d, len(values)))
        if live:
            span = values[live - 1] / values[0]
            # With many axes, orthonormalising them would cost more than float32 saves.
            reduced = self.suits_float32(columns) and span > 1e-4 and not (exact and 4 * live > n)
            left = left[:, :live] / backend.asarray(np.sqrt(values[:live]))
            left = backend.xp.ascontiguousarray(left, dtype=FLOAT32 if reduced else FLOAT64)
            backend.project(columns.data.T, left, axes[:, :live], implicit=implicit)
            self.passes += 1
            clean = span >= CLEAN_SPAN[self.promise.dtype]
            if reduced or implicit or not exact or not clean:
                harmless = float(self.promise.residual(np.array(span), 1.0)) / 10
                within = min(harmless, SKEW[self.promise.dtype]) if clean else 0.0
                axes[:, :live] = orthonormalise(backend, axes[:, :live], within=within)
        if live < len(values):
            fill = np.random.default_rng(self.seed).uniform(-1, 1, (d, len(values) - live))
            axes[:, live:] = orthonormalise(backend, backend.asarray(fill), axes[:, :live])
        return axes
