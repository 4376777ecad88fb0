"""Tiles of the output, in one channel, over which a window slides. ranking.py and binning.py keep its cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any, NamedTuple, Protocol

from ndpool.model.reductions import Mode

from ..axes import flat
from ..keys import between, from_keys, places
from ..settings import Settings
from ..vectors import (
    Number,
    Pointer,
    Value,
    Variable,
    divide_up,
    folded,
    larger,
    loop,
    moved,
    select,
    smaller,
    splat,
    when,
)
from .common import each_position

Span = tuple[Number, Number]


@dataclass(frozen=True, kw_only=True)
class Sliding(Settings):
    """The grid has a strand and a piece for each axis, between `outer` and `inner`."""

    strides: tuple[Number, ...]  # these two are of a Direction's `strands`
    periods: tuple[Number, ...]
    extents: tuple[Number, ...]  # of a tile, in windows
    along: int  # the axis to slide along


class Side(NamedTuple):
    """One axis of a tile. Its cells are numbered from the first real one, or the first that a mode repeats."""

    first: Value  # window
    windows: Value
    origin: Value  # the first real cell, on the whole axis
    skipped: Value  # taps of the first window before that
    length: Value
    stride: Number
    taps: Number

    def corner(self, window: Number) -> Value:
        return window * self.stride - self.skipped

    def cells(self, window: Number) -> tuple[Value, Value]:
        return larger(self.corner(window), 0), smaller(self.corner(window) + self.taps, self.length)

    def each_step(self) -> Iterator[tuple[Number, Span, Span]]:
        """Each window, with the cells that leave and those that come."""
        held = Variable(0, 0)
        for window in loop(0, self.windows):
            (left, right), (start, stop) = held.values, self.cells(window)
            held.set(start, stop)
            yield window, (left, smaller(right, start)), (larger(right, start), stop)


def _side(k: Sliding, dim: int, strand: Value, number: Value) -> Side:
    axis, stride, period = k.axes[dim], k.strides[dim], k.periods[dim]
    first = strand + number * k.extents[dim] * period
    windows, start = smaller(divide_up(larger(axis.count - first, 0), period), k.extents[dim]), axis.start(first)
    skipped, end = (divide_up(larger(bound - start, 0), axis.dilation) for bound in axis.counted)
    stop = smaller((windows - 1) * stride + axis.taps, end)
    return Side(first, windows, start + skipped * axis.dilation, skipped, larger(stop - skipped, 0), stride, axis.taps)


def replaced(items: Sequence[Any], dim: int, own: Any) -> list[Any]:
    return [*items[:dim], own, *items[dim + 1 :]]


class Tile(NamedTuple):
    k: Sliding
    outer: Value
    sides: Sequence[Side]
    channel: Value

    def on_axis(self, dim: int, cell: Number) -> Number:
        return self.k.axes[dim].cell(self.sides[dim].origin + cell * self.k.axes[dim].dilation)

    def read(self, x: Pointer, place: Sequence[Number]) -> Value:
        return x.load(flat(self.outer, place, [axis.size for axis in self.k.axes]) * self.k.inner + self.channel)

    def load(self, x: Pointer, cell: Sequence[Number]) -> Value:
        return self.read(x, [self.on_axis(dim, own) for dim, own in enumerate(cell)])

    def store(self, outputs: Sequence[Pointer], window: Sequence[Number], results: Sequence[Value]) -> None:
        k = self.k
        place = [side.first + own * period for side, own, period in zip(self.sides, window, k.periods, strict=True)]
        output = flat(self.outer, place, [axis.count for axis in k.axes]) * k.inner + self.channel
        for array, result in zip(outputs, results, strict=True):
            array.store(output, result)

    def each_start(self, *dims: int) -> Iterator[tuple[list[Number], list[Span]]]:
        """Each window that is the first along those axes, with its cells."""
        for window in each_position([(0, 1 if dim in dims else side.windows) for dim, side in enumerate(self.sides)]):
            yield window, [side.cells(own) for side, own in zip(self.sides, window, strict=True)]


def each_tile(k: Sliding) -> Iterator[Tile]:
    for outer, *coordinates, channel in k.worker.units():
        sides = [_side(k, dim, *coordinates[2 * dim : 2 * dim + 2]) for dim in range(len(k.axes))]
        with when(reduce(and_, [side.windows > 0 for side in sides])):
            yield Tile(k, outer, sides, channel)


class Kept(Protocol):
    """The cells of a window, each of which it knows by some number."""

    def tally(self) -> tuple[Value, Value | bool]:
        """How many are present, and whether one is NaN."""

    def at(self, wanted: Value) -> Value:
        """The one with that rank."""

    def most_frequent(self) -> Value: ...

    def key_of(self, number: Value) -> Value: ...


def among_counts(counts: Value, rank: Value) -> tuple[Value, Value]:
    """The lane that counts the cell with this rank, and its rank there."""
    sums = counts
    for doubling in range(counts.lanes.bit_length() - 1):
        sums = sums + moved(sums, -1 << doubling, splat(0, counts.dtype, counts.lanes))
    return (sums > rank).first_true(), rank - folded(Value.__add__, select(sums > rank, 0, counts))


def chosen(k: Sliding, window: Kept) -> tuple[Value, Value, Value]:
    """Whether the window is empty, its result, and the number of the cell that this is or starts from."""
    assert k.absent
    (count, has_nan), numbers, fraction = window.tally(), Variable(0, 0), None
    if not isinstance(k.reduction, Mode):
        lower, higher, fraction = places(k, count, has_nan)
    with when(~(is_empty := count <= k.absent.too_few)):
        numbers.set(*[window.most_frequent() if fraction is None else window.at(lower)] * 2)
        if getattr(k.reduction, "method", None) == "linear":
            with when(higher > lower):
                numbers.set(numbers.value, window.at(higher))
    low, high = (from_keys(window.key_of(number), k.dtype) for number in numbers.values)
    return is_empty, low if fraction is None else between(k, low, high, fraction), numbers.value
