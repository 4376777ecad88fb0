"""Quantiles and modes of any windows. A unit is a tile of the output, in one channel.

The cells under the tile are sorted once, and a window is then a set of ranks, held as bits. It slides along one axis,
flipping the bits of the cells that come and go, and a pointer moves on from the last result to the next.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ndpool.model.dtypes import FLOATS, ITEMSIZE
from ndpool.model.reductions import Mode, Reduction

from ..axes import flat
from ..beside import blanked, input_and_outputs, is_present
from ..keys import NAN, key_dtype, to_keys
from ..vectors import Number, Pointer, Value, Variable, larger, loop, select, splat, when, while_
from .common import each_position
from .sliding import Side, Sliding, Span, Tile, chosen, each_tile, replaced

DIGITS = 256
BLOCK_WORDS = 64


@dataclass(frozen=True, kw_only=True)
class Ranked(Sliding):
    capacity: Number  # the most cells under a tile, in whole blocks of words
    has_blocks: bool  # whether to count the bits of each block too, so that the pointer can leap


def key_bytes(reduction: Reduction, dtype: str) -> int:
    """The room for each key. A mode's must hold a rank too."""
    return max(ITEMSIZE[dtype], 4 * isinstance(reduction, Mode))


class Order:
    """The keys of a tile's cells that are present, sorted; their cells; and each cell's rank.

    The sort takes turns between two pairs of buffers. The pair that it leaves spare holds the ranks and a mode's runs.
    """

    def __init__(self, k: Ranked) -> None:
        self.k, dtypes = k, (key_dtype(k.dtype), "uint32") * 2
        room = f"uint{8 * key_bytes(k.reduction, k.dtype)}"
        starts = [k.worker.allocate(dtype, k.capacity + 1).address for dtype in (room, "uint32") * 2]
        self.buffers, self.starts = [*map(Pointer, starts, dtypes)], k.worker.allocate("uint32", 8 * DIGITS)

    def fill(self, x: Pointer, tile: Tile) -> None:
        k, (keys, cells, *_), counts = self.k, self.buffers, Variable(0, 0, 0)
        for at in loop(0, ITEMSIZE[k.dtype] * DIGITS, 16):
            self.starts.store(at, splat(0, "uint32", 16))
        for at in each_position([(0, side.length) for side in tile.sides]):
            values = tile.load(x, at)
            key, (cell, held, nans), present = to_keys(values), counts.values, select(is_present(k, values, True), 1, 0)
            keys.store(held, key)
            cells.store(held, cell)
            for digit in range(ITEMSIZE[k.dtype]):
                bucket = self._bucket(key, digit)
                self.starts.store(bucket, self.starts.load(bucket) + splat(present, "uint32"))
            counts.set(cell + 1, held + present, nans + (select(key == NAN, present, 0) if k.dtype in FLOATS else 0))
        total, self.count, nans = counts.values
        self.first_nan = self.count - nans
        self._sort()
        for cell in loop(0, select(self.count < total, total, 0)):
            self.ranks.store(cell, k.capacity)
        for rank in loop(0, self.count):
            self.ranks.store(self.cells.load(rank).to("int64"), rank)

    def _bucket(self, key: Value, digit: Number) -> Value:
        return digit * DIGITS + ((key.to("int64") >> 8 * digit) & (DIGITS - 1))

    def _sort(self) -> None:
        """By one byte after the other, which keeps equal keys in their order."""
        turn = Variable(*(buffer.address for buffer in self.buffers))

        def current() -> list[Pointer]:
            return [Pointer(address, buffer.dtype) for address, buffer in zip(turn.values, self.buffers, strict=True)]

        for digit in loop(0, ITEMSIZE[self.k.dtype]):
            self.k.worker.stop_if_asked()
            keys, cells, next_keys, next_cells = current()
            with when(self.starts.load(self._bucket(keys.load(0), digit)).to("int64") < self.count):
                total = Variable(splat(0, "uint32"))
                for bucket in loop(digit * DIGITS, (digit + 1) * DIGITS):
                    before = total.value
                    total.set(before + self.starts.load(bucket))
                    self.starts.store(bucket, before)
                for at in loop(0, self.count):
                    key = keys.load(at)
                    place = self.starts.load(self._bucket(key, digit)).to("int64")
                    self.starts.store(self._bucket(key, digit), place + 1)
                    next_keys.store(place, key)
                    next_cells.store(place, cells.load(at))
                turn.set(*turn.values[2:], *turn.values[:2])
        self.keys, self.cells, spare, self.ranks = current()
        self.ends = Pointer(spare.address, "uint32")

    def find_runs(self) -> None:
        """Leaves in `ends` where each rank's run of equal keys ends."""
        end = Variable(self.count)
        for back in loop(1, self.count + 1):
            rank = self.count - back
            self.ends.store(rank, end.value)
            end.set(select(self.keys.load(larger(rank - 1, 0)) == self.keys.load(rank), end.value, rank))


