"""The float64 answer, from plain LAPACK, against which a fitted PCA is judged."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse.linalg

from benchmarks.data import host, namespace, row_blocks
from benchmarks.task import Quality, variance_quality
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
        self.scatter = None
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
            square = sum(block.T @ block for block in blocks)
            self.scatter = square if rows >= columns else None
            return leading_eigenvalues(square, count).clip(0)
        # A scatter matrix would lose the small values that the float64 promise covers.
        factors = self.xp.concatenate([self.xp.linalg.qr(block, mode="r") for block in blocks])
        return np.linalg.svd(host(factors), compute_uv=False) ** 2

    def judge(self, model: Any) -> Quality:
        """The worst relative error of a variance, and the worst proportion of the promise used."""
        got = np.asarray(host(model.explained_variance_), np.float64)
        want, top = self.variances[: len(got)], self.variances[0]
        axes = np.asarray(host(model.components_), np.float64).T
        placed = self.xp.asarray(axes)
        if self.scatter is None:
            image = host(sum(block.T @ (block @ placed) for block in self._blocks()))
        else:
            image = host(self.scatter @ placed)
        residuals = np.linalg.norm(image / (self.values.shape[0] - 1) - axes * got, axis=0)
        error, used = variance_quality(got, want, self.values.dtype)
        return Quality(
            error, float(np.max([used, *(residuals / self.promise.residual(want, top))]))
        )


_latest: list[Reference] = []


def reference_for(values: Any, count: int | None) -> Reference:
    """Neighbouring workloads share their matrix, and so can share this."""
    enough = min(count or math.inf, *values.shape)
    if not (_latest and _latest[0].values is values and len(_latest[0].variances) >= enough):
        _latest.clear()
        _latest.append(Reference(values, count))
    return _latest[0]
