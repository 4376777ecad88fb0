"""Quantiles and modes of any windows. A unit is a tile of the output, in one channel.

The cells under the tile are sorted once, and a window is then a set of ranks, held as bits. It slides along one axis,
flipping the bits of the cells that come and go, and a pointer moves on from the last result to the next. Where a
padding mode can put one of the tile's cells in a window several times, each rank has a count in place of its bit.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ndpool.model.reductions import Mode

from ..axes import flat
from ..beside import blanked, input_and_outputs
from ..vectors import Number, Pointer, Value, Variable, divide_up, larger, loop, select, splat, when, while_
from .common import each_position
from .ordering import Order, Ranked
from .sliding import Side, Span, Tile, among_counts, chosen, each_tile, replaced

BLOCK_WORDS = 64


class Window(ABC):
    """The ranks of its cells, in words of 64. Missing ones all have the rank `capacity`, beyond every count."""

    def __init__(self, k: Ranked, order: Order) -> None:
        self.k, self.order, self.length = k, order, k.capacity // 64
        self.words = k.worker.allocate("int64", self.length + 8)
        self.blocks = k.worker.allocate("int64", self.length // BLOCK_WORDS + 8)
        self.tallies = Variable(0, 0, 0)  # cells, those that are not NaN, and those before the pointer's word
        self.word = Variable(0)

    @abstractmethod
    def take_ranks(self) -> None:
        """Of a tile that has just been sorted."""

    @abstractmethod
    def _change(self, rank: Value, change: int) -> None: ...

    @abstractmethod
    def _ones(self, word: Value) -> Value:
        """The cells in it."""

    @abstractmethod
    def _within(self, word: Value, left: Value) -> Value:
        """The rank of the one that has so many before it there."""

    @abstractmethod
    def most_frequent(self) -> Value: ...

    def clear(self) -> None:
        for array, length in (self.words, self.length), (self.blocks, self.length // BLOCK_WORDS):
            for at in loop(0, length + 1, 4):
                array.store(at, splat(0, "int64", 4))
        self.tallies.set(0, 0, 0)

    def flip(self, tile: Tile, ranges: Sequence[Span], change: int) -> None:
        for at in each_position(ranges, self.k.along):
            rank = self.order.rank_of(tile, at)
            self._change(rank, change)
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
            words, ones = splat(1, "int64"), self._ones(word - (direction < 0))
            if self.k.has_blocks:
                block = self.blocks.load(larger(word // BLOCK_WORDS - (direction < 0), 0))
                leaps = (word % BLOCK_WORDS == 0) & (
                    below + block <= wanted if direction > 0 else below - block > wanted
                )
                words, ones = select(leaps, BLOCK_WORDS, words), select(leaps, block, ones)
            state.set(word + direction * words, below + direction * ones)

        for _ in while_(lambda: state.values[1] > wanted):
            step(-1)
        for _ in while_(lambda: state.values[1] + self._ones(state.values[0]) <= wanted):
            step(1)
        word, below = state.values
        self.word.set(word)
        self.tallies.set(*others, below)
        return self._within(word, wanted - below)


class Bits(Window):
    def take_ranks(self) -> None:
        self.order.rank_each()
        if isinstance(self.k.reduction, Mode):
            self.order.find_runs()

    def _change(self, rank: Value, change: int) -> None:
        self.words.store(rank >> 6, self.words.load(rank >> 6) ^ (splat(1, "int64") << (rank & 63)))

    def _ones(self, word: Value) -> Value:
        return self.words.load(word).ones()

    def _within(self, word: Value, left: Value) -> Value:
        bits, rank = self.words.load(word), word << 6
        for half in (32, 16, 8, 4, 2, 1):
            ones = (bits & (2**half - 1)).ones()
            shift = select(ones <= left, splat(half, "int64"), 0)
            bits, left, rank = bits >> shift, left - select(ones <= left, ones, 0), rank + shift
        return rank

    def most_frequent(self) -> Value:
        order, state = self.order, Variable(0, 0, 0)  # how far it has looked, the best rank, and its run's length
        for _ in while_(lambda: state.value < order.count):
            reached, best, longest = state.values
            rest = self.words.load(reached >> 6) >> (reached & 63)
            state.set((reached | 63) + 1, best, longest)
            with when(rest != 0):
                rank = reached + rest.trailing_zeros()
                end, total = order.ends.load(rank).to("int64"), Variable(0 - self._before(rank))
                for word in loop(rank >> 6, end >> 6):
                    total.set(total.value + self._ones(word))
                length = total.value + self._before(end)
                wins = (length > longest) | (rank >= order.first_nan)
                state.set(end, select(wins, rank, best), select(wins, length, longest))
        return state.values[1]

    def _before(self, rank: Value) -> Value:
        """Within its word."""
        return (self.words.load(rank >> 6) & ((splat(1, "int64") << (rank & 63)) - 1)).ones()


class Counts(Window):
    """Equal keys have one rank, and a word holds the total of its 64 counts."""

    def take_ranks(self) -> None:
        self.order.rank_distinct()
        self.counts = self.order.cells  # which only taps would need

    def clear(self) -> None:
        super().clear()
        for at in loop(0, divide_up(self.order.count, 64) * 64, 16):
            self.counts.store(at, splat(0, "uint32", 16))

    def _change(self, rank: Value, change: int) -> None:
        self.counts.store(rank, self.counts.load(rank) + change)
        self.words.store(rank >> 6, self.words.load(rank >> 6) + change)

    def _ones(self, word: Value) -> Value:
        return self.words.load(word)

    def _within(self, word: Value, left: Value) -> Value:
        return (word << 6) + among_counts(self.counts.load(word << 6, 64), left.to("uint32"))[0]

    def most_frequent(self) -> Value:
        best = Variable(0, 0)  # its rank and its count
        for word in loop(0, divide_up(self.order.count, 64)):
            with when(self._ones(word) > best.values[1]):
                for rank in loop(word << 6, (word + 1) << 6):
                    count, (first, most) = self.counts.load(rank).to("int64"), best.values
                    best.set(select(count > most, rank, first), larger(count, most))
        return select(self.tally()[1], self.order.first_nan, best.value)


def _results(k: Ranked, window: Window, sides: Sequence[Side], at: Sequence[Number]) -> tuple[Value, ...]:
    is_empty, value, rank = chosen(k, window)
    rest, taps = window.order.cells.load(rank).to("int64"), list[Value]()
    for side, own in zip(sides[::-1], at[::-1], strict=True) if k.keeps_taps else ():
        rest, taps = rest // larger(side.length, 1), [rest % larger(side.length, 1) - side.corner(own), *taps]
    winners = [flat(0, taps, [axis.taps for axis in k.axes])] if taps else []
    return blanked(k, is_empty, value, *winners)


def ranking(k: Ranked, *arrays: Pointer) -> None:
    (x, outputs), order, dim = input_and_outputs(k, arrays), Order(k), k.along
    window = Counts(k, order) if any(k.whole) else Bits(k, order)
    for tile in each_tile(k):
        order.fill(x, tile)
        window.take_ranks()
        window.word.set(0)
        for line, ranges in tile.each_start(dim):
            window.clear()
            for step, leaving, coming in tile.sides[dim].each_step():
                k.worker.stop_if_asked()
                window.flip(tile, replaced(ranges, dim, leaving), -1)
                window.flip(tile, replaced(ranges, dim, coming), 1)
                at = replaced(line, dim, step)
                tile.store(outputs, at, _results(k, window, tile.sides, at))
