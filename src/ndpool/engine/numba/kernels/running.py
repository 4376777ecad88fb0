"""Forward, for sums of integers under 2-D windows of stride 1. Units are as in streaming.py.

These sums are exact, so a row that leaves the windows can be subtracted. The entering row less the leaving one is added
up along the width, and a window's total then grows by the difference of two of those prefixes.
"""

from collections.abc import Callable, Sequence
from operator import add, sub

from ..reducers import State, Term
from ..vectors import Number, Pointer, Value, Variable, larger, loop, moved, select, smaller, splat, when
from .common import Room
from .streaming import Made, Stream, Streamer


def _each(operation: Callable[..., Value], *states: State) -> State:
    return tuple(map(operation, *states))


class Runner(Streamer):
    """Prefix `at` is of the cells of its channel before that element, which counts from the piece's first window."""

    def __init__(self, k: Stream, arrays: Sequence[Pointer]) -> None:
        super().__init__(k, arrays)
        self.zero = self.narrow.start(k.lanes)
        self.prefixes, self.totals = Room(k, self.zero, k.line), Room(k, self.zero, k.pitch)
        self.held = Variable(0)  # rows since the totals were cleared
        self.blank = k.worker.allocate(self.x.dtype, k.line)  # read in place of a row that does not count
        for at in loop(0, k.line, k.lanes):
            self.blank.store(at, splat(0, "uint8", k.lanes))

    def clear(self) -> None:
        self.held.set(0)
        for room, length in (self.prefixes, self.k.line), (self.totals, self.count):
            for at in loop(0, length, self.k.lanes):
                room.store(at, self.zero)

    def _scanned(self, changes: Value) -> Value:
        """Each lane plus the earlier ones of its channel."""
        reach = self.k.inner
        while reach < changes.lanes:
            changes, reach = changes + moved(changes, -reach, splat(0, changes.dtype, changes.lanes)), 2 * reach
        return changes

    def _add_up(self, first: Number, stop: Number, changes: Callable[[Value, int], State]) -> None:
        """In whole vectors."""
        inner, lanes = self.k.inner, self.k.lanes
        channels = [lane % inner for lane in range(lanes)]
        before = Variable(*(part.pick(channels) for part in self.prefixes.load(first, inner)))
        for at in loop(first, stop, lanes):
            sums = _each(add, before.values, _each(self._scanned, changes(at, lanes)))
            self.prefixes.store(at + inner, sums)
            before.set(*(part.pick([lanes - inner + channel for channel in channels]) for part in sums))

    def _fill_prefixes(self, row: Value) -> None:
        k, gone = self.k, row - self.height.taps
        counts = self.is_real(row), self.is_real(gone) & (self.held.value >= self.height.taps)
        rows = [
            Pointer(select(is_real, self.row(own).at(self.left).address, self.blank.address), self.x.dtype)
            for own, is_real in zip((row, gone), counts, strict=True)
        ]

        def changes(at: Value, lanes: int) -> State:
            return _each(sub, *(self.narrow.of(Term(own.load(at, lanes))) for own in rows))

        end = self.count + (self.width.taps - 1) * k.inner
        first = smaller(larger(0 - self.left, 0), end)
        stop = larger(smaller(self.width.size * k.inner - self.left, end), first)
        whole = first + ((stop - first) & -k.lanes)
        self._add_up(first, whole, changes)
        for at in loop(whole, stop):
            self.prefixes.store(at + k.inner, _each(add, self.prefixes.load(at, 1), changes(at, 1)))
        self._add_up(stop, end, lambda *_: self.zero)

    def take(self, row: Value, taken: Value, made: Made) -> None:
        """A last vector moves back in the row, but has a total of its own."""
        k, ahead = self.k, [self.row(row + 1), self.row(row + 1 - self.height.taps)]
        self._fill_prefixes(row)
        self.held.set(self.held.value + 1)
        for at in loop(0, self.count, k.lanes):
            column = smaller(at, self.count - k.lanes)
            for own in ahead:
                self.prefetch(own, column)
            ends = (self.prefixes.load(column + taps * k.inner, k.lanes) for taps in (self.width.taps, 0))
            self.totals.store(at, totals := _each(add, self.totals.load(at, k.lanes), _each(sub, *ends)))
            with when(made.is_wanted):
                self.store(made, column, self.reducer.widened(totals))


def running(k: Stream, *arrays: Pointer) -> None:
    Runner(k, arrays).run()
