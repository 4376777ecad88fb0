"""Padding that repeats an axis's own cells, by the modes of numpy.pad."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .geometry import Axis, ceil_div

MODES = ("reflect", "symmetric", "edge", "wrap")


class Border(NamedTuple):
    """Positions count from the start of the padding."""

    dim: int
    mode: str
    size: int
    low: int
    high: int

    @staticmethod
    def of(axis: Axis, dim: int = 0) -> "Border":
        assert axis.mode
        return Border(dim, axis.mode, axis.size, axis.pad_lo, axis.pad_hi)

    @staticmethod
    def none(size: int) -> "Border":
        """Of an axis that is a single stretch."""
        return Border(0, "edge", size, 0, 0)

    @property
    def padded(self) -> int:
        return self.low + self.size + self.high

    @property
    def is_cut(self) -> bool:
        """Whether the positions stop short of an end of the cells, as in part of an axis."""
        return min(self.low, self.high) < 0

    @property
    def period(self) -> int:
        return {"reflect": max(2 * self.size - 2, 1), "symmetric": 2 * self.size, "wrap": self.size}.get(self.mode, 1)

    def unpadded(self, axis: Axis) -> Axis:
        """The same windows as those of the padded axis, on its own cells."""
        return axis._replace(size=self.size, pad_lo=self.low, pad_hi=self.high, mode=self.mode)

    def cells(self, positions: Any) -> Any:
        """Those that an array of positions repeats."""
        if self.mode == "edge":
            return (positions - self.low).clip(0, self.size - 1)
        within = positions - self.low
        within = within - within // self.period * self.period  # NumPy's % is many times as slow
        if self.mode == "wrap":
            return within
        return within - (within >= self.size) * (2 * within - self.period + (self.mode == "symmetric"))

    def stretches(self, positions: range) -> Iterator[tuple[slice, range]]:
        """Some of those positions at a time, with their cells: in order, backwards, or one for them all."""
        done = 0
        while rest := positions[done:]:
            within = rest.start - self.low
            if self.mode == "edge":
                first, heading = min(max(within, 0), self.size - 1), int(0 <= within < self.size)
                ahead = -within if within < 0 else self.size - within if heading else self.padded
            else:
                first, phase = self.cells(rest.start), within % self.period
                heading, ahead = (1, self.size - phase) if phase < self.size else (-1, self.period - phase)
            count, step = min(len(rest), ceil_div(ahead, rest.step)), heading * rest.step
            yield (
                slice(done, done + count),
                range(first, first + count * step, step) if step else range(first, first + 1),
            )
            done += count

    def images(self, cells: range) -> list[range]:
        """The positions that hold those cells. Each run is one stretch."""
        if self.mode == "edge":
            start, stop = self.low + cells.start, self.low + cells.stop
            first, last = 0 if 0 in cells else start, self.padded if self.size - 1 in cells else stop
            return self.existing([(first, start), (start, stop), (stop, last)])
        mirrored = {
            "wrap": range(0),
            "symmetric": range(self.period - cells.stop, self.period - cells.start),
            "reflect": range(self.period + 1 - min(cells.stop, self.size - 1), self.period + 1 - max(cells.start, 1)),
        }[self.mode]
        origins = range(self.low % self.period - self.period, self.padded, self.period)
        return self.existing((at + own.start, at + own.stop) for at in origins for own in (cells, mirrored))

    def existing(self, bounds: Iterable[tuple[int, int]]) -> list[range]:
        """The positions between each start and stop, where there are any."""
        return [run for start, stop in bounds if (run := range(max(start, 0), min(stop, self.padded)))]

    def copies(self) -> Iterator[tuple[slice, slice]]:
        """Targets and their sources, which in this order fill the padding from the cells. A source may be one cell."""
        start, stop = self.low, self.low + self.size
        if self.mode == "edge" or self.size == 1:
            ends = (slice(0, start), slice(start, start + 1)), (slice(stop, self.padded), slice(stop - 1, stop))
            yield from (pair for pair in ends if pair[0].start < pair[0].stop)
            return
        if self.mode != "wrap":  # one mirror image on each side, after which the whole repeats
            skip = int(self.mode == "reflect")
            before, after = min(self.low, self.size - skip), min(self.high, self.size - skip)
            if before:
                yield _backwards(start - before, start), slice(start + skip, start + skip + before)
            if after:
                yield _backwards(stop, stop + after), slice(stop - skip - after, stop - skip)
            start, stop = start - before, stop + after
        while start > 0 or stop < self.padded:
            shift = (stop - start) // self.period * self.period
            before, after = min(start, shift), min(self.padded - stop, shift)
            if before:
                yield slice(start - before, start), slice(start - before + shift, start + shift)
            if after:
                yield slice(stop, stop + after), slice(stop - shift, stop - shift + after)
            start, stop = start - before, stop + after


def _backwards(start: int, stop: int) -> slice:
    return slice(stop - 1, start - 1 if start else None, -1)
