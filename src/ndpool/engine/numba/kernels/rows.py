"""Forward, for narrow windows and few channels, with a vector along the row. A unit is a box of the output.

The width's taps and stride are constants, so each tap is a load and a fixed shuffle. At the edges
the loads reach into neighbouring rows, and masks blank those lanes. Where the height's are constants
too, a strip of output rows is made at once, and each input row is reduced once for all of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import Any, NamedTuple

from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.reductions import Extreme

from ..axes import Span, each_row, each_tap, first_tap, flat, piece
from ..beside import input_and_outputs, row_of
from ..overflow import watched_together
from ..reducers import State, Term, reducer_for
from ..vectors import (
    Number,
    Pointer,
    Value,
    Variable,
    constant,
    divide_up,
    larger,
    loop,
    select,
    smaller,
    splat,
    when,
)
from .common import Ahead, Boxes, blocks, counted, prefetch, sweep


@dataclass(frozen=True, kw_only=True)
class Strips(Boxes):
    strip: int  # output rows that are made at once
    down_first: bool  # whether to reduce down the height before across the width
    column_square_parts: int  # going down first
    per_row: tuple[bool, ...]  # which operands have one element for each row
    ahead: Ahead
    blank: Number  # the elements of a row that a box may read, or 0 if no row lies in the padding


class Columns:
    """A vector of windows along the width, from window `o`."""

    def __init__(self, k: Strips, o: Number, lanes: int, leftmost: Number | None = None) -> None:
        """In the interior, `leftmost` is a window at or before all the vectors of the box."""
        self.k, self.o, self.lanes, self.is_interior, self.width = k, o, lanes, leftmost is not None, k.axes[-1]
        self.start, step, half = self.width.start(o), self.width.step, 16 // ITEMSIZE[k.dtype]
        self.first_blank = self.start if leftmost is None else self.width.start(leftmost)
        # Where a stride is as wide as a sum, shifts take its cells apart with no shuffle at all.
        is_plain = k.inner == 1 and k.dtype.startswith("uint") and not k.absent
        self.are_words = is_plain and step > 1 and step * ITEMSIZE[k.dtype] == ITEMSIZE[k.working] <= 4
        # Shuffles within 16-byte halves are cheap, so lanes take their windows in the order that those give.
        self.order = list(range(lanes))
        if k.inner == 1 and lanes == 2 * half and not self.are_words:
            self.order.sort(key=lambda window: window * step // half % 2)
        self.corners = splat(self.start, "int32") + constant(
            [w * step for w in self.order for _ in range(k.inner)], "int32"
        )

    def within(self, tap: int, low: Number, high: Number) -> Any:
        cells = self.corners + tap * self.width.dilation
        return self.is_interior or (cells >= splat(low, "int32")) & (cells < splat(high, "int32"))

    def first_tap(self) -> Number:
        return 0 if self.is_interior else divide_up(larger(0 - self.corners, 0), self.width.dilation)

    def load(self, row: Pointer) -> list[Value]:
        """What each tap needs of a row that starts at the first window's first tap."""
        width, inner = self.width, self.k.inner
        if self.lanes == 1:  # only near the ends of the array, which must not be passed
            cells = [smaller(larger(self.start + tap * width.dilation, 0), width.size - 1) for tap in range(width.taps)]
            return [row.load((cell - self.start) * inner, inner) for cell in cells]
        return [row.load(shift * inner, self.lanes * width.step * inner) for shift in sorted(set(_shifts(width)))]

    def terms(self, loaded: Sequence[Value], is_real: Value | bool = True) -> list[Term]:
        width, inner, shifts = self.width, self.k.inner, _shifts(self.width)

        def values(tap: int) -> Value:
            if self.lanes == 1:
                return loaded[tap]
            cells = [window * width.step + tap * width.dilation - shifts[tap] for window in self.order]
            source = loaded[sorted(set(shifts)).index(shifts[tap])]
            if self.are_words and source.dtype == self.k.dtype:
                bits = 8 * ITEMSIZE[source.dtype]
                return (source.in_words(f"uint{bits * width.step}") >> bits * cells[0]) & (2**bits - 1)
            return source.pick([cell * inner + c for cell in cells for c in range(inner)])

        return [Term(values(tap), tap, self.within(tap, 0, width.size) & is_real) for tap in range(width.taps)]

    def counted(self, dtype: str) -> Number:
        return sum(select(self.within(tap, *self.width.counted), splat(1, dtype), 0) for tap in range(self.width.taps))

    def in_order(self, state: State) -> State:
        lanes = [self.order.index(w) * self.k.inner + c for w in range(self.lanes) for c in range(self.k.inner)]
        return tuple(values.pick(lanes) for values in state)


