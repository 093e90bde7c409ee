"""Components with a fixed count of loadings, by the truncated power method.

Each component is the best of several starts. Schur deflation then removes all that its scores
explain, so the next one is judged by the variance that it adds.
"""

import numpy as np

from gpupca.backends.base import FLOAT64
from gpupca.backends.cpu import CpuBackend
from gpupca.linalg.krylov import block_krylov
from gpupca.linalg.promise import Promise
from gpupca.linalg.scatter_operator import ScatterOperator
from gpupca.progress import Stage
from gpupca.variants.sparse.components import SparseFit

STARTS = 16
# The starts race until none gains this proportion of its variance. Only the winner is finished.
RACE_TOLERANCE = 1e-4
CLEAR_GAIN = 1e-7
# The scatter of up to this many columns takes one product, which is less than a search would.
FORMED_SUPPORT = 48
# A deflated scatter is known only to about this proportion of the original diagonal.
ROUNDING = 1e-12


class _Deflated:
    """S − WᵀW, where W has a row for each component found."""

    def __init__(self, scatter: ScatterOperator) -> None:
        self.scatter = scatter
        self.removed = np.empty((0, scatter.size))

    def apply(self, rows: np.ndarray) -> np.ndarray:
        return self.scatter.apply(rows) - (rows @ self.removed.T) @ self.removed

    def diagonal(self) -> np.ndarray:
        return self.scatter.diagonal - np.einsum("ij,ij->j", self.removed, self.removed)

    def best_on(self, support: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """The leading eigenvector among the vectors that are zero outside `support`."""

        def restricted(columns: np.ndarray) -> np.ndarray:
            rows = np.zeros((columns.shape[1], len(guess)))
            rows[:, support] = columns.T
            return self.apply(rows)[:, support].T

        size, vector = len(support), np.zeros_like(guess)
        if size <= FORMED_SUPPORT:
            vector[support] = np.linalg.eigh(restricted(np.eye(size)))[1][:, -1]
        else:
            promise, start = Promise.of(FLOAT64), guess[support, None]
            pairs = block_krylov(CpuBackend(), restricted, size, 1, promise, start=start)
            vector[support] = pairs.vectors[:, 0]
        return vector


def truncated_loadings(
    scatter: ScatterOperator, count: int, nonzero: int, max_iter: int, seed: int
) -> SparseFit:
    """`count` unit rows of `nonzero` loadings, and zero rows once no variance is left.

    The errors are half the squares left unexplained, after each iteration of each component.
    """
    rng = np.random.default_rng(seed)
    _, axes = scatter.leading(count)
    deflated = _Deflated(scatter)
    loadings = np.zeros((count, scatter.size))
    errors: list[float] = []
    converged = True
    stage = Stage("components", count)
    for j in range(count):
        left = deflated.diagonal()
        if (left <= ROUNDING * scatter.diagonal).all():
            break
        starts = _starts(axes[j:], left - ROUNDING * scatter.diagonal, rng)
        loadings[j], image, gains, settled = _climb(deflated, starts, nonzero, max_iter)
        errors += [max(float(left.sum()) - gain, 0.0) / 2 for gain in gains]
        converged &= settled
        deflated.removed = np.vstack([deflated.removed, image / np.sqrt(gains[-1])])
        stage.reach(j + 1)
    return SparseFit(loadings, errors, converged)


def _starts(axes: np.ndarray, left: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Principal axes, the columns with most variance left, and random vectors."""
    starts = rng.standard_normal((STARTS, len(left)))
    columns = np.argsort(-left, kind="stable")[: STARTS // 2]
    starts[: len(columns)] = columns[:, None] == np.arange(len(left))
    axes = axes[: STARTS // 4]
    starts[STARTS - len(axes) :] = axes
    return starts


def _largest(rows: np.ndarray, nonzero: int) -> np.ndarray:
    return np.argpartition(-np.abs(rows), nonzero - 1)[..., :nonzero]


def _truncate(rows: np.ndarray, nonzero: int) -> np.ndarray:
    """Unit rows that keep only their largest entries."""
    kept, places = np.zeros_like(rows), _largest(rows, nonzero)
    np.put_along_axis(kept, places, np.take_along_axis(rows, places, axis=1), axis=1)
    for order in (np.inf, 2):  # scaled first, as the squares of a scatter may overflow
        lengths = np.linalg.norm(kept, order, axis=1, keepdims=True)
        kept /= np.where(lengths > 0, lengths, 1)
    return kept


def _climb(
    deflated: _Deflated, starts: np.ndarray, nonzero: int, max_iter: int
) -> tuple[np.ndarray, np.ndarray, list[float], bool]:
    """The best vector, its image, its squares after each iteration, and whether it settled."""
    images, before, gains = deflated.apply(starts), np.zeros(len(starts)), []
    for _ in range(max(1, max_iter // 2)):
        vectors = _truncate(images, nonzero)
        images = deflated.apply(vectors)
        squares = np.einsum("ij,ij->i", vectors, images)
        gains.append(float(squares.max()))
        if (squares - before <= RACE_TOLERANCE * gains[-1]).all():
            break
        before = squares
    # Starts that reach one optimum tie up to rounding, which must not pick the winner.
    winner = int(np.argmax(squares >= (1 - 1e-9) * gains[-1]))
    vector, image = vectors[winner], images[winner]
    support = np.sort(_largest(image, nonzero))
    while len(gains) < max_iter:
        vector = deflated.best_on(support, vector)
        image = deflated.apply(vector[None])[0]
        gains.append(float(vector @ image))
        better = _better_support(deflated, support, vector, image)
        if better is None:
            return vector, image, gains, True
        support = better
    return vector, image, gains, False


def _better_support(
    deflated: _Deflated, support: np.ndarray, vector: np.ndarray, image: np.ndarray
) -> np.ndarray | None:
    """A support with clearly more variance than `vector`: by a power step, or else by a swap.

    A power step overlooks a column's own variance, so it stops at supports that one swap betters.
    """
    squares = float(vector @ image)
    leaving = support[np.argsort(np.abs(vector[support]), kind="stable")[: STARTS - 1]]
    rests = np.tile(vector, (len(leaving), 1))
    rests[np.arange(len(leaving)), leaving] = 0
    probes = _truncate(np.vstack([image, rests]), len(support))
    images = deflated.apply(probes) / squares
    own = np.einsum("ij,ij->i", probes, images)
    if own[0] > 1 + CLEAR_GAIN and not np.array_equal(np.flatnonzero(probes[0]), support):
        return np.sort(_largest(image, len(support)))
    # The larger eigenvalue in the plane of each rest and each column outside the support.
    rest, column = own[1:, None], deflated.diagonal() / squares
    best = (rest + column) / 2 + np.hypot((rest - column) / 2, images[1:])
    best[:, support] = 0
    out, into = np.unravel_index(best.argmax(), best.shape)
    if best[out, into] <= 1 + CLEAR_GAIN:
        return None
    return np.sort(np.where(support == leaving[out], into, support))
