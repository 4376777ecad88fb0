"""geometry.py's formulas, as code in a kernel. Fields may be constants, and then LLVM folds the divisions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .vectors import Number, divide_up, larger, loop, select, smaller, splat, when


class Span(NamedTuple):
    """The part of one window that lies inside the input."""

    cell: Number  # of its first real tap
    tap: Number
    length: Number
    counted: Number  # the taps that count in an average's divisor


@dataclass(frozen=True)
class AxisCode:
    """An Axis, with its longest window and the positions that count in a mean's divisor."""

    size: Number
    count: Number
    step: Number
    extent: Number  # an Axis's span
    den: Number
    dilation: Number
    pad: Number
    phase: Number
    taps: Number
    counted: tuple[Number, Number]
    mode: str | None
    period: Number | None  # of that, if the padding is as long as the axis

    def cell(self, position: Number) -> Number:
        """The one that a position holds."""
        if not self.mode:
            return position
        if self.period is not None:
            position = (position + larger(self.pad, 0) // self.period * self.period + self.period) % self.period
        last = splat(self.size, "int64") - 1
        before, after = {
            "edge": (0, last),
            "wrap": (position + self.size, position - self.size),
            "reflect": (0 - position, 2 * last - position),
            "symmetric": (-1 - position, 2 * last + 1 - position),
        }[self.mode]
        return select(position < 0, before, select(position > last, after, position))

    def start(self, o: Number) -> Number:
        """The position of window o's first tap, which may be in the padding."""
        return (o * self.step + self.phase) // self.den - self.pad

    def stop(self, o: Number) -> Number:
        return divide_up(o * self.step + self.phase + self.extent, self.den) - self.pad

    def span(self, o: Number) -> Span:
        start, stop = self.start(o), self.stop(o)

        def taps_on(low: Number, high: Number) -> tuple[Number, Number]:
            first = divide_up(larger(low - start, 0), self.dilation)
            return first, larger(divide_up(larger(smaller(stop, high) - start, 0), self.dilation) - first, 0)

        tap, length = taps_on(0, self.size)
        return Span(start + tap * self.dilation, tap, length, taps_on(*self.counted)[1])

    def are_alike(self, first: Number, last: Number) -> Number:
        """Whether the ends of the axis cut all of those sliding windows in the same way."""
        left, right = self.span(first), self.span(last)
        return (left.tap == right.tap) & (left.length == right.length) & (left.counted == right.counted)

    def windows_over(self, first: Number, stop: Number) -> tuple[Number, Number]:
        """The windows that reach into those cells. With dilation or a mode, some of them may miss."""
        den, phase = self.den, self.phase
        low, high = (first + self.pad) * den - phase - self.extent, (stop + self.pad) * den - phase
        over = select(low < 0, 0, larger(low, 0) // self.step + 1), smaller(divide_up(high, self.step), self.count)
        if not self.mode:
            return over
        margins = first, self.size - stop
        before, after = margins[::-1] if self.mode == "wrap" else margins  # how deep the padding goes to repeat them
        return select(before <= self.pad, 0, over[0]), select(after <= self.counted[1] - self.size, self.count, over[1])


def flat(outer: Number, coordinates: Sequence[Number], extents: Sequence[Number]) -> Number:
    for coordinate, extent in zip(coordinates, extents, strict=True):
        outer = outer * extent + coordinate
    return outer


def cell_at(axes: Sequence[AxisCode], outer: Number, corner: Sequence[Number], steps: Sequence[Number]) -> Number:
    """The one so far from a window's corner along each axis, flat."""
    cells = [axis.cell(start + step) for axis, start, step in zip(axes, corner, steps, strict=True)]
    return flat(outer, cells, [axis.size for axis in axes])


def piece(number: Number, length: Number, total: Number) -> tuple[Number, Number]:
    return number * length, smaller((number + 1) * length, total)


def each_tap(axes: Sequence[AxisCode], spans: Sequence[Span], cell: Number, tap: Number = 0) -> Iterator[Any]:
    """Loops over a window's real taps in row-major order. Gives the cell and the tap, both flat."""
    if not axes:
        yield cell, tap
        return
    axis, span = axes[0], spans[0]
    cell, tap = cell * axis.size + span.cell, tap * axis.taps + span.tap
    for k in loop(0, span.length):
        yield from each_tap(axes[1:], spans[1:], cell + k * axis.dilation, tap + k)


def each_row(axes: Sequence[AxisCode], spans: Sequence[Span], cell: Number) -> Iterator[Any]:
    """`each_tap`, and also the tap on the last of those axes."""
    for plane, taps_before in each_tap(axes[:-1], spans[:-1], cell):
        for row, own in each_tap(axes[-1:], spans[-1:], plane):
            yield row, flat(taps_before, [own][: len(axes)], [axis.taps for axis in axes[-1:]]), own


def first_tap(axes: Sequence[AxisCode], spans: Sequence[Span]) -> Number:
    return flat(0, [span.tap for span in spans], [axis.taps for axis in axes])


class Over(NamedTuple):
    """The windows that may have a tap on one cell of an axis."""

    cell: Number
    first: Number
    stop: Number

    @staticmethod
    def of(axis: AxisCode, cell: Number) -> "Over":
        return Over(cell, *axis.windows_over(cell, cell + 1))

    def same_until(self, axis: AxisCode) -> Number:
        """Up to this cell, exclusive, no undilated window ends or starts."""
        next_start = select(self.stop < axis.count, axis.start(self.stop), axis.size)
        return larger(smaller(axis.stop(self.first), next_start), self.cell + 1)


def each_window(
    axes: Sequence[AxisCode], overs: Sequence[Over], output: Number, tap: Number = 0, counted: Number = 1
) -> Iterator[Any]:
    """Loops over the windows with a tap on a cell. Gives the window and that tap, both flat, and its divisor."""
    if not axes:
        yield output, tap, counted
        return
    axis, over = axes[0], overs[0]
    for o in loop(over.first, over.stop):
        offset = over.cell - axis.start(o)
        with when(offset % axis.dilation == 0):
            inner = output * axis.count + o, tap * axis.taps + offset // axis.dilation, counted * axis.span(o).counted
            yield from each_window(axes[1:], overs[1:], *inner)
