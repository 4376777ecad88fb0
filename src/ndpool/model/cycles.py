"""A dilated axis whose padding goes through its cells again and again, in the order in which a window visits them.

A window's taps come back to their first cell only after up to its dilation times as many positions as the padding
does. In their own order, the cells make an axis with the same mode, on which those taps are next to each other.
"""

from math import gcd
from typing import Any

from .borders import Border
from .geometry import Axis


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
        self._lead = (twice + twice % 2 * self._steps) // 2

    def _leads(self, cycles: Any) -> Any:
        """The one through the first cell, at which "reflect" turns, is its own mirror image as it is."""
        return self._lead * (cycles > 0 if self.axis.mode == "reflect" else 1)

    def positions(self, places: Any) -> Any:
        steps, cycles = divmod(places, self.count)
        return (steps + self._leads(cycles)) * self._pace % self._steps * self.count + cycles

    def starts(self, windows: Any) -> Any:
        """Their places."""
        rows, cycles = divmod((windows * (self.axis.step % self.period) - self.axis.pad_lo) % self.period, self.count)
        return (rows * self._inverse - self._leads(cycles)) % self._steps * self.count + cycles

    def windows_at(self, places: range) -> Axis:
        """One that starts at each."""
        span = (self.axis.taps - 1) * self.count + 1
        pad_lo, pad_hi = -places.start, places.stop - 1 + span - self.axis.size
        return self.axis._replace(
            count=len(places), step=1, span=span, dilation=self.count, pad_lo=pad_lo, pad_hi=pad_hi
        )
