"""What every eigensolver returns."""

from dataclasses import dataclass

import numpy as np

from gpupca.backends.base import Array


@dataclass(frozen=True)
class Eigenpairs:
    values: np.ndarray  # on the host, descending; may run on past the last vector
    vectors: Array  # columns, on the backend
    steps: int = 0
    converged: bool = True
    resolved: bool = True  # False where the products' rounding stopped a search short
    tracked: Array | None = None  # `vectors` and a few more, from which a search can resume
