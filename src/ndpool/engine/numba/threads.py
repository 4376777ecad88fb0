"""Shares a kernel's units of work among threads.

Each thread starts on a stretch of its own and then helps with the others', so the caller never waits
for a thread that is slow to wake. numba's own threading is not used: its OpenMP layer kills forked
children, and its workqueue layer aborts when two threads call at once. Threads that are lent go by openmp.py.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_int64
from functools import partial
from queue import SimpleQueue
from threading import Lock
from typing import Any

import numpy as np

from ndpool.model.messages import brief

from .. import float_mode
from ..finishing import takes_interrupts, wait_interruptibly
from ..host import LENT_THREADS
from . import openmp
from .compiling import Compiled, address_of
from .helpers import HELPERS
from .task import Launch
from .units import CLAIMED, LINE, OVERFLOWED, STOP, THREADS

# Waking a thread costs about as much as moving this many bytes.
BYTES_PER_THREAD = 2**19


def thread_count() -> int:
    """NDPOOL_NUM_THREADS, or else the number of CPUs that this process may use."""
    if setting := os.environ.get("NDPOOL_NUM_THREADS"):
        if not setting.isdecimal() or len(setting) > 9 or int(setting) < 1:
            raise ValueError(f"NDPOOL_NUM_THREADS={brief(setting)} must be a positive integer")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads_for(launch: Launch) -> int:
    most = min(launch.most_threads, launch.work // BYTES_PER_THREAD, LENT_THREADS.get()[0] or launch.units)
    return min(most, thread_count()) if most > 1 else 1


def scratch_for(threads: int, size: int) -> Any:
    return np.empty((threads, size), np.uint8)


def run(kernel: Compiled, threads: int, addresses: Any, numbers: bytes, scratch_bytes: int, is_long: bool) -> bool:
    """Returns whether a sum may have overflowed.

    A helper that starts after this has returned finds no work left, and touches neither the addresses nor the scratch.
    """
    progress, scratch = (c_int64 * (CLAIMED + LINE * threads))(), scratch_for(threads, scratch_bytes)
    progress[THREADS] = threads
    only_waits = is_long and takes_interrupts()  # a thread that is in a kernel is deaf to Ctrl-C
    if threads == 1 and not only_waits:
        kernel(addresses, numbers, address_of(scratch[0]), progress, 0)
        return bool(progress[OVERFLOWED])
    lent, runtime = LENT_THREADS.get()
    if lent and runtime and not only_waits:
        openmp.run(runtime, lent, kernel.address, addresses, numbers, scratch, progress)
        return bool(progress[OVERFLOWED])
    mode, busy, helpers = float_mode.current(), [Lock() for _ in range(threads)], 0
    ended: SimpleQueue[None] = SimpleQueue()
    starts = [*map(address_of, scratch)]  # a helper that waits for the GIL would keep an array alive

    def help_as(me: int) -> None:
        try:
            with busy[me]:
                float_mode.adopt(mode)
                kernel(addresses, numbers, starts[me], progress, me)
        finally:
            ended.put(None)

    try:
        with suppress(RuntimeError):  # no thread starts once the interpreter is closing
            for me in range(0 if only_waits else 1, threads):
                HELPERS.submit(partial(help_as, me), threads)
                helpers += 1
        if only_waits and helpers:
            for _ in range(helpers):
                wait_interruptibly(ended)
        elif not kernel(addresses, numbers, starts[0], progress, 0):
            _pass_all(busy * 2)  # one can enter behind the first round, while a later one still has work
    except BaseException:
        progress[STOP] = 1
        while True:  # helpers write to memory that the caller is about to free
            with suppress(KeyboardInterrupt):
                _pass_all(busy)
                break
        raise
    return bool(progress[OVERFLOWED])


def _pass_all(locks: Sequence[Lock]) -> None:
    for lock in locks:
        with lock:
            pass
