"""Nyström's method: PCA within the part of feature space that some landmark rows span.

The features are k(x, landmarks) @ W, where W whitens the landmarks' own centred kernel matrix.
One pass sums their scatter and a second gives the scores. The n x m kernel is held between the
two only where it is small.
"""

from typing import Any

import numpy as np

from gpupca.backends.base import FLOAT64, Array, Backend, add
from gpupca.linalg.eigen import leading_eigenpairs
from gpupca.linalg.precision import Record
from gpupca.linalg.promise import MARGIN, Promise
from gpupca.sources.base import Source
from gpupca.variants.kernel.exact import rounding_norm
from gpupca.variants.kernel.functions import Points
from gpupca.variants.kernel.matrix import (
    KernelMatrix,
    NonFiniteKernelError,
    column_means,
    require_finite,
)
from gpupca.variants.kernel.plan import held_bytes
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


class Landmarks:
    """The feature map, which is always found in float64, and the passes over `source`."""

    def __init__(self, reference: Reference, source: Source, record: Record) -> None:
        matrix = KernelMatrix.of_rows(reference, room=8 * reference.count**2)
        self.backend = backend = reference.backend
        self._source, self._record = source, record
        # What builds the reference again, on the backend where a part of the source lies.
        self._recipe = reference.rows, reference.kernel.settings, reference.anchor
        self._held: list[tuple[slice, Array]] = []  # the last scatter's kernel, less `origin`
        kernel = matrix.dense()
        self.origin = column_means(backend, kernel)
        noise = max(16 * rounding_norm(matrix, 0, FLOAT64), matrix.least_eigenvalue)
        self.values, axes = whitening(backend, matrix.centred(), noise)
        self.axes = axes - column_means(backend, axes)
        # The mean diagonal entry of the landmarks' own scatter.
        self.mean_square = float(((kernel - self.origin) ** 2).sum()) / len(kernel)

    def whitening_once(self, dtype: np.dtype, count: int | None) -> Spectrum | None:
        """Whiten the scatter instead of each row, which saves two thirds of the arithmetic.

        Whitening magnifies the scatter's rounding, so the weakest axes are left out. None if
        that loses variance, or if the scores do not bear the eigenvalues out.
        """
        backend, promise = self.backend, Promise.of(self._source.dtype)
        # Whitening each row is the cheaper way too, where the landmarks span few dimensions.
        if count is None or len(self.values) < max(count, len(self.origin) // 4):
            return None
        # The landmarks are a sample, so they foretell the data's scatter and its eigenvalues.
        rounding = float(np.finfo(dtype).eps) * self.mean_square
        used = int((self.values * self.values[count - 1] > HEADROOM * rounding).sum())
        if used < max(count, 0.8 * len(self.values)):
            return None
        try:
            scatter, means = self._scatter(dtype, None)
        except NonFiniteKernelError:
            return None
        with backend.dense_work(used):
            whitened = self.axes.T @ (scatter @ self.axes[:, :used])
        pairs = leading_eigenpairs(backend, whitened[:used], count, promise)
        values, vectors = pairs.values[:count], pairs.vectors[:, :count]
        allowed = MARGIN * promise.variance_error(values, values[0])
        escaped = whitened[used:] @ vectors
        if not (backend.to_host(backend.dots(escaped, escaped, 0)) <= allowed * values).all():
            return None
        found = self._score(dtype, means, self.axes[:, :used] @ vectors, None)
        agrees = len(found.values) == count and (np.abs(found.values - values) <= allowed).all()
        return found if agrees else None

    def whitening_each_row(self, count: int | None, drop_null: bool) -> Spectrum:
        scatter, means = self._scatter(FLOAT64, self.axes)
        axes = self.axes
        if len(self.values):
            wanted = min(count or len(scatter), len(scatter))
            pairs = leading_eigenpairs(self.backend, scatter, wanted, Promise.of(FLOAT64))
            axes = axes @ pairs.vectors[:, :wanted]
        return self._score(FLOAT64, means, axes, None if drop_null else count)

    def _scatter(self, dtype: np.dtype, axes: Array | None) -> tuple[Array, Array]:
        """The centred scatter of the kernel's rows, times `axes` if given, and their mean."""
        recipe, origin, n = self._recipe, self.origin.astype(dtype), self._source.shape[0]
        self._held, hold = [], held_bytes(self.backend.hardware(), n, len(origin))

        def of_part(backend: Backend, part: Source, _: slice) -> tuple[Any, list[Any]]:
            reference, shift = Reference(backend, *recipe, dtype), backend.asarray(origin)
            whiten, panels = None if axes is None else backend.asarray(axes), []

            def moments(points: Points, rows: slice) -> tuple[Array, Array]:
                panel = reference.panel(points, shift)
                if hold:
                    panels.append((rows, panel))
                features = panel if whiten is None else panel @ whiten
                return features.T @ features, backend.xp.ones(len(panel), dtype) @ panel

            return reference.fold(part, moments), panels

        self._record.note(dtype.name)
        (scatter, sums), self._held = self.backend.fold_parts(
            self._source, of_part, lambda _, a, b: (add(add(None, a[0]), b[0]), []), False
        )
        offset = sums / n if axes is None else sums / n @ axes
        scatter = scatter - n * offset[:, None] * offset
        return require_finite(self.backend, scatter), origin + sums / n

    def _score(self, dtype: np.dtype, means: Array, axes: Array, count: int | None) -> Spectrum:
        """The scores along `axes`, turned within their span until they are uncorrelated."""
        backend, recipe, width = self.backend, self._recipe, axes.shape[1]
        scores = backend.xp.empty((self._source.shape[0], width))

        def of_part(backend: Backend, part: Source, _: slice) -> Array:
            runs = Reference(backend, *recipe, dtype).expand(part, backend.asarray(axes))
            return backend.xp.concatenate([run for _, run in runs])

        if self._held:
            reduced = axes.astype(dtype)
            for span, run in backend.spread(lambda run: (run[0], run[1] @ reduced), self._held):
                scores[span] = run
        else:
            self._record.note(dtype.name)
            backend.map_parts(self._source, of_part, scores)
        scores -= (means - self.origin.astype(dtype) if self._held else means) @ axes
        values = np.zeros(0)
        if width:
            values, turn = backend.eigh(scores.T @ scores)
            values = values[values > NULL_RATIO * values[0]]
            turn = backend.xp.ascontiguousarray(turn[:, : len(values)])
            scores, axes = scores @ turn, axes @ turn
        return spectrum_from_scores(
            backend, values, scores, backend.to_host(means), backend.to_host(axes), count
        )
