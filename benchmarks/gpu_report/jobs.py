"""What the report runs in its worker. As a script, small fits for compute-sanitizer to watch."""

import io
import math
import sys
import time
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import gpupca
from benchmarks import real, report
from benchmarks.containers import contain
from benchmarks.data import Data, generate
from benchmarks.gpu_report import estimators
from benchmarks.gpu_report.stages import stages
from benchmarks.measure import BRISK, SMOKE, Entry, measure
from benchmarks.table import GPU_CHECKS, GPU_WORKLOADS
from benchmarks.workload import Workload, has_gpu

# A workload needs about this many times its input: the input of the one before, the peers'
# centred copies, and the float64 reference.
COPIES = 8
ESTIMATOR_DATA = {
    "on the device": Data(20_000, 96, kind="relu_layernorm"),
    "on the host": Data(20_000, 48, kind="patches"),
    "in float64": Data(5_000, 40, "float64"),
}

_stand_in = ExitStack()
# A row of a table, and what was wrong, if anything.
Row = tuple[list[str], str | None]


@cache
def _emulated() -> bool:
    if has_gpu():
        return False
    from tests import emulation

    # With slow float64, even small inputs take the paths in reduced precision.
    _stand_in.enter_context(emulation.install(emulation.RTX_4090))
    return True


def _cupy() -> Any:
    _emulated()
    import cupy

    return cupy


@cache
def _free_bytes() -> int:
    return 0 if _emulated() else _cupy().cuda.runtime.memGetInfo()[0]


def wait() -> None:
    """Raises if an error has spoilt this process's use of the device."""
    _cupy().cuda.Device().synchronize()


def machine() -> dict[str, Any]:
    facts = report.machine()
    with redirect_stdout(io.StringIO()) as text:
        gpupca.show_config()
        print(f"Host\n  {facts['cores']} cores of {facts['cpu']}")
        print("Packages\n  " + ", ".join(map(" ".join, facts["packages"].items())))
    return {"device": facts["gpu"], "free_bytes": _free_bytes(), "text": text.getvalue()}


def fitted_to(workload: Workload, device_bytes: int, host_bytes: int) -> Workload:
    """The workload, with its input cut down to the memory that there is."""
    data = workload.data
    only_device = workload.container == "cupy" and workload.task.judges_on_device
    room = device_bytes if only_device and not data.density else min(device_bytes, host_bytes)
    size = data.rows * data.columns * max(4, np.dtype(data.dtype).itemsize)
    part = room / COPIES / (size * min(1, 2 * (data.density or 1)))
    if data.kind in real.SPARSE or part >= 1:
        return workload
    # Where the columns are many, the reference's square matrix must shrink too.
    across = math.sqrt(part) if data.columns > 10_000 else 1
    rows = max(100, int(data.rows * part / across) // 100 * 100)
    return workload.resized(rows, int(data.columns * across))


def _small(workload: Workload) -> Workload:
    """Few enough cells for the emulator, and still tall or wide."""
    if not workload.task.judges_on_device:
        return workload.resized(400, min(40, workload.data.columns))
    wide = workload.data.rows < workload.data.columns
    return workload.resized(100, 600) if wide else workload.resized(6000, 96)


@cache
def _workloads(job: str) -> dict[str, Workload]:
    def sized(workload: Workload) -> Workload:
        if _emulated():
            return _small(workload)
        return fitted_to(workload, _free_bytes(), psutil.virtual_memory().available)

    listed = GPU_CHECKS if job == "promise" else GPU_WORKLOADS
    return {
        workload.name: sized(workload) for workload in listed if workload.has_data(offline=True)
    }


def _estimator_data(name: str) -> Data:
    data = ESTIMATOR_DATA[name.partition(", ")[2]]
    return replace(data, rows=600, columns=data.columns // 4) if _emulated() else data


def cases(job: str) -> dict[str, str]:
    """Each case's name, with its title."""
    if job != "estimator":
        return {name: str(workload) for name, workload in _workloads(job).items()}
    names = [f"{name}, {where}" for where in ESTIMATOR_DATA for name in estimators.names()]
    return {name: f"{name}: {_estimator_data(name)}" for name in names}


def estimator(name: str) -> Row:
    data, place = _estimator_data(name), np.asarray if "host" in name else _cupy().asarray
    case, error, plan = estimators.check(name.partition(",")[0], generate(data), place)
    fault = None if error <= case.tolerance else f"{error:.1e} is over {case.tolerance:g}"
    shown = f"**{fault}**" if fault else f"{error:.1e}"
    return [f"{name}: {data}", f"`{case.result}`", shown, plan], fault


def promise(name: str) -> Row:
    workload = _workloads("promise")[name]
    with workload.inputs() as (values, X):
        result = workload.task.ours(X, "cuda")()
        error, used = workload.task.judge(values)(result)
    plan = str(getattr(result[0], "plan_", "-")).partition(":")[0]
    assert used is not None
    fault = None if used <= 1 else f"{used:.3g} times the tolerance"
    return [str(workload), f"{error:.1e}", f"**{fault}**" if fault else f"{used:.2g}", plan], fault


def speed(name: str) -> Row:
    workload, timed, found = _workloads("speed")[name], not _emulated(), {}

    def profile(call: Any) -> None:
        found.update(stages(call, wait))

    def cell(entry: Entry) -> str:
        if entry.seconds is None:
            return f"failed: {str(entry.failure)[:100]}"
        return f"{report.duration(entry.seconds) if timed else ''} ({report.quality(entry)})"

    result = measure(workload, BRISK if timed else SMOKE, asides=False, on_ours=profile)
    # The emulator has only what gpupca uses, which is too little for some peers.
    peers = [entry for entry in result.entries[1:] if timed or not entry.failure]
    others = "<br>".join(f"{entry.name} {cell(entry)}" for entry in peers)
    parts = "<br>".join(
        f"{stage}{f' x{calls}' if calls > 1 else ''} {report.duration(seconds) if timed else ''}"
        for stage, (calls, seconds) in found.items()
    )
    ratio = [report.times(result.ratio()), report.target(result)] if timed else []
    fault = (result.ours.failure or report.quality(result.ours)) if result.faulty else None
    return [result.title, cell(result.ours), others, *ratio, parts], fault


def exercise(seconds: float) -> None:
    end = time.monotonic() + seconds
    if not _emulated():
        _cupy().cuda.set_allocator(None)  # the pool's large blocks would hide an overrun
    for workload in GPU_CHECKS:
        if time.monotonic() > end:
            break
        data = workload.data
        small = _small(workload) if _emulated() else workload.resized(data.rows // 2, data.columns)
        if small.has_data(offline=True):
            # Made on the host, so that the tool's time goes on gpupca's kernels.
            X = contain(small.task.given(generate(small.data)), small.container, Path())
            small.finished(small.task.ours(X, "cuda"))()
            print("finished", small, flush=True)


if __name__ == "__main__":
    exercise(float(sys.argv[1]))
