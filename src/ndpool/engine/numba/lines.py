"""One axis as a sweep sees it: targets, each made of a run of sources.

Going forward, the targets are windows and the sources are cells. A gradient has them the other way round.
Dilation splits an axis into strands, in each of which the runs are unbroken and move only forward.
"""

from dataclasses import dataclass
from typing import NamedTuple

from .axes import AxisCode
from .vectors import Number, Value, constant, divide_up, larger, select, smaller, splat


class Strand(NamedTuple):
    """Target j is made of the sources from (j * rise + low) // fall up to (j * rise + high) // fall, if they exist."""

    rise: Number
    fall: Number
    low: Number
    high: Number
    first_source: Number  # on the whole axis
    source_step: Number
    sources: Number

    def _bound(self, number: Value) -> Value:
        return smaller(larger(number, 0) // self.fall, self.sources)

    def start(self, j: Value) -> Value:
        return self._bound(j * self.rise + self.low)

    def stop(self, j: Value) -> Value:
        return self._bound(j * self.rise + self.high)

    def runs(self, first: Value, count: int, origin: Value) -> tuple[Value, Value]:
        """The starts and stops of so many neighbours, counted from a source just before them.

        The numbers are then small enough to be divided in float64, for which vectors have an instruction.
        """
        rises = constant(range(count), "float64") * splat(self.rise, "float64") + 0.5
        inverse, most = 1 / splat(self.fall, "float64"), splat(smaller(self.sources - origin, 2**30), "int32")

        def bounds(offset: Number) -> Value:
            numbers = rises + splat(first * self.rise + offset - origin * self.fall, "float64")
            return smaller(larger((numbers * inverse).to("int32"), 0), most)

        return bounds(self.low), bounds(self.high)

    def corner(self, j: Value) -> Value:
        """Where a window would start if the padding were there."""
        return smaller(j * self.rise + self.low, 0) + self.start(j)

    def starting_before(self, source: Value) -> Value:
        """How many targets do."""
        return larger(source * self.fall - self.low + self.rise - 1, 0) // self.rise

    def stopping_by(self, source: Value) -> Value:
        """How many targets do, unless that is the end of the strand."""
        return divide_up(larger((source + 1) * self.fall - self.high, 0), self.rise)

    def position(self, source: Value) -> Value:
        return self.first_source + source * self.source_step


@dataclass(frozen=True)
class RepeatCode:
    """A Repeat of repeats.py."""

    start: Number
    stop: Number
    times: Number
    spared_taps: Number


@dataclass(frozen=True)
class Line:
    axis: AxisCode  # with padding that has a mode written out; going forward, without what its repeats stand for
    backward: bool
    stride: Number  # these three are a Direction's `strands`
    period: Number
    inverse: Number
    unpadded: AxisCode | None  # the axis of the arrays, if it has a mode
    repeats: tuple[RepeatCode, ...]

    def times(self, position: Value) -> Value:
        """How often it counts."""
        times = splat(1, "int64")
        for own in self.repeats:
            times = select((own.start <= position) & (position < own.stop), own.times, times)
        return times

    def spared_taps(self, position: Value) -> Number:
        """Those before it."""
        return sum(select(position < own.stop, 0, own.spared_taps) for own in self.repeats)

    def cell(self, position: Value) -> Value:
        return self.unpadded.cell(position - self.unpadded.pad) if self.unpadded else position

    @property
    def strands(self) -> Number:
        """Targets this far apart are in the same strand."""
        return self.axis.dilation if self.backward else self.period

    def sources_of(self, first: Value, stop: Value) -> tuple[Value, Value]:
        """Bounds on what those targets read."""
        axis = self.axis
        if self.unpadded:
            return constant(0), axis.count if self.backward else self.unpadded.size
        if self.backward:
            return axis.windows_over(first, stop)
        return larger(axis.start(first), 0), smaller(axis.stop(stop - 1), axis.size)

    def source_strand(self, position: Value) -> tuple[Value, Strand]:
        """The number of the source there, and its strand, without targets."""
        apart, sources = (self.period, self.axis.count) if self.backward else (self.axis.dilation, self.axis.size)
        first = position % apart
        return position // apart, Strand(1, 1, 0, 0, first, apart, divide_up(larger(sources - first, 0), apart))

    def strand(self, target: Value) -> Strand:
        """The one in which this target is number 0."""
        axis, d = self.axis, self.axis.dilation
        if not isinstance(d, Value):
            step, den = axis.step, axis.den
            if self.backward:
                origin = (target + axis.pad) * axis.den - axis.phase + axis.step
                return Strand(den, step, origin - axis.extent, origin + axis.den - 1, 0, 1, axis.count)
            origin = target * axis.step + axis.phase - axis.pad * axis.den
            return Strand(step, den, origin, origin + axis.extent + axis.den - 1, 0, 1, axis.size)
        if self.backward:
            # The first window whose taps are in step with this cell, if any is.
            common, cell = d // self.period, target + axis.pad
            window = _modulo(_floor(cell, common), self.period) * self.inverse % self.period
            tap, windows = _floor(cell - window * axis.step, d), divide_up(larger(axis.count - window, 0), self.period)
            windows = select(_modulo(cell, common) == 0, windows, 0)
            return Strand(
                1, self.stride, tap - axis.taps + self.stride, tap + self.stride, window, self.period, windows
            )
        corner = _floor(axis.start(target), d)
        cell = axis.start(target) - corner * d
        return Strand(self.stride, 1, corner, corner + axis.taps, cell, d, divide_up(larger(axis.size - cell, 0), d))


def _floor(number: Value, divisor: Value) -> Value:
    """Of a number of either sign."""
    flip = select(number < 0, splat(-1, "int64"), 1)
    return select(number < 0, divisor - 1 - number, number) // divisor * flip


def _modulo(number: Value, divisor: Value) -> Value:
    return number - _floor(number, divisor) * divisor
