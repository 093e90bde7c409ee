"""The report's sections. They import neither gpupca nor CuPy, so no fault in those stops them."""

import json
import os
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.gpu_report import processes
from benchmarks.gpu_report.document import Document
from benchmarks.gpu_report.processes import Clock, JobError, Worker

JOBS = "benchmarks.gpu_report.jobs"
LEAST_SECONDS = 2  # nothing starts with less than this left
JOB_SECONDS = 45  # so that one job that hangs does not take its whole section


@dataclass
class Run:
    document: Document
    worker: Worker
    folder: Path
    emulated: bool = False
    free_bytes: int = 0


def machine(run: Run, clock: Clock) -> None:
    run.document.paragraph("## Machine")
    try:
        facts = run.worker.call(clock.left(), "machine")
    except (JobError, TimeoutError) as error:
        run.document.paragraph("The device could not be examined: see the failures below.")
        run.document.failed("machine", str(error))
        return
    run.emulated, run.free_bytes = facts["device"] is None, facts["free_bytes"]
    run.document.title += ": " + (facts["device"] or "no GPU, run on the emulator")
    if run.emulated:
        run.document.paragraph(
            "**No GPU could be used.** The CUDA backend ran on the CPU, with small inputs and a "
            "stand-in for CuPy. That checks its logic, and says nothing about speed."
        )
    run.document.add("", *(f"    {line}" for line in facts["text"].splitlines()))


def _table(run: Run, clock: Clock, job: str, *header: str) -> None:
    """One row for each case that the job lists."""
    document, worker = run.document, run.worker
    try:
        cases = worker.call(clock.left(), "cases", job)
    except (JobError, TimeoutError) as error:
        document.paragraph("This section could not start.")
        document.failed(job, str(error))
        return
    document.table(*header)
    for place, (name, title) in enumerate(cases.items()):
        if clock.left() < LEAST_SECONDS:
            return document.out_of_time(len(cases) - place, "of these rows")
        try:
            cells, fault = worker.call(min(JOB_SECONDS, clock.left()), job, name)
        except (JobError, TimeoutError) as error:
            if clock.left() == 0:
                return document.out_of_time(len(cases) - place, "of these rows")
            fault = str(error).strip()
            cells = [title, f"**failed:** {fault.splitlines()[-1][:150]}"]
        document.row(*cells, *[""] * (len(header) - len(cells)))
        if fault:
            document.failed(title, fault)
            try:
                worker.call(min(10, clock.left()), "wait")
            except (JobError, TimeoutError):
                worker.stop()
        else:
            document.passed()


def accuracy(run: Run, clock: Clock) -> None:
    run.document.paragraph("## Accuracy")
    run.document.paragraph(
        "Against a float64 SVD. Beside each error is the proportion of the accuracy promise's "
        "tolerance that the worst variance, residual or score uses."
    )
    _table(run, Clock(clock.left() / 2), "promise", "work", "error", "of the tolerance", "plan")
    run.document.paragraph("Every estimator, against its own float64 fit on the CPU.")
    _table(run, clock, "estimator", "estimator and data", "result", "relative error", "plan")


def speed(run: Run, clock: Clock) -> None:
    run.document.paragraph("## Speed")
    if run.emulated:
        run.document.paragraph("Not measured. The workloads ran small, to check that they work.")
        return _table(run, clock, "speed", "work", "error", "others (error)", "stages")
    run.document.paragraph(
        "A time is the best of several warm calls, and the ratio is the fastest peer's time over "
        "gpupca's. Inputs are cut down to fit the device, and those that are have no target. The "
        "stages come from one more call that waits for the device after each, so they add up to "
        'a little more. "cuML\'s algorithm" is its steps written in CuPy.'
    )
    header = "work", "gpupca (error)", "others (error)", "ratio", "target", "stages"
    _table(run, clock, "speed", *header)


