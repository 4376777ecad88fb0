"""Sums and means."""

from typing import cast

import numpy as np

from ndpool.model import reductions
from ndpool.model.dtypes import FLOATS, integer_range

from ..beside import weights_of
from ..overflow import quotient, shrunk
from ..settings import Settings
from ..vectors import Number, Value, is_nan, larger, math, select, splat
from .base import Reducer, State, Term


class Mean(Reducer):
    def lift(self, values: Value, tap: Number) -> State:
        return (shrunk(self.k, values),)

    def finish(self, state: State, counted: Number) -> State:
        if self.dtype == "uint16":
            wide = "float64" if self.k.result_dtype == "float64" else "float32"
            divisor = splat(counted if self.k.divisor is None else self.k.divisor, wide)
            return (state[0].to(wide) / divisor,)
        if self.dtype == "int32":  # the result is float32, so the digits that a reciprocal loses are rounded off
            divisor = splat(counted if self.k.divisor is None else self.k.divisor, "float64")
            return (state[0].to("float64") * (1 / divisor),)
        return (quotient(self.k, state[0], self.divisor(counted, state[0].lanes)),)


class MeanWithoutNan(Reducer):
    """The sum and the number of its terms, and if padding counts, the number of NaNs."""

    neutral = None

    def __init__(self, k: Settings) -> None:
        super().__init__(k)
        self.rule, self.count_dtype = cast(reductions.Mean, k.reduction), "int64" if k.is_vast else "int32"

    def start(self, lanes: int, first_tap: Number = 0) -> State:
        return splat(0, self.dtype, lanes), *(splat(0, self.count_dtype, lanes),) * (1 + self.rule.count_padding)

    def of(self, term: Term) -> State:
        values, one = select(term.inside, term.values.to(self.dtype), 0), splat(1, self.count_dtype)
        nan, real = is_nan(values), select(term.inside, one, 0)
        state = select(nan, 0, shrunk(self.k, values)), select(nan, 0, real), select(nan, one, 0)
        return state[: 2 + self.rule.count_padding]

    def finish(self, state: State, counted: Number) -> State:
        total, terms, *nans = state
        by_terms = not (nans or self.rule.divisor)
        divisor = terms.to(self.dtype) if by_terms else self.divisor(counted, total.lanes)
        if nans:
            divisor -= nans[0].to(self.dtype)
        if self.k.summarise:
            return (1 / divisor,)
        mean = quotient(self.k, total, divisor)
        is_empty = is_nan(mean) if by_terms else terms == 0  # a mask as wide as the sums is cheaper
        return (select(is_empty, np.nan, mean),)


class Sum(Reducer):
    """Of integers."""

    def finish(self, state: State, counted: Number) -> State:
        return state


def _rounded_quotient(total: Value, divisor: Number) -> Value:
    """Half to even, of a total that is not negative."""
    whole = total // divisor
    return whole + select(2 * (total - whole * divisor) + (whole & 1) > divisor, splat(1, total.dtype), 0)


class RoundedMean(Reducer):
    """Of integers whose sum has at most 51 bits."""

    def finish(self, state: State, counted: Number) -> State:
        divisor, low = counted if self.k.divisor is None else self.k.divisor, integer_range(self.k.dtype)[0]
        if isinstance(divisor, int):
            total = state[0] - low * divisor
            odd = 0 if divisor % 2 else total // divisor & 1  # which takes a half up
            return ((total + (divisor - 1) // 2 + odd) // divisor + low,)
        return (math("rint", state[0].to("float64") / larger(splat(divisor, "float64"), 1)).to(self.dtype),)


class RoundedWideMean(Reducer):
    """The upper and lower halves of the terms are added apart, and divided as by hand."""

    def __init__(self, k: Settings) -> None:
        super().__init__(k)
        self.bias = 2**31 * k.dtype.startswith("int")  # which keeps the upper halves from being negative

    def lift(self, values: Value, tap: Number) -> State:
        return ((values - (self.bias << 32)) >> 32) - self.bias, values & (2**32 - 1)

    def finish(self, state: State, counted: Number) -> State:
        divisor = larger(self.divisor(counted, state[0].lanes), 1)
        high, low = state[0] + (state[1] >> 32) + self.bias * divisor, state[1] & (2**32 - 1)
        return (((high // divisor - self.bias) << 32) + _rounded_quotient((high % divisor << 32) + low, divisor),)


class Tally(Reducer):
    """The sum of the weights, if there are any."""

    def __init__(self, k: Settings) -> None:
        super().__init__(k)
        self.rule = cast(reductions.Tally, k.reduction)

    def start(self, lanes: int, first_tap: Number = 0) -> State:
        return (splat(0, self.dtype, lanes),) * self.rule.weighted

    def of(self, term: Term) -> State:
        return (select(term.inside, weights_of(term.values), 0),) if self.rule.weighted else ()

    def finish(self, state: State, counted: Number) -> State:
        if self.rule.q is None:
            return state or (counted,)
        place = (counted.to("float64") - 1) * self.rule.q
        return (place - math("floor", place),)


class WeightedMean(Reducer):
    def start(self, lanes: int, first_tap: Number = 0) -> State:
        return (splat(0, self.dtype, lanes),) * 2

    def of(self, term: Term) -> State:
        weights = select(term.inside, weights_of(term.values), 0)
        return shrunk(self.k, self.cleaned(term)) * weights, weights

    def is_empty(self, state: State) -> Value | bool:
        return (state[1] == 0) | (False if self.k.result_dtype in FLOATS else is_nan(state[0] / state[1]))

    def finish(self, state: State, counted: Number) -> State:
        if self.k.result_dtype in FLOATS:
            return (quotient(self.k, *state),)
        (low, high), mean = integer_range(self.k.result_dtype), math("rint", state[0] / state[1])
        return (select(mean >= high, high, larger(mean, low).to("int64" if high < 2**63 else "uint64")),)
