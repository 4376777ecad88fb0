"""Quantiles of large windows that hardly overlap, one window at a time. A unit is a piece of one row of the output.

The window's keys are copied, and then counted against a few pivots, each guessed from the counts so far.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ndpool.model.dtypes import FLOATS

from ..axes import each_tap
from ..beside import blanked, input_and_outputs, is_present
from ..keys import MISSING, NAN, between, from_keys, key_dtype, places, to_keys
from ..vectors import MASK, Number, Pointer, Value, Variable, larger, loop, select, smaller, splat, when, while_
from .channels import each_output
from .common import Pieces, new_lanes, prefetch


@dataclass(frozen=True, kw_only=True)
class Counting(Pieces):
    cells: Number  # of the largest window
    has_runs: bool  # whether a window's rows are unbroken in memory


def _across(merge: Callable[[Value, Value], Value], values: Value) -> Value:
    while half := values.lanes // 2:
        values = merge(values.pick(range(half)), values.pick(range(half, 2 * half)))
    return values


def _total(counts: Value) -> Value:
    return _across(Value.__add__, counts).to("int64")


def _copy_keys(k: Counting, x: Pointer, outer: Number, spans: Any, channel: Number, keys: Pointer) -> tuple[Value, ...]:
    """Gives how many were copied and how many of those are present, and the lowest and highest of these."""
    (*leading, width), length, dtype, held = k.axes, spans[-1].length, key_dtype(k.dtype), Variable(0)
    tallies = {
        lanes: Variable(splat(0, "int32", lanes), splat(MISSING, dtype, lanes), splat(0, dtype, lanes))
        for lanes in (1, k.lanes)
    }

    def copy(start: Number, at: Number, lanes: int, is_new: Any = True) -> None:
        cells = x.load((start + at * width.dilation) * k.inner + channel, lanes)
        present, own, (count, low, high) = (
            splat(is_present(k, cells, True), MASK, lanes),
            to_keys(cells),
            tallies[lanes].values,
        )
        keys.store(held.value + at, kept := select(present, own, MISSING))
        count -= (present & is_new).to("int32")
        tallies[lanes].set(count, smaller(low, kept), larger(high, select(present, own, 0)))

    for row, _ in each_tap(leading, spans[:-1], outer):
        start, whole = row * width.size + spans[-1].cell, length // k.lanes * k.lanes if k.has_runs else 0
        if k.has_runs:
            for at in loop(0, whole, k.lanes):
                prefetch(x, start + at + k.ahead, k.lanes)
                copy(start, at, k.lanes)
            with when((whole > 0) & (whole < length)):  # the last vector moves back
                copy(start, length - k.lanes, k.lanes, new_lanes(whole, length, k.lanes))
        for at in loop(0, select(whole > 0, 0, length) if k.has_runs else length):
            copy(start, at, 1)
        held.set(held.value + length)
    keys.store(held.value, splat(MISSING, dtype, k.lanes))
    (count, low, high), (counts, lows, highs) = tallies[1].values, tallies[k.lanes].values
    return (
        held.value,
        count.to("int64") + _total(counts),
        smaller(low, _across(smaller, lows)),
        larger(high, _across(larger, highs)),
    )


def _split(k: Counting, keys: Pointer, held: Value, pivot: Value) -> tuple[Value, Value, Value]:
    """How many keys are at most the pivot, the highest of those, and the lowest of the others."""
    counts = "int64" if pivot.dtype == "uint64" else "int32"
    state = Variable(splat(0, counts, k.lanes), *[splat(MISSING, pivot.dtype, k.lanes)] * 2)
    for at in loop(0, held, k.lanes):
        own, (count, under, over) = keys.load(at, k.lanes), state.values
        # On the wrong side of the pivot, a distance wraps around to more than any on the right side.
        state.set(count - (own <= pivot).to(counts), smaller(under, pivot - own), smaller(over, own - (pivot + 1)))
    count, under, over = state.values
    return _total(count), pivot - _across(smaller, under), pivot + 1 + _across(smaller, over)


def _guess(k: Counting, low: Value, high: Value, share: Value) -> Value:
    """As if the values between them were evenly spread."""
    if k.dtype not in FLOATS:
        return low + ((high - low).to("float64") * smaller(share, 1 - 2.0**-40)).to("uint64").to(low.dtype)
    first, last = (from_keys(key, k.dtype).to("float64") for key in (low, high))
    return to_keys((first + (last - first) * share).to(k.dtype))


def _select(k: Counting, keys: Pointer, held: Value, rank: Value, count: Value, low: Value, high: Value) -> list[Value]:
    """The keys at that rank and at the next. `before` keys are below `low`, and `through` are at most `high`."""
    state = Variable(low, high, high, 0, count, 2 * count)
    for _ in while_(lambda: state.values[0] < state.values[1]):
        k.worker.stop_if_asked()
        low, high, following, before, through, last_miss = state.values
        miss, share = (
            smaller(rank + 1 - before, through - rank),
            (rank + 1 - before).to("float64") / (through - before).to("float64"),
        )
        # Halving the keys' range bounds the number of turns, where guesses get no nearer.
        pivot = select(2 * miss > last_miss, low + ((high - low) >> 1), _guess(k, low, high, share))
        found, under, over = _split(k, keys, held, select(rank == before, low, larger(smaller(pivot, high - 1), low)))
        is_low, is_exact = found <= rank, found == rank + 1
        pairs = (
            (over, select(is_exact, under, low)),
            (high, under),
            (following, over),
            (found, before),
            (through, found),
        )
        state.set(*(select(is_low, *pair) for pair in pairs), select(2 * miss > last_miss, 2 * count, miss))
    low, _, following, _, through, _ = state.values
    return [low, select(through > rank + 1, low, following)]


def counting(k: Counting, *arrays: Pointer) -> None:
    (x, (y,)), keys = input_and_outputs(k, arrays), k.worker.allocate(key_dtype(k.dtype), k.cells + k.lanes)
    assert k.absent
    for outer, spans, pixel in each_output(k):
        for channel in loop(0, k.inner):
            held, count, low, high = _copy_keys(k, x, outer, spans, channel, keys)
            has_nan, found = k.dtype in FLOATS and high == NAN, Variable(high, high)
            lower, higher, fraction = places(k, count, has_nan)
            with when(lower < count - 1):
                found.set(*_select(k, keys, held, lower, count, low, high))
            low, high = (from_keys(key, k.dtype) for key in (found.value, select(higher > lower, *found.values[::-1])))
            y.store(pixel * k.inner + channel, *blanked(k, count <= k.absent.too_few, between(k, low, high, fraction)))
