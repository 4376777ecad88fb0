"""Any windows, one axis at a time.

The array is cut into bands along its first pooled axis, so that what one pass leaves for the next stays in the cache.
"""

from collections.abc import Iterator
from functools import cache, partial
from math import prod

from ndpool.engine.sweeping import Direction, gain_from_any_order, sweep_order
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import ceil_div, even_piece, round_up
from ndpool.model.reductions import Extreme

from ..task import Step, Steps, Task
from ..tuning import Tuning
from .passes import Lines, Pass, Places, footprint, line_lanes, steps_along
from .states import bytes_of, partial_dtypes


def _taps_settle_ties(task: Task) -> bool:
    """They do in any order of the axes, if those that count from the start of a line still fit."""
    largest_tap = 0
    for axis in task.problem.axes[1:]:
        largest_tap = max(largest_tap * axis.taps, axis.size)
    return task.keeps_taps and task.problem.taps + largest_tap < 256 ** ITEMSIZE[partial_dtypes(task)[1]] - 1


class Bands:
    """Stage 0 is the task's sources, and each pass makes the next. Those between take turns in two buffers."""

    def __init__(self, task: Task, tuning: Tuning, dims: list[int]) -> None:
        task = task._replace(splits_squares=False)  # a sweep's time goes into moving states, not merging them
        problem = task.problem
        self.task, self.tuning = task, tuning
        self.passes = [Pass(task, tuning, dim, tuple(dims[:i]), dim == dims[-1]) for i, dim in enumerate(dims)]
        # Of the last stage between passes, which has the widest.
        self.parts = self.passes[-1].dtypes[0] if dims[1:] else ()
        self.top = top = min(dims)
        self.planes, self.banded = prod(problem.input_shape[: top + 1]), Direction(problem.axes[top], task.backward)
        self.swept = 1 + dims.index(top)  # from this stage on, the banded axis holds targets
        # A plane's shape at each stage.
        self.shapes = [[*(Direction(axis, task.backward).sources for axis in problem.axes[top:]), problem.inner]]
        for own in self.passes:
            self.shapes.append([*self.shapes[-1]])
            self.shapes[-1][own.dim - top] = own.direction.targets
        self.buffers = min(2, len(dims) - 1)
        plane_bytes = self._between(self.banded.targets) * bytes_of(self.parts)
        self.group = even_piece(self.planes, max(1, tuning.band_bytes // plane_bytes)) if plane_bytes else self.planes
        self.rows = self.banded.targets if plane_bytes <= tuning.band_bytes else self._rows(plane_bytes)

    def _between(self, rows: int) -> int:
        """The most elements that a band leaves for a later pass."""
        heights = {False: self.banded.most_sources(rows), True: rows}
        between = list(enumerate(self.shapes))[1:-1]
        return max((heights[stage >= self.swept] * prod(shape[1:]) for stage, shape in between), default=0)

    def _rows(self, plane_bytes: int) -> int:
        """A band's rim is done again by the next, in every pass up to that of the banded axis."""
        tuning, targets, rim, is_first = self.tuning, self.banded.targets, self.banded.rim, self.swept == 1
        wanted = max(targets * tuning.band_bytes // plane_bytes, rim * (1 if is_first else tuning.sweep_rims))
        allowed = max(targets * footprint(self.task) // (plane_bytes * self.buffers), 1 if is_first else rim)
        rows, lanes = even_piece(targets, min(wanted, allowed)), line_lanes(self.task, tuning)
        are_lanes = is_first and len(self.shapes[0]) == 3 and 2 * rows >= lanes
        if not are_lanes:
            return rows
        # Each block of the sweep down a band reads a whole window, however few rows are left for it.
        choices = round_up(rows, lanes), max(rows // lanes, 1) * lanes
        return min(targets, min(choices, key=lambda rows: ceil_div(rows, rim + 1) / rows))

    @property
    def buffer_bytes(self) -> list[int]:
        return [self.group * self._between(self.rows) * ITEMSIZE[dtype] for dtype in self.parts] * self.buffers

    def _held(self, stage: int, band: range) -> range:
        return band if stage >= self.swept else self.banded.sources_of(band)

    def _side(self, own: Pass, stage: int, is_target: bool, plane: int, band: range) -> tuple[int, Places]:
        """The pitch of the pass's lines in that stage, and where position 0 of the first line is or would be."""
        (height, *row), held, is_banded = self.shapes[stage], self._held(stage, band), own.dim == self.top
        if stage in (0, len(self.passes)):
            arrays, first_row = own.arrays[is_target], plane * height + (0 if is_banded else held.start)
        else:
            first = len(self.task.dtypes) + (stage - 1) % 2 * len(self.parts)
            arrays, height, first_row = list(range(first, first + len(self.parts))), len(held), -held.start * is_banded
        pairs = zip(arrays, own.dtypes[is_target], strict=True)
        places = tuple((array, first_row * prod(row) * ITEMSIZE[dtype]) for array, dtype in pairs)
        return prod([height, *row][own.dim - self.top :]), places

    def steps(self) -> Iterator[Step]:
        for plane in range(0, self.planes, self.group):
            for row in range(0, self.banded.targets, self.rows):
                band = range(self.banded.targets)[row : row + self.rows]
                for stage, own in enumerate(self.passes):
                    shape, dim = [len(self._held(stage, band)), *self.shapes[stage][1:]], own.dim - self.top
                    sides = (self._side(own, stage + side, bool(side), plane, band) for side in (0, 1))
                    pitches, (sources, targets) = zip(*sides, strict=True)
                    if count := min(self.group, self.planes - plane) * prod(shape[:dim]):
                        made = range(own.direction.targets) if dim else band
                        yield from steps_along(
                            own, Lines(count, prod(shape[dim + 1 :]), pitches), made, sources + targets
                        )


def bands_for(task: Task, tuning: Tuning) -> Bands:
    """Until the banded axis is swept, a band is at least a window high. So that goes first if memory is short."""
    problem, by_tap = task.problem, _taps_settle_ties(task)
    is_free = by_tap and gain_from_any_order(problem) >= tuning.shrinking_by_tap
    dims = sweep_order(problem, task.backward, task.keeps_taps, is_free or task.ignores_ties)
    bands, allowed = Bands(task, tuning, dims), max(5 * footprint(task) // 2, 2 * tuning.band_bytes)
    if sum(bands.buffer_bytes) <= allowed or (isinstance(problem.reduction, Extreme) and not by_tap):
        return bands
    return Bands(task, tuning, sorted(dims, key=lambda dim: dim != bands.top))


def _plan(task: Task, tuning: Tuning) -> tuple[list[int], list[Step]]:
    bands = bands_for(task, tuning)
    return bands.buffer_bytes, list(bands.steps())


def sweeps(task: Task, tuning: Tuning) -> Steps | None:
    for axis in task.problem.axes:
        reach = (axis.size + abs(axis.pad_lo) + axis.pad_hi) * axis.den + axis.span + axis.step
        if reach >= 2**60 or axis.dilation >= 2**31:  # the products in lines.py would overflow
            return None
    return Steps(cache(partial(_plan, task, tuning)))
