"""The function that is being written, and LLVM's names for things."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ndpool.model.dtypes import ITEMSIZE

MASK = "mask"  # the dtype of comparisons
FLOAT_TYPES = {"float16": ir.HalfType(), "float32": ir.FloatType(), "float64": ir.DoubleType()}


class _Builder:
    """Stands for llvmlite's. numba compiles one function at a time."""

    current: Any = None
    converts_float16 = fuses = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self.current, name)


builder = _Builder()


@contextmanager
def writing_into(own: Any, triple: str, features: str) -> Iterator[None]:
    builder.current = own
    builder.converts_float16, builder.fuses = (
        not triple.startswith("x86") or name in features for name in ("+f16c", "+fma")
    )
    try:
        yield
    finally:
        builder.current = None


def fuses() -> bool:
    """Whether the CPU multiplies and adds with one rounding."""
    return builder.fuses


def type_of(dtype: str, lanes: int = 1) -> Any:
    element = FLOAT_TYPES.get(dtype) or ir.IntType(1 if dtype == MASK else 8 * ITEMSIZE[dtype])
    return ir.VectorType(element, lanes) if lanes > 1 else element


def call(name: str, result: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)
