"""Forward, for large 2-D windows of stride 1 along the width. A unit is a tile of the output, for a slab of channels.

The tile's input is copied into padded lines, which are reduced along the width in place and then down
the height. Maxima may overlap, so each pass along the width multiplies the reach of the last, and
the height takes three merges whatever the window (van Herk, Gil and Werman). Sums only ever add.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ndpool.model.reductions import Extreme

from ..axes import piece
from ..reducers import State, Term, reducer_for
from ..vectors import Number, Pointer, Variable, constant, divide_up, larger, loop, select, smaller, splat
from .common import Boxes, Room, vectors


@dataclass(frozen=True, kw_only=True)
class Tiles(Boxes):
    wide: int  # lanes of the passes along the width
    slab: int  # channels in a tile
    whole_pixels: bool  # whether those are all
    van_herk: bool  # whether the height is reduced by prefixes and suffixes
    pitch: Number  # elements from one line of a tile to the next
    tile_elements: Number
    group: Number  # lines that are staged and reduced together
    passes: Number  # along the width
    radix: Number  # the most terms in a pass
    ahead: Number  # how many elements ahead to prefetch


class Tile:
    """A maximum's taps count from its own column, and from the tile's first row."""

    def __init__(self, k: Tiles) -> None:
        self.k, self.reducer, (self.height, self.width) = k, reducer_for(k), k.axes
        self.lines = Room(k, self.reducer.start(1), k.tile_elements * (1 + k.van_herk))  # and then the suffixes

    def stretch(self, pixels: Number) -> Iterator[tuple[Number, Number, int]]:
        """Covers pixels of a row: their offset in a line, their offset in an array, and the lanes."""
        k = self.k
        if k.whole_pixels:
            for at, lanes in vectors(pixels * k.slab, k.lanes):
                yield at, at, lanes
        else:
            for pixel in loop(0, pixels):
                yield pixel * k.slab, pixel * k.inner, k.slab

    def stage(self, x: Pointer, source: Number, line: Number, left: Number, columns: Number) -> None:
        """`source` is the offset of the row's column 0, and `left` is the column at which the line starts."""
        k, reducer, start = self.k, self.reducer, line * self.k.pitch
        first, stop = larger(left, 0), smaller(left + columns, self.width.size)
        for at in loop(0, (first - left) * k.slab, k.lanes):
            self.lines.store(start + at, reducer.start(k.lanes))
        for at, offset, lanes in self.stretch(stop - first):
            x.prefetch(source + first * k.inner + offset + k.ahead)
            values = reducer.cleaned(Term(x.load(source + first * k.inner + offset, lanes)))
            self.lines.store(start + (first - left) * k.slab + at, reducer.lift(values, line * self.width.taps))
        for at in loop((stop - left) * k.slab, columns * k.slab, k.lanes):
            self.lines.store(start + at, reducer.start(k.lanes))

    def reduce_width(self, first: Number, stop: Number) -> None:
        """One flat loop over whole lines for each pass. What it makes of their last columns is never used."""
        k, reducer, taps = self.k, self.reducer, self.width.taps
        covered = Variable(1)
        for _ in loop(0, k.passes):
            reach = covered.value
            terms = smaller(divide_up(taps, reach), k.radix)
            for at in loop(first * k.pitch, stop * k.pitch, k.wide):
                if not isinstance(k.reduction, Extreme):  # a sum takes all its terms in one pass
                    k.worker.stop_if_asked()
                state = Variable(*self.lines.load(at, k.wide))
                for term in loop(1, terms):
                    shift = smaller(term * reach, taps - reach)
                    later = self.lines.load(at + shift * k.slab, k.wide)
                    state.set(*reducer.merge(state.values, reducer.shifted(later, shift)))
                self.lines.store(at, state.values)
            covered.set(reach * terms)

    def scan_blocks(self, count: Number) -> None:
        """Within blocks as tall as a window, each line becomes its prefix, and its suffix is put behind the tile."""
        k, merge, lines, behind = self.k, self.reducer.merge, self.lines, self.k.tile_elements
        for top in loop(0, count, self.height.taps):
            start, last = top * k.pitch, (smaller(top + self.height.taps, count) - 1) * k.pitch
            for at in loop(last, last + k.pitch, k.lanes):
                lines.store(behind + at, lines.load(at, k.lanes))
            for back in loop(k.lanes, last - start + 1, k.lanes):
                at = last - back
                lines.store(behind + at, merge(lines.load(at, k.lanes), lines.load(behind + at + k.pitch, k.lanes)))
            for at in loop(start, last, k.lanes):
                lines.store(at + k.pitch, merge(lines.load(at, k.lanes), lines.load(at + k.pitch, k.lanes)))

    def reducing_height(self, first: Number, last: Number) -> Any:
        """Gives a function for the state of the window over those lines, at an offset in them."""
        k, merge = self.k, self.reducer.merge

        def by_lines(at: Number, lanes: int) -> State:
            state = Variable(*self.lines.load(first * k.pitch + at, lanes))
            for line in loop(first + 1, last + 1):
                state.set(*merge(state.values, self.lines.load(line * k.pitch + at, lanes)))
            return state.values

        if not k.van_herk:
            return by_lines
        # A window within one block starts it or ends it, and is then a prefix or a suffix alone.
        split = last // self.height.taps * self.height.taps
        prefix, suffix = last * k.pitch, first * k.pitch + k.tile_elements
        upper, lower = select(first == split, prefix, suffix), select(first > split, suffix, prefix)
        return lambda at, lanes: merge(self.lines.load(upper + at, lanes), self.lines.load(lower + at, lanes))


