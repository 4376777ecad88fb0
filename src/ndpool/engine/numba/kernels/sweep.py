"""Reduces one axis, at a cost that does not depend on the window. A unit is a piece of some lines along that axis.

Targets are taken in blocks whose runs all reach across one split. Each target is then a suffix that ends at the
split, merged with a prefix that starts there (van Herk, Gil and Werman). So every source is merged at most twice,
in order, and nothing is subtracted.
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
    Number,
    Pointer,
    Value,
    Variable,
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


@dataclass(frozen=True)
class Strides:
    """Through an operand that broadcasts, in elements."""

    line: Number
    position: Number
    has_channels: bool


class Unspread(Pointer):
    """Such an operand, at one of its lines. It is moved `at` channels only."""

    def __init__(self, start: Pointer, strides: Strides) -> None:
        super().__init__(start.address, start.dtype)
        self.strides = strides

    def at(self, offset: Number) -> Pointer:
        return Unspread(super().at(offset), self.strides) if self.strides.has_channels else self

    def load(self, offset: Number, lanes: int = 1) -> Value:
        return super().load(offset, lanes) if self.strides.has_channels else super().load(offset).pick([0] * lanes)


@dataclass(frozen=True, kw_only=True)
class Sweep(Settings):
    """The kernel's arrays are the sources, then the kept input if the targets need it, then the targets.

    Its table is the number of the first target.
    """

    line: Line
    is_first: bool
    is_last: bool
    orders_by_tap: bool
    has_even_parts: bool
    tap_spacing: Number  # how far apart this axis's taps are numbered
    sources: int  # arrays
    reads_cells: bool
    pitches: tuple[Number, Number]  # elements from one line to the next, in the sources and in the targets
    unspread: tuple[Strides, ...]  # for each of the last sources, if those are operands that broadcast
    piece: Number  # targets
    piece_sources: Number  # the most that those read
    block: Number  # the most targets in a block
    has_unit_stride: bool  # whether to have tighter loops for targets that move by one source
    ahead: Number | None  # how many elements ahead to prefetch
    lanes: int
    width: Number  # elements that lie side by side and are swept alike
    strands: Number  # that are walked one by one
    targets: Number


class Walker:
    """Walks along one strand at a time, block by block."""

    lanes_keep_step = False  # whether they all take the same sources

    def __init__(self, k: Sweep) -> None:
        self.k, self.partials = k, partials_for(k, self.lanes_keep_step)
        self.empty = self.partials.start(k.lanes)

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
            end = strand.starting_before(split)
            if k.line.backward:  # cells under no window would each be a block
                end = select(split == strand.sources, count, larger(end, strand.stopping_by(split)))
            end = smaller(larger(end, begin + 1), smaller(begin + k.block, count))
            self.make_block(split, begin, end)
            done.set(end)

    def make_block(self, split: Value, begin: Value, end: Value) -> None:
        """Those targets of the strand."""
        raise NotImplementedError

    def _lifted(self, loaded: State, source: Value, counted: Value | None = None) -> State:
        """The state of a source, or of one in each lane."""
        line, position = self.k.line, self.strand.position(source)
        if line.backward or not line.repeats:
            return self.partials.source(loaded, Place(position, source, counted))
        state = self.partials.source(loaded, Place(position, source + line.spared_taps(position)))
        return self.partials.repeated(state, line.times(position))


class Sweeper(Walker):
    """With a vector of lines."""

    lanes_keep_step = True

    def __init__(self, k: Sweep) -> None:
        super().__init__(k)
        self.running, self.suffixes = Variable(*self.empty), Room(k, self.empty, k.block * k.lanes)

    def make_block(self, split: Value, begin: Value, end: Value) -> None:
        low, high = self._take_core(self.strand.start(end - 1), split)
        self._keep_suffixes(low, begin, end)
        self._join_prefixes(high, begin, end)

    def _take_core(self, start: Value, split: Value) -> tuple[Value, Value]:
        """Starts the running state with a run of those sources, which all of a block's targets have. Gives its ends."""
        self.running.set(*self.empty)
        return split, split

    def _steady(self, bound: Callable[[Value], Value], begin: Value, end: Value) -> Number:
        """How many of the block's targets are known to move that bound by exactly one source: all but one, or none."""
        others = end - 1 - begin
        return select(bound(end - 1) - bound(begin) == others, others, 0) if self.k.has_unit_stride else 0

    def _keep_suffixes(self, split: Value, begin: Value, end: Value) -> None:
        reached, steady = Variable(split), self._steady(self.strand.start, begin, end)
        for back in loop(1, end - begin - steady + 1):
            start, before = self.strand.start(end - back), reached.value
            for done in loop(0, before - start):
                self._take(before - done - 1, is_later=False)
            reached.set(smaller(before, start))
            self._keep(end - back - begin)
        for done in loop(0, steady) if self.k.has_unit_stride else ():
            self._take(reached.value - done - 1, is_later=False)
            self._keep(steady - done - 1)

    def _join_prefixes(self, split: Value, begin: Value, end: Value) -> None:
        self.running.set(*self.empty)
        reached, steady = Variable(split), self._steady(self.strand.stop, begin, end)
        for target in loop(begin, end - steady):
            stop, before = self.strand.stop(target), reached.value
            for done in loop(0, stop - before):
                self._take(before + done, is_later=True)
            reached.set(larger(before, stop))
            self._finish(target, target - begin, stop - 1)
        for row in loop(0, steady) if self.k.has_unit_stride else ():
            self._take(reached.value + row, is_later=True)
            self._finish(begin + row + 1, row + 1, reached.value + row)

    def _places(self, source: Value) -> list[tuple[Pointer, Value]]:
        """Of that source, in each array."""
        line, position = self.k.line, self.strand.position(source)
        cell = position if line.backward else line.cell(position)
        arrays = self.arrays[: self.k.sources]
        return [(a, cell * (a.strides.position if isinstance(a, Unspread) else self.pitch)) for a in arrays]

    def _read(self, source: Value) -> State:
        return tuple(array.load(at, self.k.lanes) for array, at in self._places(source))

    def _state_of(self, source: Value) -> State:
        k = self.k
        for array, at in self._places(source) if k.ahead is not None else ():
            if not isinstance(array, Unspread) or array.strides.has_channels:
                prefetch(array, at + k.ahead, k.lanes)
        return self._lifted(self._read(source), source)

    def _take(self, source: Value, is_later: bool) -> None:
        state, before, merge = self._state_of(source), self.running.values, self.partials.merge
        self.running.set(*(merge(before, state) if is_later else merge(state, before)))

    def _keep(self, row: Value) -> None:
        self.suffixes.store(row * self.k.lanes, self.running.values)

    def _kept(self, row: Number) -> State:
        pairs = zip(self.suffixes.parts, self.empty, strict=True)
        return tuple(part.load(row * self.k.lanes, like.lanes) for part, like in pairs)

    def _finish(self, target: Value, row: Value, last_source: Value) -> None:
        self._store(target, self.partials.merge(self._kept(row), self.running.values), last_source)

    def _store(self, target: Value, state: State, last_source: Value) -> None:
        place = Place(self.first + target * self.k.line.strands, self.strand.corner(target))
        self._store_at(place, state, lambda: self._read(last_source))

    def _store_at(self, place: Place, state: State, any_source: Any) -> None:
        k, at = self.k, place.position * self.pitch
        for array in self.arrays[k.sources :] if k.ahead is not None else ():
            prefetch(array, at + k.ahead, k.lanes)
        cells = self.arrays[k.sources].load(at, k.lanes).to(k.working) if k.reads_cells else None
        results = self.partials.target(state, place, any_source, cells)
        for array, values in zip(self.arrays[k.sources + k.reads_cells :], results, strict=True):
            array.store(at, values)


