"""Runs a kernel on the OpenMP threads of another library.

Those spin between that library's operators, so threads of our own would find their cores taken.
"""

from collections.abc import Sequence
from ctypes import addressof, c_char_p, c_uint64, c_void_p, cast
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from .. import float_mode
from ..finishing import to_the_end
from .compiling import address_of

# What the threads share, a word for each. The addresses of the kernel's arrays follow.
FIELDS = ("number", "get_mode", "set_mode", "mode", "kernel", "threads", "numbers", "scratch", "pitch", "progress")
WORD, NUMBER = ir.IntType(64), ir.IntType(32)


def _write_member(module: ir.Module, name: str) -> None:
    """What each thread does: if it is wanted, it runs the kernel in the caller's floating-point mode."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [WORD.as_pointer()]), name)
    code, (shared,) = ir.IRBuilder(function.append_basic_block()), function.args
    field = {key: code.load(code.gep(shared, [WORD(at)])) for at, key in enumerate(FIELDS)}

    def call(key: str, result: Any, *words: Any) -> Any:
        return code.call(code.inttoptr(field[key], ir.FunctionType(result, [WORD] * len(words)).as_pointer()), words)

    own_mode = code.ptrtoint(code.alloca(WORD, float_mode.WORDS), WORD)
    me, addresses = code.zext(call("number", NUMBER), WORD), code.ptrtoint(code.gep(shared, [WORD(len(FIELDS))]), WORD)
    with code.if_then(code.icmp_unsigned("<", me, field["threads"])):
        call("get_mode", NUMBER, own_mode)
        call("set_mode", NUMBER, field["mode"])
        scratch = code.add(field["scratch"], code.mul(me, field["pitch"]))
        call("kernel", WORD, addresses, field["numbers"], scratch, field["progress"], me)
        call("set_mode", NUMBER, own_mode)
    code.ret_void()


@global_compiler_lock
@cache  # within the lock, since a name can be defined once
def _compile_member(name: str = "ndpool_openmp_member") -> c_void_p:
    library = cpu_target.target_context.codegen().create_library(name)
    _write_member(module := library.create_ir_module(name), name)
    library.add_ir_module(module)
    return c_void_p(library.get_pointer_to_function(name))


@cache
def _fixed(openmp: Any) -> tuple[c_void_p, list[Any]]:
    functions = openmp.omp_get_thread_num, float_mode.C.fegetenv, float_mode.C.fesetenv
    return to_the_end(_compile_member), [cast(function, c_void_p).value for function in functions]


def run(
    openmp: Any, lent: int, kernel: int, addresses: Sequence[int], numbers: bytes, scratch: Any, progress: Any
) -> None:
    """`scratch` has a row for each wanted thread. All are started, since OpenMP would end those left out."""
    (member, functions), mode = _fixed(openmp), float_mode.current()
    words: list[Any] = [*functions, addressof(mode), kernel, len(scratch), cast(c_char_p(numbers), c_void_p).value]
    words += [address_of(scratch), scratch.strides[0], addressof(progress), *addresses]
    openmp.GOMP_parallel(member, (c_uint64 * len(words))(*words), lent, 0)
