"""Shares a kernel's units of work among threads.

Each thread starts on a stretch of its own and then helps with the others', so the caller never waits
for a thread that is slow to wake. numba's own threading is not used: its OpenMP layer kills forked
children, and its workqueue layer aborts when two threads call at once.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, reduce
from operator import mul
from typing import Any

import numpy as np

from .vectors import Memory, Number, Value, Variable, divide_up, loop, section, select, smaller, when

# Waking a thread costs about as much as moving this many bytes.
BYTES_PER_THREAD = 2**19
CLAIMS_PER_THREAD = 32
SPINS = 2**15  # some tens of microseconds, after which the caller sleeps until its helpers finish

# `progress` is made of cache lines: the number of threads, the units done, and each stretch's units claimed.
LINE, THREADS, DONE, CLAIMED = 8, 0, 8, 16


def thread_count() -> int:
    """NDPOOL_NUM_THREADS, or else the number of CPUs that this process may use."""
    if setting := os.environ.get("NDPOOL_NUM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"NDPOOL_NUM_THREADS={setting!r} must be a positive integer")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads_for(units: int, work: int) -> int:
    most = min(units, work // BYTES_PER_THREAD)
    return min(most, thread_count()) if most > 1 else 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="ndpool")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads


def scratch_for(threads: int, size: int) -> Any:
    return np.empty((threads, size), np.uint8)


def run(kernel: Callable[..., bool], threads: int, addresses: Any, numbers: Any, scratch_bytes: int) -> None:
    """A helper that starts after this has returned finds no work left, and touches none of the addresses."""
    progress, scratch = np.zeros(CLAIMED + LINE * threads, np.int64), scratch_for(threads, scratch_bytes)
    progress[THREADS] = threads
    if threads == 1:
        kernel(addresses, numbers, scratch[0], progress, 0)
        return
    helpers = []
    try:
        with suppress(RuntimeError):  # pools close when the main thread ends, though other threads go on
            for helper in range(1, threads):
                helpers.append(_pool().submit(kernel, addresses, numbers, scratch[helper], progress, helper))
    finally:
        finished = kernel(addresses, numbers, scratch[0], progress, 0)
        try:
            wait([] if finished else [helper for helper in helpers if not helper.cancel()])
        finally:  # even when interrupted, since helpers write to memory that the caller would free
            while not finished:
                finished = kernel(addresses, numbers, scratch[0], progress, 0)


def claim_units(grid: Sequence[Number], progress: Memory, me: Value) -> Iterator[tuple[Value, ...]]:
    """In a kernel: loops over the coordinates in `grid` that fall to this thread."""
    threads, units = progress.load(THREADS), reduce(mul, grid)
    stretch = divide_up(units, threads)
    claim = divide_up(stretch, select(threads == 1, 1, CLAIMS_PER_THREAD))
    for turn in loop(0, threads):
        owner = (me + turn) % threads
        stop = smaller((owner + 1) * stretch, units)
        with section() as leave:
            for _ in loop(0, CLAIMS_PER_THREAD):
                begin = owner * stretch + progress.fetch_add(CLAIMED + LINE * owner, claim)
                with when(begin >= stop):
                    leave()
                end = smaller(begin + claim, stop)
                yield from _count(grid, begin, end)
                progress.fetch_add(DONE, end - begin)


def _count(grid: Sequence[Number], begin: Value, end: Value) -> Iterator[tuple[Value, ...]]:
    """Carries from one coordinate to the next, which is much cheaper than dividing for each unit."""
    first: list[Number] = []
    rest = begin
    for extent in reversed(grid):
        first.insert(0, rest % extent)
        rest = rest // extent
    counters = Variable(*first)
    for _ in loop(begin, end):
        coordinates = counters.values
        yield coordinates
        following: list[Number] = []
        carry = 1
        for coordinate, extent in zip(reversed(coordinates), reversed(grid), strict=True):
            wraps = coordinate + carry == extent
            following.insert(0, select(wraps, 0, coordinate + carry))
            carry = select(wraps, 1, 0)
        counters.set(*following)


def await_others(grid: Sequence[Number], progress: Memory, me: Value) -> Value:
    """In a kernel: whether all units are done. The caller gives its helpers a moment."""
    units = reduce(mul, grid)
    with section() as leave:
        for _ in loop(0, select(me == 0, SPINS, 0)):
            with when(progress.fetch_add(DONE, 0) == units):
                leave()
    return progress.fetch_add(DONE, 0) == units
