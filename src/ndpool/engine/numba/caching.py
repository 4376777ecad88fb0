"""Keeps numba's disk cache from serving a kernel that is stale, damaged or another CPU's."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.registry import cpu_target

_PACKAGE = Path(__file__).parents[2]
# All the code that can run while a kernel is written. numba itself notices a change in one file only.
SOURCES = [
    *sorted(Path(__file__).parent.rglob("*.py")),
    *(_PACKAGE / f"model/{name}.py" for name in ("dtypes", "reductions")),
]
_SOURCES_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in SOURCES)).digest()

OPTIONS = {"nogil": True, "no_cfunc_wrapper": True}


def key_for(description: str) -> str:
    cpu = cpu_target.target_context.codegen().magic_tuple()
    return hashlib.sha256(_SOURCES_DIGEST + repr((cpu, numba.__version__, description)).encode()).hexdigest()[:24]


def compiled(function: Callable[..., Any], signature: Any) -> Any:
    """The function's __qualname__ must be its key, which then names its files."""
    try:
        dispatcher = numba.njit(cache=True, **OPTIONS)(function)
        _compile_checking_files(dispatcher, signature, function.__qualname__)
    except (RuntimeError, OSError):  # no folder can be written
        dispatcher = numba.njit(signature, **OPTIONS)(function)
    dispatcher.disable_compile()
    return dispatcher


def _compile_checking_files(dispatcher: Any, signature: Any, key: str) -> None:
    """numba runs whatever its files hold, so they are deleted unless they match the checksum beside them."""
    folder = Path(dispatcher.stats.cache_path)
    record = folder / f"{key}.sha256"

    def files() -> list[Path]:
        """The folder can hold thousands, over which a glob takes ten times as long."""
        return sorted(folder / name for name in os.listdir(folder) if key in name and name.endswith((".nbi", ".nbc")))

    def checksum() -> bytes:
        return hashlib.sha256(b"".join(path.read_bytes() for path in files())).digest()

    is_whole = False
    with suppress(OSError):  # another process may be at the same files
        is_whole = record.read_bytes() == checksum()
    for path in () if is_whole else files():
        path.unlink(missing_ok=True)
    dispatcher.compile(signature)
    if dispatcher.stats.cache_misses:
        with suppress(OSError):
            record.write_bytes(checksum())
