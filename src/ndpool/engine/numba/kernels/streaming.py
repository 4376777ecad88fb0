"""What the kernels for 2-D windows of stride 1 share. A unit is a piece of a band, whose rows pass in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ..axes import flat, piece
from ..beside import Beside, input_and_outputs, row_of
from ..reducers import State, reducer_for
from ..settings import Precision
from ..vectors import Number, Pointer, Value, Variable, larger, loop, select, smaller, splat, when
from .common import Boxes, prefetch


@dataclass(frozen=True, kw_only=True)
class Stream(Boxes):
    """A row is taken as flat, with its channels."""

    pitch: Number  # room for a state for each element of a piece
    line: Number  # and for each under its windows
    line_precision: Precision
    per_row: tuple[bool, ...] = ()  # which operands have one element for each row


class Made(NamedTuple):
    """The output row whose windows end with an input row."""

    is_wanted: Value
    at: Value
    rows: Value  # that count in a divisor


class Streamer:
    # Of the unit at hand: its plane, its first element in an output row, their number, and the first under those.
    outer: Value
    first: Value
    count: Value
    left: Value

    def __init__(self, k: Stream, arrays: Sequence[Pointer]) -> None:
        self.k, (self.x, self.outputs), (self.height, self.width) = k, input_and_outputs(k, arrays), k.axes
        self.reducer, self.narrow = reducer_for(k), reducer_for(k, k.line_precision)
        self.counts = k.worker.allocate(k.working, k.pitch)

    def clear(self) -> None:
        """Forgets the rows so far."""
        raise NotImplementedError

    def take(self, row: Value, taken: Value, made: Made) -> None:
        """That row of the plane, which may be padding. `taken` counts from the top of the band."""
        raise NotImplementedError

    def is_real(self, row: Value) -> Value:
        return (row >= 0) & (row < self.height.size)

    def row(self, row: Value) -> Pointer:
        return row_of(self.x, self.outer * self.height.size + row, self.width.size * self.k.inner, self.k.per_row)

    def prefetch(self, row: Pointer, column: Value) -> None:
        for array in row.arrays if isinstance(row, Beside) else [row]:
            prefetch(array.at(self.first + column), 0, self.k.lanes)

    def store(self, made: Made, column: Value, state: State) -> None:
        k, store = self.k, partial(self.reducer.store, self.outputs, made.at + column, state)
        for output in self.outputs:
            prefetch(output, made.at + self.width.count * k.inner + column, k.lanes)
        if k.divisor is not None:
            return store()
        # Away from the sides a row has one divisor, whose reciprocal is then taken outside the loop.
        least = smaller(self.counts.load(column), self.counts.load(column + k.lanes - 1))
        with when(is_whole := least == splat(self.width.taps, k.working)):
            store(splat(made.rows * self.width.taps, k.working))
        with when(~is_whole):
            store(self.counts.load(column, k.lanes) * splat(made.rows, k.working))

    def run(self) -> None:
        k, height, width, next_band = self.k, self.height, self.width, Variable(-1)
        for self.outer, number, band in k.worker.units():
            top, bottom = piece(band, k.band, height.count)
            first, stop = piece(number, k.piece, width.count * k.inner)
            self.first = smaller(first, stop - k.lanes)
            self.count, self.left = stop - self.first, self.first - width.pad * k.inner
            # A thread that has just made the band above holds the rows that the two share.
            unit = flat(self.outer, (number, band), k.grid[1:])
            goes_on = (unit == next_band.value) & (band > 0)
            next_band.set(unit + 1)
            with when(~goes_on):
                self.clear()
                for at in loop(0, self.count) if k.divisor is None else ():
                    self.counts.store(at, splat(width.span((self.first + at) // k.inner).counted, k.working))
            for taken in loop(select(goes_on, height.taps - 1, 0), bottom - top + height.taps - 1):
                k.worker.stop_if_asked()
                o = top + taken - (height.taps - 1)
                at = (self.outer * height.count + o) * width.count * k.inner + self.first
                self.take(height.start(top) + taken, taken, Made(o >= top, at, height.span(larger(o, top)).counted))
