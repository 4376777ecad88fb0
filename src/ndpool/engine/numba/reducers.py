"""What a window computes, for many windows side by side. The forward kernels are written against `Reducer`."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple, assert_never, cast

import numpy as np

from ndpool.model import reductions
from ndpool.model.dtypes import FLOATS, ITEMSIZE, LOWEST_FINITE

from .overflow import quotient, shrunk
from .powers import power
from .settings import Settings
from .vectors import Number, Pointer, Value, is_nan, larger, math, select, smaller, splat

State = tuple[Value, ...]


class Term(NamedTuple):
    values: Value
    tap: Number = 0
    inside: Value | bool = True


class Reducer:
    """A state stands for part of a window. `k` is the kernel's settings."""

    neutral: Any = 0  # a value that changes no state

    def __init__(self, k: Settings) -> None:
        self.k, self.dtype = k, k.working

    def lift(self, values: Value, tap: Number) -> State:
        return (values,)

    def merge(self, earlier: State, later: State) -> State:
        return tuple(a + b for a, b in zip(earlier, later, strict=True))

    def finish(self, state: State, counted: Number) -> State:
        """What to store, in order."""
        raise NotImplementedError

    def start(self, lanes: int, first_tap: Number = 0) -> State:
        return self.lift(splat(self.neutral, self.dtype, lanes), first_tap)

    def cleaned(self, term: Term) -> Value:
        return select(term.inside, term.values.to(self.dtype), self.neutral)

    def of(self, term: Term) -> State:
        return self.lift(self.cleaned(term), term.tap)

    def add(self, state: State, terms: Sequence[Term]) -> State:
        """The terms follow the state, and each other, in row-major order."""
        return self.merge(state, reduce(self.merge, map(self.of, terms)))

    def shifted(self, state: State, taps: Number) -> State:
        """The same, further on in the window."""
        return state

    def across_lanes(self, state: State) -> State:
        while (half := state[0].lanes // 2) > 0:
            low, high = (tuple(part.pick(range(at, at + half)) for part in state) for at in (0, half))
            state = self.merge(low, high)
        return state

    def divisor(self, counted: Number, lanes: int) -> Value:
        return splat(counted if self.k.divisor is None else self.k.divisor, self.dtype, lanes)

    def store(self, outputs: Sequence[Pointer], at: Number, state: State, counted: Number = 1) -> None:
        for output, values in zip(outputs, self.finish(state, counted), strict=True):
            output.store(at, values)


class Mean(Reducer):
    def lift(self, values: Value, tap: Number) -> State:
        return (shrunk(self.k, values),)

    def finish(self, state: State, counted: Number) -> State:
        if self.dtype == "int32":  # the result is float32, so the digits that a reciprocal loses are rounded off
            divisor = splat(counted if self.k.divisor is None else self.k.divisor, "float64")
            return (state[0].to("float64") * (1 / divisor),)
        return (quotient(self.k, state[0], self.divisor(counted, state[0].lanes)),)


class MeanWithoutNan(Reducer):
    """The sum and the number of its terms, and if padding counts, the number of NaNs."""

    def __init__(self, k: Settings) -> None:
        super().__init__(k)
        self.rule, self.count_dtype = cast(reductions.Mean, k.reduction), "int64" if k.is_vast else "int32"

    def start(self, lanes: int, first_tap: Number = 0) -> State:
        return splat(0, self.dtype, lanes), *(splat(0, self.count_dtype, lanes),) * (1 + self.rule.count_padding)

    def of(self, term: Term) -> State:
        values, one = self.cleaned(term), splat(1, self.count_dtype)
        nan, real = is_nan(values), select(term.inside, one, 0)
        state = select(nan, 0, shrunk(self.k, values)), select(nan, 0, real), select(nan, one, 0)
        return state[: 2 + self.rule.count_padding]

    def finish(self, state: State, counted: Number) -> State:
        total, terms, *nans = state
        divisor = self.divisor(counted, total.lanes) if nans or self.rule.divisor else terms.to(self.dtype)
        if nans:
            divisor -= nans[0].to(self.dtype)
        return (1 / divisor,) if self.k.summarise else (select(terms > 0, quotient(self.k, total, divisor), np.nan),)


def norm_type(k: Settings) -> Number:
    return cast(reductions.Norm, k.reduction).p


def raised(k: Settings, base: Value, exponent: Number) -> Value:
    return power(base, exponent, is_precise=not k.has_plain_powers)


def ratio_raised(k: Settings, part: Value, whole: Value, exponent: Number) -> Value:
    """(part / whole) ** exponent, which is 1 for 0 / 0 and inf / inf."""
    if not isinstance(exponent, Value) and exponent == np.inf:
        return select(part == whole, 1, select(part < whole, 0, splat(np.nan, part.dtype)))
    return raised(k, select(part == whole, 1, part / whole), exponent)


class PlainNorm(Reducer):
    """For powers that float64 holds. A cell's slope is its window's summary times |x| ** (p - 1)."""

    def start(self, lanes: int, first_tap: Number = 0) -> State:
        return (splat(0, self.dtype, lanes),)

    def lift(self, values: Value, tap: Number) -> State:
        return (raised(self.k, math("fabs", values), norm_type(self.k)),)

    def finish(self, state: State, counted: Number) -> State:
        return (raised(self.k, state[0], 1 / norm_type(self.k) - int(self.k.summarise)),)


class LargestMagnitude(Reducer):
    """The norm for an infinite p. Magnitudes are in the order of their bits, with NaN last."""

    def lift(self, values: Value, tap: Number) -> State:
        return (math("fabs", values).bits_as(f"int{8 * ITEMSIZE[self.dtype]}"),)

    def merge(self, earlier: State, later: State) -> State:
        return (larger(earlier[0], later[0]),)

    def finish(self, state: State, counted: Number) -> State:
        return (state[0].bits_as(self.dtype),)


class ScaledNorm(Reducer):
    """The largest magnitude m, and the sum of (|x| / m) ** p. Neither can overflow."""

    def lift(self, values: Value, tap: Number) -> State:
        return math("fabs", values), splat(1, self.dtype, values.lanes)

    def merge(self, earlier: State, later: State) -> State:
        (top, top_sum), (low, low_sum) = swapped_if((later[0] > earlier[0]) | is_nan(later[0]), earlier, later)
        return top, top_sum + low_sum * ratio_raised(self.k, low, top, norm_type(self.k))

    def finish(self, state: State, counted: Number) -> State:
        (largest, total), p = state, norm_type(self.k)
        if self.k.summarise:
            return raised(self.k, total, 1 / p - 1), largest
        return (select(largest == 0, 0, largest * raised(self.k, total, 1 / p)),)


def swapped_if(swap: Value, first: State, second: State) -> list[State]:
    pairs = (second, first), (first, second)
    return [tuple(select(swap, a, b) for a, b in zip(*pair, strict=True)) for pair in pairs]


class Extreme(Reducer):
    """The best value, and with `keeps_taps` its tap."""

    def __init__(self, k: Settings, rule: reductions.Extreme, keeps_taps: bool) -> None:
        super().__init__(k)
        self.rule, self.keeps_taps = rule, keeps_taps
        self.propagates = self.dtype in FLOATS and not rule.may_have_no_winner
        # As wide as the values where that is enough, so that one mask selects both.
        self.tap_dtype = f"uint{8 * max(ITEMSIZE[self.dtype], k.tap_bytes)}"
        if rule.may_have_no_winner:
            self.neutral = LOWEST_FINITE[k.dtype] if rule.floored else np.nan
        elif k.dtype == "bool":
            self.neutral = int(rule.minimum)
        elif self.dtype in FLOATS:
            self.neutral = np.inf if rule.minimum else -np.inf
        else:
            self.neutral = np.iinfo(self.dtype).max if rule.minimum else np.iinfo(self.dtype).min

    def lift(self, values: Value, tap: Number) -> State:
        return (values, splat(tap, self.tap_dtype, values.lanes)) if self.keeps_taps else (values,)

    def shifted(self, state: State, taps: Number) -> State:
        return (state[0], state[1] + splat(taps, self.tap_dtype)) if self.keeps_taps else state

    def _beats(self, later: Value, best: Value) -> Value:
        if self.rule.omit_nan:
            return ~is_nan(later) & ~(later >= best if self.rule.minimum else later <= best)
        wins = later < best if self.rule.minimum else later > best
        return wins | is_nan(later) if self.propagates else wins

    def _best_of(self, best: Value, later: Sequence[Value]) -> Value:
        """Without taps. One instruction keeps the first of a tie and an earlier NaN; a later NaN sets all bits."""
        for values in later:
            best = (smaller if self.rule.minimum else larger)(values, best)
        if not self.propagates:
            return best
        bits = f"uint{8 * ITEMSIZE[self.dtype]}"
        return (best.bits_as(bits) | reduce(or_, map(is_nan, later)).to(bits)).bits_as(self.dtype)

    def merge(self, earlier: State, later: State) -> State:
        if not (self.keeps_taps or self.rule.omit_nan):
            return (self._best_of(earlier[0], later),)
        wins = self._beats(later[0], earlier[0])
        return tuple(select(wins, theirs, ours) for ours, theirs in zip(earlier, later, strict=True))

    def cleaned(self, term: Term) -> Value:
        values = super().cleaned(term)
        return larger(values, self.neutral) if self.rule.floored else values

    def add(self, state: State, terms: Sequence[Term]) -> State:
        if self.keeps_taps or self.rule.omit_nan:
            return super().add(state, terms)
        return (self._best_of(state[0], [self.cleaned(term) for term in terms]),)

    def finish(self, state: State, counted: Number) -> State:
        if self.keeps_taps and self.rule.may_have_no_winner:
            none = is_nan(state[0]) if self.rule.omit_nan else state[0] == self.neutral
            return state[0], state[1] | none.to(self.tap_dtype)
        return state


def reducer_for(k: Settings) -> Reducer:
    match k.reduction:
        case reductions.Extreme() as rule:
            return Extreme(k, rule, k.keeps_taps)
        case reductions.Mean(omit_nan=omit_nan):
            return MeanWithoutNan(k) if omit_nan else Mean(k)
        case reductions.Norm(p):
            if not (k.summarise or isinstance(p, Value)) and p in (1, np.inf):
                return PlainNorm(k) if p == 1 else LargestMagnitude(k)
            return PlainNorm(k) if k.has_plain_powers else ScaledNorm(k)
        case unknown:
            assert_never(unknown)
