"""Quantiles of large windows that hardly overlap, one window at a time. A unit is a piece of one row of the output.

The window's cells are copied, and then counted against a few pivots, each guessed from the counts so far.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, nan
from typing import Any, cast

from ndpool.model.dtypes import FLOATS, ITEMSIZE

from ..axes import each_tap
from ..beside import blanked, input_and_outputs, is_present
from ..keys import MISSING, NAN, between, from_keys, key_dtype, places, to_keys
from ..vectors import (
    MASK,
    Number,
    Pointer,
    Value,
    Variable,
    folded,
    is_nan,
    larger,
    loop,
    select,
    smaller,
    splat,
    when,
    while_,
)
from .channels import each_output
from .common import Pieces, new_lanes, prefetch


@dataclass(frozen=True, kw_only=True)
class Counting(Pieces):
    cells: Number  # of the largest window
    has_runs: bool  # whether a window's rows are unbroken in memory


def _total(counts: Value) -> Value:
    return folded(Value.__add__, counts).to("int64")


class Keys:
    """How the copied cells are held and compared."""

    def __init__(self, dtype: str) -> None:
        self.dtype = key_dtype(dtype)
        self.missing, self.bottom, self.top = cast(Any, (MISSING, 0, MISSING))

    def of(self, cells: Value) -> Value:
        return to_keys(cells)

    def as_key(self, held: Value) -> Value:
        return held

    def highest(self, a: Value, b: Value) -> Value:
        return larger(a, b)

    def split(self, vectors: Iterator[Value], lanes: int, pivot: Value) -> tuple[Value, Value, Value]:
        """How many are at most the pivot, and the keys of the highest of those and of the lowest of the others."""
        state = Variable(_no_counts(self.dtype, lanes), *[splat(MISSING, self.dtype, lanes)] * 2)
        for own in vectors:
            count, under, over = state.values
            # On the wrong side of the pivot, a distance wraps around to more than any on the right side.
            count -= (own <= pivot).to(count.dtype)
            state.set(count, smaller(under, pivot - own), smaller(over, own - (pivot + 1)))
        count, under, over = state.values
        return _total(count), pivot - folded(smaller, under), pivot + 1 + folded(smaller, over)


class Floats(Keys):
    """As they are, since few CPUs have a minimum of 64-bit integers."""

    def __init__(self, dtype: str) -> None:
        self.dtype, self.missing, self.bottom, self.top = dtype, nan, -inf, inf

    def of(self, cells: Value) -> Value:
        return cells

    def as_key(self, held: Value) -> Value:
        return to_keys(held)

    def highest(self, a: Value, b: Value) -> Value:
        return select(is_nan(b), b, larger(b, a))

    def split(self, vectors: Iterator[Value], lanes: int, pivot: Value) -> tuple[Value, Value, Value]:
        state = Variable(_no_counts(self.dtype, lanes), *(splat(end, self.dtype, lanes) for end in (-inf, inf)))
        for own in vectors:
            (count, under, over), is_low = state.values, own <= from_keys(pivot, self.dtype)
            lows, highs = (_nan_where(mask, own) for mask in (~is_low, is_low))
            state.set(count - is_low.to(count.dtype), larger(lows, under), smaller(highs, over))
        count, under, over = state.values
        # A CPU that is set to take tiny numbers for zero must still get nearer with each pivot.
        under, over = to_keys(folded(larger, under)), to_keys(folded(smaller, over))
        return _total(count), smaller(under, pivot), larger(over, pivot + 1)


def _no_counts(dtype: str, lanes: int) -> Value:
    return splat(0, "int64" if ITEMSIZE[dtype] == 8 else "int32", lanes)


def _nan_where(mask: Value, values: Value) -> Value:
    bits = key_dtype(values.dtype)
    return (values.bits_as(bits) | mask.to(bits)).bits_as(values.dtype)


def _held_as(k: Counting) -> Keys:
    return (Floats if k.dtype == "float64" else Keys)(k.dtype)


def _copy(k: Counting, x: Pointer, outer: Number, spans: Any, channel: Number, keys: Pointer) -> tuple[Value, ...]:
    """Gives how many were copied and how many of those are present, and the lowest and highest key of these."""
    (*leading, width), length, form, held = k.axes, spans[-1].length, _held_as(k), Variable(0)
    tallies = {
        lanes: Variable(_no_counts(k.dtype, lanes), *(splat(end, form.dtype, lanes) for end in (form.top, form.bottom)))
        for lanes in (1, k.lanes)
    }

    def copy(start: Number, at: Number, lanes: int, is_new: Any = True) -> None:
        cells, (count, low, high) = (
            x.load((start + at * width.dilation) * k.inner + channel, lanes),
            tallies[lanes].values,
        )
        present, own = splat(is_present(k, cells, True), MASK, lanes), form.of(cells)
        keys.store(held.value + at, kept := select(present, own, form.missing))
        count -= (present & is_new).to(count.dtype)
        tallies[lanes].set(count, smaller(kept, low), form.highest(high, select(present, own, form.bottom)))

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
    keys.store(held.value, splat(form.missing, form.dtype, k.lanes))
    (count, low, high), (counts, lows, highs) = tallies[1].values, tallies[k.lanes].values
    return (
        held.value,
        count.to("int64") + _total(counts),
        form.as_key(smaller(low, folded(smaller, lows))),
        form.as_key(form.highest(high, folded(form.highest, highs))),
    )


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
        pivot = select(rank == before, low, larger(smaller(pivot, high - 1), low))
        found, under, over = _held_as(k).split(
            (keys.load(at, k.lanes) for at in loop(0, held, k.lanes)), k.lanes, pivot
        )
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
    (x, (y,)), keys = input_and_outputs(k, arrays), k.worker.allocate(_held_as(k).dtype, k.cells + k.lanes)
    assert k.absent
    for outer, spans, pixel in each_output(k):
        for channel in loop(0, k.inner):
            held, count, low, high = _copy(k, x, outer, spans, channel, keys)
            has_nan, found = k.dtype in FLOATS and high == NAN, Variable(high, high)
            lower, higher, fraction = places(k, count, has_nan)
            with when(lower < count - 1):
                found.set(*_select(k, keys, held, lower, count, low, high))
            low, high = (from_keys(key, k.dtype) for key in (found.value, select(higher > lower, *found.values[::-1])))
            y.store(pixel * k.inner + channel, *blanked(k, count <= k.absent.too_few, between(k, low, high, fraction)))
