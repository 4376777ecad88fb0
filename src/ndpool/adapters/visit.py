"""Work on views of other libraries' arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ndpool.engine.arrays import Array, on_gpu
from ndpool.engine.dispatch import sharing

from . import adapter_for
from .base import NATIVE, Home


def home_of(array: Any) -> Home:
    return adapter_for(array).home(array)


@contextmanager
def viewing(home: Home, out: Any = None, /, **arrays: Any) -> Iterator[list[Array]]:
    """Gives a view of each array, to be worked on at `home`.

    A GPU array from elsewhere makes the host wait for the work. Its library knows nothing of this stream, and
    would reuse the memory under a kernel that is only queued.
    """
    views, strangers = [], [out] if home.has_own_stream and on_gpu(out) else []
    for name, array in arrays.items():
        view = home.view(name, array)
        if view is None:
            adapter = adapter_for(array)
            view = adapter.view(name, array)
            if on_gpu(view) and (home.has_own_stream or adapter is not NATIVE):
                strangers.append(view)
        views.append(view)
    if strangers and home.has_own_stream:
        sharing().wait_beside(strangers)
    with home.working():
        try:
            yield views
        finally:
            if strangers:
                sharing().wait_beside(strangers)


def exported(home: Home, result: Any, out: Any = None) -> Any:
    """A result, or each of a tuple of them, as an array of `home`. `out` is returned as it is."""
    if isinstance(result, tuple):
        return tuple([exported(home, part, out) for part in result])
    return out if result is out else home.export(result)
