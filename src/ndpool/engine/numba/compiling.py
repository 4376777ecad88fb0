"""Has numba compile a kernel, with the loop that shares out its work."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..finishing import to_the_end
from . import caching
from .settings import Settings, filled
from .units import Worker
from .vectors import Pointer, Value, section, writing_into

ARRAYS = 8  # the most that a kernel takes
_INTEGERS, _BYTES = types.int64[::1], types.uint8[::1]
_SIGNATURE = types.boolean(types.UniTuple(types.int64, ARRAYS), _INTEGERS, _BYTES, _INTEGERS, types.int64)


@dataclass(frozen=True)
class Kernel:
    """write(settings, *arrays) emits the code."""

    write: Callable[..., None]
    dtypes: tuple[str, ...]
    settings: Settings

    @property
    def compiled(self) -> Callable[..., bool]:
        # Python 3.11's cached_property has one lock for all, which a fork could catch held.
        if "_compiled" not in vars(self):
            vars(self)["_compiled"] = _COMPILED.get(self) or to_the_end(partial(_compile, self))
        return vars(self)["_compiled"]


_COMPILED: dict[Kernel, Callable[..., bool]] = {}


def _write(
    kernel: Kernel, addresses: list[Value], numbers: Pointer, scratch: Value, progress: Pointer, me: Value
) -> Value:
    offsets = itertools.count()
    settings = filled(kernel.settings, lambda number: numbers.load(next(offsets)).bits_as(number.dtype))
    with section() as leave:
        worker = Worker(settings.grid, progress, me, scratch, numbers.at(next(offsets)), leave)
        kernel.write(replace(settings, worker=worker), *map(Pointer, addresses, kernel.dtypes))
    return worker.await_others()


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
                kernel, addresses, Pointer(numbers, "int64"), scratch, Pointer(progress, "int64"), Value(me, "int64")
            ).llvm

    return types.boolean(key, types.StarArgTuple.from_types(arguments)), emit


def _compile(kernel: Kernel) -> Callable[..., bool]:
    if kernel in _COMPILED:  # by another thread, while this one waited
        return _COMPILED[kernel]
    key = f"{kernel.write.__name__}_{caching.key_for(repr((kernel.write.__name__, kernel.dtypes, kernel.settings)))}"
    _KERNELS[key] = kernel

    def run(addresses: Any, numbers: Any, scratch: Any, progress: Any, me: int) -> Any:
        return _body(key, addresses, numbers, scratch, progress, me)

    run.__qualname__ = key  # which names the cache file, and keeps the kernels' symbols apart
    return _COMPILED.setdefault(kernel, caching.compiled(run, _SIGNATURE))
