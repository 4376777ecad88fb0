"""Lp norms."""

from typing import cast

import numpy as np

from ndpool.model import reductions
from ndpool.model.dtypes import ITEMSIZE

from ..power_tables import tabled_power
from ..powers import power, root
from ..settings import Settings
from ..vectors import Number, Value, is_nan, larger, math, select, splat, when
from .base import Reducer, State

MODERATE = 2.0**-149, 2.0**128  # the range of float32
LEAST_POWER = 2.0**-1000  # a smaller one counts as this, so that its sum is told from one of zeros
TRUSTED_SUMS = 2.0**-880, 2.0**1000  # in which any number of those is lost


def _are_outside(sizes: Value, bounds: tuple[float, float]) -> Value:
    return (sizes > bounds[1]) | ((sizes < bounds[0]) & (sizes != 0))


def are_extreme(sizes: Value) -> Value:
    return _are_outside(sizes, MODERATE)


def norm_type(k: Settings) -> Number:
    return cast(reductions.Norm, k.reduction).p


def _is_precise(k: Settings) -> bool:
    return k.result_dtype == "float64"


def raised(k: Settings, sizes: Value, backward: bool = False) -> Value:
    """The plain powers of cells: by p, or for their slopes by p - 1."""
    if k.power_tables:
        return tabled_power(sizes, k.power_tables[0], _is_precise(k))
    return power(sizes, norm_type(k) - backward)


def ratio_raised(k: Settings, part: Value, whole: Value, exponent: Number) -> Value:
    """(part / whole) ** exponent, which is 1 for 0 / 0 and inf / inf."""
    if not isinstance(exponent, Value) and exponent == np.inf:
        return select(part == whole, 1, select(part < whole, 0, splat(np.nan, part.dtype)))
    return power(select(part == whole, 1, part / whole), exponent)


class PlainNorm(Reducer):
    """For powers that float64 holds. A cell's slope is its window's summary times |x| ** (p - 1).

    A float64 window is made infinite, and so is made again by `ScaledNorm`, if its sum is not trusted, or for a
    gradient if one of its cells is not MODERATE.
    """

    def __init__(self, k: Settings) -> None:
        super().__init__(k)
        self.p = norm_type(k)
        self.checks_range = k.dtype == "float64" and (isinstance(self.p, Value) or self.p != 1)

    def start(self, lanes: int, first_tap: Number = 0) -> State:
        return (splat(0, self.dtype, lanes),)

    def lift(self, values: Value, tap: Number) -> State:
        sizes = math("fabs", values)
        if not self.checks_range or self.k.summarise:
            return (raised(self.k, select(self.checks_range and are_extreme(sizes), np.inf, sizes)),)
        if self.k.power_tables:  # which take a subnormal for zero, though its root is not small
            sizes = select((sizes < LEAST_POWER) & (sizes != 0), np.inf, sizes)
        powers = raised(self.k, sizes)
        return (select((powers < LEAST_POWER) & (sizes != 0), LEAST_POWER, powers),)

    def finish(self, state: State, counted: Number) -> State:
        if self.checks_range and not self.k.summarise:
            state = (select(is_doubtful := _are_outside(state[0], TRUSTED_SUMS), np.inf, state[0]),)
            with when(is_doubtful.any(), likely=False):
                self.k.worker.report_overflow()
        if self.k.power_tables:
            return (tabled_power(state[0], self.k.power_tables[1], _is_precise(self.k)),)
        return (root(state[0], self.p, int(self.k.summarise), _is_precise(self.k)),)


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
            return power(total, 1 / p - 1), largest
        return (select(largest == 0, 0, largest * power(total, 1 / p)),)


def swapped_if(swap: Value, first: State, second: State) -> list[State]:
    pairs = (second, first), (first, second)
    return [tuple(select(swap, a, b) for a, b in zip(*pair, strict=True)) for pair in pairs]
