"""Forward, for wide windows with channels first, with a vector along each window's own rows.

Lanes lose the order of the cells. Where it matters, for a tap or for the sign of a zero, a second
pass looks for the winner while the window is still in the cache.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ndpool.model.dtypes import FLOATS
from ndpool.model.reductions import Extreme

from ..axes import Span, each_row
from ..beside import input_and_outputs
from ..reducers import Reducer, State, Term, across_lanes, reducer_for
from ..vectors import Number, Pointer, Variable, larger, loop, section, when
from .channels import each_output
from .common import Ahead, Pieces, blocks, counted, new_lanes, prefetch, reduce_window


@dataclass(frozen=True, kw_only=True)
class Runs(Pieces):
    ahead: Ahead


def _each_run(k: Runs, outer: Number, spans: Sequence[Span]) -> Iterator[Any]:
    """Gives its first cell and tap, and its tap on the axis before."""
    *leading, width = k.axes
    for row, taps_before, own in each_row(leading, spans[:-1], outer):
        yield row * width.size + spans[-1].cell, taps_before * width.taps + spans[-1].tap, own


def _by_lanes(k: Runs, reducer: Reducer, x: Pointer, outer: Number, spans: Sequence[Span]) -> State:
    """A row's last vector is moved back. A sum must not count the lanes that it repeats."""
    lanes, length = k.lanes, spans[-1].length
    whole, state = larger((length - 1) // lanes, 1) * lanes, Variable(*reducer.start(lanes))
    is_new = (isinstance(k.reduction, Extreme) and not k.absent) or new_lanes(whole, length, lanes)
    for is_short, applies in (True, whole == lanes), (False, whole != lanes):  # two vectors need no loop
        with when(applies):
            for start, _, row in _each_run(k, outer, spans):
                ahead = k.ahead.of(row, spans[-1].cell)
                for at in () if is_short else loop(start, start + whole, lanes):
                    prefetch(x, at + ahead, lanes)
                    state.set(*reducer.add(state.values, [Term(x.load(at, lanes))]))
                first = [Term(x.load(start, lanes))] if is_short else []
                prefetch(x, start + ahead + (0 if is_short else whole), lanes * (1 + is_short))
                state.set(*reducer.add(state.values, [*first, Term(x.load(start + length - lanes, lanes), 0, is_new)]))
    return state.values


def runs(k: Runs, *arrays: Pointer) -> None:
    exact, unordered, (x, outputs) = (
        reducer_for(k),
        reducer_for(replace(k, keeps_taps=False)),
        input_and_outputs(k, arrays),
    )
    selects, lanes = isinstance(k.reduction, Extreme), k.lanes
    for outer, spans, output in each_output(k):
        length = spans[-1].length
        with section() as done:
            with when(length >= lanes):
                result = across_lanes(unordered.merge, _by_lanes(k, unordered, x, outer, spans))
                if not k.keeps_taps:
                    with when(result[0] != 0 if selects and k.dtype in FLOATS else True):
                        exact.store(outputs, output, result, counted(spans))
                        done()
                for start, tap, _ in _each_run(k, outer, spans) if selects else ():
                    for at in blocks(length, lanes):
                        cells = x.load(start + at, lanes)
                        lane = ((cells.to(exact.dtype) == result[0]) & exact.present(Term(cells))).first_true()
                        with when(lane < lanes):
                            winner = x.load(start + at + lane).to(exact.dtype)
                            exact.store(outputs, output, (*exact.lift(winner, tap + at + lane), *result[1:]))
                            done()
            # What is left: windows that padding made short, and the tap of a NaN.
            exact.store(outputs, output, reduce_window(k, exact, x, outer, spans, 0, 1), counted(spans))
