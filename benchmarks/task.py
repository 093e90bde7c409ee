"""What a workload asks of its contenders, and how their results are judged."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpupca.linalg.promise import Promise

# It may have an attribute `peak_bytes`, which measures the same work in a fresh process.
Call = Callable[[], Any]
# Takes the input, does what is not timed (imports, the fit before a transform), and returns
# the call to time. It raises ModuleNotFoundError where its library is not installed.
Contender = Callable[[Any], Call]


class Quality(NamedTuple):
    error: float
    # The worst error as a multiple of what is allowed; None where only the others set the bar.
    of_allowed: float | None = None


Judge = Callable[[Any], Quality]


def variance_quality(got: np.ndarray, want: np.ndarray, dtype: np.dtype) -> Quality:
    """Descending variances, along the last axis, against the accuracy promise."""
    promise, want = Promise.of(dtype), want[..., : got.shape[-1]]
    errors, top = np.abs(got - want), want[..., :1]
    live = want > promise.null_ratio**2 * top
    used = errors / promise.variance_error(want, top)
    return Quality(float((errors[live] / want[live]).max()), float(used.max()))


class Task(ABC):
    metric: ClassVar[str]  # what `Quality.error` measures; lower is better
    # Without a fixed allowance, a result is right within this share of the best one's error.
    slack: ClassVar[float] = 0.01
    # Whether `given` and `judge` also take CuPy values, which are far quicker to generate.
    judges_on_device: ClassVar[bool] = False

    @abstractmethod
    def __str__(self) -> str: ...

    def within(self, rows: int, columns: int) -> "Task":
        """The same task for a smaller input."""
        limits = {"n_components": min(rows, columns) // 2, "n_landmarks": rows // 2}
        limits |= {"max_components": limits["n_components"], "batch_rows": rows // 2}
        sizes = {name: size for name, size in vars(self).items() if isinstance(size, int)}
        cut = {name: limit for name, limit in limits.items() if sizes.get(name, 0) > limit}
        return replace(self, **cut)

    def given(self, values: Any) -> Any:
        """The matrix that the contenders see."""
        return values

    @abstractmethod
    def ours(self, X: Any, backend: str) -> Call: ...

    @abstractmethod
    def peers(self, backend: str) -> dict[str, Contender]:
        """Other libraries on the same processor."""

    def baseline(self, values: Any) -> Call:
        """Our plain call on the same values in memory."""
        return self.ours(values, "cpu")

    def plans(self, backend: str) -> dict[str, Contender]:
        """gpupca with the planner overruled."""
        return {}

    @abstractmethod
    def judge(self, values: Any) -> Judge:
        """Work out the right answer once, for all the contenders' results."""
