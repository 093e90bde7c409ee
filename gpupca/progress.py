"""A progress bar that appears only once a call has turned out to be long."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

AUTO_DELAY_SECONDS = 2.0


class _Meter:
    def __init__(self, title: str, automatic: bool) -> None:
        self.title = title
        self.automatic = automatic
        self.due = time.monotonic() + (AUTO_DELAY_SECONDS if automatic else 0)
        self.bar: Any = None
        self.stage: object = None

    def show(self, stage: object, label: str, done: int, total: int | None) -> None:
        if self.bar is None:
            if time.monotonic() < self.due or (self.automatic and not _someone_is_watching()):
                return
            from tqdm.auto import tqdm

            self.bar = tqdm(desc=self.title, total=total, unit="", unit_scale=True, leave=False)
        if stage is not self.stage:
            self.stage = stage
            self.bar.set_description(f"{self.title}, {label}", refresh=False)
            self.bar.total = total
            self.bar.reset()
        self.bar.update(done - self.bar.n)


_meter: ContextVar[_Meter | None] = ContextVar("gpupca_progress", default=None)


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def shown(setting: bool | str, title: str) -> Iterator[None]:
    """Send the stages inside to one bar. `setting` is an estimator's `progress`."""
    meter = _Meter(title, automatic=setting == "auto") if setting else None
    token = _meter.set(meter)
    try:
        yield
    finally:
        _meter.reset(token)
        if meter is not None and meter.bar is not None:
            meter.bar.close()


class Stage:
    """One pass or one iteration loop. It costs nothing where no bar is shown."""

    def __init__(self, label: str, total: int | None = None) -> None:
        self.label, self.total = label, total
        self._meter = _meter.get()

    def reach(self, done: int) -> None:
        if self._meter is not None:
            self._meter.show(self, self.label, done, self.total)
