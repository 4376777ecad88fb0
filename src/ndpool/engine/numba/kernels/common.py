"""Loops that several kernels share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from ndpool.model.dtypes import ITEMSIZE

from ..axes import Span, cell_at, each_tap, first_tap, flat
from ..reducers import Reducer, State, Term
from ..settings import Settings
from ..vectors import Number, Pointer, Value, Variable, constant, divide_up, larger, loop, select, smaller, splat, when

CACHE_LINE = 64


@dataclass(frozen=True, kw_only=True)
class Pieces(Settings):
    """A unit is a piece of one row."""

    piece: Number  # its length
    lanes: int
    ahead: Number = 0  # how many elements ahead to prefetch


@dataclass(frozen=True, kw_only=True)
class Boxes(Settings):
    """A unit is a band of rows, or a piece of a long one."""

    band: Number
    piece: Number
    lanes: int


@dataclass(frozen=True)
class Ahead:
    """How many elements ahead of a load to prefetch, by the load's place in a band of rows."""

    first: Number
    per_row: Number
    per_column: Number

    def of(self, row: Number, column: Number) -> Number:
        return self.first + row * self.per_row + column * self.per_column


class Room:
    """Scratch memory for so many states, with an array for each part."""

    def __init__(self, k: Settings, like: State, elements: Number) -> None:
        self.parts = [k.worker.allocate(part.dtype, elements) for part in like]

    def load(self, at: Number, lanes: int) -> State:
        return tuple(part.load(at, lanes) for part in self.parts)

    def store(self, at: Number, state: State) -> None:
        for part, values in zip(self.parts, state, strict=True):
            part.store(at, values)


def blocks(length: Number, lanes: int) -> Iterator[Number]:
    """The starts of vectors that cover `length`, which is at least one vector."""
    if isinstance(length, int) and length == lanes:
        yield 0
        return
    for at in loop(0, length, lanes):
        yield smaller(at, length - lanes)


def new_lanes(done: Number, length: Number, lanes: int) -> Value:
    """Of a last vector that moved back to end at `length`: those beyond the `done` elements."""
    return constant(range(lanes), "int32") >= splat(done + lanes - length, "int32")


def vectors(length: Number, lanes: int) -> Iterator[tuple[Number, int]]:
    """Covers any length: with vectors, or one element at a time if it is shorter than one."""
    with when(length >= lanes):
        for at in blocks(length, lanes):
            yield at, lanes
    with when(length < lanes):
        for at in loop(0, length):
            yield at, 1


def prefetch(memory: Pointer, at: Number, elements: int) -> None:
    for offset in range(0, elements, CACHE_LINE // ITEMSIZE[memory.dtype]):
        memory.prefetch(at + offset)


def counted(spans: Sequence[Span]) -> Number:
    return prod(span.counted for span in spans)


def reduce_window(
    k: Settings,
    reducer: Reducer,
    x: Pointer,
    outer: Number,
    spans: Sequence[Span],
    channel: Number,
    lanes: int,
    ahead: Number = 0,
) -> Any:
    """The state of one whole window, for `lanes` neighbouring channels."""
    state = Variable(*reducer.start(lanes, first_tap(k.axes, spans)))
    for cell, tap in each_tap(k.axes, spans, outer):
        prefetch(x, cell * k.inner + channel + ahead, lanes if lanes >= 8 and isinstance(ahead, Value) else 0)
        state.set(*reducer.add(state.values, [Term(x.load(cell * k.inner + channel, lanes), tap)]))
    return state.values


def sweep(
    rows: tuple[Number, Number],
    columns: tuple[Number, Number],
    interior: tuple[Number, Number],
    lanes: int,
    total: Number,
    row_of: Callable[[Number], Any],
    inside: Callable[[Any, Number], None],
    edge: Callable[[Number], None],
) -> None:
    """Covers a box with vectors, within `total` columns.

    The interior goes row by row, as memory does, to inside(row_of(row), column). Each other vector's
    column goes to `edge`, which can use its masks for all rows.
    """
    (left, right), (low, high) = columns, interior
    count = divide_up(right - left, lanes)
    first = smaller(divide_up(larger(low - left, 0), lanes), count)
    stop = select(total - lanes < low, 0, select(total <= high, count, smaller(larger(high - left, 0) // lanes, count)))
    within = larger(stop - first, 0)

    def column(vector: Number) -> Number:
        return smaller(left + vector * lanes, total - lanes)

    with when(within > 0):
        for row in loop(*rows):
            prepared = row_of(row)
            for vector in loop(first, stop):
                inside(prepared, column(vector))
    for vector in loop(0, count - within):
        edge(column(select(vector < first, vector, vector + within)))


def tap_steps(k: Settings) -> Callable[[Value], list[Value]]:
    """Gives a function from a tap to its distance from the window's corner along each axis."""
    # Numbers of 16 bits are divided exactly by a multiply and a shift.
    reciprocals = [(axis, divide_up(2**32, axis.taps) if k.tap_bytes <= 2 else None) for axis in reversed(k.axes[1:])]

    def steps(tap: Value) -> list[Value]:
        later, tap = list[Value](), tap.to("int64")
        for axis, reciprocal in reciprocals:
            rows = tap // axis.taps if reciprocal is None else (tap * reciprocal) >> 32
            later, tap = [(tap - rows * axis.taps) * axis.dilation, *later], rows
        return [tap * k.axes[0].dilation, *later]

    return steps


def tap_offsets(k: Settings) -> Callable[[Any], Number]:
    """And one to its distance in cells."""
    steps = tap_steps(k)

    def offset(tap: Any) -> Number:
        return flat(0, steps(tap), [axis.size for axis in k.axes])

    if k.tap_bytes > 1:
        return offset
    table = k.worker.allocate("int64", 256)
    for tap in loop(0, 256):
        table.store(tap, offset(tap))
    return lambda tap: table.load(tap.to("int64"))


def cell_finder(
    k: Any, steps: Callable[..., Any] = tap_steps, offsets: Callable[..., Any] = tap_offsets
) -> Callable[[Number, Sequence[Number], Value], Number]:
    """Gives a function from a plane, a window's corner and a tap to the cell, flat."""
    if any(axis.mode for axis in k.axes):
        steps_of = steps(k)
        return lambda plane, corner, tap: cell_at(k.axes, plane, corner, steps_of(tap))
    offset_of = offsets(k)
    return lambda plane, corner, tap: flat(plane, corner, [axis.size for axis in k.axes]) + offset_of(tap)


def with_channels(channels: int, positions: Sequence[Number]) -> list[Number]:
    """The elements at those positions."""
    return [position * channels + channel for position in positions for channel in range(channels)]


def each_position(ranges: Sequence[tuple[Number, Number]], slowest: int = 0) -> Iterator[list[Number]]:
    """In C order, but for one axis, which may be too short for an inner loop."""
    if not ranges:
        yield []
        return
    for position in loop(*ranges[slowest]):
        for others in each_position([*ranges[:slowest], *ranges[slowest + 1 :]]):
            yield [*others[:slowest], position, *others[slowest:]]
