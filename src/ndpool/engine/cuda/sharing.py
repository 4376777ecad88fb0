"""Shares streams and memory with other libraries."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import cupy

from ndpool.engine.arrays import Array

# CuPy reads stream 0 as its own default, which may be the per-thread one. Other libraries mean this one.
LEGACY_STREAM = 1


def pointer_to(address: int, size: int, owner: Any, device_id: int) -> Any:
    """Memory that stays valid as long as `owner` lives."""
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, owner, device_id), 0)


def owner_of(array: Array) -> Any:
    return array.data.mem._owner


def view(pointer: Any, shape: Sequence[int], dtype: Any, strides: Sequence[int] | None = None) -> Array:
    return cupy.ndarray(shape, dtype, pointer, strides)


@lru_cache(maxsize=64)
def external_stream(device_id: int, handle: int) -> Any:
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle or LEGACY_STREAM)))


@contextmanager
def as_guest(device_id: int, stream: int, allocate: Callable[[int], Any] | None = None) -> Iterator[None]:
    """Works on another library's stream, and with the pointers that allocate(size) gives."""
    with cupy.cuda.Device(device_id), cupy.cuda.using_allocator(allocate or cupy.cuda.get_allocator()):
        before = cupy.cuda.get_current_stream()  # `with stream` would forget one that was chosen by use()
        external_stream(device_id, stream).use()
        try:
            yield
        finally:
            before.use()


def wait_beside(arrays: Sequence[Array]) -> None:
    """For the current stream of each array's device."""
    for device_id in {array.data.device_id for array in arrays}:
        with cupy.cuda.Device(device_id):
            cupy.cuda.get_current_stream().synchronize()


class _Loan:
    """CuPy's pool would reuse the memory under work that the borrower has only queued, on streams unknown here."""

    def __init__(self, array: Array) -> None:
        weakref.finalize(self, lambda: array.device.synchronize()).atexit = False


@contextmanager
def lending(result: Array) -> Iterator[Array]:
    """Gives `result` in a form to hand over through DLPack, which orders streams on the current device."""
    data = result.data
    with cupy.cuda.Device(data.device_id):
        pointer = pointer_to(data.ptr, result.nbytes, _Loan(result), data.device_id)
        yield view(pointer, result.shape, result.dtype, result.strides) if result.size else result
