"""Kernel functions, evaluated a tile at a time on the backend.

Centring in feature space removes every term that depends on one row alone. A kernel given an
`Anchor` leaves such terms out itself, where forming them would cost the digits that matter:
on data far from zero, and on data so close together that the kernel is nearly constant.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.metrics.pairwise import pairwise_kernels

from gpupca.backends.base import Array, Backend
from gpupca.storage.classes import stored

# Dense float64 rows on the backend, or CSR rows on the host.
Rows = Any


@stored("KernelSettings")
@dataclass(frozen=True)
class KernelSettings:
    """scikit-learn's parameters."""

    kernel: str | Callable[..., float]
    gamma: float
    degree: float
    coef0: float
    params: dict[str, Any] = field(default_factory=dict)


@stored("KernelAnchor")
@dataclass(frozen=True)
class Anchor:
    """Where most training rows lie."""

    origin: np.ndarray
    squared_radius: float

    @classmethod
    def of(cls, sample: np.ndarray) -> "Anchor":
        origin = np.median(sample, axis=0)  # one wild row would drag a mean away from all others
        return cls(origin, float(np.median(((sample - origin) ** 2).sum(axis=1))))


@dataclass(frozen=True)
class Points:
    """Some rows, with what a kernel needs of them worked out once."""

    values: Rows
    terms: Array = None  # one number a row
    reach: float = 0.0  # the largest argument that the rows can give the kernel's function
    raw: Rows = None  # kept only where `values` have lost digits that may be needed


class Kernel(ABC):
    resolution = 0.0  # the size of entry that rounding alone can make

    def __init__(
        self, backend: Backend, settings: KernelSettings, anchor: Anchor | None, dtype: np.dtype
    ) -> None:
        self.backend, self.xp, self.settings = backend, backend.xp, settings
        self.anchor, self.dtype = anchor, dtype
        self.origin = None if anchor is None else backend.asarray(anchor.origin)

    @abstractmethod
    def prepare(self, rows: Rows) -> Points:
        """`rows` is left as it is, and may be referred to."""

    @abstractmethod
    def tile(self, left: Points, right: Points) -> Array:
        """A new array of `dtype`, with the kernel of each left row and each right row."""

    def _products(self, left: Points, right: Points) -> Array:
        products = left.values @ right.values.T
        if scipy.sparse.issparse(products):
            return self.backend.asarray(products.toarray())
        return products

    def _squares(self, rows: Rows) -> Array:
        if scipy.sparse.issparse(rows):
            return self.backend.asarray((rows * rows).sum(axis=1))
        return self.backend.dots(rows, rows, 1)

    def _shifted(self, rows: Rows) -> Rows:
        return rows if self.origin is None else rows - self.origin


class Linear(Kernel):
    def prepare(self, rows: Rows) -> Points:
        return Points(self._shifted(rows).astype(self.dtype, copy=False))

    def tile(self, left: Points, right: Points) -> Array:
        return self._products(left, right)


class Cosine(Linear):
    resolution = 1e-30  # parallel rows differ in their last bits once made unit

    def __init__(
        self, backend: Backend, settings: KernelSettings, anchor: Anchor | None, dtype: np.dtype
    ) -> None:
        super().__init__(backend, settings, anchor, dtype)
        if self.origin is not None:
            self.origin = _unit_rows(self.origin[None])

    def prepare(self, rows: Rows) -> Points:
        return super().prepare(_unit_rows(rows))


def _unit_rows(rows: Rows) -> Rows:
    lengths = (rows * rows).sum(axis=1) ** 0.5
    unit = rows * (1 / (lengths + (lengths == 0)))[:, None]
    return unit.tocsr() if scipy.sparse.issparse(unit) else unit


class Sigmoid(Kernel):
    def prepare(self, rows: Rows) -> Points:
        scaled = rows * self.settings.gamma**0.5
        return Points(scaled.astype(self.dtype), reach=float(self._squares(scaled).max()))

    def tile(self, left: Points, right: Points) -> Array:
        tile = self._products(left, right)
        tile += self.settings.coef0
        return self.xp.tanh(tile, out=tile)


