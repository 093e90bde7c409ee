"""Where one call's time goes, from timers around the CUDA backend's passes and the eigensolver."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from benchmarks.task import Call
from gpupca.backends.base import Backend
from gpupca.backends.cuda import CudaBackend
from gpupca.linalg.eigen import leading_eigenpairs

# These only wrap other stages, or do too little on the device to name.
UNTIMED = {"activate", "asarray", "dense_work", "empty_result", "hardware", "spread", "to_host"}
UNTIMED |= {"dots", "exact_arithmetic", "fold_parts", "map_parts", "on_part"}
REST = "the rest"


class _Timers:
    def __init__(self, wait: Callable[[], None]) -> None:
        self.wait, self.inside = wait, False
        self.seconds: dict[str, float] = {}
        self.calls: Counter[str] = Counter()

    def around(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            if self.inside:  # the outermost stage takes the time
                return function(*arguments, **options)
            label = " ".join([name, *(one for one in arguments if isinstance(one, str))])
            self.wait()
            self.inside, start = True, time.perf_counter()
            try:
                result = function(*arguments, **options)
                self.wait()
            finally:
                self.inside = False
            self.seconds[label] = self.seconds.get(label, 0) + time.perf_counter() - start
            self.calls[label] += 1
            return self.around(f"{name} step", result) if callable(result) else result

        return timed


def stages(call: Call, wait: Callable[[], None]) -> dict[str, tuple[int, float]]:
    """Each stage's calls and seconds, in the order in which they first ran."""
    timers = _Timers(wait)
    methods = [name for name, value in vars(Backend).items() if callable(value) and name[0] != "_"]
    with ExitStack() as stack:
        for name in set(methods) - UNTIMED:
            timed = timers.around(name, getattr(CudaBackend, name))
            stack.enter_context(patch.object(CudaBackend, name, timed))
        solver = timers.around("eigenpairs", leading_eigenpairs)
        for name, module in list(sys.modules.items()):
            if name.startswith("gpupca.") and "leading_eigenpairs" in vars(module):
                stack.enter_context(patch.object(module, "leading_eigenpairs", solver))
        start = time.perf_counter()
        call()
        wait()
        rest = time.perf_counter() - start - sum(timers.seconds.values())
    return {name: (timers.calls[name], s) for name, s in timers.seconds.items()} | {REST: (1, rest)}
