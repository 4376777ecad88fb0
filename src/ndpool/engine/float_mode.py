"""A thread's floating-point mode: how it rounds, and whether it flushes subnormals to zero.

A thread keeps the mode of whichever created it. Work that is handed to one takes the caller's mode along.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

C = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)
WORDS = 16  # room for any platform's fenv_t
_Mode = ctypes.c_uint64 * WORDS


def current() -> Any:
    mode = _Mode()
    C.fegetenv(mode)
    return mode


def adopt(mode: Any) -> None:
    C.fesetenv(mode)


@contextmanager
def borrowing(mode: Any) -> Iterator[None]:
    """On a thread that is not ours."""
    before = current()
    adopt(mode)
    try:
        yield
    finally:
        adopt(before)
