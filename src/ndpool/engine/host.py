"""What the CPU backends share."""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ndpool.model.problem import Problem

from .arrays import Array
from .backend import Allocator

MemoryFrom: Any = ctypes.c_char * 2**62  # from_address gives a buffer that goes on as far as any array reaches

# The most threads for this thread's calls, if a library that it stands in for has a limit of its own.
THREAD_LIMIT: ContextVar[int | None] = ContextVar("ndpool_thread_limit", default=None)


def on_threads(limit: int | None, work: Callable[..., Any], *arguments: Any) -> Any:
    token = THREAD_LIMIT.set(limit)
    try:
        return work(*arguments)
    finally:
        THREAD_LIMIT.reset(token)


class HostAllocator(Allocator):
    def device_of(self, array: Array) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")  # infinities and NaN are data here, as they are on a GPU

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.empty(shape, dtype)

    def clear(self, array: Array) -> None:
        array.fill(0)

    def dense(self, array: Array) -> Array:
        return array if array.flags.c_contiguous and array.flags.aligned else array.copy()

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)


def check_range(problem: Problem, indices: Array) -> None:
    for index in (int(indices.min()), int(indices.max())):
        if not -1 <= index < problem.cells:
            raise IndexError(f"indices hold {index}, but must be from -1 to {problem.cells - 1}")
