"""The fixed workloads for asv. With GPUPCA_BENCH_QUICK set, their inputs are small.

asv run --config benchmarks/asv.conf.json --python=same --bench fit-128
"""

import os
from contextlib import ExitStack

from benchmarks.table import WORKLOADS


class Workloads:
    params = [  # noqa: RUF012
        f"{name}: {contender}"
        for name, workload in WORKLOADS.items()
        for contender in workload.contenders()
    ]
    param_names = ("case",)
    timeout = 600

    def setup(self, case: str) -> None:
        name, contender = case.split(": ")
        self.stack, workload = ExitStack(), WORKLOADS[name]
        if not (workload.runs_here and workload.has_data()):
            raise NotImplementedError("no GPU, model or container")  # asv's way to skip
        self.workload = workload.shrunk() if os.environ.get("GPUPCA_BENCH_QUICK") else workload
        try:
            self.values, X = self.stack.enter_context(self.workload.inputs())
            self.call = workload.finished(workload.contenders()[contender][1](X))
        except ModuleNotFoundError as error:
            raise NotImplementedError(f"{error.name} is not installed") from error

    def teardown(self, case: str) -> None:
        self.stack.close()

    def time_call(self, case: str) -> None:
        self.call()

    def peakmem_call(self, case: str) -> None:
        """The host's peak, which includes the input: compare contenders within a workload."""
        self.call()

    def track_error(self, case: str) -> float:
        return self.workload.task.judge(self.values)(self.call()).error

    track_error.unit = "error"  # type: ignore[attr-defined]
