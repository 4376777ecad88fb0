"""Arrays beside pages that cannot be touched, so that a compiled kernel which strays ends the process."""

import ctypes
import mmap
import weakref
from collections import defaultdict
from contextlib import contextmanager
from itertools import cycle
from unittest import mock

import numpy as np

from ndpool.engine.numba import BACKEND, threads

PAGE, UNTOUCHABLE = mmap.PAGESIZE, 0
# Small mappings are used again, by their size: making one costs far more than a small kernel.
_SPARE, MOST_KEPT_BYTES = defaultdict(list), 64 * PAGE


def _between_guards(room):
    if _SPARE[room]:
        pages = np.frombuffer(mapping := _SPARE[room].pop(), np.uint8)
    else:
        pages = np.frombuffer(mapping := mmap.mmap(-1, room + 2 * PAGE, mmap.MAP_PRIVATE), np.uint8)
        for guard in (pages, pages[-PAGE:]):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), PAGE, UNTOUCHABLE) == 0
    if room <= MOST_KEPT_BYTES:
        weakref.finalize(pages, _SPARE[room].append, mapping)  # every view has `pages` as its base
    return pages


def beside_a_guard(array, at_end):
    room = -(-array.nbytes // PAGE) * PAGE
    start = PAGE + (room - array.nbytes if at_end else 0)
    copy = _between_guards(room)[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@contextmanager
def guarded_kernels():
    """Runs each kernel twice: on copies that start at a guard, and on copies that end at one. Scratch always ends."""
    real_run = BACKEND._run

    def run(launch, *arrays):
        for at_end in (False, True):
            copies = [beside_a_guard(array, at_end) for array in arrays]
            overflowed = real_run(launch, *copies)
        for array, copy in zip(arrays, copies, strict=True):
            if array.tobytes() != copy.tobytes():
                array[...] = copy
        return overflowed

    def empty(shape, dtype):
        return (
            np.full(int(np.prod(shape)) * np.dtype(dtype).itemsize, next(fillers), np.uint8).view(dtype).reshape(shape)
        )

    def scratch(count, size):
        return [beside_a_guard(empty(size, np.uint8), True) for _ in range(count)]

    fillers = cycle([0xFF, 0x7B, 0x7B])  # NaN, or a huge number, shows wherever nothing was written
    with mock.patch.multiple(BACKEND, _run=run, empty=empty), mock.patch.object(threads, "scratch_for", scratch):
        yield