class Window:
    """The ranks of its cells. Missing ones all have the rank `capacity`, which lies beyond every count."""

    def __init__(self, k: Ranked, order: Order) -> None:
        self.k, self.order, self.words = k, order, k.capacity // 64
        self.bits = k.worker.allocate("int64", self.words + 8)
        self.blocks = k.worker.allocate("int64", self.words // BLOCK_WORDS + 8)
        self.tallies, self.word = (
            Variable(0, 0, 0),
            Variable(0),
        )  # cells, those that are not NaN, and those before the pointer's word

    def clear(self) -> None:
        for array, length in (self.bits, self.words), (self.blocks, self.words // BLOCK_WORDS):
            for at in loop(0, length + 1, 4):
                array.store(at, splat(0, "int64", 4))
        self.tallies.set(0, 0, 0)

    def flip(self, sides: Sequence[Side], ranges: Sequence[Span], change: int) -> None:
        for at in each_position(ranges, self.k.along):
            rank = self.order.ranks.load(flat(0, at, [side.length for side in sides])).to("int64")
            self.bits.store(rank >> 6, self.bits.load(rank >> 6) ^ (splat(1, "int64") << (rank & 63)))
            if self.k.has_blocks:
                self.blocks.store(rank // (64 * BLOCK_WORDS), self.blocks.load(rank // (64 * BLOCK_WORDS)) + change)
            limits = self.order.count, self.order.first_nan, self.word.value << 6
            pairs = zip(self.tallies.values, limits, strict=True)
            self.tallies.set(*(tally + select(rank < limit, splat(change, "int64"), 0) for tally, limit in pairs))

    def tally(self) -> tuple[Value, Value]:
        count, numbers, _ = self.tallies.values
        return count, numbers < count

    def key_of(self, number: Value) -> Value:
        return self.order.keys.load(number)

    def at(self, wanted: Value) -> Value:
        """The rank in the tile of the cell that has this rank in the window."""
        *others, below = self.tallies.values
        state = Variable(self.word.value, below)

        def step(direction: int) -> None:
            word, below = state.values
            words, ones = splat(1, "int64"), self.bits.load(word - (direction < 0)).ones()
            if self.k.has_blocks:
                block = self.blocks.load(larger(word // BLOCK_WORDS - (direction < 0), 0))
                leaps = (word % BLOCK_WORDS == 0) & (
                    below + block <= wanted if direction > 0 else below - block > wanted
                )
                words, ones = select(leaps, BLOCK_WORDS, words), select(leaps, block, ones)
            state.set(word + direction * words, below + direction * ones)

        for _ in while_(lambda: state.values[1] > wanted):
            step(-1)
        for _ in while_(lambda: state.values[1] + self.bits.load(state.values[0]).ones() <= wanted):
            step(1)
        word, below = state.values
        self.word.set(word)
        self.tallies.set(*others, below)
        bits, left, rank = self.bits.load(word), wanted - below, word << 6
        for half in (32, 16, 8, 4, 2, 1):
            ones = (bits & (2**half - 1)).ones()
            shift = select(ones <= left, splat(half, "int64"), 0)
            bits, left, rank = bits >> shift, left - select(ones <= left, ones, 0), rank + shift
        return rank

    def most_frequent(self) -> Value:
        order, state = self.order, Variable(0, 0, 0)  # how far it has looked, the best rank, and its run's length
        for _ in while_(lambda: state.value < order.count):
            reached, best, longest = state.values
            rest = self.bits.load(reached >> 6) >> (reached & 63)
            state.set((reached | 63) + 1, best, longest)
            with when(rest != 0):
                rank = reached + rest.trailing_zeros()
                end, total = order.ends.load(rank).to("int64"), Variable(0 - self._before(rank))
                for word in loop(rank >> 6, end >> 6):
                    total.set(total.value + self.bits.load(word).ones())
                length = total.value + self._before(end)
                wins = (length > longest) | (rank >= order.first_nan)
                state.set(end, select(wins, rank, best), select(wins, length, longest))
        return state.values[1]

    def _before(self, rank: Value) -> Value:
        """Within its word."""
        return (self.bits.load(rank >> 6) & ((splat(1, "int64") << (rank & 63)) - 1)).ones()


def _results(k: Ranked, window: Window, sides: Sequence[Side], at: Sequence[Number]) -> tuple[Value, ...]:
    is_empty, value, rank = chosen(k, window)
    rest, taps = window.order.cells.load(rank).to("int64"), list[Value]()
    for side, own in zip(sides[::-1], at[::-1], strict=True) if k.keeps_taps else ():
        rest, taps = rest // larger(side.length, 1), [rest % larger(side.length, 1) - side.corner(own), *taps]
    winners = [flat(0, taps, [axis.taps for axis in k.axes])] if taps else []
    return blanked(k, is_empty, value, *winners)


def ranking(k: Ranked, *arrays: Pointer) -> None:
    (x, outputs), order, dim = input_and_outputs(k, arrays), Order(k), k.along
    window = Window(k, order)
    for tile in each_tile(k):
        order.fill(x, tile)
        if isinstance(k.reduction, Mode):
            order.find_runs()
        window.word.set(0)
        for line, ranges in tile.each_start(dim):
            window.clear()
            for step, leaving, coming in tile.sides[dim].each_step():
                k.worker.stop_if_asked()
                window.flip(tile.sides, replaced(ranges, dim, leaving), -1)
                window.flip(tile.sides, replaced(ranges, dim, coming), 1)
                at = replaced(line, dim, step)
                tile.store(outputs, at, _results(k, window, tile.sides, at))
