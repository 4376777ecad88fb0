"""Reduces one axis, at a cost that does not depend on the window. A unit is a piece of some lines along that axis.

Targets are taken in blocks whose runs all reach across one split. Each target is then a suffix that ends at the
split, merged with a prefix that starts there (van Herk, Gil and Werman). So every source is merged at most twice,
in order, and nothing is subtracted. A few long lines have nothing to put side by side, and are scanned instead: the
lanes then hold neighbouring positions.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ndpool.model.dtypes import ITEMSIZE

from ..axes import piece
from ..lines import Line
from ..partials import Place, partials_for
from ..reducers import State
from ..settings import Settings
from ..vectors import (
    MASK,
    Number,
    Pointer,
    Value,
    Variable,
    constant,
    divide_up,
    larger,
    loop,
    select,
    smaller,
    transpose,
    while_,
)
from .common import Room, prefetch, vectors

BLOCK = 8  # lines and elements that are transposed at once


@dataclass(frozen=True, kw_only=True)
class Sweep(Settings):
    """The kernel's arrays are the sources, then the kept input if the targets need it, then the targets."""

    line: Line
    is_first: bool
    is_last: bool
    tap_spacing: Number  # how far apart this axis's taps are numbered
    sources: int  # arrays
    reads_cells: bool
    pitches: tuple[Number, Number]  # elements from one line to the next, in the sources and in the targets
    piece: Number  # targets
    piece_sources: Number  # the most that those read
    block: Number  # the most targets in a block
    has_unit_stride: bool  # whether to have tighter loops for targets that move by one source
    ahead: Number | None  # how many elements ahead to prefetch
    lanes: int
    scanned: int  # neighbouring positions that are taken at once where possible, if the lanes are all the channels
    width: Number  # elements that lie side by side and are swept alike
    strands: Number  # that are walked one by one
    targets: Number
    first_target: Number


