"""Loads and stores."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ndpool.model.dtypes import ITEMSIZE

from .llvm import builder, call, type_of
from .values import Number, Value, smaller, splat


class Pointer:
    """A flat array. Offsets count elements, and nothing is assumed about a vector's alignment."""

    def __init__(self, address: Value, dtype: str) -> None:
        self.address, self.dtype = address, dtype

    def _pointer(self, offset: Number, lanes: int = 1) -> Any:
        start = builder.inttoptr(self.address.llvm, type_of(self.dtype).as_pointer())
        return builder.bitcast(
            builder.gep(start, [splat(offset, "int64").llvm]), type_of(self.dtype, lanes).as_pointer()
        )

    def at(self, offset: Number) -> "Pointer":
        return Pointer(self.address + offset * ITEMSIZE[self.dtype], self.dtype)

    def load(self, offset: Number, lanes: int = 1) -> Value:
        loaded = builder.load(self._pointer(offset, lanes), align=1)
        # Any byte but zero is true.
        return smaller(Value(loaded, "uint8"), 1) if self.dtype == "bool" else Value(loaded, self.dtype)

    def gather(self, offsets: Sequence[Number]) -> Value:
        if self.dtype == "float16":  # LLVM would convert each by itself
            return Pointer(self.address, "uint16").gather(offsets).bits_as(self.dtype)
        loaded = [self.load(offset) for offset in offsets]
        if not loaded[1:]:
            return loaded[0]
        result = type_of(self.dtype, len(offsets))(ir.Undefined)
        for lane, value in enumerate(loaded):
            result = builder.insert_element(result, value.llvm, type_of("int32")(lane))
        return Value(result, loaded[0].dtype)

    def peek(self, offset: Number) -> Value:
        """Of an element that another thread may change."""
        return Value(builder.load_atomic(self._pointer(offset), "monotonic", ITEMSIZE[self.dtype]), self.dtype)

    def store(self, offset: Number, value: Value) -> None:
        builder.store(value.to(self.dtype).llvm, self._pointer(offset, value.lanes), align=1)

    def prefetch(self, offset: Number) -> None:
        """Harmless at any offset."""
        pointer = builder.bitcast(self._pointer(offset), cgutils.voidptr_t)
        call("llvm.prefetch.p0", ir.VoidType(), [pointer, *map(type_of("int32"), (0, 3, 1))])

    def fetch_add(self, offset: Number, amount: Number) -> Value:
        """Atomic, and orders the accesses around it."""
        return Value(
            builder.atomic_rmw("add", self._pointer(offset), splat(amount, self.dtype).llvm, "seq_cst"), self.dtype
        )
