"""Maxima and minima."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from ndpool.model import reductions
from ndpool.model.dtypes import FLOATS, ITEMSIZE, LOWEST_FINITE

from ..settings import Settings
from ..vectors import Number, Value, is_nan, larger, select, smaller, splat
from .base import Reducer, State, Term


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

    def beats(self, later: Value, best: Value) -> Value:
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
        wins = self.beats(later[0], earlier[0])
        return tuple(select(wins, theirs, ours) for ours, theirs in zip(earlier, later, strict=True))

    def repeated(self, state: State, times: Value) -> State:
        return state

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
