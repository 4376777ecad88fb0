"""Modes of large windows of 32- or 64-bit cells, one window at a time. A unit is a piece of one row of the output.

Keys are counted in a hash table, whose slots are a key and its count. A key takes the first from its hash on that is
empty or its own. A list of the slots in use finds the mode, and empties them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ndpool.model.dtypes import FLOATS

from ..beside import blanked, input_and_outputs, is_present
from ..keys import NAN, from_keys, key_dtype, to_keys
from ..vectors import Number, Pointer, Value, Variable, loop, select, splat, when, while_
from .channels import each_output
from .common import Pieces
from .histogram import each_cell

GOLDEN = 0x9E3779B97F4A7C15 - 2**64  # 2 ** 64 over the golden ratio, as an int64


@dataclass(frozen=True, kw_only=True)
class Hashing(Pieces):
    cells: Number  # the most in a window
    bits: Number  # of a slot's number


class Table:
    def __init__(self, k: Hashing) -> None:
        self.k, self.last = k, (splat(1, "int64") << k.bits) - 1
        self.slots = k.worker.allocate(key_dtype(k.dtype), 2 * (self.last + 1))
        self.in_use, self.distinct = k.worker.allocate("uint32", k.cells + 1), Variable(0)
        for at in loop(0, 2 * (self.last + 1), 8):  # there are at least eight slots
            self.slots.store(at, splat(0, self.slots.dtype, 8))

    def _hash(self, key: Value) -> Value:
        """With one product alone, keys at some even spacings would crowd together."""
        mixed = key.to("int64") * GOLDEN
        return ((mixed ^ (mixed >> 32)) * GOLDEN) >> (64 - self.k.bits)

    def add(self, key: Value) -> None:
        slots, slot = self.slots, Variable(self._hash(key))
        for _ in while_(lambda: (slots.load(2 * slot.value + 1) != 0) & (slots.load(2 * slot.value) != key)):
            slot.set((slot.value + 1) & self.last)
        count = slots.load(2 * slot.value + 1)
        slots.store(2 * slot.value, key)
        slots.store(2 * slot.value + 1, count + 1)
        self.in_use.store(self.distinct.value, slot.value)
        self.distinct.set(self.distinct.value + select(count == 0, 1, 0))

    def emptied(self) -> Iterator[tuple[Value, Value]]:
        """Gives each key and its count."""
        for number in loop(0, self.distinct.value):
            slot = self.slots.at(2 * self.in_use.load(number).to("int64"))
            yield slot.load(0), slot.load(1)
            slot.store(1, splat(0, slot.dtype))
        self.distinct.set(0)


def _mode(k: Hashing, table: Table) -> tuple[Value, Value]:
    """The lowest of the commonest keys, unless one is NaN; and the number of cells."""
    zero = splat(0, key_dtype(k.dtype))
    state = Variable(zero, zero, zero)
    for key, count in table.emptied():
        (mode, most, cells), votes = state.values, select(k.dtype in FLOATS and key == NAN, -1, count)
        wins = (votes > most) | ((votes == most) & (key < mode))
        state.set(select(wins, key, mode), select(wins, votes, most), cells + count)
    return state.values[0], state.values[2].to("int64")


def hashing(k: Hashing, *arrays: Pointer) -> None:
    (x, (y,)), table = input_and_outputs(k, arrays), Table(k)
    assert k.absent
    for outer, spans, pixel in each_output(k):
        for channel in loop(0, k.inner):
            for cell in each_cell(k, x, outer, spans, channel):
                with when(is_present(k, cell, True)):
                    table.add(to_keys(cell))
            mode, cells = _mode(k, table)
            y.store(pixel * k.inner + channel, *blanked(k, cells <= k.absent.too_few, from_keys(mode, k.dtype)))
