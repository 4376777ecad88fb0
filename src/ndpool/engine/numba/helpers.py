"""The threads that help with kernels.

Not a ThreadPoolExecutor: Ctrl-C during its `submit` can leave a lock held, and the next call then waits for ever.
"""

import atexit
import os
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread

CPUS = os.cpu_count() or 1


class Helpers:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[Thread] = []

    def submit(self, job: Callable[[], None], wanted: int) -> None:
        """One of about so many that should run at once. Raises RuntimeError if a thread is needed and cannot start."""
        jobs = self._jobs
        if len(self._threads) < min(wanted, CPUS):
            (thread := Thread(target=_serve, args=(jobs,), name="ndpool", daemon=True)).start()
            self._threads.append(thread)
        jobs.put(job)

    def close(self) -> None:
        """So that none is in a kernel when the interpreter frees its code."""
        jobs, threads = self._jobs, self._threads
        self.forget()
        jobs.put(None)
        for thread in threads:
            thread.join()


def _serve(jobs: SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()
        del job  # which holds its call's memory
    jobs.put(None)  # for the next


HELPERS = Helpers()
atexit.register(HELPERS.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=HELPERS.forget)  # a child does not inherit the threads
