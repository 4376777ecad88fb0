"""Any reducer, among the cells that are present."""

from ..beside import blanked, is_present
from ..settings import Settings
from ..vectors import Number, Value, select, splat
from .base import Reducer, State, Term, multiplied
from .extremes import Extreme


class Present(Reducer):
    """Its state is the inner reducer's, then their number if that is needed and the inner one does not end in it."""

    neutral = None

    def __init__(self, k: Settings, inner: Reducer) -> None:
        super().__init__(k)
        assert k.absent
        self.inner, self.absent, self.lift = inner, k.absent, inner.lift  # type: ignore[method-assign]
        self.own = slice(-1 if k.absent.count_dtype else None)

    def _with_count(self, state: State, present: Value | bool, lanes: int) -> State:
        dtype = self.absent.count_dtype
        return (*state, splat(select(present, splat(1, dtype), 0), dtype, lanes)) if dtype else state

    def start(self, lanes: int, first_tap: Number = 0) -> State:
        return self._with_count(self.inner.start(lanes, first_tap), False, lanes)

    def present(self, term: Term) -> Value | bool:
        return is_present(self.k, term.values, term.inside)

    def of(self, term: Term) -> State:
        present = self.present(term)
        return self._with_count(self.inner.of(term._replace(inside=present)), present, term.values.lanes)

    def merge(self, earlier: State, later: State) -> State:
        pair, counts = (earlier[self.own], later[self.own]), (earlier[-1] + later[-1],) * bool(self.absent.count_dtype)
        if isinstance(self.inner, Extreme) and self.k.keeps_taps:
            wins = self.inner.beats(later[0], earlier[0]) | (earlier[-1] == 0)
            return *(select(wins, theirs, ours) for ours, theirs in zip(*pair, strict=True)), *counts
        return *self.inner.merge(*pair), *counts

    def repeated(self, state: State, times: Value) -> State:
        own = self.inner.repeated(state[self.own], times)
        return *own, *multiplied(state[len(own) :], times)

    def widened(self, state: State) -> State:
        return *self.inner.widened(state[self.own]), *state[len(state[self.own]) :]

    def shifted(self, state: State, taps: Number) -> State:
        own = self.inner.shifted(state[self.own], taps)
        return *own, *state[len(own) :]

    def finish(self, state: State, counted: Number) -> State:
        is_empty = self.inner.is_empty(state[self.own])
        if self.absent.too_few is not None:
            is_empty = (state[-1] <= splat(self.absent.too_few, state[-1].dtype)) | is_empty
        first, *others = self.inner.finish(state[self.own], state[-1])
        return (select(is_empty, 0, first), *others) if self.k.summarise else blanked(self.k, is_empty, first, *others)
