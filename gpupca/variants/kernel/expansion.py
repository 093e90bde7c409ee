"""A fitted function of new rows: a weighted sum of their kernels with some reference rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Backend
from gpupca.linalg.projection import project
from gpupca.sources.base import Source
from gpupca.sources.centred import Centred
from gpupca.storage.classes import stored
from gpupca.variants.kernel.functions import Anchor, KernelSettings
from gpupca.variants.kernel.matrix import NonFiniteKernelError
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
    arithmetic: str  # the narrowest that was found to do

    @property
    def is_projection(self) -> bool:
        return self.settings.kernel in ("linear", "precomputed")

    def evaluate(self, backend: Backend, rows: HostRows, source: Source, out: Any) -> Any:
        if self.is_projection:
            return project(backend, Centred(source, self.means), self.coefficients, FLOAT64, out)
        coefficients = backend.asarray(self.coefficients)
        offsets = backend.asarray(self.means @ self.coefficients)
        for dtype in dict.fromkeys([np.promote_types(self.arithmetic, out.dtype), FLOAT64]):
            reference = Reference(backend, rows, self.settings, self.anchor, dtype)
            blocks = reference.expand(source, coefficients)
            if all(store(backend, out, span, block - offsets) for span, block in blocks):
                return out
        raise NonFiniteKernelError


def store(backend: Backend, out: Any, span: slice, block: Any) -> bool:
    """Put a host or backend array into either kind. Returns whether it is finite there."""
    with np.errstate(over="ignore"):
        block = block.astype(out.dtype)
    out[span] = backend.to_host(block) if isinstance(out, np.ndarray) else backend.asarray(block)
    return bool(np.isfinite(block).all())
