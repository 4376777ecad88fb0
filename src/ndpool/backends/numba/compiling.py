"""Compiles kernels, and keeps them on disk under a key that cannot go stale."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# numba notices a change only in the file of the function it caches, not in those of its callees.
_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))

inline = numba.njit(inline="always", error_model="numpy")


def compiled(*constants: int, reorder_sums: bool = False) -> Callable[[Callable[..., None]], Any]:
    """For a kernel that closes over `constants`. It is serial and releases the GIL: see threads.py."""

    def decorate(kernel: Callable[..., None]) -> Any:
        # The name picks the cache file, and keeps the specialisations' symbols apart.
        kernel.__qualname__ = "_".join([kernel.__name__, _SOURCES.hexdigest()[:16], *(f"{c:d}" for c in constants)])
        fastmath = {"reassoc"} if reorder_sums else False
        return numba.njit(nogil=True, cache=True, error_model="numpy", fastmath=fastmath)(kernel)

    return decorate
