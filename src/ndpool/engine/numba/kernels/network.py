"""Quantiles and modes of small windows, by sorting networks. A lane is a window."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import or_
from typing import Any, NamedTuple

from ndpool.model.dtypes import FLOATS, ITEMSIZE
from ndpool.model.reductions import Mode

from ..axes import flat, piece
from ..beside import blanked, input_and_outputs, is_present
from ..keys import MISSING, NAN, between, from_keys, key_dtype, places, to_keys
from ..networks import merged
from ..settings import Settings
from ..vectors import (
    MASK,
    Number,
    Pointer,
    Value,
    Variable,
    constant,
    divide_up,
    joined,
    larger,
    loop,
    select,
    smaller,
    splat,
    transpose,
    when,
    while_,
)
from .common import CACHE_LINE, prefetch

EXACT_BELOW = 2**50
RUN = 8  # the side of a square that is transposed


@dataclass(frozen=True, kw_only=True)
class Networks(Settings):
    """For a box of the output. The launch's table starts with the exchanges, in a word each."""

    firsts: tuple[Number, ...]
    extents: tuple[Number, ...]
    lanes: int
    piece: Number
    exchanges: Number
    slots: Number


def each_exchange(k: Networks) -> Iterator[list[Value]]:
    table = Pointer(k.worker.table.address, "uint16")
    for number in loop(0, k.exchanges):
        yield [table.load(4 * number + i).to("int64") for i in range(4)]


def in_order(a: Value, b: Value) -> tuple[Value, Value]:
    return smaller(a, b), larger(a, b)


@dataclass(frozen=True, kw_only=True)
class Gathering(Networks):
    """After the exchanges, the table has each tap's offset. With a constant number of slots, they are compiled in.

    Otherwise they are between groups of slots. A network that sorts keys also sorts groups that are in order, if each
    exchange merges two and halves the result. That is done in registers.
    """

    ahead: Number  # how many elements ahead to prefetch
    spacing: int  # of neighbouring windows' elements, where they can be loaded as a vector
    has_runs: bool  # whether a window's rows are unbroken in memory, and long enough to be transposed
    group: int
    register: int  # the lanes that one holds


class Windows(NamedTuple):
    starts: list[Value]  # on each axis
    corners: Value  # in the input
    outputs: Value

    def each_tap(
        self, k: Gathering, dim: int = 0, tap: Number = 0, inside: Any = True, moved: Any = 0
    ) -> Iterator[Any]:
        """Also gives how many cells away the cell is that a border repeats."""
        if dim == len(k.axes):
            yield tap, inside, moved
            return
        axis = k.axes[dim]
        for own in loop(0, axis.taps):
            cells = positions = self.starts[dim] + own * axis.dilation
            if axis.mode:
                cells, within = axis.cell(positions), positions < axis.counted[1]
            else:
                within = positions.bits_as("uint64") < splat(axis.size, "uint64")
            further = tap * axis.taps + own, within & inside, moved * axis.size + (cells - positions)
            yield from self.each_tap(k, dim + 1, *further)


def _quotients(numbers: Value, divisor: Number) -> Value:
    """Vectors have no division of integers. In floats it is right below EXACT_BELOW."""
    if not isinstance(divisor, Value):
        return numbers // divisor
    return ((numbers.to("float64") + 0.5) * (1 / divisor.to("float64"))).to("int64")


