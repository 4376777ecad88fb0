"""Lines that are too long to hold, under windows that are too long to cut them between. The axis comes first here.

The targets go in chunks. The sources that all of a chunk's targets share, its core, are merged into a few states, which
leaves a short line with short windows. Sources a dilation apart are a column of a grid, down which windows are dense.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.cutting import runs_of
from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import Axis, ceil_div, round_up

from .doubling import LEAST_OVERLAP, State, overlaps_much
from .folding import Merging

Lines = Callable[[Any], State]  # gives the states of a range of the sources, or of an array of them
FEW_TAPS = 24  # up to so many, or if they overlap little, dilated windows each have a column of their own
MOST_POSITIONS = 2**17  # sources that are read by arrays of positions take some 40 bytes each, however narrow


class Runs(NamedTuple):
    """In either direction, a target merges `taps` positions, a dilation apart, from its start on."""

    starts: range
    taps: int
    dilation: int
    places: range  # the positions that have a source


def is_mostly_core(direction: Direction) -> bool:
    """Then chunks are quicker than doubling, too."""
    axis = direction.axis
    has_no_gaps = axis.dilation == 1 and not (direction.backward and axis.step > 1)
    return has_no_gaps and overlaps_much(axis) and min(axis.taps, direction.sources) > 4 * direction.targets * axis.step


class Columns:
    """Some of the grid's, whose first cell is the first target's start."""

    def __init__(self, merging: Merging, lines: Lines, runs: Runs, columns: range, height: int) -> None:
        self.merging, self.lines, self.runs, self.columns, self.height = merging, lines, runs, columns, height
        self._pieces: dict[tuple[int, int], State] = {}

    def offsets(self, rows: range) -> Any:
        down, across = (np.arange(own.start, own.stop, own.step) for own in (rows, self.columns))
        return np.add.outer(down * self.runs.dilation, across).ravel()

    def _at(self, positions: range | Array) -> State:
        """With empty states where there is no source."""
        places = self.runs.places
        if isinstance(positions, range):
            real: Any = slice(*(bisect_left(positions, end) for end in (0, places.stop)))
            state = self.lines(positions[real] or range(0))
        else:
            (real,) = np.nonzero((positions >= 0) & (positions < places.stop) & (positions % places.step == 0))
            state = self.lines(positions[real] // places.step)
        if len(state[0]) == len(positions):
            return state
        pairs = zip(state, self.merging.empty, strict=True)
        padded = [np.full_like(part, e, e.dtype, shape=(len(positions), *part.shape[1:])) for part, e in pairs]
        for whole, part in zip(padded, state, strict=True):
            whole[real] = part
        return tuple(padded)

    def _read(self, start: int, stop: int) -> State:
        """Those rows, in as few slices as will do, since arrays of positions are slow."""
        first, columns, dilation = self.runs.starts[0], self.columns, self.runs.dilation
        if self.runs.places.step == 1 and len(columns) == 1:
            top = first + columns[0]
            state = self._at(range(top + start * dilation, top + stop * dilation, dilation))
        elif self.runs.places.step == 1 and 0 < stop - start < len(columns) // 64:
            rows = (first + row * dilation for row in range(start, stop))
            states = [self._at(range(at + columns.start, at + columns.stop, columns.step)) for at in rows]
            state = self._joined(states)
        else:
            state = self._at(first + self.offsets(range(start, stop)))
        return tuple(part.reshape(stop - start, len(columns), *part.shape[1:]) for part in state)

    def _joined(self, states: list[State]) -> State:
        pairs = zip(zip(*states, strict=True), self.merging.empty, strict=True)
        return tuple(np.concatenate(own, dtype=e.dtype, casting="unsafe") if own[1:] else own[0] for own, e in pairs)

    def _along(self, parts: list[State], count: int, step: int) -> State:
        state = self._joined(parts)
        size = len(state[0])
        return self.merging.along(Direction(Axis(size, count, step, size - (count - 1) * step), False), *state)

    def _merged(self, rows: tuple[int, int]) -> State:
        if rows not in self._pieces:
            self._pieces[rows] = self._along([self._read(*rows)], 1, 1)
        return self._pieces[rows]

    def _around_core(self, first: int, last: int) -> list[State]:
        """It is cut at fixed rows, so that chunks share its pieces. Rows without a source are left out, but for one."""
        runs, stop = self.runs, first + self.runs.taps
        low = min(max(last, -(runs.starts[0] + self.columns[-1]) // runs.dilation), stop - 1)
        high = max(min(stop, ceil_div(runs.places.stop - runs.starts[0], runs.dilation)), low + 1)
        cuts = [low, *range(round_up(low + 1, self.height), high, self.height), high]
        return [self._read(first, last), *map(self._merged, pairwise(cuts)), self._read(stop, last + self.runs.taps)]

    def chunk(self, rows: range) -> State:
        """Of the windows that start in those rows."""
        first, last, taps = rows[0], rows[-1], self.runs.taps
        has_core = taps > max(last - first, FEW_TAPS)
        parts = self._around_core(first, last) if has_core else [self._read(first, last + taps)]
        state = self._along(parts, len(rows), rows.step)
        return tuple(part.reshape(len(rows) * len(self.columns), *part.shape[2:]) for part in state)


def _chunks(merging: Merging, lines: Lines, runs: Runs, room: int) -> Iterator[tuple[Any, State]]:
    offsets = range(0, runs.starts[-1] - runs.starts[0] + 1, runs.starts.step)
    room = room if runs.dilation == runs.places.step == 1 else min(room, MOST_POSITIONS)
    if runs.dilation == 1:
        columns = Columns(merging, lines, runs, range(1), height := max(room // 2, 1))
        for own in runs_of(len(offsets), max(height // offsets.step, 1)):
            yield slice(own.start, own.stop), columns.chunk(offsets[own.start : own.stop])
    elif runs.taps <= max(FEW_TAPS, LEAST_OVERLAP * offsets.step):
        for own in runs_of(len(offsets), max(room // runs.taps, 1)):
            columns = Columns(merging, lines, runs, offsets[own.start : own.stop], min(runs.taps, max(room, 1)))
            yield slice(own.start, own.stop), columns.chunk(range(1))
    else:
        yield from _at_every_start(merging, lines, runs, offsets, room)


def _at_every_start(
    merging: Merging, lines: Lines, runs: Runs, wanted: range, room: int
) -> Iterator[tuple[Any, State]]:
    """The windows down a column, whatever the stride, of which only some are kept."""
    height = ceil_div(wanted.stop, runs.dilation)
    width = min(max(room // (height + runs.taps), 1), runs.dilation)
    for across in runs_of(min(runs.dilation, wanted.stop), width):
        columns = Columns(merging, lines, runs, across, max(room // width // 2, 1))
        for rows in runs_of(height, columns.height):
            offsets = columns.offsets(rows)
            (kept,) = np.nonzero((offsets % wanted.step == 0) & (offsets < wanted.stop))
            yield offsets[kept] // wanted.step, tuple(part[kept] for part in columns.chunk(rows))


def in_chunks(merging: Merging, direction: Direction, lines: Lines, room: int) -> Iterator[tuple[Any, State]]:
    """Gives some targets and their states at a time. About `room` sources of each line are held at once."""
    axis, sources = direction.axis, range(direction.sources)
    if axis.den > 1:
        for target in range(direction.targets):
            own = axis.windows_over(range(target, target + 1)) if direction.backward else axis.window(target)
            [(_, state)] = _chunks(merging, lines, Runs(own[:1], len(own), 1, sources), room)
            yield slice(target, target + 1), state
        return
    if direction.backward:
        first = axis.pad_lo - axis.span + 1
        starts, sources = range(first, first + axis.size), range(0, axis.count * axis.step, axis.step)
    else:
        starts = range(-axis.pad_lo, axis.count * axis.step - axis.pad_lo, axis.step)
    yield from _chunks(merging, lines, Runs(starts, axis.taps, axis.dilation, sources), room)
