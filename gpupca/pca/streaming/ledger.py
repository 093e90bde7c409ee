"""The rounding that a stream's scatter has taken in, and how much of it the scatter can bear.

Which directions of a stream will matter is not known until it ends. So its rounding must be small
in every direction: a bound that survives summing, weighting and column scaling. The bound is on
the running total, whose dither averages out over batches that are too short to pass one by one.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpupca.backends.base import FLOAT32, FLOAT64, Array, Backend, Scatter
from gpupca.linalg.rounding import DEVIATIONS
from gpupca.storage.classes import stored

# The proportion of any direction's variance that rounding may take. The rest is the solver's.
TOLERANCE = {FLOAT32: 8e-5, FLOAT64: 1e-9}
# All the variances may tie in the end, and then their noise adds up as the root of twice their
# number. Such a sum does not stray, so it counts at this fraction of its bound, as dither averages.
TIED = 0.7
# A scatter is shown to bear this many times what it must, which lasts for some batches.
SPARE, EXACT_SPARE = 1.2, 3.0
HELD = 1e-15  # what centring and adding lose of even an exact batch

ByColumn = np.ndarray | float


@stored("Ledger")
@dataclass(frozen=True)
class Ledger:
    # These three are as in `Rounding`.
    relative: float = 0.0
    bias: ByColumn = 0.0
    grain: ByColumn = 0.0
    floor: ByColumn = 0.0  # the scatter less this diagonal is known to be positive semidefinite
    rows: float = 0.0
    dithered: float = 0.0  # of those rows
    pause: float = 0.0  # the rows to take in before dither, which has failed, is tried again
    arithmetics: tuple[str, ...] = ()

    def merge(self, other: "Ledger") -> "Ledger":
        """Two streams with the same rows round alike, so even their random errors may add up."""
        return Ledger(
            max(self.relative, other.relative),
            self.bias + other.bias,
            self.grain + other.grain,
            self.floor + other.floor,
            self.rows + other.rows,
            self.dithered + other.dithered,
            max(self.pause, other.pause),
            tuple(dict.fromkeys(self.arithmetics + other.arithmetics)),
        )

    def decayed(self, keep: float) -> "Ledger":
        names = "bias", "grain", "floor", "rows", "dithered"
        return replace(self, **{name: keep * getattr(self, name) for name in names})

    def charged(self, batch: Scatter, rows: int) -> "Ledger":
        """With a batch whose dither is independent of all before it."""
        rounding, live = batch.rounding, batch.squares > 0
        return replace(
            self,
            relative=max(self.relative, rounding.relative),
            bias=self.bias + rounding.bias * live + HELD * batch.squares,
            grain=np.maximum(self.grain, rounding.grain * live),
            rows=self.rows + rows,
            dithered=self.dithered + rows * bool(rounding.grain.any()),
        )

    def borne(self, backend: Backend, matrix: Array, dtype: np.dtype) -> "Ledger | None":
        """None unless the rounding of `matrix` is within the tolerance along every vector."""
        room = TOLERANCE[dtype] - self.relative
        if room <= 0:
            return None
        reach = max(DEVIATIONS, TIED * np.sqrt(2 * len(matrix) * self.dithered / self.rows))
        # The dither's error 2z·√(λ·grain) is at most room·λ/2 + 2z²·grain/room.
        least = np.asarray(2 * self.bias / room + self.grain * (2 * reach / room) ** 2)
        if (least <= self.floor).all():
            return self
        floor, margin = (SPARE if self.dithered else EXACT_SPARE) * least, matrix.copy()
        index = backend.xp.arange(len(margin))
        # Columns that have never varied stand aside.
        margin[index, index] += backend.asarray(np.where(least > 0, -floor, 0.0))
        margin[index, index] += matrix.diagonal() == 0
        sound = _is_positive_definite(backend, margin)
        return replace(self, floor=floor) if sound else None


BLANK = Ledger()


def _is_positive_definite(backend: Backend, matrix: Array) -> bool:
    # NumPy raises on failure, while CuPy returns NaN.
    try:
        with backend.dense_work(len(matrix)):
            root = backend.xp.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return bool((root.diagonal() > 0).all())
