"""The float64 answer, from plain LAPACK, against which a fitted PCA is judged."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse.linalg

from benchmarks.data import host, namespace, row_blocks
from benchmarks.task import Quality
from gpupca.linalg.promise import Promise


def dense64(values: Any) -> Any:
    return (values.toarray() if hasattr(values, "toarray") else values).astype(np.float64)


def leading_eigenvalues(matrix: Any, count: int | None) -> np.ndarray:
    """At least `count` of a symmetric NumPy or CuPy matrix, largest first."""
    if isinstance(matrix, np.ndarray) and count and len(matrix) > max(2500, 20 * count):
        start = np.random.default_rng(0).standard_normal(len(matrix))
        values = scipy.sparse.linalg.eigsh(matrix, count, v0=start, return_eigenvectors=False)
        return np.sort(values)[::-1]
    return host(namespace(matrix).linalg.eigvalsh(matrix))[::-1]


class Reference:
    """The centred values and their variances, computed where the values lie."""

    def __init__(self, values: Any, count: int | None) -> None:
        self.values, self.xp = values, namespace(values)
        self.promise = Promise.of(values.dtype)
        # A second round removes what rounding left of the mean in the first.
        self.origin = self.shift = 0.0
        self.origin = self._mean()
        self.shift = self._mean()
        self.variances = self._squared_singular_values(count) / (values.shape[0] - 1)

    def centred(self, rows: slice) -> Any:
        block = dense64(self.values[rows])
        block -= self.origin
        block -= self.shift
        return block

    def _blocks(self) -> Iterator[Any]:
        return map(self.centred, row_blocks(*self.values.shape))

    def _mean(self) -> Any:
        # NumPy sums pairwise only along rows; down columns it would lose four digits.
        columns = (self.xp.ascontiguousarray(block.T) for block in self._blocks())
        return sum(block.sum(1) for block in columns) / self.values.shape[0]

    def _squared_singular_values(self, count: int | None) -> np.ndarray:
        rows, columns = self.values.shape
        blocks = self._blocks() if rows >= columns else iter([self.centred(slice(None)).T])
        if self.promise.dtype == np.float32:
            return leading_eigenvalues(sum(block.T @ block for block in blocks), count).clip(0)
        # A scatter matrix would lose the small values that the float64 promise covers.
        factors = self.xp.concatenate([self.xp.linalg.qr(block, mode="r") for block in blocks])
        return np.linalg.svd(host(factors), compute_uv=False) ** 2

    def judge(self, model: Any) -> Quality:
        """The worst relative error of a variance, and the worst share of the promise used."""
        got = np.asarray(host(model.explained_variance_), np.float64)
        want, top = self.variances[: len(got)], self.variances[0]
        axes = np.asarray(host(model.components_), np.float64).T
        placed = self.xp.asarray(axes)
        image = host(sum(block.T @ (block @ placed) for block in self._blocks()))
        residuals = np.linalg.norm(image / (self.values.shape[0] - 1) - axes * got, axis=0)
        errors = np.abs(got - want)
        shares = [
            errors / self.promise.variance_error(want, top),
            residuals / self.promise.residual(want, top),
        ]
        live = want > self.promise.null_ratio**2 * top
        return Quality(float((errors[live] / want[live]).max()), float(np.max(shares)))
