"""Forward, for wide and adaptive windows with channels first, where the order of the cells does not show.

A unit is a piece of one row of the output. The rows under it are first reduced to one line, in whole vectors whatever
the windows' width. Each window is then a stretch of that line. A column has few cells, so its state may be narrower.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..axes import Span, each_row, flat, piece
from ..beside import input_and_outputs
from ..overflow import watch_part
from ..reducers import Term, across_lanes, reducer_for
from ..settings import Precision
from ..vectors import Number, Pointer, Value, Variable, constant, larger, loop, select, smaller, splat
from .common import Ahead, Pieces, Room, blocks, counted, prefetch


@dataclass(frozen=True, kw_only=True)
class Stretches(Pieces):
    line: Number  # its room, in cells
    line_lanes: int
    line_precision: Precision
    ahead: Ahead


def columns(k: Stretches, *arrays: Pointer) -> None:
    (x, outputs), (*leading, width) = input_and_outputs(k, arrays), k.axes
    reducer, narrow = reducer_for(k), reducer_for(k, k.line_precision)
    line, empty = Room(k, narrow.start(1), k.line), reducer.start(k.lanes)

    def reduce_height(outer: Number, spans: Sequence[Span], left: Value, right: Value) -> None:
        for at in blocks(right - left, k.line_lanes):
            state = Variable(*narrow.start(k.line_lanes))
            for row, _, own in each_row(leading, spans, outer):
                cell = row * width.size + left + at
                prefetch(x, cell + k.ahead.of(own, left + at), k.line_lanes)
                state.set(*narrow.add(state.values, [Term(x.load(cell, k.line_lanes))]))
            watch_part(k, state.values)
            line.store(at, state.values)

    def reduce_width(first: Value, length: Value) -> Variable:
        state = Variable(*empty)
        for at in loop(0, length, k.lanes):
            is_own = constant(range(k.lanes), "int32") < splat(length - at, "int32")
            parts = zip(reducer.widened(line.load(first + at, k.lanes)), empty, strict=True)
            state.set(*reducer.merge(state.values, tuple(select(is_own, *pair) for pair in parts)))
        return state

    for outer, *at, number in k.worker.units():
        spans = [axis.span(o) for axis, o in zip(leading, at, strict=True)]
        first, stop = piece(number, k.piece, width.count)
        left = larger(smaller(width.start(first), width.size - k.line_lanes), 0)
        reduce_height(outer, spans, left, smaller(larger(width.stop(stop - 1), left + k.line_lanes), width.size))
        row = flat(outer, at, [axis.count for axis in leading]) * width.count
        for o in loop(first, stop):
            span = width.span(o)
            state = across_lanes(reducer.merge, reduce_width(span.cell - left, span.length).values)
            reducer.store(outputs, row + o, state, counted([*spans, span]))
