"""The PCAs of a chunk of members: the eigenpairs of their scatters, refined where in doubt."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpupca.backends.base import FLOAT64, Array
from gpupca.backends.batched.arrays import Batches
from gpupca.linalg.centring import LARGEST_VARIANCE, SMALLEST_VARIANCE
from gpupca.linalg.promise import MARGIN, SIGN_TIE, Promise

EPS = float(np.finfo(FLOAT64).eps)
# Above this ratio to the largest variance, a component of wide data is orthogonal as it comes.
CLEAR_RATIO = 1e-3


class Members(NamedTuple):
    """On the host, with the members as the first axis. Variances are sums of squares here."""

    components: np.ndarray
    squares: np.ndarray  # along the components, in scaled units
    mean: np.ndarray
    column_squares: np.ndarray  # in the input's units
    refined: int


def divisors(column_squares: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 1 if it is constant."""
    return np.where(column_squares > 0, np.sqrt(column_squares / (weight[:, None] - 1)), 1.0)


@dataclass(frozen=True)
class Chunk:
    batches: Batches
    first: int  # the number of its first member in the batch
    values: Array
    weights: np.ndarray | None
    weight: np.ndarray  # of each member
    center: bool
    scale: bool

    def solve(self, count: int) -> Members:
        batches, backend, (members, n, d) = self.batches, self.batches.backend, self.values.shape
        if n >= d:
            mean, scatter = batches.moments(self.values, self._weights(), self.center)
            column_squares = backend.to_host(scatter.reshape(members, d * d)[:, :: d + 1])
        else:
            mean, rows = batches.centred(self.values, self._weights(), self.center)
            column_squares = backend.to_host(backend.dots(rows, rows, 1))
        self._check_range(column_squares)
        factors = 1 / divisors(column_squares, self.weight) if self.scale else None
        if factors is not None:
            gains = backend.asarray(factors)[:, None]
            if n >= d:
                scatter = scatter * gains * gains.swapaxes(1, 2)
            else:
                rows *= gains
        if n < d:
            scatter = rows @ rows.swapaxes(1, 2)
        found, vectors = batches.eigenpairs(scatter, count, SIGN_TIE)
        squares = np.require(backend.to_host(found), requirements="W")

        # Beyond the count of rows, less one for the mean, all variances are known to be zero.
        ranks = np.asarray(n if self.weights is None else np.count_nonzero(self.weights, axis=1))
        spanned = np.arange(count) < (ranks - self.center)[..., None]
        doubtful = self._doubtful(squares, np.broadcast_to(spanned, squares.shape))
        refined = len(doubtful)
        if refined and n >= d:
            places = backend.asarray(doubtful)
            axes = vectors[places]
            if count < d:
                _, axes = batches.eigenpairs(scatter[places], d, SIGN_TIE)
            if factors is not None:
                axes = axes * gains[places]
            squares[doubtful], sure = self._measured(doubtful, mean[places], axes, count)
            doubtful = doubtful[~sure]
        if len(doubtful):
            places = backend.asarray(doubtful)
            tall = self._rows(doubtful, factors) if n >= d else rows[places].swapaxes(1, 2)
            found, better = batches.singular_pairs(tall, count)
            squares[doubtful] = backend.to_host(found)
            vectors[places] = batches.oriented(better, SIGN_TIE)
        if not spanned.all():
            squares *= spanned
        if n < d:
            vectors = self._right_vectors(rows, vectors, squares)
        components, mean = backend.to_host(vectors), backend.to_host(mean)
        return Members(components, squares, mean, column_squares, refined)

    def _weights(self, members: np.ndarray | slice = slice(None)) -> Array | None:
        return None if self.weights is None else self.batches.backend.asarray(self.weights[members])

    def _rows(self, members: np.ndarray, factors: np.ndarray | None = None) -> Array:
        """These members, centred, weighted and scaled."""
        backend = self.batches.backend
        values = self.values[backend.asarray(members)]
        _, rows = self.batches.centred(values, self._weights(members), self.center)
        return rows if factors is None else rows * backend.asarray(factors[members])[:, None]

    def _doubtful(self, squares: np.ndarray, spanned: np.ndarray) -> np.ndarray:
        """The members with a variance that the scatter's rounding could take out of tolerance."""
        promise, (_, n, d) = Promise.of(self.values.dtype), self.values.shape
        # Of the largest variance. Rounding errors add up like a random walk along both sides.
        error = EPS * (6 + 2 * np.sqrt(max(n, d)) + min(n, d))
        safe = squares[:, -1] * promise.deviation_rtol >= error * squares[:, 0]
        suspects = np.flatnonzero(~safe)
        if not len(suspects):
            return suspects
        squares = squares[suspects]
        ratios = squares / np.maximum(squares[:, :1], SMALLEST_VARIANCE)
        kept = (promise.variance_error(ratios, 1.0) >= error) | ~spanned[suspects]
        return suspects[~kept.all(axis=1)]

    def _measured(
        self, members: np.ndarray, mean: Array, axes: Array, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The squares of these members' scores, and whether those are surely their eigenvalues.

        A small score's square keeps its own digits. What the axes still have in common moves it
        only in the second order, unless its neighbours are too close.
        """
        batches, backend = self.batches, self.batches.backend
        values = self.values[backend.asarray(members)]
        scores = batches.xp.empty(values.shape)
        batches.multiply(values, mean[:, None], axes.swapaxes(1, 2), None, scores)
        scatter = batches.moments(scores, self._weights(members), self.center)[1]
        # With the members last, each of NumPy's inner loops runs over all of them.
        scatter = np.ascontiguousarray(backend.to_host(scatter).transpose(1, 2, 0))
        squares = scatter.diagonal().T.copy()
        top = np.maximum(squares[0], SMALLEST_VARIANCE)
        links, ratios = np.abs(scatter[:count]) / top, squares / top
        links[range(count), range(count)] = 0
        gaps = np.abs(ratios[:count, None] - ratios)
        errors = (links * links / (np.maximum(gaps, links) + 1e-300)).sum(axis=1)
        ordered = np.maximum.accumulate(ratios[::-1])[::-1][:count]
        errors += ordered - ratios[:count]
        # Halved, as the tolerance on σ allows less below a tiny variance than above it.
        allowed = MARGIN / 2 * Promise.of(self.values.dtype).variance_error(ordered, 1.0)
        return (ordered * top).T, (errors <= allowed).all(axis=0)

    def _right_vectors(self, rows: Array, left: Array, squares: np.ndarray) -> Array:
        """The components of wide members, from the eigenvectors of their Gram matrices."""
        batches = self.batches
        lengths = np.sqrt(np.maximum(squares, 1e-30 * squares[:, :1] + SMALLEST_VARIANCE))
        vectors = left / batches.backend.asarray(lengths)[:, :, None] @ rows
        clear = (squares > CLEAR_RATIO * squares[:, :1]).all(axis=0)
        batches.orthonormalise(vectors, int(clear.sum()))
        return batches.oriented(vectors, SIGN_TIE)

    def _check_range(self, squares: np.ndarray) -> None:
        """Name a member whose values are not finite, or too extreme to work with."""
        backend = self.batches.backend
        if not squares.max() < LARGEST_VARIANCE:
            member = int(np.argmin((squares < LARGEST_VARIANCE).all(axis=1)))
            cells = backend.to_host(self.values[member])
            counted = True if self.weights is None else self.weights[member, :, None] > 0
            if len(places := np.argwhere(~np.isfinite(cells) & counted)):
                row, column = places[0]
                kind = "NaN" if np.isnan(cells[row, column]) else "infinity"
                raise ValueError(
                    f"Input X contains {kind} in member {self.first + member}, at row {row} and "
                    f"column {column}. Replace the value, or give its row sample_weight 0."
                )
            raise ValueError(self._beyond_float64(member, "large", "Divide"))
        if self.values.dtype == FLOAT64 and squares.min() < SMALLEST_VARIANCE:
            # Tiny columns matter only where all are tiny, or where each is to be scaled up.
            tiny = squares < SMALLEST_VARIANCE
            members = np.flatnonzero(tiny.any(axis=1) if self.scale else tiny.all(axis=1))
            if len(members):
                varying = backend.to_host((self._rows(members) != 0).any(axis=1))
                if len(lost := members[(tiny[members] & varying).any(axis=1)]):
                    raise ValueError(self._beyond_float64(lost[0], "small", "Multiply"))

    def _beyond_float64(self, member: int, size: str, remedy: str) -> str:
        return (
            f"The values in member {self.first + member} are too {size}: their variance is beyond "
            f"what float64 can work with. {remedy} the data by a constant first."
        )
