"""Runs a kernel PCA: picks the solver and the arithmetic, and redoes what is in doubt."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpupca.backends.base import FLOAT32, FLOAT64, Backend
from gpupca.backends.choice import data_bytes
from gpupca.backends.cpu import CpuBackend
from gpupca.backends.memory import require_memory
from gpupca.linalg.eigenpairs import Eigenpairs
from gpupca.linalg.plan import Plan
from gpupca.linalg.projection import project
from gpupca.linalg.promise import Promise
from gpupca.pca.fit import decompose
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred
from gpupca.variants.kernel import exact
from gpupca.variants.kernel.expansion import Expansion
from gpupca.variants.kernel.functions import Anchor, KernelSettings
from gpupca.variants.kernel.landmarks import Landmarks, held_bytes
from gpupca.variants.kernel.matrix import KernelMatrix, NonFiniteKernelError
from gpupca.variants.kernel.plan import DENSE_COPIES, RESULT_COPIES, KernelRoute, kernel_route
from gpupca.variants.kernel.reference import Reference
from gpupca.variants.kernel.rows import HostRows, collect_rows, find_anchor
from gpupca.variants.kernel.spectrum import Spectrum, spectrum_from_scores

# Under this many entries, float32 tiles would save no noticeable time.
SMALLEST_FLOAT32_KERNEL = 1 << 18


@dataclass(frozen=True)
class KernelFit:
    spectrum: Spectrum
    rows: HostRows  # the training rows or the landmarks
    expansion: Expansion
    plan: Plan


@dataclass(frozen=True)
class KernelJob:
    backend: Backend
    source: Source
    settings: KernelSettings
    count: int | None  # None keeps every direction that is not null
    drop_null: bool
    scored: bool  # whether the training rows' scores are needed
    solver: str
    seed: int

    def fit(self, landmarks: np.ndarray | None, copy: bool) -> KernelFit:
        """`landmarks` are row numbers. Call it inside `backend.activate()`."""
        if self.settings.kernel == "linear":
            return self._linear(self._rows(landmarks, copy))
        with self.backend.dense_work(self.count or self.source.shape[0]):
            if self.settings.kernel == "precomputed":
                return self._precomputed()
            return self._exact(copy) if landmarks is None else self._nystrom(landmarks)

    def _rows(self, landmarks: np.ndarray | None, copy: bool) -> HostRows:
        if landmarks is not None:
            return collect_rows(self.backend, self.source, landmarks)
        size = data_bytes(self.source) * working_dtype(self.source.dtype).itemsize
        size //= self.source.dtype.itemsize
        if copy or not self.source.in_memory or self.source.device is not None:
            remedy = "Set n_landmarks, or pass a float array with copy_X=False."
            require_memory(size, CpuBackend().hardware(), "The copy of X in X_fit_", remedy)
        return collect_rows(self.backend, self.source, copy=copy)

    def _require(self, size: int, remedy: str) -> None:
        require_memory(size, self.backend.hardware(), "KernelPCA", remedy)

    def _finish(
        self, spectrum: Spectrum, rows: HostRows, anchor: Anchor | None, dtype: np.dtype, plan: Plan
    ) -> KernelFit:
        if not spectrum.converged:
            warnings.warn(
                f"KernelPCA stopped after {spectrum.steps} steps, short of its tolerance: the "
                "leading eigenvalues are nearly equal. Lower gamma, or scale the data.",
                ConvergenceWarning,
                stacklevel=2,
            )
        spectrum = spectrum.oriented()
        expansion = Expansion(
            self.settings, anchor, spectrum.means, spectrum.coefficients, dtype.name
        )
        return KernelFit(spectrum, rows, expansion, plan)

    def _linear(self, rows: HostRows) -> KernelFit:
        """The linear kernel's components are the ordinary ones, so no kernel matrix is needed."""
        backend, (n, d) = self.backend, self.source.shape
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
        return self._finish(spectrum, rows, None, FLOAT64, plan)

    def _precomputed(self) -> KernelFit:
        backend, source, (n, d) = self.backend, self.source, self.source.shape
        if n != d:
            raise ValueError(
                f"A precomputed kernel must be a square matrix, and X has shape {source.shape}. "
                "Pass the kernel between all pairs of training rows."
            )
        route = self._route(0)
        exact.check_precomputed(backend, source)
        matrix = KernelMatrix.precomputed(backend, source, route.room)
        pairs, solver = self._solve(matrix, route)
        spectrum = self._spectrum(matrix, pairs, working_dtype(source.dtype))
        plan = self._plan(matrix, route, solver, ["float64"], matrix.passes + 2)
        return self._finish(spectrum, None, None, FLOAT64, plan)

    def _exact(self, copy: bool) -> KernelFit:
        backend, (n, d) = self.backend, self.source.shape
        route = self._route(d if self.source.stored is None else self.source.stored // n)
        rows = self._rows(None, copy)
        anchor = find_anchor(backend, rows, self.settings)
        tried, passes = [], 0
        for dtype in self._arithmetics(n * n if route.krylov else 0):
            tried.append(dtype.name)
            reference = Reference(backend, rows, self.settings, anchor, dtype)
            matrix = KernelMatrix.of_rows(reference, route.room)
            if dtype == FLOAT64:
                pairs, solver = self._solve(matrix, route)
            elif (quick := self._try_float32(matrix, reference, route)) is not None:
                pairs, solver = quick, "krylov"
                break
            else:
                passes = matrix.passes
                del matrix, reference
        spectrum = self._spectrum(matrix, pairs, FLOAT64)
        plan = self._plan(matrix, route, solver, tried, passes + matrix.passes)
        return self._finish(spectrum, rows, anchor, dtype, plan)

    def _arithmetics(self, entries: int) -> list[np.dtype]:
        narrow = working_dtype(self.source.dtype) == FLOAT32 and not callable(self.settings.kernel)
        return [FLOAT32, FLOAT64] if narrow and entries >= SMALLEST_FLOAT32_KERNEL else [FLOAT64]

    def _try_float32(
        self, matrix: KernelMatrix, reference: Reference, route: KernelRoute
    ) -> Eigenpairs | None:
        reach = reference.reach()
        if not reach < exact.FLOAT32_REACH:
            return None
        try:
            pairs = self._krylov(matrix, route, reach)
        except NonFiniteKernelError:
            return None
        return pairs if pairs.converged else None

    def _route(self, width: int) -> KernelRoute:
        n = self.source.shape[0]
        return kernel_route(self.backend.hardware(), n, width, self.count, self.solver)

    def _krylov(self, matrix: KernelMatrix, route: KernelRoute, reach: float = 0.0) -> Eigenpairs:
        assert self.count is not None
        dtype = self.source.dtype
        return exact.krylov_pairs(
            matrix, self.count, route.block, dtype, self.seed, route.patience, reach
        )

    def _solve(self, matrix: KernelMatrix, route: KernelRoute) -> tuple[Eigenpairs, str]:
        if route.krylov:
            pairs = self._krylov(matrix, route)
            if pairs.converged or route.patience == math.inf:
                return pairs, "krylov"
            matrix.hold(0)
        return exact.dense_pairs(matrix, self.count), "dense"

    def _spectrum(self, matrix: KernelMatrix, pairs: Eigenpairs, given: np.dtype) -> Spectrum:
        spectrum = exact.exact_spectrum(matrix, pairs, self.drop_null, self.scored, given)
        if exact.rounding_norm(matrix, 0, FLOAT64) > 1e-6 * max(pairs.values[0], 0):
            warnings.warn(
                "The kernel is so nearly constant on this data that rounding hides most of what "
                "varies. Centre and scale the data, or change gamma.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return spectrum

    def _plan(
        self, matrix: KernelMatrix, route: KernelRoute, solver: str, tried: list[str], passes: int
    ) -> Plan:
        if solver == "dense":
            reason = (
                "the spectrum proved too flat for Krylov"
                if route.krylov
                else "the whole kernel matrix at once"
            )
        elif matrix.held_share == 1:
            reason = "the lower half of the kernel matrix fits in memory"
        else:
            reason = f"{1 - matrix.held_share:.0%} of the kernel's tiles are recomputed each pass"
        size = route.state_bytes + matrix.held_bytes
        return Plan(self.backend.name, solver, ", then ".join(tried), passes, size, reason)

    def _nystrom(self, chosen: np.ndarray) -> KernelFit:
        backend, n, m = self.backend, self.source.shape[0], len(chosen)
        size = 8 * ((DENSE_COPIES + 3) * m * m + RESULT_COPIES * n * (self.count or m))
        size += held_bytes(backend, n, m)
        self._require(size, "Lower n_components or n_landmarks.")
        rows = self._rows(chosen, True)
        anchor = find_anchor(backend, rows, self.settings)
        reference = Reference(backend, rows, self.settings, anchor, FLOAT64)
        landmarks, source = Landmarks(reference), backend.keep(self.source)
        spectrum, tried = None, []
        # Whitening each row is the cheaper way too, where the landmarks span few dimensions.
        if self.count is not None and len(landmarks.values) >= max(self.count, m // 4):
            narrow = reference.reach() < exact.FLOAT32_REACH
            for dtype in self._arithmetics(n * m if narrow else 0):
                quick = Reference(backend, rows, self.settings, anchor, dtype)
                passes = landmarks.passes
                spectrum = landmarks.quick(quick, source, self.count, Promise.of(source.dtype))
                tried += [dtype.name] * (landmarks.passes > passes)
                if spectrum is not None:
                    break
        if spectrum is None:
            dtype = FLOAT64
            tried.append("float64 whitened by row")
            spectrum = landmarks.careful(reference, source, self.count, self.drop_null)
        reason = f"n_landmarks={m}"
        plan = Plan(backend.name, "nystrom", ", then ".join(tried), landmarks.passes, size, reason)
        return self._finish(spectrum, rows, anchor, dtype, plan)
