"""Child processes under a deadline. A fault on a GPU spoils its process, and may hang it."""

import faulthandler
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parents[2]


class Clock:
    def __init__(self, seconds: float) -> None:
        self.end = time.monotonic() + seconds

    def left(self) -> float:
        return max(0.0, self.end - time.monotonic())


class JobError(Exception):
    """A job raised or crashed. The last line of the message says which."""


def kill(pid: int) -> None:
    """A process of ours, with those that it started."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        for one in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                one.kill()


def ending(status: int | None) -> str:
    if status is not None and status < 0:
        return f"The process crashed: {signal.strsignal(-status)}"
    return f"The process ended with status {status}"


def run(command: Sequence[str], seconds: float, log: Path) -> int | None:
    """The command's exit status, or None if it had to be stopped. Its output goes to `log`."""
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=subprocess.STDOUT)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.poll() is None:
            kill(process.pid)
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)


def _serve(module: str, pipe: Connection, log: Path) -> None:
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
    faulthandler.enable()
    while True:
        name, arguments = pipe.recv()
        try:
            pipe.send((True, getattr(import_module(module), name)(*arguments)))
        except Exception:
            pipe.send((False, traceback.format_exc()))


class Worker:
    """Calls the functions of a module in a child process, which is replaced if it dies or hangs."""

    def __init__(self, module: str, folder: Path) -> None:
        self.module, self.log = module, folder / "worker.log"
        self.process: Any = None

    def call(self, seconds: float, name: str, *arguments: Any) -> Any:
        """Raises JobError, or TimeoutError after `seconds`."""
        if self.process is None:
            context = get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=_serve, args=(self.module, theirs, self.log))
            self.process.start()
            theirs.close()
        try:
            self.pipe.send((name, arguments))
            answer = self.pipe.recv() if self.pipe.poll(seconds) else None
        except (EOFError, ConnectionError) as error:
            self.process.join(2)
            status = self.process.exitcode
            self.stop()
            output = self.log.read_text(errors="replace") if self.log.exists() else ""
            raise JobError(f"{output[-3000:]}\n{ending(status)}") from error
        if answer is None:
            self.stop()
            raise TimeoutError(f"Stopped after {seconds:.0f} s")
        succeeded, result = answer
        if not succeeded:
            raise JobError(result)
        return result

    def stop(self) -> None:
        """Also gives the device's memory back."""
        if self.process is not None:
            if self.process.is_alive():
                kill(self.process.pid)
            self.process.join(2)
            self.pipe.close()
            self.process = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
