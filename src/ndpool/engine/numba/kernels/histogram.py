"""Modes of large windows of 8- or 16-bit cells, one window at a time. A unit is a piece of one row of the output.

Each key has a few counters, which take turns so that equal neighbours do not wait for one another.
"""

from collections.abc import Iterator
from typing import Any

from ndpool.model.dtypes import FLOATS, ITEMSIZE

from ..axes import each_tap
from ..beside import blanked, input_and_outputs, is_present
from ..keys import MISSING, NAN, from_keys, key_dtype, to_keys
from ..vectors import Number, Pointer, Value, Variable, folded, larger, loop, select, smaller, splat, when
from .channels import each_output
from .common import Pieces

COUNTERS = 4
KEY_BITS = 16


def table_length(dtype: str) -> int:
    return COUNTERS << 8 * ITEMSIZE[dtype]


def each_cell(k: Pieces, x: Pointer, outer: Number, spans: Any, channel: Number) -> Iterator[Value]:
    *leading, width = k.axes
    for row, _ in each_tap(leading, spans[:-1], outer):
        k.worker.stop_if_asked()
        start = row * width.size + spans[-1].cell
        for at in loop(0, spans[-1].length):
            yield x.load((start + at * width.dilation) * k.inner + channel)


def _count(k: Pieces, cells: Iterator[Value], table: Pointer) -> tuple[Value, ...]:
    """Gives how many are present, and the lowest and highest of their keys."""
    state = Variable(0, splat(MISSING, key_dtype(k.dtype)), splat(0, key_dtype(k.dtype)))
    for cell in cells:
        (count, low, high), key, present = state.values, to_keys(cell), is_present(k, cell, True)
        counter, one = key.to("int64") * COUNTERS + (count & COUNTERS - 1), select(present, 1, 0)
        table.store(counter, table.load(counter) + splat(one, "uint32"))
        state.set(count + one, select(present, smaller(key, low), low), select(present, larger(key, high), high))
    return state.values


def _take(table: Pointer, key: Number, best: Variable) -> None:
    """Empties the key's counters. `best` has a count in its high bits, and below them the key turned over."""
    count = folded(Value.__add__, table.load(key * COUNTERS, COUNTERS)).to("int64")
    table.store(key * COUNTERS, splat(0, "uint32", COUNTERS))
    best.set(larger(best.value, (count << KEY_BITS) | (2**KEY_BITS - 1 - key)))


def histogram(k: Pieces, *arrays: Pointer) -> None:
    (x, (y,)), table = input_and_outputs(k, arrays), k.worker.allocate("uint32", table_length(k.dtype))
    assert k.absent
    for at in loop(0, table_length(k.dtype), 16):
        table.store(at, splat(0, "uint32", 16))
    for outer, spans, pixel in each_output(k):
        for channel in loop(0, k.inner):
            (count, low, high), best = _count(k, each_cell(k, x, outer, spans, channel), table), Variable(0)
            first, last = low.to("int64"), high.to("int64")
            with when(last - first < count):
                for key in loop(first, last + 1):
                    _take(table, key, best)
            with when(last - first >= count):
                for cell in each_cell(k, x, outer, spans, channel):
                    _take(table, to_keys(cell).to("int64"), best)
            mode = select(k.dtype in FLOATS and high == NAN, high, (~best.value).to(high.dtype))
            y.store(pixel * k.inner + channel, *blanked(k, count <= k.absent.too_few, from_keys(mode, k.dtype)))
