"""Nyström's method: PCA within the part of feature space that some landmark rows span.

The features are k(x, landmarks) @ W, where W whitens the landmarks' own centred kernel matrix.
One pass sums their scatter and a second gives the scores. The n x m kernel is held between the
two only where it is small.
"""

from collections.abc import Iterable

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend
from gpupca.linalg.eigen import leading_eigenpairs
from gpupca.linalg.promise import MARGIN, Promise
from gpupca.sources.base import Source
from gpupca.variants.kernel.exact import rounding_norm
from gpupca.variants.kernel.functions import Points
from gpupca.variants.kernel.matrix import KernelMatrix, NonFiniteKernelError, require_finite
from gpupca.variants.kernel.reference import Reference
from gpupca.variants.kernel.spectrum import NULL_RATIO, Spectrum, spectrum_from_scores

# An axis is used if the rounding that it magnifies stays this far under the last eigenvalue.
HEADROOM = 30


def whitening(backend: Backend, kernel: Array, noise: float) -> tuple[np.ndarray, Array]:
    """The eigenvalues of `kernel` that stand clear of `noise`, and W with Wᵀ·kernel·W = I."""
    with backend.dense_work(len(kernel)):
        values, vectors = backend.eigh(kernel)
    values = values[values > max(noise, 0.1 * NULL_RATIO * values[0])]
    return values, vectors[:, : len(values)] / backend.asarray(np.sqrt(values))


def held_bytes(backend: Backend, rows: int, landmarks: int) -> int:
    """The most that the kernel takes between the passes, or 0 if it is made again."""
    size = 8 * rows * landmarks
    return size if 2 * size <= backend.hardware().buffer_bytes else 0


class Landmarks:
    """The feature map, which is always found in float64."""

    def __init__(self, reference: Reference) -> None:
        matrix = KernelMatrix.of_rows(reference, room=8 * reference.count**2)
        self.backend, self.passes = reference.backend, 0
        self._held: list[tuple[slice, Array]] = []  # the last scatter's kernel, less `origin`
        kernel = matrix.dense()
        self.origin = kernel.mean(axis=0)
        noise = max(16 * rounding_norm(matrix, 0, FLOAT64), matrix.least_eigenvalue)
        self.values, axes = whitening(self.backend, matrix.centred(), noise)
        self.axes = axes - axes.mean(axis=0)
        # The mean diagonal entry of the landmarks' own scatter.
        self.mean_square = float(((kernel - self.origin) ** 2).sum()) / len(kernel)

    def quick(
        self, reference: Reference, source: Source, count: int, promise: Promise
    ) -> Spectrum | None:
        """Whiten the scatter instead of each row, which saves two thirds of the arithmetic.

        Whitening magnifies the scatter's rounding, so the weakest axes are left out. None if
        that loses variance, or if the scores do not bear the eigenvalues out.
        """
        backend = self.backend
        # The landmarks are a sample, so they foretell the data's scatter and its eigenvalues.
        rounding = float(np.finfo(reference.dtype).eps) * self.mean_square
        used = int((self.values * self.values[count - 1] > HEADROOM * rounding).sum())
        if used < max(count, 0.8 * len(self.values)):
            return None
        try:
            scatter, means = self._scatter(reference, source, None)
        except NonFiniteKernelError:
            return None
        with backend.dense_work(used):
            whitened = self.axes.T @ (scatter @ self.axes[:, :used])
        pairs = leading_eigenpairs(backend, whitened[:used], count, promise)
        values, vectors = pairs.values[:count], pairs.vectors[:, :count]
        allowed = MARGIN * promise.variance_error(values, values[0])
        escaped = whitened[used:] @ vectors
        if not (backend.to_host((escaped * escaped).sum(axis=0)) <= allowed * values).all():
            return None
        found = self._score(reference, source, means, self.axes[:, :used] @ vectors, None)
        agrees = len(found.values) == count and (np.abs(found.values - values) <= allowed).all()
        return found if agrees else None

    def careful(
        self, reference: Reference, source: Source, count: int | None, drop_null: bool
    ) -> Spectrum:
        """Whiten each row before it enters the scatter. `reference` is in float64."""
        scatter, means = self._scatter(reference, source, self.axes)
        axes = self.axes
        if len(self.values):
            wanted = min(count or len(scatter), len(scatter))
            pairs = leading_eigenpairs(self.backend, scatter, wanted, Promise.of(FLOAT64))
            axes = axes @ pairs.vectors[:, :wanted]
        return self._score(reference, source, means, axes, None if drop_null else count)

    def _scatter(
        self, reference: Reference, source: Source, axes: Array | None
    ) -> tuple[Array, Array]:
        """The centred scatter of the kernel's rows, times `axes` if given, and their mean."""
        xp, n = self.backend.xp, source.shape[0]
        origin = self.origin.astype(reference.dtype)
        self._held, hold = [], held_bytes(self.backend, n, reference.count)

        def moments(points: Points, rows: slice) -> tuple[Array, Array]:
            panel = reference.panel(points, origin)
            if hold:
                self._held.append((rows, panel))
            features = panel if axes is None else panel @ axes
            return features.T @ features, xp.ones(len(panel), panel.dtype) @ panel

        self.passes += 1
        scatter, sums = reference.fold(source, moments)
        offset = sums / n if axes is None else sums / n @ axes
        scatter -= n * xp.outer(offset, offset)
        return require_finite(self.backend, scatter), origin + sums / n

    def _score(
        self, reference: Reference, source: Source, means: Array, axes: Array, count: int | None
    ) -> Spectrum:
        """The scores along `axes`, turned within their span until they are uncorrelated."""
        backend, width = self.backend, axes.shape[1]
        scores = backend.xp.empty((source.shape[0], width))
        blocks: Iterable[tuple[slice, Array]]
        if self._held:
            narrow = axes.astype(reference.dtype)
            blocks = backend.spread(lambda run: (run[0], run[1] @ narrow), self._held)
        else:
            blocks = reference.expand(source, axes)
            self.passes += 1
        for span, block in blocks:
            scores[span] = block
        scores -= (means - self.origin.astype(reference.dtype) if self._held else means) @ axes
        values = np.zeros(0)
        if width:
            values, turn = backend.eigh(scores.T @ scores)
            values = values[values > NULL_RATIO * values[0]]
            turn = backend.xp.ascontiguousarray(turn[:, : len(values)])
            scores, axes = scores @ turn, axes @ turn
        return spectrum_from_scores(
            backend, values, scores, backend.to_host(means), backend.to_host(axes), count
        )
