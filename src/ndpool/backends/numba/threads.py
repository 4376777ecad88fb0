"""One pool of threads for all kernels.

numba's own threading is not used: its OpenMP layer kills forked children, and its workqueue layer
aborts when two threads call at once.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import Any

# Waking a thread costs about as much as pooling this many elements.
ELEMENTS_PER_THREAD = 2**17


def thread_count() -> int:
    """NDPOOL_NUM_THREADS, or else the number of CPUs that this process may use."""
    if setting := os.environ.get("NDPOOL_NUM_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"NDPOOL_NUM_THREADS={setting!r} must be a positive integer")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads_for(units: int, elements: int) -> int:
    return max(1, min(thread_count(), units, elements // ELEMENTS_PER_THREAD))


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="ndpool")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads


def run_in_parts(kernel: Callable[..., None], units: int, elements: int, *arguments: Any) -> None:
    """Calls kernel(*arguments, begin, end) on equal parts of range(units), one of them on this thread."""
    threads = threads_for(units, elements)
    first, *rest = pairwise(units * part // threads for part in range(threads + 1))
    futures = []
    try:
        for part in rest:
            try:
                futures.append(_pool().submit(kernel, *arguments, *part))
            except RuntimeError:  # pools close when the main thread ends, though other threads go on
                kernel(*arguments, *part)
        kernel(*arguments, *first)
    finally:
        wait(futures)
    for future in futures:
        future.result()
