"""A progress bar that appears only once a call has turned out to be long."""

import sys
import time
from contextvars import ContextVar
from typing import Any

AUTO_DELAY_SECONDS = 2.0


class shown:
    """Sends the stages inside `with` to one bar. `setting` is an estimator's `progress`."""

    bar: Any = None
    stage: object = None

    def __init__(self, setting: bool | str, title: str) -> None:
        self.title, self.wanted, self.automatic = title, bool(setting), setting == "auto"

    def __enter__(self) -> None:
        self.due = time.monotonic() + (AUTO_DELAY_SECONDS if self.automatic else 0)
        self.token = _meter.set(self if self.wanted else None)

    def __exit__(self, *_: object) -> None:
        _meter.reset(self.token)
        if self.bar is not None:
            self.bar.close()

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


_meter: ContextVar[shown | None] = ContextVar("gpupca_progress", default=None)


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Stage:
    """One pass or one iteration loop. It costs nothing where no bar is shown."""

    def __init__(self, label: str, total: int | None = None) -> None:
        self.label, self.total = label, total
        self._meter = _meter.get()

    def reach(self, done: int) -> None:
        if self._meter is not None:
            self._meter.show(self, self.label, done, self.total)