def targets_of(k: Sweep, number: Value) -> tuple[Value, Value]:
    first, stop = piece(number, k.piece, k.targets)
    return k.worker.table.load(0) + first, k.worker.table.load(0) + stop


def at_line(k: Sweep, arrays: Sequence[Pointer], line: Value) -> list[Pointer]:
    own = [array.at(line * k.pitches[i >= k.sources]) for i, array in enumerate(arrays)]
    for i, strides in enumerate(k.unspread, k.sources - len(k.unspread)):
        own[i] = Unspread(arrays[i].at(line * strides.line), strides)
    return own


def each_vector(k: Sweep, arrays: Sequence[Pointer]) -> Iterator[tuple[list[Pointer], tuple[Value, ...]]]:
    """The arrays at its first channel, and its unit."""
    for line, number, vector in k.worker.units():
        channel = smaller(vector * k.lanes, k.width - k.lanes)
        yield [array.at(channel) for array in at_line(k, arrays, line)], (line, number, vector)


def each_line(walker: Walker, arrays: Sequence[Pointer]) -> None:
    for own, (_, number, _) in each_vector(walker.k, arrays):
        walker.sweep(own, walker.k.inner, *targets_of(walker.k, number))


def sweep_channels(k: Sweep, *arrays: Pointer) -> None:
    """Lanes are neighbouring channels of one line, or neighbouring strands."""
    each_line(Sweeper(k), arrays)


def sweep_lines(k: Sweep, *arrays: Pointer) -> None:
    """For few channels. A group of lines is transposed into the cache, so that each has a lane."""
    each_group(Sweeper(k), arrays)


def each_group(sweeper: Sweeper, arrays: Sequence[Pointer]) -> None:
    k, inputs = sweeper.k, sweeper.k.sources + sweeper.k.reads_cells
    lengths = [k.piece_sources if i < k.sources else k.piece for i in range(len(arrays))]
    stages = [k.worker.allocate(a.dtype, n * k.inner * k.lanes) for a, n in zip(arrays, lengths, strict=True)]
    for group, number in k.worker.units():
        targets = targets_of(k, number)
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
