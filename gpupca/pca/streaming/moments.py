"""The weight, mean and scatter of some rows, in a form that merges without losing digits."""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Backend
from gpupca.linalg.centring import LARGEST_VARIANCE, first_guess, refuse_non_finite, total_weight
from gpupca.linalg.orthogonal import scatter_factor
from gpupca.linalg.precision import Record, with_plain_origin
from gpupca.pca.streaming.condense import Condensed, condense
from gpupca.pca.streaming.ledger import BLANK, Ledger
from gpupca.sources.base import Source, working_dtype
from gpupca.sources.centred import Centred
from gpupca.sources.dense import DenseSource
from gpupca.storage.classes import stored

# A pass has fixed costs, so fewer rows than this are just stacked.
PASS_ROWS = 256
TOO_LARGE = (
    "The values are too large: their variance is beyond what float64 can work with. "
    "Divide the data by a constant first."
)


@stored("Summary")
@dataclass(frozen=True)
class Moments:
    """Rows whose scatter about their mean is `matrix` + RᵀR, where R is the stack of `rows`.

    `matrix` takes only what can be squared within the promise for `precision`; the rest stays
    in `rows`. No array is ever written to, so moments share them freely. All are NumPy
    arrays, but for the `matrix` that `absorb` leaves on its backend.
    """

    count: int
    weight: float
    origin: np.ndarray  # the mean is origin + offset: one float64 cannot hold all its digits
    offset: np.ndarray
    precision: str  # "float32" or "float64": whose tolerances are kept
    matrix: Array | None = None
    rows: tuple[np.ndarray, ...] = ()
    dropped: np.ndarray | None = None  # by column, the squares that a sketch has let go
    ledger: Ledger = BLANK  # the rounding in `matrix`

    @classmethod
    def empty(cls, columns: int) -> "Moments":
        return cls(0, 0.0, np.zeros(columns), np.zeros(columns), FLOAT64.name)

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.precision)

    @property
    def arithmetic(self) -> str:
        """What the batches ran in, for `plan_`. Rows that are only stacked are float64."""
        return Record(arithmetics=list(self.ledger.arithmetics)).arithmetic or FLOAT64.name

    @property
    def height(self) -> int:
        return sum(map(len, self.rows))

    def working_bytes(self, more_rows: int = 0) -> int:
        """About the most that taking in `more_rows` and solving allocates."""
        d, height = len(self.origin), self.height + more_rows
        return 8 * d * (3 * height if self.matrix is None and height <= d else 6 * d)

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows (Chan, Golub and LeVeque). The stack only grows."""
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        if not light.weight:
            return replace(heavy, count=heavy.count + light.count)
        weight = heavy.weight + light.weight
        ratio = light.weight / weight
        with np.errstate(over="ignore", invalid="ignore"):
            gap = (light.origin - heavy.origin) + (light.offset - heavy.offset)
            between = np.sqrt(heavy.weight * ratio) * gap[None]
        if not _squares(between) < LARGEST_VARIANCE:
            raise ValueError(TOO_LARGE)
        return Moments(
            self.count + other.count,
            weight,
            *_two_sum(heavy.origin, heavy.offset + ratio * gap),
            self.precision if self.precision == other.precision else FLOAT32.name,
            _plus(self.matrix, other.matrix),
            self.rows + other.rows + ((between,) if np.count_nonzero(between) else ()),
            _plus(self.dropped, other.dropped),
            self.ledger.merge(other.ledger),
        )

    def decayed(self, keep: float) -> "Moments":
        """The same rows, with every weight multiplied by `keep`."""
        return replace(
            self,
            weight=self.weight * keep,
            matrix=None if self.matrix is None else self.matrix * keep,
            rows=(np.sqrt(keep) * self.stack(),) if self.rows else (),
            dropped=None if self.dropped is None else self.dropped * keep,
            ledger=self.ledger.decayed(keep),
        )

    def absorb(
        self,
        backend: Backend,
        source: Source,
        *,
        center: bool = True,
        weights: np.ndarray | None = None,
    ) -> "Moments":
        """Merge in a batch. `matrix` stays on the backend, ready for the next one."""

        def of_part(backend: Backend, part: Source, rows: slice) -> Moments:
            earlier = Moments.empty(len(self.origin)) if rows.start else self
            return earlier._with(backend, part, center, None if weights is None else weights[rows])

        def join(backend: Backend, first: Moments, second: Moments) -> Moments:
            return first.merge(second).compact(backend)

        return backend.fold_parts(source, of_part, join, positional=weights is not None)

    def _with(
        self, backend: Backend, source: Source, center: bool, weights: np.ndarray | None
    ) -> "Moments":
        n, d = source.shape
        squared = self.matrix is not None and working_dtype(source.dtype) == FLOAT32
        if n < PASS_ROWS or (n <= d and not squared) or (weights is not None and not weights.any()):
            batch = stacked(backend, source, center=center, weights=weights)
            return self.on(backend).merge(batch).compact(backend)
        weight = total_weight(source, weights)
        data = with_plain_origin(first_guess(backend, source, center, weights))
        dtype = min(self.dtype, working_dtype(source.dtype), key=lambda dtype: dtype.itemsize)
        earlier = Condensed(self.on(backend).matrix, self.ledger)
        part = condense(backend, data, dtype, earlier, weight if center else None, self.count)
        mean = _two_sum(np.zeros(d) if data.origin is None else data.origin, part.offset)
        batch = Moments(n, weight, *mean, dtype.name, part.matrix, part.rows, None, part.ledger)
        return replace(self, matrix=None, ledger=BLANK).merge(batch).compact(backend)

    def compact(self, backend: Backend) -> "Moments":
        """The same moments with a stack not much taller than wide, and `matrix` on the backend."""
        d, here = len(self.origin), self.on(backend)
        if self.height <= d + min(d, 4 * PASS_ROWS) + PASS_ROWS:
            return here
        earlier = Condensed(here.matrix, self.ledger)
        part = condense(backend, Centred(DenseSource(self.stack())), self.dtype, earlier)
        return replace(here, matrix=part.matrix, rows=part.rows, ledger=part.ledger)

    def on_host(self, backend: Backend) -> "Moments":
        return self if self.matrix is None else replace(self, matrix=backend.to_host(self.matrix))

    def stack(self) -> np.ndarray:
        if len(self.rows) == 1:
            return self.rows[0]
        return np.concatenate([np.empty((0, len(self.origin))), *self.rows])

    def squares(self, backend: Backend) -> np.ndarray:
        """Each column's weighted sum of squares about its mean, on the host."""
        total = np.zeros(len(self.origin)) if self.dropped is None else self.dropped.copy()
        if self.matrix is not None:
            total += np.maximum(backend.to_host(self.matrix.diagonal().copy()), 0)
        for rows in self.rows:
            total += np.einsum("ij,ij->j", rows, rows)
        return total

    def scatter(self, backend: Backend) -> Array:
        """The whole scatter, as a new backend array. Squaring blurs its smallest directions."""
        rows = backend.asarray(self.stack())
        total = rows.T @ rows
        if self.matrix is not None:
            total += backend.asarray(self.matrix)
        return total

    def factor(self, backend: Backend) -> Array:
        """A new backend array F, of any height, whose FᵀF is the scatter in every direction."""
        parts = [backend.asarray(self.stack())]
        if self.matrix is not None:
            parts.append(scatter_factor(backend, backend.asarray(self.matrix)))
        return backend.xp.concatenate(parts)

    def on(self, backend: Backend) -> "Moments":
        return self if self.matrix is None else replace(self, matrix=backend.asarray(self.matrix))


