"""Forward, for any windows, with a vector across channels. A unit is a piece of one row of the output."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..axes import each_tap, first_tap, flat, piece
from ..beside import input_and_outputs
from ..reducers import Term, reducer_for
from ..vectors import Number, Pointer, Variable, divide_up, loop, smaller
from .common import Pieces, blocks, counted, prefetch, reduce_window


@dataclass(frozen=True, kw_only=True)
class Bursts(Pieces):
    burst: Number  # taps


def each_output(k: Pieces) -> Iterator[Any]:
    """Loops over this thread's windows. Gives the plane, the window's spans, and its flat position."""
    *leading, width = k.axes
    for outer, *at, number in k.worker.units():
        spans = [axis.span(o) for axis, o in zip(leading, at, strict=True)]
        row = flat(outer, at, [axis.count for axis in leading])
        for o in loop(*piece(number, k.piece, width.count)):
            k.worker.stop_if_asked()
            yield outer, [*spans, width.span(o)], row * width.count + o


def channels(k: Pieces, *arrays: Pointer) -> None:
    """A block of channels stays in registers for the whole window."""
    reducer, (x, outputs) = reducer_for(k), input_and_outputs(k, arrays)
    for outer, spans, pixel in each_output(k):
        for channel in blocks(k.inner, k.lanes):
            state = reduce_window(k, reducer, x, outer, spans, channel, k.lanes, k.ahead)
            reducer.store(outputs, pixel * k.inner + channel, state, counted(spans))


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