def _events(path: Path) -> list[dict[str, Any]]:
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def _test_shard(folder: Path, clock: Clock, shard: int, shards: int, paths: list[str]) -> Path:
    """Runs pytest, and after a crash runs it again for the tests that are left."""
    journal, log = folder / f"tests-{shard}.jsonl", folder / f"tests-{shard}.log"
    command = [sys.executable, "-m", "pytest", *paths, "-q", "--tb=short", "-pno:cacheprovider"]
    command += ["-pbenchmarks.gpu_report.plugin", "--continue-on-collection-errors"]
    command += [f"--journal={journal}", f"--shard={shard}/{shards}", f"--basetemp={log}.tmp"]
    while clock.left() >= LEAST_SECONDS:
        before = len(_events(journal))
        status = processes.run(command, clock.left(), log)
        events = _events(journal)[before:]
        last = events[-1] if events else {"test": "pytest", "outcome": "started"}
        if status is None or last["outcome"] == "finished":
            break
        if last["outcome"] == "started":
            output = log.read_text(errors="replace")
            detail = f"{output[-1500:]}\n{processes.ending(status)}"
            with journal.open("a", encoding="utf-8") as file:
                print(json.dumps(last | {"outcome": "failed", "detail": detail}), file=file)
        if not any(event["outcome"] == "started" for event in events):
            break
    return journal


def cuda_tests(run: Run, clock: Clock, paths: tuple[str, ...] = ("tests",)) -> None:
    document = run.document
    document.paragraph("## CUDA tests")
    if not find_spec("pytest"):
        return document.paragraph("Not run: pytest is not installed.")
    run.worker.stop()
    # Most of their time goes on compiling CuPy's kernels, which takes one core.
    shards = max(1, min(4, (os.cpu_count() or 1) // 4, run.free_bytes // (12 << 30)))
    with ThreadPoolExecutor(shards) as pool:
        journals = pool.map(
            lambda shard: _test_shard(run.folder, clock, shard, shards, list(paths)), range(shards)
        )
        last = {event["test"]: event for journal in journals for event in _events(journal)}
    counts = Counter(event["outcome"] for event in last.values())
    document.passed(counts["passed"])
    document.paragraph(
        "Shortest first: " + ", ".join(f"{counts[k]} {k}" for k in ("passed", "failed", "skipped"))
    )
    failures = [event for event in last.values() if event["outcome"] == "failed"]
    if failures:
        document.add("", *(f"- `{event['test']}`" for event in failures[:100]))
    for event in failures:
        document.failed(event["test"], event["detail"])
    document.out_of_time(counts["waiting"] + counts["started"] if last else 1, "of the tests")


def sanitizer(run: Run, clock: Clock) -> None:
    document = run.document
    document.paragraph("## compute-sanitizer")
    toolkit = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda")) / "bin"
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if run.emulated or program is None:
        return document.paragraph(f"Not run: it {'needs a GPU' if run.emulated else 'is absent'}.")
    run.worker.stop()
    log = run.folder / "sanitizer.log"
    document.table("tool", "workloads finished", "outcome")
    for tool, part in ("memcheck", 0.75), ("racecheck", 1.0):
        command = [program, "--tool", tool, "--error-exitcode", "1", sys.executable, "-m", JOBS]
        # The workloads stop by themselves first, so that the tool gives its summary.
        seconds = clock.left() * part
        status = processes.run([*command, str(0.7 * seconds)], seconds, log)
        lines = log.read_text(errors="replace").splitlines()
        done = str(sum(line.startswith("finished") for line in lines))
        said = [line.strip("= ") for line in lines if line.startswith("=====")]
        found = any(line.startswith(("Invalid", "Error")) for line in said)
        if any("not supported" in line for line in said):
            document.row(tool, done, "not run: the tool does not support this device")
        elif status == 0:
            document.row(tool, done, said[-1] if said else "no errors")
            document.passed()
        elif status is None and not found:
            document.row(tool, done, "no errors until the time ran out")
            document.counts["not reached"] += 1
        else:
            document.row(tool, done, "**failed**")
            document.failed(tool, "\n".join(said[:20] if found else lines))
