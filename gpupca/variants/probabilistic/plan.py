"""What probabilistic PCA takes, in time and in memory."""

from gpupca.backends.base import Hardware
from gpupca.backends.work import Work
from gpupca.sources.base import Source

USUAL_STEPS = 10
WAITS_A_STEP = 4  # for the small factorisations, and for the figures that steer the next step


def posterior_work(d: int, count: int) -> Work:
    """One pass that solves every row's system."""
    return Work(per_row=d * (count + 2) ** 2, float64=True)


def fit_seconds(count: int, source: Source, hardware: Hardware) -> float:
    per_row = USUAL_STEPS * posterior_work(source.shape[1], count).per_row
    work = Work(0, per_row, float64=True, passes=USUAL_STEPS, steps=WAITS_A_STEP * USUAL_STEPS)
    return work(source, hardware)


def state_bytes(d: int, count: int) -> int:
    """A few copies of one packed system for each column."""
    return 48 * d * (count + 2) ** 2
