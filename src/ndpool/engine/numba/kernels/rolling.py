"""Forward, for 2-D windows of stride 1 over long rows. A unit is a piece of a band, some whole windows high.

The input's rows pass through once, in order. Each is reduced along the width in the first-level cache, in a few
passes of growing reach, and then joins a ring of rows as tall as a window. Whenever the ring is full it becomes its
suffixes, so a window is one of those merged with the prefix of the rows since (van Herk, Gil and Werman). Cells are
merged in order, and nothing is subtracted. One row of a window has few cells, so its state may be narrower.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ..axes import flat, piece
from ..beside import Beside, input_and_outputs, row_of
from ..overflow import watch_terms
from ..reducers import State, Term, reducer_for
from ..settings import Precision
from ..vectors import Number, Pointer, Value, Variable, larger, loop, select, smaller, splat, when
from .common import Boxes, Room, prefetch, vectors


@dataclass(frozen=True, kw_only=True)
class Ring(Boxes):
    """A row is taken as flat, with its channels. The table has two numbers for each pass: see `Roller._longer`."""

    pitch: Number  # elements from one row of the ring to the next
    line: Number  # the same for the two lines in which the width is reduced
    line_lanes: int
    line_precision: Precision
    widens_runs: bool  # before the last pass, and not after it
    passes: Number
    per_row: tuple[bool, ...]  # which operands have one element for each row


class Made(NamedTuple):
    """The output row whose windows end with an input row."""

    is_wanted: Value
    outputs: Sequence[Pointer]
    at: Value
    rows: Value  # that count in a divisor


class Roller:
    """Line 0 has a state for each cell, and line 1 one for each run. Two rows follow the ring: none, and the prefix."""

    def __init__(self, k: Ring) -> None:
        self.k, self.reducer, (self.height, self.width) = k, reducer_for(k), k.axes
        self.narrow = reducer_for(k, k.line_precision)
        self.empty, self.spacing = self.reducer.start(k.lanes), self.width.dilation * k.inner
        self.lines, self.ring = (
            Room(k, self.narrow.start(1), 2 * k.line),
            Room(k, self.empty, (self.height.taps + 2) * k.pitch),
        )
        self.nothing, self.prefix = self.height.taps * k.pitch, (self.height.taps + 1) * k.pitch
        self.counts = k.worker.allocate(k.working, k.pitch)

    def move_to(self, first: Value, stop: Value) -> None:
        """Those elements of each output row."""
        self.first, self.count, self.left = first, stop - first, first - self.width.pad * self.k.inner

    def clear(self) -> None:
        """What no row then overwrites in line 0 is padding."""
        k = self.k
        for at in loop(0, 2 * k.line, k.line_lanes):
            self.lines.store(at, self.narrow.start(k.line_lanes))
        for at in loop(0, self.count, k.lanes):
            self.ring.store(self.nothing + at, self.empty)
        for at in loop(0, self.count) if k.divisor is None else ():
            self.counts.store(at, splat(self.width.span((self.first + at) // k.inner).counted, k.working))

    def _needed(self, reach: Number) -> Number:
        """How many runs of that many taps the piece's windows are made of."""
        return self.count + (self.width.taps - reach) * self.spacing

    def _longer(self, at: Number, number: Number, reach: Number, is_last: bool, is_real: Value | bool = True) -> State:
        """That pass joins some runs of the pass before, and then some cells."""
        k, lanes, widens = self.k, self.k.lanes if is_last else self.k.line_lanes, is_last and self.k.widens_runs
        reducer = self.reducer if widens else self.narrow
        state = Variable(*reducer.start(lanes))

        def take(at: Number) -> None:
            term = self.lines.load(at, lanes)
            state.set(*reducer.merge(state.values, reducer.widened(term) if widens else term))

        runs, cells = (select(is_real, k.worker.table.load(2 * number + i), 0) for i in (0, 1))
        for run in loop(0, runs):
            take(at + select(number == 0, 0, k.line) + run * reach * self.spacing)
        for cell in loop(runs * reach, runs * reach + cells):
            take(at + cell * self.spacing)
        return self.reducer.widened(state.values) if is_last else state.values

    def reduce_width(self, row: Pointer, reach: Variable) -> None:
        """All but the last pass."""
        k, first = self.k, larger(self.left, 0)
        for at, lanes in vectors(smaller(self.left + self._needed(1), self.width.size * k.inner) - first, k.line_lanes):
            self.lines.store(first - self.left + at, state := self.narrow.of(Term(row.load(first + at, lanes))))
            watch_terms(k, state[0])
        for number in loop(0, k.passes - 1):
            before = reach.value
            reach.set(before * k.worker.table.load(2 * number) + k.worker.table.load(2 * number + 1))
            for at in loop(0, self._needed(reach.value), k.line_lanes):
                self.lines.store(k.line + at, self._longer(at, number, before, False))

    def join(self, slot: Value, reach: Value, is_real: Value, following: Pointer, made: Made) -> None:
        """The last pass. A last vector moves back in the row, but has a place of its own in the ring."""
        k, merge, ring = self.k, self.reducer.merge, self.ring
        earlier = select(slot == 0, self.nothing, self.prefix)
        for at in loop(0, self.count, k.lanes):
            column = smaller(at, self.count - k.lanes)
            for array in following.arrays if isinstance(following, Beside) else [following]:
                prefetch(array.at(self.first + column), 0, k.lanes)
            across = self._longer(column, k.passes - 1, reach, True, is_real)
            prefix = merge(ring.load(earlier + at, k.lanes), across)
            ring.store(slot * k.pitch + at, across)
            ring.store(self.prefix + at, prefix)
            with when(made.is_wanted):
                for output in made.outputs:
                    prefetch(output, made.at + self.width.count * k.inner + column, k.lanes)
                self._store(made, column, merge(ring.load((slot + 1) * k.pitch + at, k.lanes), prefix))

    def _store(self, made: Made, column: Value, state: State) -> None:
        k, store = self.k, partial(self.reducer.store, made.outputs, made.at + column, state)
        if k.divisor is not None:
            return store()
        # Away from the sides a row has one divisor, whose reciprocal is then taken outside the loop.
        least = smaller(self.counts.load(column), self.counts.load(column + k.lanes - 1))
        with when(is_whole := least == splat(self.width.taps, k.working)):
            store(splat(made.rows * self.width.taps, k.working))
        with when(~is_whole):
            store(self.counts.load(column, k.lanes) * splat(made.rows, k.working))

    def turn_to_suffixes(self) -> None:
        k, ring = self.k, self.ring
        for back in loop(2, self.height.taps):
            start = (self.height.taps - back) * k.pitch
            for at in loop(start, start + self.count, k.lanes):
                ring.store(at, self.reducer.merge(ring.load(at, k.lanes), ring.load(at + k.pitch, k.lanes)))


