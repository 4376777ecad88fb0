"""Pooling one axis at a time, which every backend does for large windows: each axis's geometry, and their order."""

from math import gcd, log2
from typing import NamedTuple

from ndpool.model.dtypes import FLOATS
from ndpool.model.geometry import Axis, ceil_div
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme


class Direction(NamedTuple):
    """An axis, from its sources to its targets: from cells to windows, or for a gradient the other way."""

    axis: Axis
    backward: bool

    @property
    def sources(self) -> int:
        return self.axis.count if self.backward else self.axis.size

    @property
    def targets(self) -> int:
        return self.axis.size if self.backward else self.axis.count

    @property
    def period(self) -> tuple[int, int]:
        """After this many sources and targets the pattern repeats."""
        return (self.axis.den, self.axis.step) if self.backward else (self.axis.step, self.axis.den)

    @property
    def rim(self) -> int:
        """About how many targets share a source, or lie between those that do."""
        return min(self.targets, ceil_div(self.axis.span, self.period[0]))

    @property
    def strands(self) -> tuple[int, int, int]:
        """The stride and the dilation without their common factor, and the first's inverse modulo the second."""
        common = gcd(self.axis.step, self.axis.dilation)
        stride, period = self.axis.step // common, self.axis.dilation // common
        return stride, period, pow(stride, -1, period)

    def strand(self, number: int) -> tuple[int, Axis]:
        """The first cell under the windows that are in step with that one, and their undilated axis from there on."""
        axis, (stride, period, _), start = self.axis, self.strands, self.axis.window(number).start
        count, low = len(range(number, axis.count, period)), ceil_div(max(-start, 0), axis.dilation)
        first, reach = start + low * axis.dilation, (count - 1) * stride + axis.taps - low
        size, padded = (len(range(first, end, axis.dilation)[:reach]) for end in (axis.size, axis.size + axis.pad_hi))
        return first, Axis(size, count, stride, axis.taps, pad_lo=low, pad_hi=padded - size)

    @property
    def interior(self) -> range:
        """The targets that the ends of the axis do not affect."""
        axis = self.axis
        if axis.den > 1:
            return range(self.targets)
        if self.backward:
            return range(axis.span, min(axis.size - axis.span, axis.count * axis.step - axis.pad_lo))
        first = max(0, ceil_div(axis.pad_lo, axis.step))
        return range(first, min(axis.count, (axis.size + axis.pad_lo - axis.span) // axis.step + 1))

    def sources_of(self, targets: range) -> range:
        """All of them for all targets, so that whole planes stay evenly spaced, and where padding may repeat any."""
        if len(targets) == self.targets or self.axis.mode:
            return range(self.sources)
        if self.backward:
            return self.axis.windows_over(targets)
        return range(max(self.axis.window(targets[0]).start, 0), min(self.axis.window(targets[-1]).stop, self.sources))

    def most_sources(self, targets: int) -> int:
        if targets == self.targets or self.axis.mode:
            return self.sources
        if self.backward:
            return self.axis.most_windows_over(targets)
        return min(self.sources, ceil_div((targets - 1) * self.axis.step + self.axis.span, self.axis.den) + 1)


def sweep_order(problem: Problem, backward: bool, keeps_taps: bool, ignores_ties: bool = False) -> list[int]:
    """Axes that shrink the array go first. But the first of equal extremes is found only by going from the last."""
    dims = [dim for dim, axis in enumerate(problem.axes) if not axis.is_identity] or [0]

    def growth(dim: int) -> tuple[int, int]:
        direction = Direction(problem.axes[dim], backward)
        doublings = round(log2(direction.targets / direction.sources))
        return doublings, -dim if doublings > 0 else dim

    ties_show = isinstance(problem.reduction, Extreme) and (keeps_taps or problem.dtype in FLOATS)
    return dims[::-1] if ties_show and not ignores_ties else sorted(dims, key=growth)


def gain_from_any_order(problem: Problem) -> float:
    """How many times smaller the first pass of an extreme would leave the array, if ties did not fix the order."""
    fixed, free = (problem.axes[sweep_order(problem, False, True, ignores)[0]] for ignores in (False, True))
    return fixed.count * free.size / (free.count * fixed.size)
