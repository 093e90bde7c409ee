"""A task on a matrix in a container, and everyone who competes at it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse

from benchmarks import models, real
from benchmarks.containers import PACKAGES, contain
from benchmarks.data import Data, generate, host
from benchmarks.task import Call, Contender, Task
from gpupca.backends.cuda import CudaBackend, CudaUnavailableError

OURS = "gpupca"
OURS_ON_CPU = "gpupca on the CPU"
BASELINE = "gpupca, one plain call in memory"

# "plan" is gpupca with the planner overruled; "aside" is shown but enters no ratio.
Role = Literal["ours", "peer", "plan", "aside"]


@cache
def has_gpu() -> bool:
    try:
        CudaBackend()
    except CudaUnavailableError:
        return False
    return True


@dataclass(frozen=True)
class Workload:
    name: str
    task: Task
    data: Data
    target: float | None = None  # the ratio aimed at: the fastest peer's time over ours
    container: str = "numpy"
    backend: str = "cpu"
    # Whether the peer is our own plain call in memory. Other libraries are then only shown.
    baseline: bool = False

    def __str__(self) -> str:
        container = "" if self.container == "numpy" else f", {self.container}"
        return f"{self.task}: {self.data}{container}"

    def has_data(self, *, offline: bool = False) -> bool:
        """Whether the input can be made here: its features, and its container's package."""
        if not all(map(find_spec, PACKAGES.get(self.container, ()))):
            return False
        return self.data.kind not in real.DOWNLOADED or models.at_hand(offline=offline)

    @property
    def runs_here(self) -> bool:
        return self.backend == "cpu" or has_gpu()

    def resized(self, rows: int, columns: int) -> "Workload":
        data = replace(self.data, rows=rows, columns=columns)
        return replace(self, task=self.task.within(rows, columns), data=data, target=None)

    def shrunk(self) -> "Workload":
        """The same work on an input that is small enough for a smoke run."""
        rows, columns = self.data.rows, self.data.columns
        return self.resized(min(rows, max(rows // 50, 300)), min(columns, max(columns // 20, 100)))

    def contenders(self) -> dict[str, tuple[Role, Contender]]:
        task, backend = self.task, self.backend
        entries: dict[str, tuple[Role, Contender]] = {
            OURS: ("ours", partial(task.ours, backend=backend))
        }
        entries |= {name: ("plan", plan) for name, plan in task.plans(backend).items()}
        peers = task.peers(backend)
        if backend == "cuda":
            entries[OURS_ON_CPU] = ("aside" if peers else "peer", self._on_cpu)
        if self.baseline:
            entries[BASELINE] = ("peer", lambda _: task.baseline(generate(self.data)))
        role: Role = "aside" if self.baseline else "peer"
        return entries | {name: (role, peer) for name, peer in peers.items()}

    def _on_cpu(self, X: Any) -> Call:
        return self.task.ours(host(X), "cpu")

    @contextmanager
    def inputs(self) -> Iterator[tuple[Any, Any]]:
        """The values for the judge, and the input for the contenders."""
        xp: Any = np
        if self.backend == "cuda":
            import cupy

            cupy.get_default_memory_pool().free_all_blocks()  # torch has a pool of its own
            xp = cupy if self.task.judges_on_device else np
        values = generate(self.data, xp)
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            X = contain(self.task.given(values), self.container, Path(folder))
            # Sparse values are made on the host, and are far quicker to judge on the device.
            yield X if xp is not np and issparse(values) and self.container == "cupy" else values, X

    def finished(self, call: Call) -> Call:
        """The call, returning only once the GPU has done its work."""
        if self.backend == "cpu":
            return call
        import cupy

        def waiting() -> Any:
            result = call()
            cupy.cuda.Device().synchronize()
            return result

        return waiting
