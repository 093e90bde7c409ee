"""The GPU report carries on past any fault, keeps its deadline, and never times the emulator."""

import os
import re
import stat
import sys
import time

import pytest

import gpupca
from benchmarks.gpu_report import estimators, jobs, processes, sections
from benchmarks.gpu_report.document import Document
from benchmarks.gpu_report.processes import Clock, Worker
from benchmarks.table import WORKLOADS
from tests.conftest import HAS_GPU

FAULTY_JOBS = """
import os, time
def cases(job):
    return {name: name for name in job.split("_")}
def row(name):
    if name == "raises":
        raise ValueError("bad | input")
    if name == "crashes":
        os.abort()
    time.sleep(600 * (name == "hangs"))
    return [name, "fine"], "too far off" if name == "wrong" else None
def wait(): pass
raises_crashes_wrong_works = works_hangs_late = row
"""
FAULTY_TESTS = """
import os, pytest
def test_fails(): assert 1 == 2
def test_crashes(): os._exit(3)
def test_skips(): pytest.skip()
def test_passes(): assert True
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "faulty_jobs.py").write_text(FAULTY_JOBS)
    monkeypatch.syspath_prepend(tmp_path)
    with Worker("faulty_jobs", tmp_path) as worker:
        yield sections.Run(Document(tmp_path / "report.md"), worker, tmp_path)


def text(run):
    return run.document.path.read_text(encoding="utf-8")


def test_a_table_goes_on_past_an_error_a_crash_and_a_wrong_result(run):
    sections._table(run, Clock(100), "raises_crashes_wrong_works", "work", "outcome")
    assert "1 passed, 3 failed, 0 not reached. **The run has not finished.**" in text(run)
    assert r"| raises | **failed:** ValueError: bad \| input |" in text(run)
    assert "| crashes | **failed:** The process " in text(run)
    assert "| works | fine |" in text(run)
    assert "    too far off" in text(run)


def test_a_job_that_hangs_is_stopped_at_the_deadline(run):
    run.worker.call(100, "cases", "")
    child, start = run.worker.process, time.monotonic()
    sections._table(run, Clock(3), "works_hangs_late", "work", "outcome")
    assert time.monotonic() - start < 60
    assert not child.is_alive()
    assert "1 passed, 0 failed, 2 not reached" in text(run)


def test_the_tests_go_on_past_a_crash(run, tmp_path):
    (tmp_path / "cuda").mkdir()
    (tmp_path / "cuda" / "test_faulty.py").write_text(FAULTY_TESTS)
    sections.cuda_tests(run, Clock(200), (str(tmp_path / "cuda"),))
    assert "1 passed, 2 failed, 1 skipped" in text(run)
    assert "assert 1 == 2" in text(run)
    assert "ended with status 3" in text(run)


@pytest.mark.skipif(os.name == "nt", reason="the stand-in is a shell script")
@pytest.mark.parametrize(
    ("said", "status", "counts"),
    [
        ("ERROR SUMMARY: 0 errors", 0, "2 passed, 0 failed"),
        ("Invalid __global__ write of size 4 bytes", 1, "0 passed, 2 failed"),
        ("Error: Device not supported.", 1, "0 passed, 0 failed"),
    ],
)
def test_the_sanitizers_verdict_is_reported(run, tmp_path, monkeypatch, said, status, counts):
    program = tmp_path / "compute-sanitizer"
    program.write_text(f"#!/bin/sh\necho finished\necho '========= {said}'\nexit {status}\n")
    program.chmod(stat.S_IRWXU)
    monkeypatch.setenv("PATH", str(tmp_path))
    sections.sanitizer(run, Clock(100))
    assert counts in text(run)
    assert "| memcheck | 1 | " in text(run)


def test_every_public_estimator_is_checked():
    public = {name for name in gpupca.__all__ if hasattr(getattr(gpupca, name), "fit")}
    assert {name.split()[0] for name in estimators.names()} == public


def test_inputs_are_cut_to_the_device_and_lose_their_target():
    tall, square = WORKLOADS["gpu-fit-768"], WORKLOADS["gpu-fit-square"]
    assert jobs.fitted_to(tall, 80 << 30, 8 << 30) == tall
    for workload in (tall, square):
        cut = jobs.fitted_to(workload, 8 << 30, 64 << 30)
        assert 0.9 < 4 * cut.data.rows * cut.data.columns / (1 << 30) <= 1
        assert cut.target is None
    assert jobs.fitted_to(tall, 8 << 30, 64 << 30).data.columns == 768


@pytest.mark.skipif(HAS_GPU or sys.platform != "linux", reason="needs the emulator")
def test_the_emulator_gives_stages_but_no_times(tmp_path):
    with Worker(sections.JOBS, tmp_path) as worker:
        assert worker.call(200, "machine")["device"] is None
        cells, fault = worker.call(200, "speed", "gpu-fit-768")
    assert fault is None
    assert "scatter" in cells[-1]
    assert not re.search(r"\d (s|ms|µs)\b|\dx\b", " ".join(cells))


def test_a_command_that_overruns_is_stopped(tmp_path):
    command = [sys.executable, "-c", "import time; time.sleep(600)"]
    assert processes.run(command, 0.2, tmp_path / "log") is None
