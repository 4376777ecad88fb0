"""Imports and compiles, which leave their libraries unusable if they are cut short."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

T = TypeVar("T")

# A fork waits for this, since its child would inherit locks that nobody is left to release.
_working = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_working.acquire, after_in_parent=_working.release, after_in_child=_working.release)


def takes_interrupts() -> bool:
    return threading.current_thread() is threading.main_thread()


def wait_interruptibly(futures: Sequence[Future[Any]]) -> None:
    while wait(futures, 0.05).not_done:  # on Windows, a wait without a limit is deaf to Ctrl-C
        pass


def to_the_end(work: Callable[[], T]) -> T:
    """Ctrl-C stops the wait at once, but not the work."""

    def run() -> T:
        with _working:
            return work()

    try:
        futures = [ThreadPoolExecutor(1, "ndpool-compile").submit(run)] if takes_interrupts() else []
    except RuntimeError:  # no thread starts once the interpreter is closing
        futures = []
    wait_interruptibly(futures)
    return futures[0].result() if futures else run()