def _each_vector(k: Gathering, first: Value, stop: Value) -> Iterator[Windows]:
    """Loops over those windows of the box. Lanes beyond `stop` repeat the last."""
    done, width = Variable(first), k.axes[-1]
    for _ in while_(lambda: done.value < stop):
        rest, at = smaller(done.value + constant(range(k.lanes)), stop - 1), list[Value]()
        for divisor in k.inner, *k.extents[::-1]:
            whole = _quotients(rest, divisor)
            rest, at = whole, [rest - whole * divisor, *at]
        # With one channel, the next vectors of a row lie at even distances.
        left_in_row = smaller(k.extents[-1] - at[-2].pick([0]), stop - done.value)
        vectors = larger(left_in_row // k.lanes, 1) if isinstance(k.inner, int) else 1
        *at, channel = (o + first for o, first in zip(at, (*k.firsts, 0), strict=True))
        starts = [axis.start(o) for axis, o in zip(k.axes, at, strict=True)]
        corners = flat(rest, starts, [axis.size for axis in k.axes]) * k.inner + channel
        outputs = flat(rest, at, [axis.count for axis in k.axes]) * k.inner + channel
        for vector in loop(0, vectors):
            moved = vector * k.lanes * width.step
            yield Windows([*starts[:-1], starts[-1] + moved], corners + moved, outputs + vector * k.lanes)
        done.set(done.value + vectors * k.lanes)


def _are_spaced(offsets: Value, spacing: int) -> Value:
    return ~(offsets != offsets.pick([0]) + constant(range(0, offsets.lanes * spacing, spacing))).any()


def _load_keys(k: Gathering, x: Pointer, windows: Windows, slots: Pointer, flags: Pointer) -> Value:
    """Also counts the cells that are present."""
    count, offsets = Variable(splat(0, "int32", k.lanes)), k.worker.table.at(k.exchanges)

    def keep(tap: Number, cells: Value, inside: Any) -> None:
        present = splat(is_present(k, cells, inside), MASK, k.lanes)
        slots.store(tap * k.lanes, select(present, to_keys(cells), MISSING))
        count.set(count.value - present.to("int32"))
        if k.keeps_taps:
            flags.store(tap * k.lanes, present.to("uint8"))

    def keep_runs(corners: list[Value]) -> None:
        for row in loop(0, k.slots, k.axes[-1].taps):
            for column in loop(0, k.axes[-1].taps, RUN):
                source = x.at(offsets.load(row) + column)
                for corner in corners[:: CACHE_LINE // RUN // ITEMSIZE[k.dtype]]:
                    source.prefetch(corner + k.ahead)
                runs = [source.load(corner, RUN) for corner in corners]
                squares = [transpose(runs[lane : lane + RUN]) for lane in range(0, k.lanes, RUN)]
                for tap, parts in enumerate(zip(*squares, strict=True)):
                    with when(column + tap < k.axes[-1].taps):
                        keep(row + column + tap, joined(parts), True)

    first, reach = windows.corners.pick([0]), k.lanes * k.spacing
    pairs = zip(k.axes, windows.starts, strict=True)
    are_whole = ~reduce(or_, [(start < 0) | (start + axis.extent > axis.size) for axis, start in pairs]).any()
    elements = k.outer * prod(axis.size for axis in k.axes) * k.inner
    are_spaced = _are_spaced(windows.corners, k.spacing) & (first + offsets.load(k.slots - 1) + reach <= elements)
    with when(are_whole & are_spaced):
        for tap in range(k.slots) if isinstance(k.slots, int) else loop(0, k.slots):
            prefetch(x, first + offsets.load(tap) + k.ahead, reach)
            keep(tap, x.load(first + offsets.load(tap), reach).pick(range(0, reach, k.spacing)), True)
    with when(are_whole & ~are_spaced):
        corners = [windows.corners.pick([lane]) for lane in range(k.lanes)]
        are_runs = k.has_runs and corners[-1] + offsets.load(k.slots - 1) + RUN <= elements
        if k.has_runs:
            with when(are_runs):
                keep_runs(corners)
        for tap in loop(0, select(are_runs, 0, k.slots)):
            keep(tap, x.at(offsets.load(tap)).gather(corners), True)
    with when(~are_whole):
        for tap, inside, moved in windows.each_tap(k):
            at = select(inside, windows.corners + offsets.load(tap) + moved * k.inner, 0)
            keep(tap, x.gather([at.pick([lane]) for lane in range(k.lanes)]), inside)
    return count.value


Sorted = Callable[[], Iterator[tuple[Value, Value]]]  # loops over the ranks, and gives each with its keys


def _merge(k: Gathering, slots: Pointer, groups: list[Value], run: int) -> None:
    """Sorts the keys of those groups, which lie in ascending runs of that length."""
    places = [(group * k.group + slot) * k.lanes for group in groups for slot in range(k.group)]
    keys = [slots.load(place, k.register) for place in places]
    for place, own in zip(places, merged([keys[i : i + run] for i in range(0, len(keys), run)], in_order), strict=True):
        slots.store(place, own)


def _sort(k: Gathering, slots: Pointer) -> Sorted:
    if isinstance(k.slots, int):
        keys = merged([[slots.load(slot * k.lanes, k.lanes)] for slot in range(k.slots)], in_order)
        return lambda: ((splat(rank, "int32"), keys[rank]) for rank in range(k.slots))
    for lane in loop(0, k.lanes, k.register):
        for group in loop(0, divide_up(k.slots, k.group)):
            _merge(k, slots.at(lane), [group], 1)
        for a, b, _, _ in each_exchange(k):
            _merge(k, slots.at(lane), [a, b], k.group)
    return lambda: ((splat(rank, "int32"), slots.load(rank * k.lanes, k.lanes)) for rank in loop(0, k.slots))


def _at_ranks(k: Gathering, each: Sorted, *ranks: Value) -> tuple[Value, ...]:
    found = Variable(*[splat(0, key_dtype(k.dtype), k.lanes)] * len(ranks))
    for number, keys in each():
        found.set(*(select(rank == number, keys, own) for rank, own in zip(ranks, found.values, strict=True)))
    return found.values


def _most_frequent(k: Gathering, each: Sorted, count: Value) -> Value:
    state = Variable(*[splat(0, key_dtype(k.dtype), k.lanes), splat(0, "int32", k.lanes)] * 2)
    for number, keys in each():
        previous, run, best, longest = state.values
        run = select(keys == previous, run + 1, 1)
        wins = ((run > longest) | (keys == NAN if k.dtype in FLOATS else False)) & (count > number)
        state.set(keys, run, select(wins, keys, best), select(wins, run, longest))
    return state.values[2]


def _stable_tap(k: Networks, unsorted: Pointer, flags: Pointer, key: Value, rank: Value) -> Value:
    """Of the cells with that key, the one that has that rank if they keep their order."""
    left, tap = Variable(rank), Variable(splat(0, "int32", k.lanes))
    for slot in loop(0, k.slots):
        left.set(left.value + (unsorted.load(slot * k.lanes, k.lanes) < key).to("int32"))
    for slot in loop(0, k.slots):
        is_equal = (unsorted.load(slot * k.lanes, k.lanes) == key) & (flags.load(slot * k.lanes, k.lanes) != 0)
        tap.set(select(is_equal & (left.value == 0), splat(slot, "int32"), tap.value))
        left.set(left.value + is_equal.to("int32"))
    return tap.value


def network(k: Gathering, *arrays: Pointer) -> None:
    """Any windows, with any cells missing. A unit is a piece of the box, in row-major order."""
    (x, outputs), total, size = input_and_outputs(k, arrays), k.outer * prod(k.extents) * k.inner, k.slots * k.lanes
    slots, unsorted = (k.worker.allocate(key_dtype(k.dtype), size + k.group * k.lanes) for _ in range(2))
    for slot in loop(0, k.group):  # which fill the last group
        slots.store(size + slot * k.lanes, splat(MISSING, slots.dtype, k.lanes))
    flags = k.worker.allocate("uint8", size)
    assert k.absent
    for (number,) in k.worker.units():
        for windows in _each_vector(k, *piece(number, k.piece, total)):
            count, taps = _load_keys(k, x, windows, slots, flags), []
            for at in loop(0, size, k.lanes) if k.keeps_taps else ():
                unsorted.store(at, slots.load(at, k.lanes))
            each = _sort(k, slots)
            if isinstance(k.reduction, Mode):
                values = from_keys(_most_frequent(k, each, count), k.dtype)
            else:
                may_hold_nan = k.dtype in FLOATS and not k.absent.omit_nan
                *ranks, fraction = places(k, count, may_hold_nan and _at_ranks(k, each, count - 1)[0] == NAN)
                low, high = _at_ranks(k, each, *ranks)
                values = between(k, from_keys(low, k.dtype), from_keys(high, k.dtype), fraction)
                taps = [_stable_tap(k, unsorted, flags, low, ranks[0])] if k.keeps_taps else []
            results = blanked(k, count <= splat(k.absent.too_few, "int32"), values, *taps)
            is_run = _are_spaced(windows.outputs, 1)
            for output, own in zip(outputs, results, strict=True):
                with when(is_run):
                    output.store(windows.outputs.pick([0]), own)
                with when(~is_run):
                    for lane in range(k.lanes):
                        output.store(windows.outputs.pick([lane]), own.pick([lane]))
