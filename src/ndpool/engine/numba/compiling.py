"""Has numba's code generator compile a kernel, with the loop that shares out its work.

A kernel is LLVM code already, so it becomes a plain C function. Under `njit`, the type inference and the wrapper
that unpacks the arguments would take as long to compile as a small kernel.
"""

import itertools
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, c_char_p, c_int64, c_size_t, c_void_p
from dataclasses import dataclass, replace
from functools import partial
from struct import Struct
from typing import Any

from llvmlite import binding, ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from ..finishing import to_the_end
from . import caching
from .settings import RunTime, Settings, filled
from .units import Worker
from .vectors import Fixed, Pointer, Value, section, writing_into

# (addresses, numbers, scratch, progress, me). ctypes calls it without the GIL.
_ENTRY = CFUNCTYPE(c_int64, c_char_p, c_char_p, c_void_p, c_void_p, c_int64)
_ENTRY_IN_LLVM = ir.FunctionType(ir.IntType(64), [*[ir.IntType(8).as_pointer()] * 4, ir.IntType(64)])


def address_of(array: Any) -> int:
    """An array's first field, by NumPy's C interface. `array.ctypes.data` takes a tenth of a small call's time."""
    return c_size_t.from_address(id(array) + object.__basicsize__).value


class Compiled:
    def __init__(self, address: int, arrays: int) -> None:
        self.address, self._entry, self._pack = address, _ENTRY(address), Struct(f"{arrays}Q").pack

    def __call__(self, addresses: Sequence[int], numbers: bytes, scratch: int, progress: Any, me: int) -> bool:
        """Tells thread 0 whether the others are done with the arrays and their scratch."""
        return bool(self._entry(self._pack(*addresses), numbers, scratch, progress, me))


@dataclass(frozen=True)
class Kernel:
    """write(settings, *arrays) emits the code."""

    write: Callable[..., None]
    dtypes: tuple[str, ...]
    settings: Settings

    @property
    def compiled(self) -> Compiled:
        # Python 3.11's cached_property has one lock for all, which a fork could catch held.
        if "_compiled" not in vars(self):
            vars(self)["_compiled"] = _COMPILED.get(self) or to_the_end(partial(_compile, self))
        return vars(self)["_compiled"]


_COMPILED: dict[Kernel, Compiled] = {}


def _write(
    kernel: Kernel, addresses: Pointer, numbers: Pointer, scratch: Pointer, progress: Pointer, me: Value
) -> Value:
    offsets = itertools.count()

    def read(number: RunTime) -> Value:
        value = numbers.load(next(offsets))
        return Fixed(value) if number.dtype == "int64" else value.bits_as(number.dtype)

    settings = filled(kernel.settings, read)
    arrays = [Pointer(addresses.load(number), dtype) for number, dtype in enumerate(kernel.dtypes)]
    with section() as leave:
        worker = Worker(settings.grid, progress, me, scratch.address, numbers.at(next(offsets)), leave)
        worker.enter()
        kernel.write(replace(settings, worker=worker), *arrays)
    return worker.await_others()


def _simplify(machine: Any, name: str, module: Any) -> None:
    """The kernels are vectorised and unrolled as written, so numba's fuller passes would only lengthen the compile."""
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=1))
    builder.getFunctionPassManager().run(module.get_function(name), builder)


def _library_of(kernel: Kernel, name: str, codegen: Any) -> Any:
    library, (triple, _, features) = codegen.create_library(name), codegen.magic_tuple()
    library.enable_object_caching()
    library._optimize_functions = partial(_simplify, codegen._tm, name)
    library._optimize_final_module = lambda: None
    function = ir.Function(library.create_ir_module(name), _ENTRY_IN_LLVM, name)
    function.attributes.add("nounwind")  # llvmlite writes the alignment only beside another attribute
    function.attributes.alignstack = 64  # a spilled vector that lies across two pages would slow its kernel severalfold
    builder, (*pointers, me) = ir.IRBuilder(function.append_basic_block()), function.args
    with writing_into(builder, triple, features):
        addresses, numbers, scratch, progress = (
            Pointer(Value(builder.ptrtoint(pointer, me.type), "int64"), "int64") for pointer in pointers
        )
        builder.ret(_write(kernel, addresses, numbers, scratch, progress, Value(me, "int64")).to("int64").llvm)
    library.add_ir_module(function.module)
    return library


@global_compiler_lock
def _compile(kernel: Kernel) -> Compiled:
    if kernel in _COMPILED:  # by another thread, while this one waited
        return _COMPILED[kernel]
    codegen, name = cpu_target.target_context.codegen(), kernel.write.__name__
    key = f"{name}_{caching.key_for((codegen.magic_tuple(), name, kernel.dtypes, kernel.settings))}"
    if code := caching.load(key):
        library = codegen.unserialize_library(code)
    else:
        library = _library_of(kernel, key, codegen)
        caching.save(key, library.serialize_using_object_code())
    return _COMPILED.setdefault(kernel, Compiled(library.get_pointer_to_function(key), len(kernel.dtypes)))
