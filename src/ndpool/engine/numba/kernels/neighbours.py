"""For a few long lines, which have nothing to put side by side. Lanes hold neighbouring positions instead."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ndpool.model.dtypes import ITEMSIZE

from ..axes import piece
from ..partials import Place
from ..reducers import State
from ..vectors import (
    Number,
    Pointer,
    Value,
    Variable,
    constant,
    divide_up,
    loop,
    select,
    smaller,
    transpose,
    when,
    while_,
)
from .common import CACHE_LINE, Room, prefetch, vectors, with_channels
from .sweep import Sweep, Walker, each_line
from .unfolding import load_unfolded


@dataclass(frozen=True, kw_only=True)
class Neighbours(Sweep):
    """`lanes` are all the channels."""

    positions: int  # that are taken at once
    lead: Number  # how many of them ahead to prefetch
    chunk: Number  # targets
    table: Number  # the most rows that those need


def lanes_of(state: State, lanes: Sequence[int]) -> State:
    return tuple(part.pick(lanes) for part in state)


def lie_far_apart(step: Number, dilation: Number, dtype: str) -> Any:
    """Whether neither a source's own strand nor the next comes back to its cache line."""
    return smaller(step, dilation) * ITEMSIZE[dtype] >= CACHE_LINE


class NeighbourWalker(Walker):
    """Reads and writes `count` positions at once."""

    k: Neighbours

    def _each(self, first: Value, count: int) -> Value:
        """In each lane, the number of its position."""
        return first + constant([lane // self.k.lanes for lane in range(count * self.k.lanes)])

    def _repeated(self, state: State, count: int) -> State:
        return lanes_of(state, [*range(self.k.lanes)] * count)

    def _counted(self, window: Value, count: int) -> Value | None:
        """For a `Place`."""
        return None

    def _offsets(self, positions: Sequence[Number]) -> list[Number]:
        return with_channels(self.k.lanes, positions)

    def _load(self, array: Pointer, position: Value, spacing: Number, count: int, heading: int = 1) -> Value:
        prefetch(array, (position + heading * self.k.lead * spacing) * self.k.lanes, count * self.k.lanes)
        if isinstance(spacing, Value) and count > 1:
            with when(lie_far_apart(self.k.line.axis.step, spacing, array.dtype)):
                for n in range(count):  # for the next strand, whose cells lie a stride further on
                    array.prefetch((position + n * spacing + self.k.line.axis.step) * self.k.lanes)
            return array.at(position * self.k.lanes).gather(self._offsets([n * spacing for n in range(count)]))
        return array.load(position * self.k.lanes, count * self.k.lanes)

    def _store(self, array: Pointer, position: Value, spacing: Number, count: int, values: Value) -> None:
        prefetch(array, (position + self.k.lead * spacing) * self.k.lanes, count * self.k.lanes)
        if not isinstance(spacing, Value):
            return array.store(position * self.k.lanes, values)
        offsets = self._offsets([n * spacing for n in range(count)])
        for offset, value in zip(offsets, transpose([values.to(array.dtype)]), strict=True):
            array.at(position * self.k.lanes).store(offset, value)

    def _read(self, source: Value, count: int, heading: int = 1) -> State:
        position, spacing = self.strand.position(source), self.strand.source_step
        k, sources = self.k, self.arrays[: self.k.sources]
        if k.line.unpadded:
            ahead = heading * k.lead * spacing * k.lanes
            return tuple(load_unfolded(k.line, array, position, spacing, count, k.lanes, ahead) for array in sources)
        return tuple(self._load(array, position, spacing, count, heading) for array in sources)

    def _states(self, source: Value, count: int, heading: int) -> State:
        return self._lifted(self._read(source, count, heading), self._each(source, count), self._counted(source, count))

    def _finish(self, target: Value, count: int, state: State) -> None:
        k, targets, spacing = self.k, self._each(target, count), self.k.line.strands
        position = self.first + target * spacing
        place = Place(self.first + targets * spacing, self.strand.corner(targets), self._counted(position, count))
        cells = self._load(self.arrays[k.sources], position, spacing, count).to(k.working) if k.reads_cells else None

        def any_source() -> State:
            return self._repeated(self._read(self.strand.stop(target) - 1, 1), count)

        results = self.partials.target(state, place, any_source, cells)
        for array, values in zip(self.arrays[k.sources + k.reads_cells :], results, strict=True):
            self._store(array, position, spacing, count, values)


class Picker(NeighbourWalker):
    """For short uneven runs. A chunk's sources go into a table, from which each lane picks those of its target."""

    def __init__(self, k: Neighbours) -> None:
        super().__init__(k)
        self.table = Room(k, self.empty, (k.table + 1) * k.lanes)

    def _sweep_strand(self, count: Value) -> None:
        k, strand = self.k, self.strand
        self.table.store(k.table * k.lanes, self.empty)  # for the lanes whose runs have ended
        for chunk in loop(0, divide_up(count, k.chunk)):
            k.worker.stop_if_asked()
            first, stop = piece(chunk, k.chunk, count)
            low = strand.start(first)
            for row, positions in vectors(strand.stop(stop - 1) - low, k.positions):
                self.table.store(row * k.lanes, self._states(low + row, positions, 1))
            for at, positions in vectors(stop - first, k.positions):
                self._finish(first + at, positions, self._merged(first + at, positions, low))

    def _counted(self, window: Value, count: int) -> Value:
        """Uneven windows have no padding."""
        windows = replace(self.k.line, backward=False).strand(constant(0))
        starts, stops = windows.runs(window, count, windows.start(window))
        return (stops - starts).pick([lane // self.k.lanes for lane in range(count * self.k.lanes)])

    def _merged(self, target: Value, count: int, low: Value) -> State:
        starts, stops = self.strand.runs(target, count, low)

        def picked_at(rows: Value) -> State:
            offsets = self._offsets(transpose([select(rows < stops, rows, self.k.table.to("int32")).to("uint32")]))
            return tuple(part.gather(offsets) for part in self.table.parts)

        state, rows = Variable(*picked_at(starts)), Variable(starts + 1)
        for _ in while_(lambda: (rows.value < stops).any()):
            state.set(*self.partials.merge(state.values, picked_at(rows.value)))
            rows.set(rows.value + 1)
        return state.values


def pick(k: Neighbours, *arrays: Pointer) -> None:
    each_line(Picker(k), arrays)
