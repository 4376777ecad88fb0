"""Sorting networks, as lists of exchanges. Each exchange takes two values and gives the smaller and the larger."""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import count, zip_longest
from typing import NamedTuple, TypeVar

Exchange = tuple[int, int, int, int]  # the slots of the two that it reads, and of the smaller and the larger
Wires = list[int]
T = TypeVar("T")


class Builder:
    """A wire is a value. Exchanges make new ones, unless they are to work `in_place`."""

    def __init__(self, inputs: int, in_place: bool = False) -> None:
        self.exchanges, self.fresh, self.in_place = list[Exchange](), count(inputs), in_place

    def exchange(self, a: int, b: int) -> tuple[int, int]:
        made = (a, b) if self.in_place else (next(self.fresh), next(self.fresh))
        self.exchanges.append((a, b, *made))
        return made

    def merge(self, a: Wires, b: Wires) -> Wires:
        """Batcher's odd-even merge, for any lengths."""
        if not (a and b):
            return a or b
        if len(a) == len(b) == 1:
            return [*self.exchange(a[0], b[0])]
        (first, *evens), odds = self.merge(a[::2], b[::2]), self.merge(a[1::2], b[1::2])
        pairs = ([wire for wire in pair if wire is not None] for pair in zip_longest(odds, evens))
        return [first, *(wire for pair in pairs for wire in (self.exchange(*pair) if pair[1:] else pair))]

    def merge_all(self, runs: list[Wires]) -> Wires:
        half = len(runs) // 2
        return self.merge(self.merge_all(runs[:half]), self.merge_all(runs[half:])) if half else runs[0] if runs else []

    def sort(self, wires: Wires) -> Wires:
        return self.merge_all([[wire] for wire in wires])


@lru_cache(maxsize=64)
def sorter(size: int) -> list[Exchange]:
    """Leaves the slots in ascending order."""
    builder = Builder(size, in_place=True)
    slots = {wire: slot for slot, wire in enumerate(builder.sort(list(range(size))))}
    return [(slots[a], slots[b], slots[a], slots[b]) for a, b, _, _ in builder.exchanges]


def merged(runs: list[list[T]], in_order: Callable[[T, T], tuple[T, T]]) -> list[T]:
    """One ascending run made of several."""
    values = [value for run in runs for value in run]
    builder, wires = Builder(len(values), in_place=True), count()
    order = builder.merge_all([[next(wires) for _ in run] for run in runs])
    for a, b, _, _ in builder.exchanges:
        values[a], values[b] = in_order(values[a], values[b])
    return [values[wire] for wire in order]


class Selection(NamedTuple):
    """Its inputs are in the first slots, row by row."""

    exchanges: list[Exchange]
    results: list[tuple[int, int]]  # for each window, the slots of its two ranks
    slots: int


@lru_cache(maxsize=64)
def selection(width: int, height: int, strip: int, ranks: tuple[int, int]) -> Selection:
    """Two ranks of `strip` windows below one another, which have `height` rows of `width` values.

    Each row is sorted once. The rows that all windows have are merged once, then those that each half has, and so on.
    After each merge, the values that are too low or too high to be at those ranks are dropped.
    """
    inputs = width * (height + strip - 1)
    builder = Builder(inputs)

    @cache  # a row is sorted only when it is needed, so that few values are held at a time
    def sorted_row(row: int) -> Wires:
        return builder.sort(list(range(row * width, (row + 1) * width)))

    def select(windows: range, held: range, core: Wires, dropped: int) -> list[tuple[int, int]]:
        common = range(windows[-1], windows[0] + height)
        core = builder.merge(core, builder.merge_all([sorted_row(row) for row in common if row not in held]))
        lowest = max(ranks[0] - width * (height - len(common)), dropped)
        core, half = core[lowest - dropped : ranks[1] - dropped + 1], len(windows) // 2
        if not half:
            return [(core[0], core[-1])]
        return select(windows[:half], common, core, lowest) + select(windows[half:], common, core, lowest)

    results = select(range(strip), range(0), [], 0)
    return _in_few_slots(builder.exchanges, inputs, results)


def _in_few_slots(exchanges: list[Exchange], inputs: int, results: list[tuple[int, int]]) -> Selection:
    """Without the exchanges that lead to no result."""
    last_use, needed = {wire: -1 for pair in results for wire in pair}, list[Exchange]()
    for a, b, low, high in reversed(exchanges):
        if low in last_use or high in last_use:
            last_use |= {wire: len(needed) for wire in (a, b) if wire not in last_use}
            needed.append((a, b, low, high))
    slots, free, fresh, placed = {wire: wire for wire in range(inputs)}, list[int](), count(inputs), list[Exchange]()
    for number, (a, b, low, high) in reversed(list(enumerate(needed))):
        free += [slots[wire] for wire in (a, b) if last_use[wire] == number]
        slots |= {wire: free.pop() if free else next(fresh) for wire in (high, low)}
        placed.append((slots[a], slots[b], slots[low], slots[high]))
        free += [slots[wire] for wire in (low, high) if wire not in last_use]
    return Selection(placed, [(slots[low], slots[high]) for low, high in results], next(fresh))
