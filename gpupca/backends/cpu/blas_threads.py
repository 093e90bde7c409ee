"""BLAS's thread count, shared fairly between the fits of one process.

A pass runs one single-threaded BLAS call on each of its threads; a large factorisation wants
BLAS's own. Most libraries keep one count for the whole process, and their bits depend on it. So
callers that want the same mode run together, and the two modes take turns.
"""

import os
import threading
from functools import cache
from typing import Literal

import joblib
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that threadpoolctl finds it)
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

# One thread, the count that the user set, or None for a caller that needs neither.
Mode = Literal["single", "users"] | None

# A holder may be waiting for the very thread that waits here, through the user's own code.
# After this long the waiter goes on with the count as it is, which can change only last bits.
PATIENCE_SECONDS = 20.0
# joblib and Dask set these for their workers. They count where no BLAS can be asked.
LIMIT_VARIABLES = ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")
# From 3.8, threadpoolctl heeds only the first thread to set OpenBLAS's count, until this call.
_release_openblas = getattr(OpenBLASController, "clear_controlling_thread", lambda force: None)
_HOST_CORES = os.cpu_count() or 1
# Searching the process takes longer than a small fit, and NumPy's and SciPy's are loaded by now.
_FOUND = ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _libraries() -> tuple[list[LibController], list[LibController]]:
    """The BLAS libraries with one count for the process, and those with one for each thread.

    Some packages bundle a BLAS built without threads, whose count of 1 is not the user's wish.
    """
    unthreaded = ("disabled", "sequential")
    found = [one for one in _FOUND if getattr(one, "threading_layer", None) not in unthreaded]
    local = [library for library in found if _counts_by_thread(library)]
    return [library for library in found if library not in local], local


def _counts_by_thread(library: LibController) -> bool:
    try:
        return library.info(debugging_info=True)["thread_limit_scope"] == "current_thread"
    except TypeError:  # threadpoolctl 3.6, which sets every count for the whole process
        return False


def _set_threads(counts: dict[LibController, int]) -> None:
    _release_openblas(force=True)
    for library, count in counts.items():
        library.set_num_threads(count)
    _release_openblas(force=False)


class _Limit:
    """Holds some libraries to fewer threads. Both steps are safe to repeat after an interrupt."""

    def __init__(self) -> None:
        self.saved: dict[LibController, int] = {}

    def impose(self, libraries: list[LibController], most: int) -> None:
        for library in libraries:
            if library not in self.saved and (count := library.get_num_threads()) > most:
                self.saved[library] = count
        if self.saved:
            _set_threads(dict.fromkeys(self.saved, most))

    def lift(self) -> None:
        if self.saved:
            _set_threads(self.saved)
        self.saved = {}


class _Caller(threading.local):
    def __init__(self) -> None:
        self.mode: Mode = None
        self.in_pass = False
        self.limit = _Limit()


class _Gate:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.holders: dict[int, Mode] = {}
        self.queue: dict[int, Mode] = {}  # in order of arrival
        self.limit = _Limit()

    def switch(self, mode: Mode) -> None:
        me = threading.get_ident()
        with self.changed:
            process_wide, per_thread = _libraries()
            self.holders.pop(me, None)
            caller.mode = None
            if not self.holders:
                self.limit.lift()
            caller.limit.lift()
            if self.queue:
                self.changed.notify_all()
            if mode is None or ((self.holders or self.queue) and not self._wait(me, mode)):
                return
            self.holders[me] = caller.mode = mode
            # BLAS counts the host's cores, and knows nothing of a container's quota.
            most = 1 if mode == "single" else _cores(_affinity())
            if most == 1 or most < _HOST_CORES:
                self.limit.impose(process_wide, most)
                caller.limit.impose(per_thread, most)

    def _wait(self, me: int, mode: Mode) -> bool:
        def my_turn() -> bool:
            ahead = list(self.queue.values())[: list(self.queue).index(me)]
            return all(other == mode for other in (*self.holders.values(), *ahead))

        try:
            self.queue[me] = mode
            return self.changed.wait_for(my_turn, PATIENCE_SECONDS)
        finally:
            self.queue.pop(me, None)
            self.changed.notify_all()


caller, _gate = _Caller(), _Gate()


def _forget_other_threads() -> None:
    global _gate
    _gate.limit.lift()
    _gate = _Gate()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


class blas_mode:
    """Holds a mode inside `with`. The threads of a pass keep its mode, which they share."""

    def __init__(self, mode: Mode) -> None:
        self.mode = mode

    def __enter__(self) -> None:
        self.before = caller.mode
        if self.mode != self.before and not caller.in_pass:
            try:
                _gate.switch(self.mode)
            except BaseException:
                _gate.switch(self.before)
                raise

    def __exit__(self, *_: object) -> None:
        if self.mode != self.before and not caller.in_pass:
            try:
                _gate.switch(self.before)
            except KeyboardInterrupt:
                _gate.switch(self.before)
                raise


def limit_own_thread() -> None:
    """For a pool's worker: libraries with a count for each thread stay at one for good."""
    caller.limit.impose(_libraries()[1], 1)


def _affinity() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else _HOST_CORES


@cache
def _cores(affinity: int) -> int:
    """Within the affinity mask and a container's quota, which is slow to read."""
    return joblib.cpu_count()


def allowed_threads() -> int:
    """The cores that this thread may use, within the limit that the user set on BLAS."""
    with _gate.changed:
        saved = _gate.limit.saved | caller.limit.saved
        process_wide, per_thread = _libraries()
        limits = [saved.get(one) or one.get_num_threads() for one in process_wide + per_thread]
    if not limits:
        settings = (os.environ.get(name, "").split(",")[0] for name in LIMIT_VARIABLES)
        limits = [int(setting) for setting in settings if setting.isdecimal() and int(setting)]
    return max(1, min([_cores(_affinity()), *limits]))