class Sweeper:
    """Walks along one strand at a time, with a vector of lines."""

    def __init__(self, k: Sweep) -> None:
        self.k, self.partials = k, partials_for(k)
        self.empty = self.partials.start(k.lanes)
        self.running, self.scans_ends = Variable(*self.empty), k.has_unit_stride and k.scanned > 1
        self.suffixes = Room(k, self.empty, k.block * k.lanes)

    def sweep(self, arrays: Sequence[Pointer], pitch: Number, first: Value, stop: Value) -> None:
        """Makes those targets. Each array starts at position 0 of the axis, and has `pitch` elements to a position."""
        k, strands, self.arrays, self.pitch = self.k, self.k.line.strands, arrays, pitch
        for own in loop(0, smaller(k.strands, stop - first) if isinstance(k.strands, Value) else 1):
            self.first, self.strand = first + own, k.line.strand(first + own)
            self._sweep_strand(divide_up(stop - self.first, strands))

    def _sweep_strand(self, count: Value) -> None:
        k, strand, done = self.k, self.strand, Variable(0)
        for _ in while_(lambda: done.value < count):
            k.worker.stop_if_asked()
            begin = done.value
            split = strand.stop(begin)
            end = smaller(larger(strand.starting_before(split), begin + 1), smaller(begin + k.block, count))
            if self.scans_ends:  # within a block, each bound then moves with every target or with none
                for turn in (0 - strand.low, strand.sources - strand.high):
                    end = select((turn > begin) & (turn < end), turn, end)
            self._keep_suffixes(split, begin, end)
            self._join_prefixes(split, begin, end)
            done.set(end)

    def _steady(self, bound: Callable[[Value], Value], begin: Value, end: Value) -> Number:
        """How many of the block's targets are known to move that bound by exactly one source: all but one, or none."""
        others = end - 1 - begin
        return select(bound(end - 1) - bound(begin) == others, others, 0) if self.k.has_unit_stride else 0

    def _still(self, bound: Callable[[Value], Value], begin: Value, end: Value) -> Number:
        """The same for targets that do not move it, as it has met an end of the axis."""
        return select(bound(end - 1) == bound(begin), end - 1 - begin, 0) if self.scans_ends else 0

    def _repeated(self, state: State, count: int) -> State:
        return _picked(state, [*range(self.k.lanes)] * count)

    def _batches(self, count: Number) -> Iterator[tuple[Number, int]]:
        """Covers so many positions: how many are done, and how many to take."""
        most = self.k.scanned
        whole = larger(count, 0) // most * most if most > 1 else 0
        for done in loop(0, whole, most) if most > 1 else ():
            yield done, most
        for done in loop(whole, count):
            yield done, 1

    def _keep_suffixes(self, split: Value, begin: Value, end: Value) -> None:
        self.running.set(*self.empty)
        reached, steady = Variable(split), self._steady(self.strand.start, begin, end)
        still = self._still(self.strand.start, begin, end)
        for back in loop(1, end - begin - steady - still + 1):
            start, before = self.strand.start(end - back), reached.value
            for done, count in self._batches(before - start):
                self._take(before - done - count, count, is_later=False)
            reached.set(smaller(before, start))
            self._keep(end - back - begin, self.running.values)
        for done, count in self._batches(steady) if self.k.has_unit_stride else ():
            self._keep(steady - done - count, self._take(reached.value - done - count, count, is_later=False))
        for row, count in self._batches(still) if self.scans_ends else ():
            self._keep(row, self._repeated(self.running.values, count))

    def _join_prefixes(self, split: Value, begin: Value, end: Value) -> None:
        self.running.set(*self.empty)
        reached, steady = Variable(split), self._steady(self.strand.stop, begin, end)
        still = self._still(self.strand.stop, begin, end)
        for target in loop(begin, end - steady - still):
            stop, before = self.strand.stop(target), reached.value
            for done, count in self._batches(stop - before):
                self._take(before + done, count, is_later=True)
            reached.set(larger(before, stop))
            self._finish(target, 1, target - begin, stop - 1, self.running.values)
        for row, count in self._batches(steady) if self.k.has_unit_stride else ():
            self._finish(begin + row + 1, count, row + 1, split + row, self._take(split + row, count, is_later=True))
        for row, count in self._batches(still) if self.scans_ends else ():
            self._finish(begin + row + 1, count, row + 1, split - 1, self._repeated(self.running.values, count))

    def _each(self, first: Value, count: int) -> Value:
        """In each lane, the number of its position."""
        return first + constant([lane // self.k.lanes for lane in range(count * self.k.lanes)]) if count > 1 else first

    def _read(self, source: Value, count: int) -> State:
        at = self.strand.position(source) * self.pitch
        return tuple(array.load(at, count * self.k.lanes) for array in self.arrays[: self.k.sources])

    def _take(self, source: Value, count: int, is_later: bool) -> State:
        """Merges that many sources into the running state, and gives what it was after each."""
        k, sources = self.k, self._each(source, count)
        for array in self.arrays[: k.sources] if k.ahead is not None else ():
            prefetch(array, self.strand.position(source) * self.pitch + k.ahead, count * k.lanes)

        def merge(near: State, far: State) -> State:
            return self.partials.merge(near, far) if is_later else self.partials.merge(far, near)

        states = self.partials.source(self._read(source, count), Place(self.strand.position(sources), sources))
        states, before = _scan(states, merge, count, k.lanes, is_later), self.running.values
        last = (count - 1) * k.lanes if is_later else 0
        self.running.set(*merge(before, _picked(states, range(last, last + k.lanes))))
        return merge(self._repeated(before, count), states)

    def _keep(self, row: Value, state: State) -> None:
        self.suffixes.store(row * self.k.lanes, state)

    def _finish(self, target: Value, count: int, row: Value, last_source: Value, prefix: State) -> None:
        k, targets, lanes = self.k, self._each(target, count), count * self.k.lanes
        place = Place(self.first + targets * k.line.strands, self.strand.corner(targets))
        at = (self.first + target * k.line.strands) * self.pitch
        for array in self.arrays[k.sources :] if k.ahead is not None else ():
            prefetch(array, at + k.ahead, lanes)
        cells = self.arrays[k.sources].load(at, lanes).to(k.working) if k.reads_cells else None
        state = self.partials.merge(self.suffixes.load(row * k.lanes, lanes), prefix)
        results = self.partials.target(state, place, lambda: self._repeated(self._read(last_source, 1), count), cells)
        for array, values in zip(self.arrays[k.sources + k.reads_cells :], results, strict=True):
            array.store(at, values)


def _picked(state: State, lanes: Sequence[int]) -> State:
    return tuple(part.pick(lanes) for part in state)


def _scan(state: State, merge: Callable[[State, State], State], count: int, channels: int, forwards: bool) -> State:
    """Each position takes in all before it, or after it, with a reach that doubles."""
    lanes = range(count * channels)
    for doubling in range(count.bit_length() - 1):
        shift = (-channels if forwards else channels) << doubling
        has_neighbour = [lane + shift in lanes for lane in lanes]
        merged = merge(_picked(state, [(lane + shift) % len(lanes) for lane in lanes]), state)
        state = tuple(select(constant(has_neighbour, MASK), *pair) for pair in zip(merged, state, strict=True))
    return state


def _targets(k: Sweep, number: Value) -> tuple[Value, Value]:
    first, stop = piece(number, k.piece, k.targets)
    return k.first_target + first, k.first_target + stop


def sweep_channels(k: Sweep, *arrays: Pointer) -> None:
    """Lanes are neighbouring channels of one line, or neighbouring strands."""
    sweeper = Sweeper(k)
    for line, number, vector in k.worker.units():
        channel = smaller(vector * k.lanes, k.width - k.lanes)
        own = [array.at(line * k.pitches[i >= k.sources] + channel) for i, array in enumerate(arrays)]
        sweeper.sweep(own, k.inner, *_targets(k, number))


def sweep_lines(k: Sweep, *arrays: Pointer) -> None:
    """For few channels. A group of lines is transposed into the cache, so that each has a lane."""
    sweeper, inputs = Sweeper(k), k.sources + k.reads_cells
    lengths = [k.piece_sources if i < k.sources else k.piece for i in range(len(arrays))]
    stages = [k.worker.allocate(a.dtype, n * k.inner * k.lanes) for a, n in zip(arrays, lengths, strict=True)]
    for group, number in k.worker.units():
        targets = _targets(k, number)
        ranges = [k.line.sources_of(*targets)] * k.sources + [targets] * (len(arrays) - k.sources)
        for i in range(inputs):
            _transpose(k, arrays[i], k.pitches[i >= k.sources], group, ranges[i], stages[i], inwards=True)
        for channel in loop(0, k.inner):
            own = [s.at((channel - first * k.inner) * k.lanes) for s, (first, _) in zip(stages, ranges, strict=True)]
            sweeper.sweep(own, k.inner * k.lanes, *targets)
        for i in range(inputs, len(arrays)):
            _transpose(k, arrays[i], k.pitches[1], group, targets, stages[i], inwards=False)


def _transpose(
    k: Sweep, array: Pointer, pitch: Number, group: Value, positions: Any, stage: Pointer, inwards: bool
) -> None:
    """Lanes beyond the last line repeat it."""
    array, stage = (Pointer(memory.address, f"uint{8 * ITEMSIZE[memory.dtype]}") for memory in (array, stage))
    length = (positions[1] - positions[0]) * k.inner
    for lane in loop(0, k.lanes, BLOCK):
        lines = [smaller(group * k.lanes + lane + p, k.outer - 1) for p in range(BLOCK)]
        rows = [array.at(line * pitch + positions[0] * k.inner) for line in lines]
        for at, count in vectors(length, BLOCK):
            if inwards:
                for element, lanes in enumerate(transpose([row.load(at, count) for row in rows])):
                    stage.store((at + element) * k.lanes + lane, lanes)
            else:
                staged = [stage.load((at + element) * k.lanes + lane, BLOCK) for element in range(count)]
                for row, elements in zip(rows, transpose(staged), strict=True):
                    row.store(at, elements)
