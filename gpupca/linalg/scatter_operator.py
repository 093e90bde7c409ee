"""The scatter S = BᵀB for solvers that only multiply by it."""

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.linalg.centring import Columns, centres_implicitly
from gpupca.linalg.eigen import leading_eigenpairs
from gpupca.linalg.krylov import block_krylov
from gpupca.linalg.promise import Promise, orient


class ScatterOperator:
    """S on the backend: formed once, or else applied by a pass over the data each time."""

    def __init__(self, backend: Backend, columns: Columns, formed: bool) -> None:
        self.backend, self.data, self.mean = backend, columns.data, columns.mean
        self.diagonal = columns.variance * (columns.weight - 1)
        self.size = len(self.diagonal)
        self.passes = int(formed)
        self.matrix = backend.scatter(self.data, "float64").matrix if formed else None
        self.implicit = centres_implicitly(self.data, float(columns.variance.sum()), FLOAT64)

    def times(self, columns: Array) -> Array:
        """S @ columns, on the backend."""
        if self.matrix is not None:
            return self.matrix @ columns
        self.passes += 1
        return self.backend.normal_product(self.data, columns, implicit=self.implicit)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """rows @ S, from the host and back."""
        return np.ascontiguousarray(
            self.backend.to_host(self.times(self.backend.asarray(rows.T))).T
        )

    def leading(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` eigenvalues that stand clear of rounding, and their vectors as rows."""
        count = min(count, self.size, self.data.shape[0] - 1)
        promise = Promise.of(FLOAT64)
        if self.matrix is None:
            pairs = block_krylov(self.backend, self.times, self.size, count, promise)
        else:
            pairs = leading_eigenpairs(self.backend, self.matrix, count, promise)
        count = int((pairs.values[:count] > 1e-14 * pairs.values[0]).sum())
        axes = self.backend.to_host(pairs.vectors[:, :count]).T.copy()
        orient(axes)
        return pairs.values[:count], axes
