"""Runs a kernel PCA, by the solver that suits its kernel and size."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Backend
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import require_memory
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.plan import Plan
from gpupca.linalg.precision import Record, float_costs, settle
from gpupca.linalg.projection import project
from gpupca.pca.fit import decompose
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred
from gpupca.variants.kernel import exact, inverse
from gpupca.variants.kernel.expansion import Expansion
from gpupca.variants.kernel.functions import Anchor, KernelSettings
from gpupca.variants.kernel.landmarks import Landmarks
from gpupca.variants.kernel.matrix import KernelMatrix, NonFiniteKernelError
from gpupca.variants.kernel.plan import (
    DENSE_COPIES,
    RESULT_COPIES,
    KernelRoute,
    held_bytes,
    kernel_route,
)
from gpupca.variants.kernel.reference import Reference
from gpupca.variants.kernel.rows import HostRows, collect_landmarks, collect_rows, find_anchor
from gpupca.variants.kernel.spectrum import Spectrum, spectrum_from_scores

# Under this many entries, float32 tiles would save no noticeable time.
SMALLEST_FLOAT32_KERNEL = 1 << 18


@dataclass(frozen=True)
class KernelFit:
    spectrum: Spectrum
    rows: HostRows  # the training rows or the landmarks
    expansion: Expansion
    plan: Plan
    preimage: inverse.Inverse | None


@dataclass(frozen=True)
class KernelJob:
    backend: Backend
    source: Source
    settings: KernelSettings
    count: int | None  # None keeps every direction that is not null
    landmarks: np.ndarray | None  # row numbers
    drop_null: bool
    scored: bool  # whether the training rows' scores are needed
    alpha: float | None  # the penalty of the inverse transform, if that is wanted
    copy: bool
    solver: str
    seed: int
    record: Record = field(default_factory=Record)

    def fit(self) -> KernelFit:
        if self.settings.kernel == "linear":
            return self._linear()
        with self.backend.dense_work(self.count or self.source.shape[0]):
            if self.landmarks is not None:
                return self._nystrom(self.landmarks)
            # Each row meets every other, so they must all be in one place.
            job = replace(self, backend=self.backend.local)
            return job._precomputed() if self.settings.kernel == "precomputed" else job._exact()

    def _rows(self) -> HostRows:
        source = self.source
        if self.landmarks is not None:
            return collect_landmarks(self.backend, source, self.landmarks)
        size = source.nbytes * working_dtype(source.dtype).itemsize // source.dtype.itemsize
        if self.copy or not source.in_memory or source.device is not None:
            remedy = "Set n_landmarks, or pass a float array with copy_X=False."
            require_memory(size, CpuBackend().hardware(), "The copy of X in X_fit_", remedy)
        return collect_rows(self.backend, source, self.copy)

    def _require(self, size: int, remedy: str) -> None:
        require_memory(size, self.backend.hardware(), "KernelPCA", remedy)

    def _finish(
        self, spectrum: Spectrum, rows: HostRows, anchor: Anchor | None, dtype: str, plan: Plan
    ) -> KernelFit:
        spectrum = spectrum.oriented()
        expansion = Expansion(self.settings, anchor, spectrum.means, spectrum.coefficients, dtype)
        preimage = None if self.alpha is None else self._inverse(spectrum, rows, self.alpha)
        return KernelFit(spectrum, rows, expansion, plan, preimage)

    def _inverse(self, spectrum: Spectrum, rows: HostRows, alpha: float) -> inverse.Inverse:
        backend, scores, settings = self.backend, spectrum.scores, self.settings
        assert scores is not None
        if settings.kernel == "linear":
            return inverse.linear_inverse(spectrum, alpha)
        with backend.dense_work(rows.shape[0]):
            if (chosen := self.landmarks) is None:
                return inverse.exact_inverse(backend, rows, scores, settings, alpha)
            return inverse.landmark_inverse(backend, self.source, scores, chosen, settings, alpha)

    def _plan(self, solver: str, size: int, reason: str) -> Plan:
        record = self.record
        return Plan(self.backend.name, solver, record.arithmetic, record.passes, size, reason)

    def _costs(self, entries: int) -> dict[str, float]:
        reduced = entries >= SMALLEST_FLOAT32_KERNEL and not callable(self.settings.kernel)
        return float_costs(self.source.dtype, reduced)

    def _linear(self) -> KernelFit:
        """The linear kernel's components are the ordinary ones, so no kernel matrix is needed."""
        backend, (n, d), rows = self.backend, self.source.shape, self._rows()
        count = min(self.count or d, n, d)
        padded = None if self.drop_null else self.count
        self._require(RESULT_COPIES * 8 * n * (padded or count), "Lower n_components.")
        source = backend.keep(self.source)
        found, plan = decompose(backend, source, count, seed=self.seed)
        live = found.live()
        axes, scores = found.components[live].T, backend.xp.empty((n, int(live.sum())))
        project(backend, Centred(source, found.mean), axes, FLOAT64, scores)
        values = found.variances[live] * (n - 1)
        spectrum = spectrum_from_scores(backend, values, scores, found.mean, axes, padded)
        return self._finish(spectrum, rows, None, "float64", plan)

    def _precomputed(self) -> KernelFit:
        backend, source, (n, d) = self.backend, self.source, self.source.shape
        if n != d:
            raise ValueError(
                f"A precomputed kernel must be a square matrix, and X has shape {source.shape}. "
                "Pass the kernel between all pairs of training rows."
            )
        route = self._route(0)
        exact.check_precomputed(backend, source)
        self.record.note("float64", 2)
        matrix = KernelMatrix.precomputed(backend, source, route.room)
        solved = self._solve(matrix, route, working_dtype(source.dtype))
        assert solved is not None
        return self._finish(solved[0], None, None, "float64", solved[1])

    def _exact(self) -> KernelFit:
        backend, (n, d) = self.backend, self.source.shape
        route = self._route(d if self.source.stored is None else self.source.stored // n)
        rows = self._rows()
        anchor = find_anchor(backend, rows, self.settings)

        def attempt(arithmetic: str) -> tuple[Spectrum, Plan] | None:
            reference = Reference(backend, rows, self.settings, anchor, np.dtype(arithmetic))
            reach = reference.reach() if arithmetic == "float32" else 0.0
            if not reach < exact.FLOAT32_REACH:
                return None
            self.record.note(arithmetic, 0)
            return self._solve(KernelMatrix.of_rows(reference, route.room), route, FLOAT64, reach)

        solved = settle(self._costs(n * n if route.krylov else 0), attempt)
        assert solved is not None
        return self._finish(solved[0], rows, anchor, self.record.arithmetics[-1], solved[1])

    def _route(self, width: int) -> KernelRoute:
        n = self.source.shape[0]
        return kernel_route(self.backend.hardware(), n, width, self.count, self.solver)

    def _solve(
        self, matrix: KernelMatrix, route: KernelRoute, given: np.dtype, reach: float = 0.0
    ) -> tuple[Spectrum, Plan] | None:
        """None if the tiles are in float32, and that will not do."""
        pairs = self._krylov(matrix, route, reach)
        if pairs is not None:
            solver, reason = "krylov", "the lower half of the kernel matrix fits in memory"
            if matrix.held_ratio < 1:
                reason = (
                    f"{1 - matrix.held_ratio:.0%} of the kernel's tiles are recomputed each pass"
                )
        elif matrix.dtype == FLOAT32:
            self.record.passes += matrix.passes
            return None
        else:
            solver, reason = "dense", "the whole kernel matrix at once"
            if route.krylov:
                reason = "the spectrum proved too flat for Krylov"
                matrix.hold(0)
            pairs = exact.dense_pairs(matrix, self.count)
        spectrum = exact.exact_spectrum(matrix, pairs, self.drop_null, self.scored, given)
        self.record.passes += matrix.passes
        return spectrum, self._plan(solver, route.state_bytes + matrix.held_bytes, reason)

    def _krylov(self, matrix: KernelMatrix, route: KernelRoute, reach: float) -> Eigenpairs | None:
        """None if another way should take over."""
        if self.count is None or not route.krylov:
            return None
        search = self.count, route.block, self.source.dtype, self.seed, route.patience, reach
        try:
            pairs = exact.krylov_pairs(matrix, *search)
        except NonFiniteKernelError:
            if matrix.dtype == FLOAT32:
                return None
            raise
        last_resort = matrix.dtype == FLOAT64 and route.patience == math.inf
        return pairs if pairs.converged or last_resort else None

    def _nystrom(self, chosen: np.ndarray) -> KernelFit:
        backend, n, m = self.backend, self.source.shape[0], len(chosen)
        if m <= (self.count or 0):
            raise ValueError(
                f"n_landmarks={m} gives at most {m - 1} components, not n_components={self.count}. "
                "Use many more landmarks than components."
            )
        size = 8 * ((DENSE_COPIES + 3) * m * m + RESULT_COPIES * n * (self.count or m))
        size += held_bytes(backend.hardware(), n, m)
        self._require(size, "Lower n_components or n_landmarks.")
        rows = self._rows()
        anchor = find_anchor(backend, rows, self.settings)
        reference = Reference(backend, rows, self.settings, anchor, FLOAT64)
        landmarks = Landmarks(reference, backend.keep(self.source), self.record)
        costs = self._costs(n * m if reference.reach() < exact.FLOAT32_REACH else 0)
        spectrum = settle(costs, lambda name: landmarks.whitening_once(np.dtype(name), self.count))
        reason = f"n_landmarks={m}"
        if spectrum is None:
            spectrum = landmarks.whitening_each_row(self.count, self.drop_null)
            reason += ", with each row whitened"
        plan = self._plan("nystrom", size, reason)
        return self._finish(spectrum, rows, anchor, self.record.arithmetics[-1], plan)