def moments_of(
    backend: Backend, source: Source, *, center: bool = True, weights: np.ndarray | None = None
) -> Moments:
    """The moments of a source, on the host. Without `center` its mean is zero."""
    empty = Moments.empty(source.shape[1])
    return empty.absorb(backend, source, center=center, weights=weights).on_host(backend)


def stacked(
    backend: Backend, source: Source, *, center: bool = True, weights: np.ndarray | None = None
) -> Moments:
    """Moments that simply keep the centred rows."""
    n, d = source.shape
    rows = np.empty((n, d))
    for start, chunk in source.chunks(n):
        rows[start : start + chunk.shape[0]] = backend.to_host(chunk)
    weight = total_weight(source, weights)
    origin = offset = np.zeros(d)
    with np.errstate(over="ignore", invalid="ignore"):
        if center and weight:
            # Starting from one of the rows makes a constant column exactly zero.
            origin = rows[0 if weights is None else weights.argmax()].copy()
            rows -= origin
            offset = (rows.sum(axis=0) if weights is None else weights @ rows) / weight
            rows -= offset
        if weights is not None:
            rows *= np.sqrt(weights)[:, None]
    if not _squares(rows) < LARGEST_VARIANCE:
        refuse_non_finite(backend, source)
        raise ValueError(TOO_LARGE)
    precision = "float32" if working_dtype(source.dtype) == FLOAT32 else "float64"
    kept = (rows,) if rows.any() else ()
    return Moments(n, weight, *_two_sum(origin, offset), precision, None, kept)


def _two_sum(a: np.ndarray, b: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The rounded sum and its exact error (Knuth), so that the origin follows a drifting mean."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _plus(a: Array | None, b: Array | None) -> Array | None:
    return a if b is None else b if a is None else a + b


def _squares(rows: np.ndarray) -> float:
    # Not BLAS, whose threads take longer to wake than a small batch does to sum.
    return np.einsum("ij,ij->", rows, rows)
