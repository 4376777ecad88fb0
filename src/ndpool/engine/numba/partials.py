"""What a sweep merges: the states of a reducer, or the shares of a gradient.

The first sweep of a problem makes them from its arrays and the last one finishes them. In between they are stored
as they are, in an array for each part.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndpool.model.reductions import Keeps, Norm, Variance

from .beside import Cells
from .overflow import shrunk
from .reducers import State, Term, multiplied, reducer_for
from .reducers.norms import norm_type, ratio_raised, swapped_if
from .shares import finished
from .vectors import Number, Value, math, select, splat


class Place(NamedTuple):
    """Of a source or a target."""

    position: Number  # on the axis
    tap: Number  # in its strand; for a target, that of its window's corner
    counted: Value | None = None  # of a window, if the kernel has a quicker way to it

    def divisor(self, k: Any, lanes: int = 1) -> Value:
        counted = k.line.axis.span(self.position).counted if self.counted is None else self.counted
        counted = sum((own.spared_taps for own in k.line.repeats if not k.line.backward), counted)
        return splat(counted, k.working, lanes)


class Pooled:
    """Where a mean's divisors differ, one more array carries the product of the counts so far."""

    def __init__(self, k: Any) -> None:
        self.k, self.reducer, self.counts = k, reducer_for(k), k.divisor is None

    def start(self, lanes: int) -> State:
        return self.reducer.start(lanes)

    def merge(self, earlier: State, later: State) -> State:
        return self.reducer.merge(earlier, later)

    def repeated(self, state: State, times: Value) -> State:
        return self.reducer.repeated(state, times)

    def source(self, loaded: Sequence[Value], place: Place) -> State:
        tap = place.tap * self.k.tap_spacing
        if self.k.is_first:
            return self.reducer.of(Term(Cells(*loaded), tap))
        return self.reducer.shifted(self.reducer.widened(tuple(loaded[: len(loaded) - self.counts])), tap)

    def target(self, state: State, place: Place, any_source: Callable[[], Sequence[Value]], cells: Any) -> State:
        k, state = self.k, self.reducer.shifted(state, 0 - place.tap * self.k.tap_spacing)
        counted: Number = self._counted(place, any_source, state[0].lanes) if self.counts else 1
        return self.reducer.finish(state, counted) if k.is_last else (*state, counted)[: len(state) + self.counts]

    def _counted(self, place: Place, any_source: Callable[[], Sequence[Value]], lanes: int) -> Number:
        own = place.divisor(self.k, lanes)
        return own if self.k.is_first else own * any_source()[-1].to(self.k.working)


class PooledEvenly(Pooled):
    """A variance with no cell missing. Each source counts as one, and brings its squared deviations for each cell.

    Lanes that keep step then have one count between them, and so one division for each merge.
    """

    def __init__(self, k: Any, lanes_keep_step: bool) -> None:
        super().__init__(k)
        self.lanes_keep_step = lanes_keep_step

    def _counting(self, count: int, *moments: Value) -> State:
        return *moments, splat(count, self.k.working, 1 if self.lanes_keep_step else moments[0].lanes)

    def start(self, lanes: int) -> State:
        return self._counting(0, *super().start(lanes)[:-1])

    def source(self, loaded: Sequence[Value], place: Place) -> State:
        moments = super().source(loaded, place)[:-1] if self.k.is_first else loaded[: len(loaded) - self.counts]
        return self._counting(1, *moments)

    def target(self, state: State, place: Place, any_source: Callable[[], Sequence[Value]], cells: Any) -> State:
        k, (squares, *means, sources) = self.k, state
        counted = self._counted(place, any_source, squares.lanes) if self.counts else splat(k.divisor, k.working)
        if k.is_last:
            whole = squares * (1 / sources) * counted, *means, splat(counted, k.working, squares.lanes)
            return self.reducer.finish(whole, counted)
        return squares * (1 / sources), *means, *[counted] * self.counts


class PooledByTap(Pooled):
    """An extreme, after an earlier axis has been swept. Only their taps then tell which of two cells comes first."""

    def start(self, lanes: int) -> State:
        return self.reducer.start(lanes, first_tap=-1)  # which is after all

    def merge(self, earlier: State, later: State) -> State:
        return self.reducer.merge(*swapped_if(later[1] < earlier[1], earlier, later))


class Spread:
    """The sum of the shares. Where a mean's divisors differ, each sweep divides by its own axis's count."""

    def __init__(self, k: Any) -> None:
        self.k = k

    def start(self, lanes: int) -> State:
        return (splat(0, self.k.working, lanes),)

    def merge(self, earlier: State, later: State) -> State:
        return (earlier[0] + later[0],)

    def repeated(self, state: State, times: Value) -> State:
        assert not isinstance(self.k.reduction, Norm)  # which has no padding modes
        return multiplied(state, times)

    def source(self, loaded: Sequence[Value], place: Place) -> State:
        k, share = self.k, loaded[0].to(self.k.working)
        if k.reduction.keeps is Keeps.INPUT:
            return (share * loaded[1].to(k.working) if k.is_first else share,)
        if k.divisor is None:
            return (share * (1 / place.divisor(k)),)
        return (shrunk(k, share) if k.is_first else share,)

    def target(self, state: State, place: Place, any_source: Callable[[], Sequence[Value]], cells: Any) -> State:
        return (finished(self.k, self.total(state, cells), cells),) if self.k.is_last else state

    def total(self, state: State, cells: Any) -> Value:
        return state[0]


class SpreadNorm(Spread):
    """The sum of share * (m / largest) ** (p - 1) over windows, and m, the least of their largest magnitudes."""

    def start(self, lanes: int) -> State:
        return splat(0, self.k.working, lanes), splat(np.inf, self.k.working, lanes)

    def _rescaled(self, state: State, least: Value) -> Value:
        return select(state[0] == 0, 0, state[0] * ratio_raised(self.k, least, state[1], norm_type(self.k) - 1))

    def merge(self, earlier: State, later: State) -> State:
        (total, least), other = swapped_if(later[1] < earlier[1], earlier, later)
        return total + self._rescaled(other, least), least

    def source(self, loaded: Sequence[Value], place: Place) -> State:
        return *super().source(loaded, place), loaded[-1].to(self.k.working)

    def total(self, state: State, cells: Any) -> Value:
        return self._rescaled(state, math("fabs", cells))


class SpreadVariance(Spread):
    """The sum of the scaled shares, and that of those times their windows' means."""

    def start(self, lanes: int) -> State:
        return super().start(lanes) * 2

    def merge(self, earlier: State, later: State) -> State:
        return earlier[0] + later[0], earlier[1] + later[1]

    def source(self, loaded: Sequence[Value], place: Place) -> State:
        if not self.k.is_first:
            return tuple(loaded)
        dy, scales, means = (part.to(self.k.working) for part in loaded)
        share = dy * scales
        return select(scales == 0, 0, share), select(scales == 0, 0, share * means)

    def total(self, state: State, cells: Any) -> Value:
        return select(cells - cells == 0, cells, 0) * state[0] - state[1]  # a cell under no window may hold anything


def partials_for(k: Any, lanes_keep_step: bool) -> Pooled | Spread:
    if k.has_even_parts:
        return PooledEvenly(k, lanes_keep_step)
    if not k.line.backward:
        return PooledByTap(k) if k.orders_by_tap else Pooled(k)
    if isinstance(k.reduction, Variance):
        return SpreadVariance(k)
    return SpreadNorm(k) if isinstance(k.reduction, Norm) and not k.has_plain_powers else Spread(k)
