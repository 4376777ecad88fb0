"""The sweep of a few long lines under long windows, with neighbouring positions in the lanes.

A block of targets goes chunk by chunk. The suffix at every source of a chunk is scanned into a small table, in which
each target then looks up its own, and so are the prefixes of each vector of targets. A first pass leaves a mark for
each chunk: the suffix from which its scan starts. So a window of any length stays within the first-level cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ndpool.model.dtypes import FLOATS
from ndpool.model.reductions import Extreme

from ..axes import piece
from ..reducers import State, across_lanes
from ..vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    divide_up,
    larger,
    loop,
    moved,
    section,
    transpose,
    when,
)
from .common import Room
from .neighbours import Neighbours, NeighbourWalker, lanes_of
from .sweep import each_line

Bound = Callable[[Value], Value]


class Scanner(NeighbourWalker):
    def __init__(self, k: Neighbours) -> None:
        super().__init__(k)
        self.running, self.reached = Variable(*self.empty), Variable(0)
        self.marks = Room(k, self.empty, divide_up(k.block, k.chunk) * k.lanes)
        self.suffixes, self.prefixes = (Room(k, self.empty, k.table * k.lanes) for _ in range(2))

    def make_block(self, split: Value, begin: Value, end: Value) -> None:
        k, strand, prefix = self.k, self.strand, Variable(*self.empty)
        self._leave_marks(split, begin, end)
        self.reached.set(split)
        for chunk in loop(0, divide_up(end - begin, k.chunk)):
            k.worker.stop_if_asked()
            first, stop = (begin + at for at in piece(chunk, k.chunk, end - begin))
            self.running.set(*self.marks.load(chunk * k.lanes, k.lanes))
            self._take(strand.start(first), strand.start(stop - 1), is_later=False, table=self.suffixes)
            self.running.set(*prefix.values)
            # A block's first target has no prefix, so the vectors come last.
            singles = first + ((stop - first - 1) & (k.positions - 1)) + 1
            for low, high, count in (first, singles, 1), (singles, stop, k.positions):
                for target in loop(low, high, count):
                    suffixes = self._look_up(self.suffixes, strand.start, strand.start(first), target, count)
                    self._finish(target, count, self.partials.merge(suffixes, self._prefixes(target, count)))
            prefix.set(*self.running.values)

    def _leave_marks(self, split: Value, begin: Value, end: Value) -> None:
        """The suffix of each chunk's last target."""
        k, chunks = self.k, divide_up(end - begin, self.k.chunk)
        self.running.set(*self.empty)
        self.reached.set(split)
        for back in loop(1, chunks + 1):
            start = self.strand.start(begin + piece(chunks - back, k.chunk, end - begin)[1] - 1)
            self._skim(start, self.reached.value, is_later=False)
            self.marks.store((chunks - back) * k.lanes, self.running.values)
            self.reached.set(start)

    def _skim(self, low: Value, high: Value, is_later: bool) -> None:
        """As `_take` with no table. Whole vectors go lane by lane, unless that could change a tie."""
        k, count, skimmed = self.k, self.k.positions, Variable(0)
        has_two_zeros = isinstance(k.reduction, Extreme) and k.dtype in FLOATS
        if not k.keeps_taps:
            with when((whole := (high - low) & -count) > 0):
                totals, heading = Variable(*self.partials.start(count * k.lanes)), 1 if is_later else -1
                for done in loop(0, whole, count):
                    states = self._states(low + done if is_later else high - done - count, count, heading)
                    totals.set(*self.partials.merge(totals.values, states))
                total = across_lanes(self.partials.merge, totals.values, k.lanes)
                with when(~(total[0] == 0).any() if has_two_zeros else True):
                    self.running.set(*self._merge(self.running.values, total, is_later))
                    skimmed.set(whole)
        rest = (low + skimmed.value, high) if is_later else (low, high - skimmed.value)
        if k.keeps_taps or has_two_zeros:
            self._take(*rest, is_later)
        else:  # less than a vector is left
            self._take_run(*rest, is_later, None, (0, rest[1] - rest[0], 1))

    def _merge(self, near: State, far: State, is_later: bool) -> State:
        return self.partials.merge(near, far) if is_later else self.partials.merge(far, near)

    def _take_vector(self, source: Value, count: int, is_later: bool, heading: int = 1) -> State:
        """Merges that many sources into the running state, and gives what it was after each."""
        lanes, before, merge = self.k.lanes, self.running.values, partial(self._merge, is_later=is_later)
        state = self._states(source, count, heading)
        for doubling in range(count.bit_length() - 1):
            places, empty = (-lanes if is_later else lanes) << doubling, self.partials.start(count * lanes)
            state = merge(tuple(moved(part, places, none) for part, none in zip(state, empty, strict=True)), state)
        last = (count - 1) * lanes if is_later else 0
        self.running.set(*merge(before, lanes_of(state, range(last, last + lanes))))
        return merge(self._repeated(before, count), state)

    def _take(self, low: Value, high: Value, is_later: bool, table: Room | None = None) -> None:
        """The same for any number. The table gets the running state at each bound from low to high."""
        k, whole = self.k, larger(high - low, 0) & -self.k.positions
        if table:
            table.store(0 if is_later else (high - low) * k.lanes, self.running.values)
        self._take_run(low, high, is_later, table, (0, whole, k.positions))
        self._take_run(low, high, is_later, table, (whole, high - low, 1))

    def _take_run(self, low: Value, high: Value, is_later: bool, table: Room | None, run: tuple[Any, Any, int]) -> None:
        """`run` counts from the end where the taking starts: its first source, its stop, and how many go at once."""
        first, stop, count = run
        for done in loop(first, stop, count):
            source = low + done if is_later else high - done - count
            states = self._take_vector(source, count, is_later, 1 if is_later or table else -1)
            if table:
                table.store((source - low + is_later) * self.k.lanes, states)

    def _look_up(self, table: Room, bound: Bound, low: Value, target: Value, count: int) -> State:
        """The table's first row is for the bound `low`."""
        k, row = self.k, bound(target) - low
        if count == 1:
            return table.load(row * k.lanes, k.lanes)
        state, rise = Variable(*self.partials.start(count * k.lanes)), bound(target + count - 1) - bound(target)
        with section() as found:
            with when(k.has_unit_stride and rise == count - 1, likely=True):
                state.set(*table.load(row * k.lanes, count * k.lanes))
                found()
            with when(rise == 0):
                state.set(*self._repeated(table.load(row * k.lanes, k.lanes), count))
                found()
            offsets = self._offsets(transpose([bound(target + constant(range(count))) - low]))
            state.set(*(part.gather(offsets) for part in table.parts))
        return state.values

    def _prefixes(self, target: Value, count: int) -> State:
        k, low, high = self.k, self.reached.value, self.strand.stop(target + count - 1)
        self.reached.set(high)
        if count == 1:
            self._skim(low, high, is_later=True)
            return self.running.values
        state = Variable(*self.partials.start(count * k.lanes))
        with section() as found:
            with when(k.has_unit_stride and high - low == count, likely=True):
                state.set(*self._take_vector(low, count, is_later=True))
                found()
            self._take(low, high, is_later=True, table=self.prefixes)
            state.set(*self._look_up(self.prefixes, self.strand.stop, low, target, count))
        return state.values


def scan(k: Neighbours, *arrays: Pointer) -> None:
    each_line(Scanner(k), arrays)
