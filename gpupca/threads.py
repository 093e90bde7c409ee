"""A pool of threads that takes work for as long as any thread of the program runs."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any


class ThreadPool(Executor):
    """As `ThreadPoolExecutor`, which refuses all work once the main thread has ended.

    Where the system will start no thread, as under a tight `ulimit`, `submit` does the work itself.
    """

    def __init__(self, size: int, name: str) -> None:
        self._size, self._name = size, name
        self._threads: list[Thread] = []
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._lock, self._unfinished = Lock(), 0

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            self._unfinished += 1
            if len(self._threads) < min(self._unfinished, self._size):
                thread = Thread(target=self._serve, name=self._name, daemon=True)
                with suppress(RuntimeError):
                    thread.start()
                    self._threads.append(thread)
        job = partial(self._run, future, partial(function, *args, **kwargs))
        if self._threads:
            self._jobs.put(job)
        else:
            job()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Waits for all work that has not been cancelled, whatever the arguments."""
        for _ in self._threads:
            self._jobs.put(None)
        while self._threads:
            self._threads.pop().join()

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # an idle thread must not keep the user's data alive

    def _run(self, future: Future[Any], work: Callable[[], Any]) -> None:
        try:
            running = future.set_running_or_notify_cancel()
            finish = partial(future.set_result, work()) if running else None
        except BaseException as error:
            finish = partial(future.set_exception, error)
        # Counted first, so that the caller's next job finds this thread free.
        with self._lock:
            self._unfinished -= 1
        if finish:
            finish()
