"""Forward, for 2-D windows of stride 1 over long rows. Units are as in streaming.py, some whole windows high.

Each row is reduced along the width in the first-level cache, in a few passes of growing reach, and then joins a ring
of rows as tall as a window. Whenever the ring is full it becomes its suffixes, so a window is one of those merged with
the prefix of the rows since (van Herk, Gil and Werman). Cells are merged in order, and nothing is subtracted. One row
of a window has few cells, so its state may be narrower.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..overflow import watch_terms
from ..reducers import State, Term
from ..vectors import Number, Pointer, Value, Variable, larger, loop, select, smaller, when
from .common import Room, vectors
from .streaming import Made, Stream, Streamer


@dataclass(frozen=True, kw_only=True)
class Ring(Stream):
    """The table has two numbers for each pass: see `Roller._longer`."""

    line_lanes: int
    widens_runs: bool  # before the last pass, and not after it
    passes: Number


class Roller(Streamer):
    """Line 0 has a state for each cell, and line 1 one for each run. Two rows follow the ring: none, and the prefix."""

    k: Ring

    def __init__(self, k: Ring, arrays: Sequence[Pointer]) -> None:
        super().__init__(k, arrays)
        self.empty, self.spacing = self.reducer.start(k.lanes), self.width.dilation * k.inner
        self.lines = Room(k, self.narrow.start(1), 2 * k.line)
        self.ring = Room(k, self.empty, (self.height.taps + 2) * k.pitch)
        self.nothing, self.prefix = self.height.taps * k.pitch, (self.height.taps + 1) * k.pitch

    def clear(self) -> None:
        """What no row then overwrites in line 0 is padding."""
        k = self.k
        for at in loop(0, 2 * k.line, k.line_lanes):
            self.lines.store(at, self.narrow.start(k.line_lanes))
        for at in loop(0, self.count, k.lanes):
            self.ring.store(self.nothing + at, self.empty)

    def take(self, row: Value, taken: Value, made: Made) -> None:
        slot, is_real, reach = taken % self.height.taps, self.is_real(row), Variable(1)
        with when(is_real):
            self._reduce_width(self.row(row), reach)
        self._join(slot, reach.value, is_real, self.row(row + 1), made)
        with when(slot == self.height.taps - 1):
            self._turn_to_suffixes()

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

    def _reduce_width(self, row: Pointer, reach: Variable) -> None:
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

    def _join(self, slot: Value, reach: Value, is_real: Value, following: Pointer, made: Made) -> None:
        """The last pass. A last vector moves back in the row, but has a place of its own in the ring."""
        k, merge, ring = self.k, self.reducer.merge, self.ring
        earlier = select(slot == 0, self.nothing, self.prefix)
        for at in loop(0, self.count, k.lanes):
            column = smaller(at, self.count - k.lanes)
            self.prefetch(following, column)
            across = self._longer(column, k.passes - 1, reach, True, is_real)
            prefix = merge(ring.load(earlier + at, k.lanes), across)
            ring.store(slot * k.pitch + at, across)
            ring.store(self.prefix + at, prefix)
            with when(made.is_wanted):
                self.store(made, column, merge(ring.load((slot + 1) * k.pitch + at, k.lanes), prefix))

    def _turn_to_suffixes(self) -> None:
        k, ring = self.k, self.ring
        for back in loop(2, self.height.taps):
            start = (self.height.taps - back) * k.pitch
            for at in loop(start, start + self.count, k.lanes):
                ring.store(at, self.reducer.merge(ring.load(at, k.lanes), ring.load(at + k.pitch, k.lanes)))


def rolling(k: Ring, *arrays: Pointer) -> None:
    Roller(k, arrays).run()
