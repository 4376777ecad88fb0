"""Variances."""

from functools import reduce
from operator import add
from typing import cast

from ndpool.model import reductions
from ndpool.model.dtypes import DIGITS

from ..settings import Settings
from ..vectors import Number, Value, fuses, is_nan, larger, math, select, splat
from .base import Reducer, State, Term, multiplied


class Variance(Reducer):
    """The squared deviations, the mean, and last the count. Chan's merge of two parts adds only squares.

    For a float64 result the mean is kept apart from one of the cells, so that a large offset costs no digits.
    """

    def __init__(self, k: Settings) -> None:
        super().__init__(k)
        self.rule, self.has_pivot = cast(reductions.Variance, k.reduction), k.result_dtype == "float64"

    def start(self, lanes: int, first_tap: Number = 0) -> State:
        return (splat(0, self.dtype, lanes),) * (3 + self.has_pivot)

    def of(self, term: Term) -> State:
        values = self.cleaned(term)
        zero, count = splat(0, self.dtype, values.lanes), select(term.inside, splat(1, self.dtype, values.lanes), 0)
        return values - values, *((zero, values) if self.has_pivot else (values,)), count  # NaN for an infinity

    def merge(self, earlier: State, later: State) -> State:
        count, step, pivot = earlier[-1] + later[-1], later[1] - earlier[1], []
        if self.has_pivot:
            pivot.append(select(earlier[-1] > 0, earlier[2], later[2]))
            step += later[2] - pivot[0]
        moved = step * (later[-1] / larger(count, 1))
        return math("fmuladd", earlier[-1] * moved, step, earlier[0] + later[0]), earlier[1] + moved, *pivot, count

    def repeated(self, state: State, times: Value) -> State:
        squares, count = multiplied((state[0], state[-1]), times)
        return squares, *state[1:-1], count

    def finish(self, state: State, counted: Number) -> State:
        mean = state[1] + state[2] if len(state) == 4 else state[1]
        freedom, is_last_digit_seen = state[-1] - self.rule.correction, self.has_pivot and not self.k.summarise
        return self.results(state[0] / freedom if is_last_digit_seen else state[0] * (1 / freedom), mean, state[-1])

    def results(self, variance: Value, mean: Value, count: Value) -> State:
        value = math("sqrt", variance) if self.rule.root else variance
        if not self.k.summarise:
            return (value,)
        scale = 1 / (count - self.rule.correction)
        return select(value == 0, 0, scale / value) if self.rule.root else 2 * scale, select(is_nan(value), value, mean)


class SummedVariance(Variance):
    """Of narrow floats: the sums of the squares, and last that of the cells. It is told the count, as a mean is.

    Digits cancel only where the cells are close to each other. They then have one last place, and float64 holds the
    sums exactly, if need be with the upper and lower digits of the squares apart.
    """

    of, merge, repeated = Reducer.of, Reducer.merge, Reducer.repeated

    def start(self, lanes: int, first_tap: Number = 0) -> State:
        return (splat(-0.0, self.dtype, lanes),) * (1 + self.k.square_parts)  # the zero that LLVM need not add

    def _cut(self, values: Value) -> Value:
        """To the input's digits."""
        return (values.bits_as("uint64") & -(2 ** (DIGITS["float64"] - DIGITS[self.k.dtype]))).bits_as("float64")

    def _parts(self, squares: Value) -> State:
        return (squares,) if self.k.square_parts == 1 else (self._cut(squares), squares - self._cut(squares))

    def _squared(self, values: Value) -> State:
        return self._parts(values * values)

    def lift(self, values: Value, tap: Number) -> State:
        return *self._squared(values), values

    def widened(self, state: State) -> State:
        *squares, total = (part.to(self.dtype) for part in state)
        return *(squares if squares[1:] else self._parts(*squares)), total

    def finish(self, state: State, counted: Number) -> State:
        *squares, total, count = (part.to("float64") for part in (*state, self.divisor(counted, state[0].lanes)))
        scaled = (self._fused if fuses() else self._centred)(squares, total, count)
        return self.results(scaled * (1 / (count * (count - self.rule.correction))), total / count, count)

    def _fused(self, squares: list[Value], total: Value, count: Value) -> Value:
        """The count times the squared deviations. A step that cancels is exact, and the square's error is known."""
        rounded = total * total
        rest = reduce(lambda rest, part: math("fma", count, part, rest), squares, rounded * -1)
        return rest - math("fma", total, total, rounded * -1)

    def _centred(self, squares: list[Value], total: Value, count: Value) -> Value:
        """The same, with the sums moved to a centre near the mean that has so few digits that this is exact."""
        centre = self._cut(total / count)
        offsets = total - centre * count
        moved = reduce(add, [own - part * count for part, own in zip(self._squared(centre), squares, strict=True)])
        return count * (moved - 2 * centre * offsets) - offsets * offsets


class IntegerVariance(SummedVariance):
    """Of integers up to 32 bits, for which the sums are always exact."""

    def _cut(self, values: Value) -> Value:
        return math("rint", values)

    def _squared(self, values: Value) -> State:
        """The square of 32 bits is too long for float64, so its upper and lower 32 are found apart."""
        if self.k.square_parts == 1:
            return (values * values,)
        if fuses():
            upper = _floored(values * values, 2**32)
            return upper, math("fma", values, values, upper * -1)
        rough = _floored(values, 2**16)
        rest = (values - rough) * (values + rough)
        return rough * rough + _floored(rest, 2**32), rest - _floored(rest, 2**32)


def _floored(values: Value, unit: int) -> Value:
    return math("floor", values * (1 / unit)) * unit
