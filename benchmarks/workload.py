"""A task on a matrix in a container, and everyone who competes at it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np

from benchmarks.containers import contain
from benchmarks.data import Data, generate, host
from benchmarks.task import Call, Contender, Task
from gpupca.backends.choice import cuda_works

OURS = "gpupca"
OURS_ON_CPU = "gpupca on the CPU"

# "plan" is gpupca with the planner overruled; "aside" is shown but enters no ratio.
Role = Literal["ours", "peer", "plan", "aside"]


def has_gpu() -> bool:
    return cuda_works(os.getpid())


@dataclass(frozen=True)
class Workload:
    name: str
    task: Task
    data: Data
    target: float | None = None  # the ratio aimed at: the fastest peer's time over ours
    container: str = "numpy"
    backend: str = "cpu"

    def __str__(self) -> str:
        container = "" if self.container == "numpy" else f", {self.container}"
        return f"{self.task}: {self.data}{container}"

    @property
    def runs_here(self) -> bool:
        return self.backend == "cpu" or has_gpu()

    def shrunk(self) -> "Workload":
        return replace(self, data=self.data.shrunk(), target=None)

    def contenders(self) -> dict[str, tuple[Role, Contender]]:
        task, backend = self.task, self.backend
        entries: dict[str, tuple[Role, Contender]] = {
            OURS: ("ours", partial(task.ours, backend=backend))
        }
        entries |= {name: ("plan", plan) for name, plan in task.plans(backend).items()}
        peers = task.peers(backend)
        if backend == "cuda":
            entries[OURS_ON_CPU] = ("aside" if peers else "peer", self._on_cpu)
        return entries | {name: ("peer", peer) for name, peer in peers.items()}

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
            yield values, contain(self.task.given(values), self.container, Path(folder))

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