class Polynomial(Kernel):
    """(γ·x·y + coef0)^q.

    Around the origin m the argument is c·(1 + a_x + a_y + p), with c = γ·m·m + coef0,
    a_x = γ·m·(x − m)/c and p = γ·(x − m)·(y − m)/c. Where a and p are small the kernel is
    nearly constant. Without its one-row terms it is then c^q·(g_x·g_y + (1 + g_x)(1 + g_y)·e),
    with g = (1 + a)^q − 1 and e = (1 + (p − a_x·a_y)/((1 + a_x)(1 + a_y)))^q − 1. Nothing cancels.
    """

    NEAR = 0.25  # a and p up to this keep every base positive

    def __init__(
        self, backend: Backend, settings: KernelSettings, anchor: Anchor | None, dtype: np.dtype
    ) -> None:
        self.level = np.float64(1)
        if anchor is not None:
            level = settings.gamma * (anchor.origin @ anchor.origin) + settings.coef0
            if settings.coef0 >= 0 and settings.gamma * anchor.squared_radius < 1e-3 * level:
                self.level = level
            else:
                anchor = None
        super().__init__(backend, settings, anchor, dtype)

    def prepare(self, rows: Rows) -> Points:
        root = float(np.sqrt(self.settings.gamma / self.level))
        scaled = self._shifted(rows) * root
        if self.origin is None:
            return Points(scaled.astype(self.dtype))
        # |a| ≤ ‖scaled‖ and |p| ≤ ‖scaled‖², as γ·m·m ≤ c.
        return Points(scaled, scaled @ self.origin * root, float(self._squares(scaled).max()))

    def tile(self, left: Points, right: Points) -> Array:
        xp, degree = self.xp, self.settings.degree
        tile = self._products(left, right)
        if self.origin is None:
            tile += self.settings.coef0
            return _power(tile, degree)
        a_x, a_y = left.terms[:, None], right.terms[None, :]
        if max(left.reach, right.reach) <= self.NEAR**2:
            e = (tile - a_x * a_y) / ((1 + a_x) * (1 + a_y))
            g_x, g_y, e = (xp.expm1(degree * xp.log1p(small)) for small in (a_x, a_y, e))
            tile = g_x * g_y + (1 + g_x) * (1 + g_y) * e
        else:
            tile = _power(1 + a_x + a_y + tile, degree)
            tile += 1 - _power(1 + a_x, degree) - _power(1 + a_y, degree)
        return (tile * float(self.level**degree)).astype(self.dtype, copy=False)


def _power(base: Array, degree: float) -> Array:
    """Small whole degrees are multiplied out, which is many times quicker than pow."""
    if degree not in range(2, 9):
        return base**degree
    result = base * base
    for _ in range(int(degree) - 2):
        result *= base
    return result


class Gaussian(Kernel):
    """exp(−γ‖x − y‖²), with the exponent as 2γ·x·y − γ·x·x − γ·y·y around the origin."""

    # Beyond this γ‖x − origin‖², the expansion loses more digits than float64 can spare.
    FAR = 2500.0
    NEGLIGIBLE = -40.0

    def prepare(self, rows: Rows) -> Points:
        scaled = rows.copy() if self.origin is None else rows - self.origin
        scaled *= (2 * self.settings.gamma) ** 0.5
        halves = self._squares(scaled) / 2
        reach = float(halves.max())
        values, terms = (part.astype(self.dtype, copy=False) for part in (scaled, halves))
        return Points(values, terms, reach, rows if reach > self.FAR else None)

    def tile(self, left: Points, right: Points) -> Array:
        tile = self._products(left, right)
        tile -= left.terms[:, None]
        tile -= right.terms
        if min(left.reach, right.reach) > self.FAR:
            self._repair(tile, left, right)
        if self.anchor is not None and self.settings.gamma * self.anchor.squared_radius < 1e-3:
            return self.xp.expm1(tile, out=tile)
        return self.xp.exp(tile, out=tile)

    def _repair(self, exponents: Array, left: Points, right: Points) -> None:
        """Redo from differences the pairs that are near each other but far from the origin."""
        slack = 256 * float(np.finfo(self.dtype).eps) * left.terms[:, None]
        far = (left.terms > self.FAR)[:, None] & (right.terms > self.FAR)
        pairs = self.xp.nonzero(far & ~(exponents < self.NEGLIGIBLE - slack))
        step = max(1, exponents.size * left.raw.shape[0] // left.raw.size)
        for start in range(0, len(pairs[0]), step):
            i, j = (index[start : start + step] for index in pairs)
            if scipy.sparse.issparse(left.raw):
                gaps = left.raw[self.backend.to_host(i)] - right.raw[self.backend.to_host(j)]
            else:
                gaps = left.raw[i] - right.raw[j]
            exponents[i, j] = -self.settings.gamma * self._squares(gaps)


class UserKernel(Kernel):
    """A Python function of two rows, called on the host and by one thread at a time."""

    def __init__(
        self, backend: Backend, settings: KernelSettings, anchor: Anchor | None, dtype: np.dtype
    ) -> None:
        super().__init__(backend, settings, None, dtype)
        self.turn = threading.Lock()

    def prepare(self, rows: Rows) -> Points:
        return Points(rows if scipy.sparse.issparse(rows) else self.backend.to_host(rows))

    def tile(self, left: Points, right: Points) -> Array:
        other = None if right is left else right.values  # halves the calls on the diagonal
        with self.turn:
            tile = pairwise_kernels(
                left.values, other, self.settings.kernel, **self.settings.params
            )
        return self.backend.asarray(tile, self.dtype)


NAMED: dict[str, type[Kernel]] = {
    "linear": Linear,
    "poly": Polynomial,
    "rbf": Gaussian,
    "sigmoid": Sigmoid,
    "cosine": Cosine,
}


def make_kernel(
    backend: Backend, settings: KernelSettings, anchor: Anchor | None, dtype: np.dtype
) -> Kernel:
    kind = UserKernel if callable(settings.kernel) else NAMED[settings.kernel]
    return kind(backend, settings, anchor, dtype)
