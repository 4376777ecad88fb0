"""Forward, for any windows, with a vector across channels, or windows. A unit is a piece of one row of the output."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..axes import Span, each_tap, first_tap, flat, piece
from ..beside import input_and_outputs
from ..reducers import Term, reducer_for
from ..vectors import Number, Pointer, Value, Variable, divide_up, loop, smaller, when
from .common import Pieces, blocks, counted, prefetch, reduce_window


@dataclass(frozen=True, kw_only=True)
class Bursts(Pieces):
    burst: Number  # taps


@dataclass(frozen=True, kw_only=True)
class Abreast(Pieces):
    windows: int  # that go side by side


class Spaced(Pointer):
    """The same memory, with a vector's lanes so many elements apart."""

    def __init__(self, memory: Pointer, spacing: Number) -> None:
        super().__init__(memory.address, memory.dtype)
        self.memory, self.spacing = memory, spacing

    def load(self, offset: Number, lanes: int = 1) -> Value:
        return self.memory.at(offset).gather([lane * self.spacing for lane in range(lanes)])


def _each_piece(k: Pieces) -> Iterator[Any]:
    """Gives the plane, the spans on the leading axes, the flat position of the row, and the piece's ends in it."""
    *leading, width = k.axes
    for outer, *at, number in k.worker.units():
        spans = [axis.span(o) for axis, o in zip(leading, at, strict=True)]
        row = flat(outer, at, [axis.count for axis in leading]) * width.count
        yield outer, spans, row, piece(number, k.piece, width.count)


def each_output(k: Pieces) -> Iterator[Any]:
    """Loops over this thread's windows. Gives the plane, the window's spans, and its flat position."""
    for outer, spans, row, ends in _each_piece(k):
        for o in loop(*ends):
            k.worker.stop_if_asked()
            yield outer, [*spans, k.axes[-1].span(o)], row + o


def channels(k: Pieces, *arrays: Pointer) -> None:
    """A block of channels stays in registers for the whole window."""
    reducer, (x, outputs) = reducer_for(k), input_and_outputs(k, arrays)
    for outer, spans, pixel in each_output(k):
        for channel in blocks(k.inner, k.lanes):
            state = reduce_window(k, reducer, x, outer, spans, channel, k.lanes, k.ahead)
            reducer.store(outputs, pixel * k.inner + channel, state, counted(spans))


def abreast(k: Abreast, *arrays: Pointer) -> None:
    """With one channel, lanes hold neighbouring windows that are cut alike, so that no load waits for another."""
    reducer, (x, outputs), width = reducer_for(k), input_and_outputs(k, arrays), k.axes[-1]

    def pool(outer: Number, spans: Sequence[Span], at: Number, lanes: int) -> None:
        state = reduce_window(k, reducer, Spaced(x, width.step), outer, spans, 0, lanes)
        reducer.store(outputs, at, state, counted(spans))

    for outer, leading, row, (first, stop) in _each_piece(k):
        for group in loop(first, stop, k.windows):
            k.worker.stop_if_asked()
            end, left = smaller(group + k.windows, stop), width.span(group)
            are_alike = Variable(end - group == k.windows)
            with when((width.start(group) < 0) | (width.stop(end - 1) > width.size)):
                are_alike.set(are_alike.value & width.are_alike(group, end - 1))
            with when(are_alike.value):
                pool(outer, [*leading, left], row + group, k.windows)
            with when(~are_alike.value):
                for o in loop(group, end):
                    pool(outer, [*leading, width.span(o)], row + o, 1)


def channel_bursts(k: Bursts, *arrays: Pointer) -> None:
    """For large windows: all channels take a burst of taps before any goes on, so that memory is read in order."""
    reducer, (x, outputs), (*leading, width) = reducer_for(k), input_and_outputs(k, arrays), k.axes
    count = divide_up(k.inner, k.lanes)
    states = [k.worker.allocate(part.dtype, count * k.lanes) for part in reducer.start(1)]

    def load(block: Any) -> Any:
        return tuple(memory.load(block * k.lanes, k.lanes) for memory in states)

    def save(block: Any, state: Any) -> None:
        for memory, part in zip(states, state, strict=True):
            memory.store(block * k.lanes, part)

    def channel(block: Any) -> Any:
        return smaller(block * k.lanes, k.inner - k.lanes)

    for outer, spans, pixel in each_output(k):
        for block in loop(0, count):
            save(block, reducer.start(k.lanes, first_tap(k.axes, spans)))
        last, pitch = spans[-1], width.dilation * k.inner
        for row, taps_before in each_tap(leading, spans[:-1], outer):
            origin, tap = (row * width.size + last.cell) * k.inner, taps_before * width.taps + last.tap
            for burst in loop(0, last.length, k.burst):
                for block in loop(0, count):
                    state = Variable(*load(block))
                    for w in loop(burst, smaller(burst + k.burst, last.length)):
                        at = origin + w * pitch + channel(block)
                        prefetch(x, at + k.ahead, k.lanes)
                        state.set(*reducer.add(state.values, [Term(x.load(at, k.lanes), tap + w)]))
                    save(block, state.values)
        for block in loop(0, count):
            reducer.store(outputs, pixel * k.inner + channel(block), load(block), counted(spans))
