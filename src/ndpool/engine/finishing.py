"""Imports and compiles, which leave their libraries unusable if they are cut short."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar, cast

T = TypeVar("T")

# A fork waits for this, since its child would inherit locks that nobody is left to release.
_working = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_working.acquire, after_in_parent=_working.release, after_in_child=_working.release)


def takes_interrupts() -> bool:
    return threading.current_thread() is threading.main_thread()


def wait_interruptibly(ended: SimpleQueue[T]) -> T:
    """Not on a future: Ctrl-C can leave its lock held, and then neither its thread nor the process ever ends."""
    while True:
        with suppress(Empty):
            return ended.get(timeout=0.05)  # on Windows, a wait without a limit is deaf to Ctrl-C


def on_a_thread(work: Callable[[], T], name: str) -> T:
    """The caller only waits, and so hears Ctrl-C."""
    ended: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run() -> None:
        try:
            ended.put((work(), None))
        except BaseException as error:
            ended.put((None, error))

    try:
        threading.Thread(target=run, name=name).start()
    except RuntimeError:  # no thread starts once the interpreter is closing
        return work()
    result, failure = wait_interruptibly(ended)
    if failure is not None:
        raise failure
    return cast(T, result)


def to_the_end(work: Callable[[], T]) -> T:
    """Ctrl-C stops the wait at once, but not the work."""

    def run() -> T:
        with _working:
            return work()

    return on_a_thread(run, "ndpool-compile") if takes_interrupts() else run()
