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
from ..reducers import Term, across_lanes, reducer_for
from ..vectors import Number, Pointer, Variable, loop, section, when
from .channels import each_output
from .common import Ahead, Pieces, blocks, counted, new_lanes, prefetch, reduce_window


@dataclass(frozen=True, kw_only=True)
class Runs(Pieces):
    ahead: Ahead
    is_short: bool  # whether two vectors cover any row of a window, which then needs no loop


def _each_run(k: Runs, outer: Number, spans: Sequence[Span]) -> Iterator[Any]:
    """Gives its first cell and tap, and its tap on the axis before."""
    *leading, width = k.axes
    for row, taps_before, own in each_row(leading, spans[:-1], outer):
        yield row * width.size + spans[-1].cell, taps_before * width.taps + spans[-1].tap, own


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
                # The last vector is moved back. A sum must not count the lanes that it repeats.
                whole = lanes if k.is_short else (length - 1) // lanes * lanes
                is_new = (selects and not k.absent) or new_lanes(whole, length, lanes)
                state = Variable(*unordered.start(lanes))
                for start, _, row in _each_run(k, outer, spans):
                    ahead = k.ahead.of(row, spans[-1].cell)
                    for at in () if k.is_short else loop(start, start + whole, lanes):
                        prefetch(x, at + ahead, lanes)
                        state.set(*unordered.add(state.values, [Term(x.load(at, lanes))]))
                    first = [Term(x.load(start, lanes))] if k.is_short else []
                    prefetch(x, start + ahead + (0 if first else whole), lanes * (1 + len(first)))
                    last = Term(x.load(start + length - lanes, lanes), 0, is_new)
                    state.set(*unordered.add(state.values, [*first, last]))
                result = across_lanes(unordered.merge, state.values)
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
