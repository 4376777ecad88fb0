"""The cells under a tile of sliding.py, put in order for ranking.py."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ndpool.model.dtypes import FLOATS, ITEMSIZE

from ..axes import flat
from ..beside import is_present
from ..keys import NAN, key_dtype, to_keys
from ..vectors import Number, Pointer, Value, Variable, larger, loop, select, splat, when
from .common import each_position
from .sliding import Sliding, Tile

DIGITS = 256

Pair = list[Pointer]  # keys, and their cells


@dataclass(frozen=True, kw_only=True)
class Ranked(Sliding):
    capacity: Number  # the most cells under a tile, in whole blocks of words
    has_blocks: bool  # whether to count the cells of each block too, so that the pointer can leap
    in_halves: bool  # whether to sort each half by itself and merge them, for which half as much room is spare
    whole: tuple[bool, ...]  # the axes with a mode along which a tile holds each cell once, and not each position


def _spare_bytes(dtype: str, in_halves: bool) -> int:
    return max((ITEMSIZE[dtype] + 4) // (1 + in_halves), 4)


def cell_bytes(dtype: str, in_halves: bool) -> int:
    """That `Order` takes for each."""
    return ITEMSIZE[dtype] + 4 + _spare_bytes(dtype, in_halves)


def _copy(source: Pair, target: Pair, count: Number) -> None:
    for at in loop(0, select(source[0].address == target[0].address, 0, count)):
        for old, new in zip(source, target, strict=True):
            new.store(at, old.load(at))


class Order:
    """The keys of a tile's cells that are present, sorted; their cells; and each cell's rank.

    The sort takes turns between two pairs of buffers. The room that it leaves spare holds the ranks.
    """

    def __init__(self, k: Ranked) -> None:
        self.k, self.starts = k, k.worker.allocate("uint32", 8 * DIGITS)
        self.filled = [k.worker.allocate(dtype, k.capacity + 1) for dtype in (key_dtype(k.dtype), "uint32")]
        # The spare cells come first, since the ranks start there and may reach on over the spare keys.
        room = k.worker.allocate("uint8", (k.capacity + 16) * _spare_bytes(k.dtype, k.in_halves))
        keys = room.at(4 * (k.capacity // (1 + k.in_halves) + 8))
        self.spare = [Pointer(keys.address, key_dtype(k.dtype)), Pointer(room.address, "uint32")]

    def _held(self, tile: Tile) -> list[Number]:
        return [self.k.axes[dim].size if self.k.whole[dim] else side.length for dim, side in enumerate(tile.sides)]

    def _each_held(self, x: Pointer, tile: Tile) -> Iterator[Value]:
        for at in each_position([(0, length) for length in self._held(tile)]):
            yield tile.read(x, [own if self.k.whole[dim] else tile.on_axis(dim, own) for dim, own in enumerate(at)])

    def rank_of(self, tile: Tile, cell: Sequence[Number]) -> Value:
        place = [tile.on_axis(dim, own) if self.k.whole[dim] else own for dim, own in enumerate(cell)]
        return self.ranks.load(flat(0, place, self._held(tile))).to("int64")

    def fill(self, x: Pointer, tile: Tile) -> None:
        k, (keys, cells), counts = self.k, self.filled, Variable(0, 0, 0)
        for values in self._each_held(x, tile):
            key, (cell, held, nans), present = to_keys(values), counts.values, select(is_present(k, values, True), 1, 0)
            keys.store(held, key)
            cells.store(held, cell)
            counts.set(cell + 1, held + present, nans + (select(key == NAN, present, 0) if k.dtype in FLOATS else 0))
        total, self.count, nans = counts.values
        self.first_nan = self.count - nans
        ordered, spare = self._sort_in_halves() if k.in_halves else self._sort(self.filled, self.count)
        (self.keys, self.cells), self.ranks = ordered, spare[1]
        for cell in loop(0, select(self.count < total, total, 0)):
            self.ranks.store(cell, k.capacity)

    def rank_each(self) -> None:
        for rank in loop(0, self.count):
            self.ranks.store(self.cells.load(rank).to("int64"), rank)

    def rank_distinct(self) -> None:
        """Equal keys share a rank, and only one of them is kept."""
        last = Variable(0)
        for at in loop(0, self.count):
            key = self.keys.load(at)
            last.set(last.value + select(key == self.keys.load(last.value), 0, 1))
            self.keys.store(last.value, key)
            self.ranks.store(self.cells.load(at).to("int64"), last.value)
        has_nan, self.count = self.first_nan < self.count, last.value + select(self.count > 0, 1, 0)
        self.first_nan = self.count - select(has_nan, 1, 0)

    def find_runs(self) -> None:
        """Leaves in `ends` where each rank's run of equal keys ends. They take the place of the cells."""
        end, self.ends = Variable(self.count), self.cells
        for back in loop(1, self.count + 1):
            rank = self.count - back
            self.ends.store(rank, end.value)
            end.set(select(self.keys.load(larger(rank - 1, 0)) == self.keys.load(rank), end.value, rank))

    def _bucket(self, key: Value, digit: Number) -> Value:
        return digit * DIGITS + ((key.to("int64") >> 8 * digit) & (DIGITS - 1))

    def _count_digits(self, keys: Pointer, count: Value) -> None:
        digits = ITEMSIZE[self.k.dtype]
        for at in loop(0, digits * DIGITS, 16):
            self.starts.store(at, splat(0, "uint32", 16))
        for at in loop(0, count):
            key = keys.load(at)
            for bucket in (self._bucket(key, digit) for digit in range(digits)):
                self.starts.store(bucket, self.starts.load(bucket) + 1)

    def _sort(self, given: Pair, count: Value) -> tuple[Pair, Pair]:
        """By one byte after the other, which keeps equal keys in their order. The second pair is the one left spare."""
        buffers = [*given, *self.spare]
        turn = Variable(*(buffer.address for buffer in buffers))

        def current() -> list[Pointer]:
            return [Pointer(address, buffer.dtype) for address, buffer in zip(turn.values, buffers, strict=True)]

        self._count_digits(given[0], count)
        for digit in loop(0, ITEMSIZE[self.k.dtype]):
            self.k.worker.stop_if_asked()
            keys, cells, next_keys, next_cells = current()
            with when(self.starts.load(self._bucket(keys.load(0), digit)).to("int64") < count):
                total = Variable(splat(0, "uint32"))
                for bucket in loop(digit * DIGITS, (digit + 1) * DIGITS):
                    before = total.value
                    total.set(before + self.starts.load(bucket))
                    self.starts.store(bucket, before)
                for at in loop(0, count):
                    key = keys.load(at)
                    place = self.starts.load(self._bucket(key, digit)).to("int64")
                    self.starts.store(self._bucket(key, digit), place + 1)
                    next_keys.store(place, key)
                    next_cells.store(place, cells.load(at))
                turn.set(*turn.values[2:], *turn.values[:2])
        return current()[:2], current()[2:]

    def _sort_in_halves(self) -> tuple[Pair, Pair]:
        """The first half ends in the spare room, from which it is merged back with the second."""
        half, filled, spare = self.count >> 1, self.filled, self.spare
        second = [buffer.at(half) for buffer in filled]
        _copy(self._sort(second, self.count - half)[0], second, self.count - half)
        _copy(self._sort(filled, half)[0], spare, half)
        taken = Variable(0)  # of the first half
        for at in loop(0, self.count):
            early, late = taken.value, half + at - taken.value
            is_early = (early < half) & ((late == self.count) | (spare[0].load(early) <= filled[0].load(late)))
            for first, own in zip(spare, filled, strict=True):
                own.store(at, select(is_early, first.load(early), own.load(late)))
            taken.set(early + select(is_early, 1, 0))
        return filled, spare