def separable(k: Tiles, x: Pointer, *outputs: Pointer) -> None:
    tile = Tile(k)
    reducer, (height, width) = tile.reducer, k.axes
    for outer, band, number, slab in k.worker.units():
        rows, columns = piece(band, k.band, height.count), piece(number, k.piece, width.count)
        channel, left, count = (
            smaller(slab * k.slab, k.inner - k.slab),
            width.start(columns[0]),
            columns[1] - columns[0],
        )
        top, lowest = height.span(rows[0]).cell, height.span(rows[1] - 1)
        lines = lowest.cell + lowest.length - top

        for first in loop(0, lines, k.group):  # a group of lines stays in the first-level cache
            stop = smaller(first + k.group, lines)
            for line in loop(first, stop):
                source = (outer * height.size + top + line) * width.size * k.inner + channel
                tile.stage(x, source, line, left, count + width.taps - 1)
            tile.reduce_width(first, stop)
        if k.van_herk:
            tile.scan_blocks(lines)

        for o in loop(*rows):
            if not k.van_herk:  # a row then takes a merge for each line under it
                k.worker.stop_if_asked()
            span = height.span(o)
            state_at = tile.reducing_height(span.cell - top, span.cell - top + span.length - 1)
            target = ((outer * height.count + o) * width.count + columns[0]) * k.inner + channel
            for at, offset, lanes in tile.stretch(count):
                starts = splat(left, "int32") + (splat(at, "int32") + constant(range(lanes), "int32")) // k.slab
                state = state_at(at, lanes)
                if k.keeps_taps:
                    # Padding ties with a window of the worst value, whose first real tap should win.
                    (best, taps), corner = state, splat((height.start(o) - top) * width.taps, state[1].dtype)
                    first_real = splat(span.tap * width.taps, "int32") + larger(0 - starts, 0)
                    state = best, select(best == reducer.neutral, first_real.to(taps.dtype), taps - corner)
                low, high = (splat(bound, "int32") for bound in width.counted)
                across = smaller(starts + splat(width.taps, "int32"), high) - larger(starts, low)
                reducer.store(outputs, target + offset, state, across * splat(span.counted, "int32"))
