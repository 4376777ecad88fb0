"""Variances."""

from typing import cast

from ndpool.model import reductions

from ..settings import Settings
from ..vectors import Number, is_nan, larger, math, select, splat
from .base import Reducer, State, Term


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

    def finish(self, state: State, counted: Number) -> State:
        variance = state[0] / (state[-1] - self.rule.correction)
        value = math("sqrt", variance) if self.rule.root else variance
        if not self.k.summarise:
            return (value,)
        scale = 1 / (state[-1] - self.rule.correction)
        mean = state[1] + state[2] if len(state) == 4 else state[1]
        return select(value == 0, 0, scale / value) if self.rule.root else 2 * scale, select(is_nan(value), value, mean)


class IntegerVariance(Variance):
    """Of narrow integers, for which the sums of the squares and of the cells are exact, as is their difference."""

    def start(self, lanes: int, first_tap: Number = 0) -> State:
        return (splat(0, self.dtype, lanes),) * 3

    def of(self, term: Term) -> State:
        values = self.cleaned(term)
        return values * values, values, select(term.inside, splat(1, self.dtype, values.lanes), 0)

    merge = Reducer.merge

    def finish(self, state: State, counted: Number) -> State:
        squares, total, count = (part.to("int64") for part in state)
        deviations = (count * squares - total * total).to("float64") / count.to("float64")
        return super().finish((deviations, total.to("float64") / count.to("float64"), count.to("float64")), counted)