def rolling(k: Ring, *arrays: Pointer) -> None:
    (x, outputs), roller, (height, width) = input_and_outputs(k, arrays), Roller(k), k.axes
    next_band = Variable(-1)
    for outer, number, band in k.worker.units():
        (top, bottom), (first, stop) = piece(band, k.band, height.count), piece(number, k.piece, width.count * k.inner)
        roller.move_to(smaller(first, stop - k.lanes), stop)
        # A thread that has just made the band above holds the rows that the two share.
        unit = flat(outer, (number, band), k.grid[1:])
        goes_on = (unit == next_band.value) & (band > 0)
        next_band.set(unit + 1)
        with when(~goes_on):
            roller.clear()
        for taken in loop(select(goes_on, height.taps - 1, 0), bottom - top + height.taps - 1):
            k.worker.stop_if_asked()
            row, o, slot = height.start(top) + taken, top + taken - (height.taps - 1), taken % height.taps
            is_real, reach = (row >= 0) & (row < height.size), Variable(1)
            own, following = (row_of(x, outer * height.size + row + n, width.size * k.inner, k.per_row) for n in (0, 1))
            with when(is_real):
                roller.reduce_width(own, reach)
            at = (outer * height.count + o) * width.count * k.inner + roller.first
            made = Made(o >= top, outputs, at, height.span(larger(o, top)).counted)
            roller.join(slot, reach.value, is_real, following, made)
            with when(slot == height.taps - 1):
                roller.turn_to_suffixes()
