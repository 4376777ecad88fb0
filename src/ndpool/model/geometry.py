"""Where windows lie. One description serves sliding, adaptive and darknet pooling."""

from math import gcd
from typing import NamedTuple


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(n: int, multiple: int) -> int:
    return ceil_div(n, multiple) * multiple


def even_piece(total: int, most: int) -> int:
    """The length of the pieces, if `total` is cut evenly into as few as have at most `most`."""
    return ceil_div(total, ceil_div(total, most))


def _floor_sum(count: int, step: int, divisor: int, offset: int) -> int:
    """sum((i * step + offset) // divisor for i in range(count)), in as few steps as Euclid's algorithm."""
    total = 0
    while count:
        total += step // divisor * count * (count - 1) // 2 + offset // divisor * count
        step, offset = step % divisor, offset % divisor
        # Counts the same lattice points by rows in place of columns.
        (count, offset), step, divisor = divmod(step * count + offset, divisor), divisor, step
    return total


class Axis(NamedTuple):
    """One pooled axis: `count` windows over `size` cells.

    With t = o * step + phase, window o runs from floor(t / den) - pad_lo up to ceil((t + span) / den) - pad_lo,
    in steps of `dilation`. Its positions are called taps; those outside the input are skipped, unless they are in
    padding that has a `mode`.
    """

    size: int
    count: int  # type: ignore[assignment]  # hides tuple.count
    step: int = 1
    span: int = 1
    den: int = 1
    dilation: int = 1
    pad_lo: int = 0
    pad_hi: int = 0
    phase: int = 0  # below `den`; not zero only in a part of an adaptive axis
    mode: str | None = None  # by which the padding repeats the cells; see borders.py

    @property
    def filled(self) -> range:
        """The positions that hold a cell."""
        return range(-self.pad_lo, self.size + self.pad_hi) if self.mode else range(self.size)

    @property
    def padded(self) -> "Axis":
        """The same windows on a copy, in which padding that has a mode is written out."""
        return self._replace(size=len(self.filled), pad_lo=0, pad_hi=0, mode=None) if self.mode else self

    @property
    def taps(self) -> int:
        """The length of the longest window."""
        return ceil_div(ceil_div(self.den - 1 + self.span, self.den), self.dilation)

    @property
    def is_global(self) -> bool:
        return self.count == 1 and self.window(0) == range(self.size)

    @property
    def is_identity(self) -> bool:
        return self.span == self.den == 1 and self.count == self.size and self.step == 1 and not self.pad_lo

    @property
    def overlaps(self) -> bool:
        """Whether a cell may be under several taps."""
        return bool(self.mode) or (self.count > 1 and (self.den > 1 or self.span > self.step))

    @property
    def shares_few_cells(self) -> bool:
        """Whether taking each window by itself reads the axis little more than once."""
        return self.count == 1 or 2 * self.count * self.taps <= 3 * self.size

    @property
    def most_cells(self) -> int:
        """No window holds more."""
        return min(self.taps, ceil_div(len(self.filled), self.dilation))

    @property
    def fewest_cells(self) -> int:
        """No window holds fewer."""
        ends, size = [len(self.cells(o)) for o in (0, self.count - 1)], len(self.filled)
        return min(*ends, size // self.dilation) if self.span > size and self.count > 2 else min(ends)

    def window(self, o: int) -> range:
        origin = o * self.step + self.phase
        start, stop = origin // self.den, ceil_div(origin + self.span, self.den)
        return range(start - self.pad_lo, stop - self.pad_lo, self.dilation)

    def cells(self, o: int, within: range | None = None) -> range:
        """The taps of window o that hold a cell, or that fall `within` another stretch."""
        within = self.filled if within is None else within
        window = self.window(o)
        skipped = max(0, ceil_div(within.start - window.start, self.dilation))
        return range(window.start, min(window.stop, within.stop), self.dilation)[skipped:]

    def windows_over(self, cells: range) -> range:
        """The windows that reach into `cells`; a dilated one may still step over them."""
        first = ((cells.start + self.pad_lo) * self.den - self.phase - self.span) // self.step + 1
        stop = ceil_div((cells.stop + self.pad_lo) * self.den - self.phase, self.step)
        return range(max(first, 0), min(stop, self.count))

    def most_windows_over(self, cells: int) -> int:
        """A bound on windows_over for any stretch of this many cells."""
        return min(self.count, ceil_div(cells * self.den + self.span - 1, self.step))

    def part(self, windows: range) -> tuple[range, "Axis"]:
        """The cells that these windows read, and the axis that pools them alike. At least one cell is named.

        Its padding is negative where they stop short of an end of those cells.
        """
        first, last = self.window(windows[0]), self.window(windows[-1])
        if self.mode and (first.start < 0 or last.stop > self.size):  # padding may repeat any of them
            pad_hi = min(last.stop - self.size, self.pad_hi)
            return range(self.size), self._replace(count=len(windows), pad_lo=-first.start, pad_hi=pad_hi)
        start = min(max(first.start, 0), self.size - 1)
        stop = max(min(last.stop, self.size), start + 1)
        pad_hi = max(min(last.stop, self.size + self.pad_hi) - stop, 0)
        axis = self._replace(size=stop - start, count=len(windows), pad_lo=start - first.start, pad_hi=pad_hi)
        if self.den > 1 and len(windows) == 1:
            return range(start, stop), Axis(len(first), 1, len(first), len(first))
        return range(start, stop), axis._replace(phase=(windows[0] * self.step + self.phase) % self.den, mode=None)

    def has_empty_window(self) -> bool:
        if not (self.count and self.cells(0) and self.cells(self.count - 1)):
            return self.count > 0
        if self.mode or self.dilation <= self.size:
            return False
        # Taps can straddle the input. They do where a window's start, modulo the dilation, is at least the size.
        starts = self.count, self.step, self.dilation
        return _floor_sum(*starts, self.dilation - self.size - self.pad_lo) > _floor_sum(*starts, -self.pad_lo)


UNIT = Axis(1, 1)  # an axis of one cell, which pooling leaves alone


def sliding_axis(size: int, kernel: int, stride: int, pads: tuple[int, int], dilation: int, ceil_mode: bool) -> Axis:
    """`count` is zero or less if no window fits."""
    span = (kernel - 1) * dilation + 1
    room = size + sum(pads) - span
    count = (ceil_div(room, stride) if ceil_mode else room // stride) + 1
    if ceil_mode and (count - 1) * stride >= size + pads[0]:
        count -= 1
    return Axis(size, count, stride, span, 1, dilation, pads[0], max(pads[1], 0))


def same_pads(size: int, kernel: int, stride: int, dilation: int, odd_cell_first: bool) -> tuple[int, int]:
    """The least padding that gives ceil(size / stride) windows."""
    total = max(0, (ceil_div(size, stride) - 1) * stride + (kernel - 1) * dilation + 1 - size)
    low = ceil_div(total, 2) if odd_cell_first else total // 2
    return low, total - low


def adaptive_axis(size: int, count: int) -> Axis:
    """Reducing the fraction turns sizes that divide into plain sliding windows."""
    common = gcd(size, count)
    return Axis(size, count, size // common, size // common, max(count // common, 1))
