"""Forward, for long dilated windows on a line that share few cells, with a vector along each window's own taps.

Such windows are woven through one another, and each would draw the same stretch of the line through the cache. So a
unit, which is some neighbouring windows, goes stretch by stretch, and each window takes the vectors that start there.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ndpool.model.dtypes import FLOATS
from ndpool.model.reductions import Extreme

from ..axes import Span, piece
from ..beside import input_and_outputs
from ..reducers import Reducer, State, Term, across_lanes, reducer_for
from ..vectors import Number, Pointer, Value, Variable, divide_up, larger, loop, section, smaller, when
from .common import Pieces, Room, prefetch


@dataclass(frozen=True, kw_only=True)
class Woven(Pieces):
    stretch: Number  # cells


def _load(k: Woven, line: Pointer, cell: Number) -> Value:
    """With a spacing that is compiled in, the elements between are loaded too, up to the next tap."""
    spacing = k.axes[0].dilation * k.inner
    if isinstance(spacing, int):
        return line.load(cell * k.inner, k.lanes * spacing).pick(range(0, k.lanes * spacing, spacing))
    return line.at(cell * k.inner).gather([lane * spacing for lane in range(k.lanes)])


def _each_window(k: Woven, first: Number, stop: Number) -> Iterator[tuple[Number, Span, Number]]:
    """Once for each channel."""
    for o in loop(first, stop):
        span = k.axes[0].span(o)
        for channel in loop(0, k.inner):
            yield o, span, channel


def _vectors_end(k: Woven, span: Span) -> Number:
    """At least one tap is left after them."""
    return span.cell + (larger(span.length - 1, 0) & -k.lanes) * k.axes[0].dilation


def _finished(k: Woven, reducer: Reducer, line: Pointer, span: Span, lanes: State) -> State:
    """Lanes lose the order of the cells, which shows only in the sign of a zero."""
    dilation, state = k.axes[0].dilation, Variable(*across_lanes(reducer.merge, lanes))
    stop = span.cell + span.length * dilation
    for cell in loop(_vectors_end(k, span), stop, dilation):
        state.set(*reducer.add(state.values, [Term(line.load(cell * k.inner))]))
    if isinstance(k.reduction, Extreme) and k.dtype in FLOATS:
        with section() as found, when(state.value == 0):
            for cell in loop(span.cell, stop, dilation):
                term = Term(line.load(cell * k.inner))
                with when(((value := term.values.to(reducer.dtype)) == 0) & reducer.present(term)):
                    state.set(value, *state.values[1:])
                    found()
    return state.values


def woven(k: Woven, *arrays: Pointer) -> None:
    reducer, (x, outputs), (axis,) = reducer_for(k), input_and_outputs(k, arrays), k.axes
    states, reach = Room(k, reducer.start(1), k.piece * k.inner * k.lanes), k.lanes * axis.dilation
    for outer, number in k.worker.units():
        line, (first, stop) = x.at(outer * axis.size * k.inner), piece(number, k.piece, axis.count)
        for own in loop(0, (stop - first) * k.inner):
            states.store(own * k.lanes, reducer.start(k.lanes))
        for low in loop(larger(axis.start(first), 0), smaller(axis.stop(stop - 1), axis.size), k.stretch):
            k.worker.stop_if_asked()
            over, fetched = axis.windows_over(low, low + k.stretch), Variable((low + k.stretch) * k.inner)
            for o, span, channel in _each_window(k, larger(over[0], first), smaller(over[1], stop)):
                state = Variable(*states.load(at := ((o - first) * k.inner + channel) * k.lanes, k.lanes))
                begin = span.cell + divide_up(larger(low - span.cell, 0), reach) * reach
                for cell in loop(begin, smaller(low + k.stretch, _vectors_end(k, span)), reach):
                    prefetch(line, fetched.value, k.lanes)  # the next stretch, in order
                    fetched.set(fetched.value + k.lanes)
                    state.set(*reducer.add(state.values, [Term(_load(k, line.at(channel), cell))]))
                states.store(at, state.values)
        for o, span, channel in _each_window(k, first, stop):
            lanes = states.load(((o - first) * k.inner + channel) * k.lanes, k.lanes)
            whole = _finished(k, reducer, line.at(channel), span, lanes)
            reducer.store(outputs, (outer * axis.count + o) * k.inner + channel, whole, span.counted)