def _shifts(width: Any) -> list[int]:
    """Where each tap's load starts. A load covers a stride for each window, and serves every tap that falls in it."""
    last = (width.taps - 1) * width.dilation + 1 - width.step
    return [max(min(tap * width.dilation // width.step * width.step, last), 0) for tap in range(width.taps)]


class Strip(NamedTuple):
    """Neighbouring rows of the output."""

    outer: Number
    at: Sequence[Number]  # the first row's coordinates
    spans: Sequence[Sequence[Span]]  # for each row


class Rows:
    def __init__(self, k: Strips, x: Pointer, outputs: Sequence[Pointer]) -> None:
        self.k, self.x, self.outputs, self.reducer = k, x, outputs, reducer_for(k)
        *self.leading, self.width = k.axes
        self.reach = max(_shifts(self.width)) + k.lanes * self.width.step
        # What rows in the padding are read from. It is as long as a box, so that a row is chosen once for all vectors.
        self.blank = k.worker.allocate(x.dtype, k.blank)
        for at in () if self.reducer.neutral is None else blocks(k.blank, k.lanes):
            dtype = self.reducer.dtype if isinstance(k.reduction, Extreme) else "uint8"
            self.blank.store(at, splat(self.reducer.neutral, dtype, k.lanes))

    def strip(self, outer: Number, at: Sequence[Number], height: int) -> Strip:
        spans = [axis.span(o) for axis, o in zip(self.leading, at, strict=True)][:-1]
        return Strip(outer, at, [[*spans, self.leading[-1].span(at[-1] + row)] for row in range(height)])

    def _row(self, line: Number) -> Pointer:
        return row_of(self.x, line, self.width.size * self.k.inner, self.k.per_row)

    def _prefetch(self, row: Pointer, tap: Number, columns: Columns) -> None:
        """What depends on the row is kept apart from what depends on the column, so that each is made once."""
        k, start = self.k, columns.start * self.k.inner
        if columns.lanes > 1:
            across = start + start * k.ahead.per_column
            prefetch(row.at(k.ahead.of(tap, 0)), across, columns.lanes * self.width.step * k.inner)

    def _each_line(self, strip: Strip, columns: Columns) -> Iterator[tuple[Pointer, dict[int, Number], Any]]:
        """Each input row under the strip, its tap on the leading axes for each output row, and whether it counts."""
        (*others, height), spans, start = self.leading, strip.spans[0], columns.start * self.k.inner
        if columns.lanes == 1 or isinstance(height.taps, Value):
            for line, tap, own in each_row(self.leading, spans, strip.outer):
                self._prefetch(row := self._row(line), own, columns)
                yield row.at(start), {0: tap}, True
            return
        users: dict[int, dict[int, int]] = {}
        for number in range(len(strip.spans)):
            for tap in range(height.taps):
                users.setdefault(number * height.step + tap * height.dilation, {})[number] = tap
        top, blank = height.start(strip.at[-1]), self.blank.at(0 - columns.first_blank * self.k.inner)
        for plane, taps_before in each_tap(others, spans[:-1], strip.outer):
            for offset, taps in sorted(users.items()):
                is_real: Value | bool = splat(top + offset, "uint64") < splat(height.size, "uint64")
                takers = {number: taps_before * height.taps + tap for number, tap in taps.items()}
                if self.reducer.neutral is None:
                    row = self._row(plane * height.size + smaller(larger(top + offset, 0), height.size - 1))
                else:
                    row = self._row(plane * height.size + top).at(offset * (self.width.size * self.k.inner))
                if offset + len(strip.spans) * height.step not in users:  # or else the strip before has fetched it
                    self._prefetch(row, offset, columns)
                if self.reducer.neutral is not None:
                    row, is_real = Pointer(select(is_real, row.address, blank.address), row.dtype), True
                yield row.at(start), takers, is_real

    def _across_then_down(self, strip: Strip, columns: Columns) -> list[State]:
        reducer, taps, lanes = self.reducer, self.width.taps, columns.lanes * self.k.inner
        firsts = [splat(first_tap(self.leading, spans) * taps, "int32") + columns.first_tap() for spans in strip.spans]
        states = [Variable(*reducer.start(lanes, first)) for first in firsts]
        for line, users, is_real in self._each_line(strip, columns):
            across = reducer.add(reducer.start(lanes, columns.first_tap()), columns.terms(columns.load(line), is_real))
            for row, tap in users.items():
                states[row].set(*reducer.merge(states[row].values, reducer.shifted(across, tap * taps)))
        return [state.values for state in states]

    def _down_then_across(self, strip: Strip, columns: Columns) -> list[State]:
        """Shuffles once for all rows, which pays at long strides. Only for results that no order changes much."""
        reducer, narrow = self.reducer, reducer_for(replace(self.k, square_parts=self.k.column_square_parts))
        totals = [Variable(*narrow.start(row.lanes)) for row in columns.load(self.blank)]
        for line, *_ in self._each_line(strip, columns):
            for total, values in zip(totals, columns.load(line), strict=True):
                total.set(*narrow.add(total.values, [Term(values)]))
        empty = reducer.start(columns.lanes * self.k.inner)
        states = [reducer.widened(total.values) for total in totals]
        by_part = [
            [select(term.inside, term.values, nothing) for term in columns.terms([state[i] for state in states])]
            for i, nothing in enumerate(empty)
        ]
        return [reduce(reducer.merge, zip(*by_part, strict=True))]

    def pool(self, strip: Strip, columns: Columns) -> None:
        k, reducer = self.k, self.reducer
        states = (self._down_then_across if k.down_first else self._across_then_down)(strip, columns)
        first_row = flat(strip.outer, strip.at, [axis.count for axis in self.leading])
        for row, (state, spans) in enumerate(zip(watched_together(k, states), strip.spans, strict=True)):
            divisors = (
                splat(counted(spans), reducer.dtype) * columns.counted(reducer.dtype) if k.divisor is None else None
            )
            for output, values in zip(self.outputs, columns.in_order(reducer.finish(state, divisors)), strict=True):
                output.store(((first_row + row) * self.width.count + columns.o) * k.inner, values)

    def pool_box(self, outer: Number, at: Sequence[Number], strips: Any, windows: Any) -> None:
        k, width, sizes = self.k, self.width, [axis.size for axis in self.leading]

        def strip_of(number: Number) -> Strip:
            return self.strip(outer, [*at, smaller(number * k.strip, self.leading[-1].count - k.strip)], k.strip)

        # Bounds on the rows that the box reads.
        def line(coordinates: Sequence[Number], taps: Sequence[Number]) -> Number:
            cells = (a.start(o) + tap * a.dilation for a, o, tap in zip(self.leading, coordinates, taps, strict=True))
            return flat(
                outer, [smaller(larger(cell, 0), size - 1) for cell, size in zip(cells, sizes, strict=True)], sizes
            )

        first_row, last_row = strip_of(strips[0]).at[-1], strip_of(strips[1] - 1).at[-1] + k.strip - 1
        top, bottom = (
            line([*at, first_row], [0] * len(sizes)),
            line([*at, last_row], [a.taps - 1 for a in self.leading]),
        )

        def inside(strip: Strip, o: Number) -> None:
            self.pool(strip, Columns(k, o, k.lanes, windows[0] - k.lanes))

        def edge(o: Number) -> None:
            first, stop = top * width.size + width.start(o), bottom * width.size + width.start(o) + self.reach
            is_safe = (first >= 0) & (stop <= k.outer * prod(sizes) * width.size)
            with when(is_safe):
                columns = Columns(k, o, k.lanes)
                for number in loop(*strips):
                    self.pool(strip_of(number), columns)
            with when(~is_safe):
                for row in loop(first_row, last_row + 1):
                    for single in loop(o, o + k.lanes):
                        self.pool(self.strip(outer, [*at, row], 1), Columns(k, single, 1))

        room = width.size + width.pad - max(_shifts(width)) - width.step
        interior = divide_up(width.pad, width.step), select(room < 0, 0, larger(room, 0) // width.step + 1)
        sweep(strips, windows, interior, k.lanes, width.count, strip_of, inside, edge)


def rows(k: Strips, *arrays: Pointer) -> None:
    kernel, (*_, height, width) = Rows(k, *input_and_outputs(k, arrays)), k.axes
    for outer, *at, band, number in k.worker.units():
        strips = piece(band, k.band, divide_up(height.count, k.strip))
        kernel.pool_box(outer, at, strips, piece(number, k.piece, width.count))
