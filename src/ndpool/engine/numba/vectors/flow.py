"""Loops, branches, and the values that change in them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ndpool.model.dtypes import ITEMSIZE

from .llvm import MASK, builder, type_of
from .values import Number, Parted, Value, alike, splat, split


def _opaque(value: Value) -> Value:
    """The same, but not a constant to LLVM, which would put a split vector together again at the exit of its loop."""
    bits = f"uint{8 * ITEMSIZE[value.dtype]}"
    zero = Value(builder.function.args[-1], "int64") >> 63  # of the thread's number
    return (value.bits_as(bits) ^ zero.to(bits)).bits_as(value.dtype)


class Variable:
    """Values that change in a loop. They end up in registers."""

    def __init__(self, *initial: Number) -> None:
        self.like = [alike(number)[0] for number in initial]
        self.slots = [[cgutils.alloca_once(builder, part.llvm.type) for part in split(value)] for value in self.like]
        self.set(*(_opaque(value) if split(value)[1:] else value for value in self.like))

    def set(self, *numbers: Number) -> None:
        for number, like, slots in zip(numbers, self.like, self.slots, strict=True):
            for part, slot in zip(split(alike(number, like)[0]), slots, strict=True):
                builder.store(part.llvm, slot)

    @property
    def values(self) -> tuple[Value, ...]:
        pairs = zip(self.like, self.slots, strict=True)
        loaded = ([Value(builder.load(slot), like.dtype) for slot in slots] for like, slots in pairs)
        return tuple(Parted(parts) if parts[1:] else parts[0] for parts in loaded)

    @property
    def value(self) -> Value:
        return self.values[0]


@contextmanager
def when(condition: Value | bool, likely: bool | None = None) -> Iterator[None]:
    with builder.if_then(splat(condition, MASK).llvm, likely):
        yield


@contextmanager
def section() -> Iterator[Callable[[], None]]:
    """Gives a function that jumps to the end of the section, to be called last under a `when`."""
    end = builder.append_basic_block()
    yield lambda: builder.branch(end)
    builder.branch(end)
    builder.position_at_end(end)


def loop(start: Number, stop: Number, step: Number = 1) -> Iterator[Number]:
    """Yields once: the body of the `for` becomes the body of the loop. Leave it by `section`, never by `break`."""
    if isinstance(start, int) and isinstance(stop, int) and stop - start == 1:
        yield start
        return
    counter = Variable(start)
    test, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = counter.value
    builder.cbranch((index < stop).llvm, body, end)
    builder.position_at_end(body)
    yield index
    counter.set(Value(builder.add(index.llvm, splat(step, "int64").llvm, flags=["nsw"]), "int64"))
    builder.branch(test).set_metadata("llvm.loop", _as_written())
    builder.position_at_end(end)


def while_(condition: Callable[[], Value]) -> Iterator[None]:
    """As `loop`, for as long as the condition holds."""
    test, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition().llvm, body, end)
    builder.position_at_end(body)
    yield
    builder.branch(test).set_metadata("llvm.loop", _as_written())
    builder.position_at_end(end)


def _as_written() -> Any:
    """Most loops here are short and all are vectorised already. Unrolling them slows the kernel and its compile."""
    module = builder.module
    hints = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.isvectorized", type_of("int32")(1)]),
    ]
    node = ir.MDValue(module, hints, name=str(len(module.metadata)))
    node.operands = (node, *hints)
    return node
