"""Which backend serves an array."""

import ctypes
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from ndpool.model.call import Call
from ndpool.model.messages import brief

from . import reference
from .arrays import Array, location, on_gpu
from .backend import Backend
from .extras import cuda_extras, needing_extra
from .finishing import to_the_end
from .jobs import Job, prepare
from .numpy import BACKEND as NUMPY

# name -> (module, attribute, what names the extras that install its packages)
BACKENDS: dict[str, tuple[str, str, Callable[[], list[str]]]] = {
    "numpy": (".numpy", "BACKEND", list),
    "numba": (".numba", "BACKEND", lambda: ["cpu"]),
    "cuda": (".cuda.launch", "TUNED", cuda_extras),
    "cuda-direct": (".cuda.launch", "DIRECT", cuda_extras),
}

# Below this many input and output elements, NumPy finishes long before numba would have loaded.
TINY = 2**13

FORCED: ContextVar[str | None] = ContextVar("ndpool_backend", default=None)
FORCING_BLOCKS = ctypes.c_int()  # how many are open in all threads, for compiled code, which cannot read FORCED


@cache
def load(name: str) -> Backend | str:
    """The backend, or the reason why it cannot be used."""
    module, attribute, extras = BACKENDS[name]

    def imported() -> Backend:
        try:
            backend: Backend = getattr(importlib.import_module(module, __package__), attribute)
        except ImportError:
            with needing_extra(*extras()):
                raise
        backend.check_usable()
        return backend

    try:
        return to_the_end(imported)
    except (ImportError, RuntimeError) as error:
        return str(error)


def backends() -> dict[str, str | None]:
    """Maps each backend's name to None if it is usable here, and otherwise to the reason why not."""
    return {name: loaded if isinstance(loaded := load(name), str) else None for name in BACKENDS}


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Forces "numpy", "numba", "cuda" or "cuda-direct" on the calls that this thread makes in the block."""
    require(name)
    with _forcing(name):
        yield


def use_reference() -> AbstractContextManager[None]:
    """For checking the backends. It is too slow to be offered as one."""
    return _forcing(reference.BACKEND.name)


@contextmanager
def _forcing(name: str) -> Iterator[None]:
    token = FORCED.set(name)
    FORCING_BLOCKS.value += 1
    try:
        yield
    finally:
        FORCING_BLOCKS.value -= 1
        FORCED.reset(token)


def require(name: str) -> Backend:
    if not isinstance(name, str) or name not in BACKENDS:
        raise ValueError(
            f"backend {brief(name)}, from use_backend or NDPOOL_BACKEND, is not one of {', '.join(BACKENDS)}"
        )
    backend = load(name)
    if isinstance(backend, str):
        raise RuntimeError(f"the {name} backend is not usable: {backend}")
    return backend


def forced_name() -> str | None:
    return FORCED.get() or os.environ.get("NDPOOL_BACKEND")


def select(array: Array, job: Job) -> tuple[Backend, str]:
    """The backend for a problem whose data lies where `array` does, and why."""
    if name := forced_name():
        if FORCED.get() == reference.BACKEND.name:
            return reference.BACKEND, "it was asked for"
        if name in BACKENDS and name.startswith("cuda") != on_gpu(array):
            raise ValueError(
                f"backend {name!r} cannot work on an array of shape {array.shape} on {location(array)}; "
                "ndpool never moves data, so use cupy.asarray or cupy.asnumpy"
            )
        return require(name), "it was asked for"
    return unforced(on_gpu(array), job)


def unforced(is_on_gpu: bool, job: Job, repeats: bool = False) -> tuple[Backend, str]:
    """A call that `repeats`, as one in training does, is worth a compile at any size."""
    if is_on_gpu:
        return require("cuda"), "the array is on a GPU"
    if job.elements < TINY and not repeats:
        return NUMPY, "the array is too small to be worth a compile"
    compiled = load("numba")
    if isinstance(compiled, str):
        return NUMPY, f"numba is not usable: {compiled}"
    return compiled, "the array is on the CPU and numba is installed"


def sharing() -> Any:
    """The module for other libraries' CUDA streams and memory, or an error that says what to install."""
    require("cuda")
    from .cuda import sharing

    return sharing


def takes_shortcuts(array: Array) -> bool:
    return not (on_gpu(array) or forced_name())


def forward(
    job: Job, x: Array, operands: Sequence[Array], out: Any, keep: bool = False
) -> tuple[Backend, tuple[Any, Array]]:
    """`Job.forward`, by a shortcut if there is one. Also gives the backend."""
    if out is None and takes_shortcuts(x):
        backend = unforced(False, job)[0]
        if made := job.forward_by_shortcut(backend, x, keep):
            return backend, made
    backend = select(x, job)[0]
    return backend, job.forward(backend, x, operands, out, keep)


def run(call: Call, x: Array, operands: Sequence[Array] = (), out: Any = None) -> Any:
    return forward(prepare(call, x.shape, x.strides, x.dtype), x, operands, out)[1][0]
