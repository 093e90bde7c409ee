"""A fitted function of new rows: a weighted sum of their kernels with some reference rows."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpupca.backends.base import Backend
from gpupca.backends.work import Work
from gpupca.linalg.precision import float_costs, settle
from gpupca.linalg.row_job import RowJob
from gpupca.pca.rows import Scores, Standardiser
from gpupca.sources.base import Source
from gpupca.storage.classes import stored
from gpupca.variants.kernel.functions import Anchor, KernelSettings
from gpupca.variants.kernel.matrix import NonFiniteKernelError
from gpupca.variants.kernel.plan import ENTRY_COST
from gpupca.variants.kernel.reference import Reference
from gpupca.variants.kernel.rows import HostRows


@stored("KernelExpansion")
@dataclass(frozen=True)
class Expansion:
    """(k(x, rows) − means) @ coefficients. For a linear or precomputed kernel, k(x, rows) is x."""

    settings: KernelSettings
    anchor: Anchor | None
    means: np.ndarray
    coefficients: np.ndarray
    arithmetic: str  # the least precise that was found to do

    def job(
        self, action: str, rows: HostRows, dtype: np.dtype, intercept: np.ndarray | None = None
    ) -> RowJob:
        terms, width = self.coefficients.shape
        if self.settings.kernel in ("linear", "precomputed"):
            return Scores(Standardiser(self.means), self.coefficients, dtype, 0.0, True).job()
        work = Work(terms, terms * (ENTRY_COST + width), float64=self.arithmetic == "float64")
        return RowJob(action, (width,), dtype, work, partial(self._expand, rows, intercept))

    def _expand(
        self, rows: HostRows, intercept: np.ndarray | None, backend: Backend, X: Source, out: Any
    ) -> None:
        coefficients = backend.asarray(self.coefficients)
        offsets = self.means @ self.coefficients - (0 if intercept is None else intercept)
        offsets = backend.asarray(offsets)

        def attempt(arithmetic: str) -> bool | None:
            reference = Reference(backend, rows, self.settings, self.anchor, np.dtype(arithmetic))
            runs = reference.expand(X, coefficients)
            return all(store(backend, out, span, run - offsets) for span, run in runs) or None

        if not settle(float_costs(out.dtype, self.arithmetic == "float32"), attempt):
            raise NonFiniteKernelError


def store(backend: Backend, out: Any, span: slice, block: Any) -> bool:
    """Put a host or backend array into either kind. Returns whether it is finite there."""
    with np.errstate(over="ignore"):
        block = block.astype(out.dtype)
    out[span] = backend.to_host(block) if isinstance(out, np.ndarray) else backend.asarray(block)
    return bool(np.isfinite(block).all())
