"""A pytest plugin: the CUDA tests, shortest first, with each outcome written down as it comes.

Tests that the journal shows as begun are left out, so a new process carries on after a crash.
"""

import faulthandler
import json
import sys
from pathlib import Path
from typing import Any

import pytest

# About the seconds that one case of a test takes, by the start of its name; any other counts as
# quick. They come from the emulator, and those of test_on_gpu.py are guesses.
SECONDS = json.loads(Path(__file__).with_name("test_seconds.json").read_text(encoding="utf-8"))
HUNG_SECONDS = 60


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--journal", type=Path)
    parser.addoption("--shard", default="0/1")


def pytest_configure(config: Any) -> None:
    config.pluginmanager.register(Journal(config.option.journal, config.option.shard))


def _uses_the_device(item: Any) -> bool:
    """Tests that insist on the emulator say nothing about this machine's device."""
    chosen = getattr(getattr(item, "callspec", None), "params", {}).get("backend")
    wanted = "cuda" in item.path.parts[-2:] or (isinstance(chosen, str) and chosen == "cuda")
    return wanted and "emulated" not in getattr(item, "fixturenames", ())


def _seconds(item: Any) -> float:
    return max((s for start, s in SECONDS.items() if item.nodeid.startswith(start)), default=0)


class Journal:
    def __init__(self, path: Path, shard: str) -> None:
        self.path, (self.shard, self.shards) = path, map(int, shard.split("/"))
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        self.begun = {e["test"] for e in map(json.loads, lines) if e["outcome"] != "waiting"}
        self.failed: set[str] = set()

    def write(self, test: str, outcome: str, **more: Any) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(json.dumps({"test": test, "outcome": outcome, **more}), file=file)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.write(report.nodeid, "failed", detail=report.longreprtext)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        ours = sorted(filter(_uses_the_device, items), key=_seconds)[self.shard :: self.shards]
        items[:] = [item for item in ours if item.nodeid not in self.begun]
        for item in items:
            self.write(item.nodeid, "waiting")

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.write(nodeid, "started")
        faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True, file=sys.__stderr__)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.nodeid not in self.failed and (report.when == "call" or not report.passed):
            self.write(report.nodeid, report.outcome, detail=report.longreprtext)
        if report.failed:
            self.failed.add(report.nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        faulthandler.cancel_dump_traceback_later()
        if nodeid in self.failed and "cupy" in sys.modules:
            try:
                sys.modules["cupy"].cuda.Device().synchronize()
            except Exception:
                pytest.exit("CUDA's error persists, and would fail every later test.")

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        if exitstatus != pytest.ExitCode.INTERRUPTED:
            self.write("", "finished")
