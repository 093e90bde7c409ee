"""Time and judge every contender of a workload, in one process and on one input."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.task import Call
from benchmarks.workload import OURS, Role, Workload


@dataclass(frozen=True)
class Pace:
    pause: float  # BLAS and OpenMP threads spin for up to 0.2 s after a call, holding the cores
    least: float  # a call is repeated for this many seconds, and three times, ...
    most: float  # ... unless that takes longer than this


COMPILING = ("scanpy",)  # peers whose first call is not timed
CAREFUL, BRISK, SMOKE = Pace(0.3, 0.6, 2.0), Pace(0.25, 0.1, 1.0), Pace(0, 0, 0)


@dataclass
class Entry:
    """One contender's outcome: a time and a quality, or the exception that it raised."""

    name: str
    role: Role
    seconds: float | None = None
    error: float | None = None
    of_allowed: float | None = None
    right: bool = False
    failure: str | None = None
    warning: str | None = None
    peak_bytes: int | None = None


@dataclass
class Result:
    name: str
    title: str
    backend: str
    metric: str
    target: float | None
    entries: list[Entry]  # ours comes first

    @property
    def ours(self) -> Entry:
        return self.entries[0]

    @property
    def faulty(self) -> bool:
        """Whether ours failed or passed a fixed allowance. Trailing a peer's quality is less."""
        return self.ours.failure is not None or not (self.ours.of_allowed or 0) <= 1

    def fastest(self, role: Role, *, right: bool = False) -> Entry | None:
        timed = [e for e in self.entries if e.role == role and e.seconds and (e.right or not right)]
        return min(timed, key=lambda entry: entry.seconds or 0, default=None)

    def ratio(self, role: Role = "peer", *, right: bool = False) -> float | None:
        """The fastest other's time over ours."""
        other = self.fastest(role, right=right)
        if other is None or not (other.seconds and self.ours.seconds):
            return None
        return other.seconds / self.ours.seconds


def best_time(call: Call, pace: Pace, *, compiles: bool) -> tuple[float, Any]:
    """The shortest time and the last result. A slow call runs once, unless it may compile."""
    if compiles:
        call()
    time.sleep(pace.pause)
    times: list[float] = []
    began = time.perf_counter()
    while True:
        start = time.perf_counter()
        result = call()
        now = time.perf_counter()
        times.append(now - start)
        if now - began >= (pace.least if len(times) >= 3 else pace.most):
            return min(times), result
        del result  # freeing it is not part of the next call


def measure(
    workload: Workload,
    pace: Pace = CAREFUL,
    *,
    asides: bool = True,
    on_ours: Callable[[Call], None] | None = None,
) -> Result:
    """Peers that are not installed are left out. Any other failure is recorded.

    `on_ours` gets our call once it has been timed.
    """
    task, entries = workload.task, []
    with workload.inputs() as (values, X):
        judge = task.judge(values)
        for name, (role, prepare) in workload.contenders().items():
            if role == "aside" and not asides:
                continue
            entry = Entry(name, role)
            compiles = name.startswith(OURS) or name in COMPILING or workload.backend == "cuda"
            try:
                with warnings.catch_warnings(record=True) as caught:
                    call = workload.finished(prepare(X))
                    entry.seconds, result = best_time(call, pace, compiles=compiles)
                    if hasattr(call, "peak_bytes"):
                        entry.peak_bytes = call.peak_bytes()
                    if role == "ours" and on_ours:
                        on_ours(call)
            except Exception as error:
                if not name.startswith(OURS) and isinstance(error, ModuleNotFoundError):
                    continue
                entry.failure = f"{type(error).__name__}: {error}"
            else:
                entry.error, entry.of_allowed = judge(result)
                entry.warning = str(caught[0].message) if caught else None
            entries.append(entry)
    _mark_right(entries, task.slack)
    return Result(
        workload.name, str(workload), workload.backend, task.metric, workload.target, entries
    )


def _mark_right(entries: list[Entry], slack: float) -> None:
    errors = [e.error for e in entries if e.error is not None and math.isfinite(e.error)]
    for entry in entries:
        if entry.of_allowed is not None:
            entry.right = entry.of_allowed <= 1
        elif entry.error in errors:
            entry.right = entry.error <= min(errors) * (1 + slack)
