"""Under windows several times as long as their axis, padding that has a mode brings the same cells again and again.

Where every window covers such a repetition, it can be taken once and counted several times. The work is then that of
an axis a few times as long as the real one, whatever the window.
"""

from collections.abc import Iterator
from math import lcm
from typing import NamedTuple

from .borders import Border
from .geometry import Axis

LEAST_SPARED = 1 / 4  # of the padded axis, to be worth kernels of its own


class Repeat(NamedTuple):
    """Positions of the padded axis that stand for so many runs of their length, from themselves on."""

    positions: range
    times: int

    @property
    def spared(self) -> int:
        return len(self.positions) * (self.times - 1)


def repeats_of(axis: Axis) -> list[Repeat]:
    """In order. "edge" has two or none, one on each side of the cells."""
    if not axis.mode:
        return []
    border = Border.of(axis)
    start, stop = (axis.count - 1) * axis.step, min(axis.span, border.padded)
    cycle, runs = lcm(border.period, axis.dilation), [range(start, stop)]
    if axis.mode == "edge":
        runs = [range(start, min(stop, border.low)), range(max(start, border.low + border.size), stop)]
    repeats = [Repeat(run[: cycle * (len(run) >= cycle)], max(len(run) // cycle, 1)) for run in runs]
    return repeats if sum(own.spared for own in repeats) >= LEAST_SPARED * border.padded else []


def shortened(axis: Axis) -> tuple[Axis, list[Repeat]]:
    """Without the positions that repeats stand for, and where the repeats are then."""
    if not (repeats := repeats_of(axis)):
        return axis, []
    *earlier, last = repeats
    low = sum(own.spared for own in earlier)
    own = axis._replace(span=axis.span - low - last.spared, pad_lo=axis.pad_lo - low, pad_hi=axis.pad_hi - last.spared)
    return own, [*earlier, Repeat(range(last.positions.start - low, last.positions.stop - low), last.times)]


def counted(axis: Axis, runs: list[range]) -> Iterator[tuple[range, int]]:
    """What is left of those runs of the padded axis, in parts, each with the number of times that it counts."""
    reached, kept = 0, []
    for repeat in (own for own in repeats_of(axis) if own.spared):
        kept += [(range(reached, repeat.positions.start), 1), repeat]
        reached = repeat.positions.stop + repeat.spared
    for positions, times in *kept, (range(reached, axis.padded.size), 1):
        parts = (range(max(run.start, positions.start), min(run.stop, positions.stop)) for run in runs)
        yield from ((part, times) for part in parts if part)
