"""Quantiles and modes of 8- or 16-bit cells. A unit is a tile of the output, in one channel.

A window is a histogram of its keys, under a tree of coarser ones, so a rank is found in one step for each four bits.
As it slides, it counts the cells that come and go. Or it adds and subtracts the histograms of whole columns, which
themselves slide down a second axis: the time then does not grow with the window along either.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ndpool.model.dtypes import FLOATS, ITEMSIZE

from ..beside import blanked, input_and_outputs, is_present
from ..keys import NAN, key_dtype, to_keys
from ..vectors import Number, Pointer, Value, Variable, folded, larger, loop, select, splat, when, while_
from .common import each_position
from .sliding import Sliding, Span, Tile, among_counts, chosen, each_tile, replaced

FAN_BITS = 4
FAN = 2**FAN_BITS  # bins under one of the level above
GROUP = FAN**2


@dataclass(frozen=True, kw_only=True)
class Binned(Sliding):
    counts: str  # their dtype
    down: int | None  # the axis along which columns slide, if there are any
    columns: Number  # the most under a tile


def level_starts(dtype: str) -> list[int]:
    """Of a histogram's levels, from the coarsest, and lastly its length."""
    return [(FAN**level - FAN) // (FAN - 1) for level in range(1, 8 * ITEMSIZE[dtype] // FAN_BITS + 2)]


class Histogram:
    def __init__(self, k: Binned, bins: Pointer) -> None:
        self.k, self.bins, (*self.starts, self.length) = k, bins, level_starts(k.dtype)

    def further(self, histograms: Number) -> "Histogram":
        return Histogram(self.k, self.bins.at(histograms * self.length))

    def clear(self, histograms: Number = 1) -> None:
        for at in loop(0, histograms * self.length, FAN):
            self.bins.store(at, splat(0, self.k.counts, FAN))

    def count(self, cell: Value, change: int) -> None:
        key, own = to_keys(cell).to("int64"), splat(select(is_present(self.k, cell, True), change, 0), self.k.counts)
        for finer, start in enumerate(reversed(self.starts)):
            at = start + (key >> FAN_BITS * finer)
            self.bins.store(at, self.bins.load(at) + own)

    def exchange(self, leaving: "Histogram", coming: "Histogram") -> None:
        for at in range(0, self.length, FAN):
            self.bins.store(at, self.bins.load(at, FAN) - leaving.bins.load(at, FAN) + coming.bins.load(at, FAN))

    def tally(self) -> tuple[Value, Value | bool]:
        return folded(Value.__add__, self.bins.load(0, FAN)).to("int64"), self._has_nan()

    def _has_nan(self) -> Value | bool:
        return self.k.dtype in FLOATS and self.bins.load(self.length + NAN) > 0

    def key_of(self, number: Value) -> Value:
        return number.to(key_dtype(self.k.dtype))

    def at(self, wanted: Value) -> Value:
        key, left = splat(0, "int64"), wanted.to(self.k.counts)
        for start in self.starts:
            lane, left = among_counts(self.bins.load(start + key * FAN, FAN), left)
            key = key * FAN + lane
        return key

    def most_frequent(self) -> Value:
        """The group of keys that has it is found first. Most have too few cells to be looked at."""
        keys, best = self.bins.at(self.starts[-1]), Variable(0, splat(0, self.k.counts))
        for group in loop(0, (self.length - self.starts[-1]) // GROUP):
            with when(not self.starts[2:] or self.bins.load(self.starts[-3] + group) > best.values[1]):
                most = keys.load(group * GROUP, FAN)
                for at in range(FAN, GROUP, FAN):
                    most = larger(most, keys.load(group * GROUP + at, FAN))
                (first, before), most = best.values, folded(larger, most)
                best.set(select(most > before, group * GROUP, first), larger(most, before))
        most = best.values[1]
        for _ in while_(lambda: ~(keys.load(best.value, FAN) == most).any()):
            best.set(best.value + FAN, most)
        return select(self._has_nan(), NAN, best.value + (keys.load(best.value, FAN) == most).first_true())


def _by_cells(k: Binned, x: Pointer, tile: Tile, window: Histogram) -> Iterator[Sequence[Number]]:
    """Each of the tile's windows, while it is the one counted."""
    dim, side = k.along, tile.sides[k.along]

    def count(ranges: Sequence[Span], change: int) -> None:
        k.worker.stop_if_asked()
        for cell in each_position(ranges, dim):
            window.count(tile.load(x, cell), change)

    for line, ranges in tile.each_start(dim):
        for step, leaving, coming in side.each_step():
            count(replaced(ranges, dim, leaving), -1)
            count(replaced(ranges, dim, coming), 1)
            yield replaced(line, dim, step)
        count(replaced(ranges, dim, side.cells(side.windows - 1)), -1)  # which empties it


def _by_columns(k: Binned, x: Pointer, tile: Tile, window: Histogram, down: int) -> Iterator[Sequence[Number]]:
    """The same. The columns follow the window in memory, after an empty one."""
    dim, side, columns = k.along, tile.sides[k.along], window.further(2)

    def count(ranges: Sequence[Span], change: int) -> None:
        """Neighbouring cells go to different columns, so that none waits for the one before."""
        for row in each_position(replaced(ranges, dim, (0, 1))):
            k.worker.stop_if_asked()
            for column in loop(0, side.length):
                columns.further(column).count(tile.load(x, replaced(row, dim, column)), change)

    for corner, ranges in tile.each_start(dim, down):
        columns.clear(side.length)
        for row, rows_leaving, rows_coming in tile.sides[down].each_step():
            count(replaced(ranges, down, rows_leaving), -1)
            count(replaced(ranges, down, rows_coming), 1)
            window.clear(2)
            for step, *spans in side.each_step():
                for i in loop(0, larger(*(stop - start for start, stop in spans))):
                    pair = (select(start + i < stop, start + i, -1) for start, stop in spans)
                    window.exchange(*map(columns.further, pair))
                yield replaced(replaced(corner, down, row), dim, step)


def binning(k: Binned, *arrays: Pointer) -> None:
    (x, outputs), bins = input_and_outputs(k, arrays), level_starts(k.dtype)[-1]
    window = Histogram(k, k.worker.allocate(k.counts, bins * (1 if k.down is None else 2 + k.columns)))
    window.clear()
    for tile in each_tile(k):
        for at in _by_cells(k, x, tile, window) if k.down is None else _by_columns(k, x, tile, window, k.down):
            tile.store(outputs, at, blanked(k, *chosen(k, window)[:2]))
