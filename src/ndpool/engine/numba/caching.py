"""Compiled kernels on disk, kept from being served when they are stale, damaged or another CPU's."""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

_PACKAGE = Path(__file__).parents[2]
# All the code that can run while a kernel is written.
SOURCES = [
    *sorted(Path(__file__).parent.rglob("*.py")),
    *(_PACKAGE / f"model/{name}.py" for name in ("dtypes", "reductions")),
]
_SOURCES_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in SOURCES)).digest()


def key_for(description: Any) -> str:
    return hashlib.sha256(_SOURCES_DIGEST + repr((numba.__version__, description)).encode()).hexdigest()[:24]


def _path(key: str) -> Path:
    """Where numba would cache a function of this file. It raises RuntimeError if no folder can be written."""
    return Path(numba.njit(cache=True)(_path).stats.cache_path, f"{key}.kernel")


def _checksum(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def load(key: str) -> Any:
    """What was saved, or None."""
    with suppress(RuntimeError, OSError):
        stored = _path(key).read_bytes()
        if stored[:32] == _checksum(stored[32:]):  # which also fails while another process writes it
            return pickle.loads(stored[32:])
    return None


def save(key: str, code: Any) -> None:
    with suppress(RuntimeError, OSError):
        data = pickle.dumps(code)
        _path(key).write_bytes(_checksum(data) + data)
