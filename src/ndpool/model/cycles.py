"""A dilated axis whose padding goes through its cells again and again, in the order in which a window visits them.

A window's taps come back to their first cell only after up to its dilation times as many positions as the padding
does. In their own order, the cells make an axis with the same mode, on which those taps are next to each other.
"""

from math import gcd
from typing import Any, NamedTuple

from .borders import Border
from .geometry import Axis


class Order(NamedTuple):
    """Where each element of a line lies in another line. Element n is at position n * step + origin, round the period.

    Position j * cycles + r is in row j of cycle r. It stays in its cycle, and goes to row j * pace + lead.
    """

    step: int
    origin: int
    period: int
    cycles: int
    pace: int
    first_lead: int  # of cycle 0
    lead: int  # of the others
    mirror: int  # two places that add up to this are the same
    start: int  # the place at which the other line starts; elements that it lacks are passed over

    def unfolded(self, elements: Any) -> Any:
        """Their places in the period."""
        rows, cycles = _divmod(_divmod(elements * self.step + self.origin, self.period)[1], self.cycles)
        leads = self.first_lead + (cycles > 0) * (self.lead - self.first_lead)
        return _divmod(rows * self.pace + leads, self.period // self.cycles)[1] * self.cycles + cycles

    def places(self, elements: Any) -> Any:
        """In the other line."""
        return (self.mirror - abs(2 * self.unfolded(elements) - self.mirror)) // 2 - self.start


def _divmod(numbers: Any, divisor: int) -> tuple[Any, Any]:
    """NumPy's own is many times as slow."""
    quotients = numbers // divisor
    return quotients, numbers - quotients * divisor


class Cycles:
    """Place j * count + r is step j of cycle r. Places and positions count from the first cell, round the period."""

    def __init__(self, axis: Axis) -> None:
        self.axis, self.period = axis, Border.of(axis).period
        self.count = gcd(axis.dilation, self.period)
        self._steps = self.period // self.count
        self._pace = axis.dilation // self.count % self._steps
        self._inverse = pow(self._pace, -1, self._steps)
        # If cycles start so many steps in, places that mirror each other hold positions that do.
        twice = (1 - self._inverse) % self._steps * (axis.mode != "wrap")
        lead = (twice + twice % 2 * self._steps) // 2
        # The one through the first cell, at which "reflect" turns, is its own mirror image as it is.
        self._leads = 0 if axis.mode == "reflect" else lead, lead

    def cells(self) -> Order:
        """From the places of the reordered axis to the cells that they hold."""
        first_lead, lead = (own * self._pace % self._steps for own in self._leads)
        mirror = 2 * self.period if self.axis.mode == "wrap" else self.period - (self.axis.mode == "symmetric")
        return Order(1, 0, self.period, self.count, self._pace, first_lead, lead, mirror, 0)

    def windows(self, places: range) -> Order:
        """From the windows to those of `windows_at`, which start at the same places."""
        period, (first_lead, lead) = self.period, (-own % self._steps for own in self._leads)
        step, origin = self.axis.step % period, -self.axis.pad_lo % period
        return Order(step, origin, period, self.count, self._inverse, first_lead, lead, 2 * period, places.start)

    def windows_at(self, places: range) -> Axis:
        """One that starts at each."""
        span = (self.axis.taps - 1) * self.count + 1
        pad_lo, pad_hi = -places.start, places.stop - 1 + span - self.axis.size
        return self.axis._replace(
            count=len(places), step=1, span=span, dilation=self.count, pad_lo=pad_lo, pad_hi=pad_hi
        )
