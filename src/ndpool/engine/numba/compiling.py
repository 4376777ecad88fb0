"""Has numba compile a kernel, with the loop that shares out its work, and keep it under a key that cannot go stale."""

import hashlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import Axis

from . import threads
from .axes import AxisCode
from .vectors import Memory, Value, writing_into

# numba notices a change only in the file of the function that it caches.
_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py"))))

ARRAYS = 5  # the most that a kernel takes
SCRATCH_ALIGNMENT = 64
_INTEGERS, _BYTES = types.int64[::1], types.uint8[::1]
_SIGNATURE = types.boolean(types.UniTuple(types.int64, ARRAYS), _INTEGERS, _BYTES, _INTEGERS, types.int64)


class RunTime(int):
    """A setting that the kernel reads when it runs. All others are compiled in."""


@dataclass(frozen=True)
class Kernel:
    """write(settings, *arrays) emits the code. A setting of None is a run-time one."""

    write: Callable[..., None]
    dtypes: tuple[str, ...]
    settings: tuple[tuple[str, Any], ...]

    @cached_property
    def compiled(self) -> Callable[..., bool]:
        return _compile(self)


def split_settings(settings: dict[str, Any]) -> tuple[tuple[tuple[str, Any], ...], list[int]]:
    """The settings with None for each run-time one, and those in order."""
    numbers: list[int] = []

    def blank(value: Any) -> Any:
        if isinstance(value, RunTime):
            return numbers.append(value)
        return tuple(map(blank, value)) if isinstance(value, tuple) else value

    return tuple((name, blank(value)) for name, value in settings.items()), numbers


class Settings(SimpleNamespace):
    """What a kernel is told: its plan's settings, `units()` to loop over its work, and room to work in."""

    scratch: Value

    def allocate(self, dtype: str, elements: Any) -> Memory:
        memory = Memory(self.scratch, dtype)
        self.scratch = self.scratch + (elements * ITEMSIZE[dtype] + SCRATCH_ALIGNMENT - 1) & -SCRATCH_ALIGNMENT
        return memory


def _write(
    kernel: Kernel, addresses: list[Value], numbers: Memory, scratch: Value, progress: Memory, me: Value
) -> Value:
    offsets = itertools.count()

    def fill(value: Any) -> Any:
        if value is None:
            return numbers.load(next(offsets))
        return tuple(map(fill, value)) if isinstance(value, tuple) else value

    settings = Settings(**{name: fill(value) for name, value in kernel.settings})
    settings.axes = [AxisCode(Axis(*fields), taps, counted) for *fields, taps, counted in settings.axes]
    settings.scratch = scratch + SCRATCH_ALIGNMENT - 1 & -SCRATCH_ALIGNMENT
    settings.units = lambda: threads.claim_units(settings.grid, progress, me)
    kernel.write(settings, *map(Memory, addresses, kernel.dtypes))
    return threads.await_others(settings.grid, progress, me)


_KERNELS: dict[str, Kernel] = {}


@intrinsic(prefer_literal=True)
def _body(context: Any, key: Any, *arguments: Any) -> Any:
    kernel = _KERNELS[key.literal_value]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses, *arrays, me = cgutils.unpack_tuple(builder, values[1])
        numbers, scratch, progress = (
            Value(builder.ptrtoint(context.make_array(kind)(context, builder, array).data, me.type), "int64")
            for kind, array in zip(arguments[1:], arrays, strict=False)
        )
        addresses = [Value(address, "int64") for address in cgutils.unpack_tuple(builder, addresses)]
        triple, _, features = context.codegen().magic_tuple()
        with writing_into(builder, triple, features):
            return _write(
                kernel, addresses, Memory(numbers, "int64"), scratch, Memory(progress, "int64"), Value(me, "int64")
            ).llvm

    return types.boolean(key, types.StarArgTuple.from_types(arguments)), emit


@cache
def _compile(kernel: Kernel) -> Callable[..., bool]:
    digest = _SOURCES.copy()
    digest.update(repr((kernel.write.__name__, kernel.dtypes, kernel.settings)).encode())
    key = f"{kernel.write.__name__}_{digest.hexdigest()[:24]}"
    _KERNELS[key] = kernel

    def run(addresses: Any, numbers: Any, scratch: Any, progress: Any, me: int) -> Any:
        return _body(key, addresses, numbers, scratch, progress, me)

    run.__qualname__ = key  # which names the cache file, and keeps the kernels' symbols apart
    options = {"nogil": True, "no_cfunc_wrapper": True}
    try:
        return numba.njit(_SIGNATURE, cache=True, **options)(run)
    except (RuntimeError, OSError):  # no folder can be written
        return numba.njit(_SIGNATURE, **options)(run)
