"""Any windows, one axis at a time.

The array is cut into bands along its first pooled axis, so that what one pass leaves for the next stays in the cache.
"""

from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from math import prod

from ndpool.engine.sweeping import Direction, gain_from_any_order, sweep_order
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import ceil_div, even_piece, round_up
from ndpool.model.reductions import Extreme

from ..task import Step, Steps, Task
from ..tuning import Tuning
from .digests import digesting
from .lanes import most_lanes, steps_along
from .passes import Lines, Pass, Places, allowance, line_lanes
from .states import bytes_of, partial_dtypes


def _taps_settle_ties(task: Task) -> bool:
    """They do in any order of the axes, if those that count from the start of a line still fit."""
    largest_tap = 0
    for axis in task.problem.axes[1:]:
        largest_tap = max(largest_tap * axis.taps, axis.padded.size)
    return task.keeps_taps and task.problem.taps + largest_tap < 256 ** ITEMSIZE[partial_dtypes(task)[1]] - 1


class Bands:
    """Stage 0 is the task's sources, and each pass makes the next.

    Large windows make a band too tall for the cache. But only the pass along the banded axis needs all of it at once,
    so those before and after take it in slices.
    """

    def __init__(self, task: Task, tuning: Tuning, dims: list[int]) -> None:
        task = task._replace(is_swept=True)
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
        self.between = range(1, len(dims))
        self.tall = [stage for stage in (self.swept - 1, self.swept) if stage in self.between]
        plane_bytes = self._between(self.banded.targets) * bytes_of(self.parts)
        self.group = even_piece(self.planes, max(1, tuning.band_bytes // plane_bytes)) if plane_bytes else self.planes
        self.rows = self.banded.targets if plane_bytes <= tuning.band_bytes else self._rows(plane_bytes)
        if self.swept == 1 and self.rows < self.banded.targets:
            self.passes[0] = self.passes[0]._replace(band=self.rows)
        row_bytes = [prod(self.shapes[stage][1:]) * bytes_of(self.parts) for stage in {*self.between} - {*self.tall}]
        is_sliced = row_bytes and plane_bytes > tuning.band_bytes
        self.slice = max(1, tuning.band_bytes // max(row_bytes)) if is_sliced else 0

    def _height(self, stage: int, rows: int) -> int:
        return rows if stage >= self.swept else self.banded.most_sources(rows)

    def _between(self, rows: int) -> int:
        """The most elements that a band leaves for a later pass."""
        return max((self._height(stage, rows) * prod(self.shapes[stage][1:]) for stage in self.between), default=0)

    def _rows(self, plane_bytes: int) -> int:
        """A band's rim is done again by the next, in every pass up to that of the banded axis."""
        tuning, targets, rim, is_first = self.tuning, self.banded.targets, self.banded.rim, self.swept == 1
        if self.banded.axis.mode and not is_first:  # each band would need all rows of the passes before
            return targets
        lanes = line_lanes(self.task, tuning)
        wanted = max(targets * tuning.band_bytes // plane_bytes, rim * (1 if is_first else tuning.sweep_rims))
        wanted = max(wanted, lanes) if len(self.shapes[0]) == 3 and self.task.problem.axes[-1].mode else wanted
        allowed = max(targets * allowance(self.task) // (plane_bytes * len(self.tall)), 1 if is_first else rim)
        rows = even_piece(targets, min(wanted, allowed))
        are_lanes = is_first and len(self.shapes[0]) == 3 and 2 * rows >= lanes
        if not are_lanes:
            return rows
        # Each block of the sweep down a band reads a whole window, however few rows are left for it.
        choices = round_up(rows, lanes), max(rows // lanes, 1) * lanes
        return min(targets, min(choices, key=lambda rows: ceil_div(rows, rim + 1) / rows))

    def _is_sliced(self, stage: int) -> bool:
        return self.slice > 0 and stage not in self.tall

    def _buffer(self, stage: int) -> int:
        """Stages take turns in two for whole bands, and two for slices."""
        return stage % 2 + 2 * self._is_sliced(stage)

    @property
    def buffer_bytes(self) -> list[int]:
        sizes = [0] * 4
        for stage in self.between:
            height, own = self._height(stage, self.rows), self._buffer(stage)
            height = min(height, self.slice) if self._is_sliced(stage) else height
            sizes[own] = max(sizes[own], self.group * height * prod(self.shapes[stage][1:]))
        return [size * ITEMSIZE[dtype] for size in sizes for dtype in self.parts]

    @property
    def held_bytes(self) -> int:
        """Beside the buffers, a fold along the banded axis keeps a sum for each row of the band, in each lane."""
        own = self.passes[self.swept - 1]
        lanes = min(prod(self.shapes[self.swept][1:]), most_lanes(own))
        return sum(self.buffer_bytes) + own.folds * self.rows * lanes * bytes_of(partial_dtypes(self.task))

    def _held(self, stage: int, band: range) -> range:
        return band if stage >= self.swept else self.banded.sources_of(band)

    def _side(self, own: Pass, stage: int, is_target: bool, plane: int, band: range, rows: range) -> tuple[int, Places]:
        """The pitch of the pass's lines in that stage, and where position 0 of the first line is or would be."""
        (height, *row), first_row = self.shapes[stage], 0 if own.dim == self.top else rows.start
        if stage in self.between:
            first = len(self.task.dtypes) + self._buffer(stage) * len(self.parts)
            held = rows if self._is_sliced(stage) else self._held(stage, band)
            arrays, height, first_row = list(range(first, first + len(self.parts))), len(held), first_row - held.start
        else:
            arrays, first_row = own.arrays[is_target], plane * height + first_row
        pitch, starts = prod([height, *row][own.dim - self.top :]), [first_row * prod(row)] * len(arrays)
        if own.unspread and not is_target:
            starts[1:] = (starts[0] // pitch * line for line, _, _ in own.unspread)
        triples = zip(arrays, starts, own.dtypes[is_target], strict=True)
        return pitch, tuple((array, start * ITEMSIZE[dtype]) for array, start, dtype in triples)

    def _order(self, band: range) -> Iterator[tuple[int, range]]:
        """The stages that passes read, each with some rows of the band."""
        for stages in range(self.swept - 1), [self.swept - 1], range(self.swept, len(self.passes)):
            held = self._held(stages[0], band) if stages else range(0)
            height = even_piece(len(held), self.slice) if held and self.slice and stages[1:] else max(len(held), 1)
            for first in range(0, len(held) or 1, height):
                yield from ((stage, held[first : first + height]) for stage in stages)

    def steps(self) -> Iterator[tuple[Pass, Step]]:
        for plane, row in product(range(0, self.planes, self.group), range(0, self.banded.targets, self.rows)):
            band = range(self.banded.targets)[row : row + self.rows]
            for stage, rows in self._order(band):
                own, shape = self.passes[stage], [len(rows), *self.shapes[stage][1:]]
                sides = (self._side(own, stage + side, bool(side), plane, band, rows) for side in (0, 1))
                (pitches, (sources, targets)), dim = zip(*sides, strict=True), own.dim - self.top
                if count := min(self.group, self.planes - plane) * prod(shape[:dim]):
                    made = range(own.direction.targets) if dim else band
                    lines = Lines(count, prod(shape[dim + 1 :]), pitches)
                    yield from ((own, step) for step in steps_along(own, lines, made, sources + targets))


def bands_for(task: Task, tuning: Tuning) -> Bands:
    """Until the banded axis is swept, a band is at least a window high. So that goes first if it spares memory."""
    problem, by_tap = task.problem, _taps_settle_ties(task)
    is_free = by_tap and gain_from_any_order(problem) >= tuning.shrinking_by_tap
    dims = sweep_order(problem, task.backward, task.keeps_taps, is_free or task.ignores_ties)
    # With modes, views and operands are written out whole beside it.
    share = 2.5 if not problem.has_modes else 1 if problem.is_on_copies else 1.5
    bands, allowed = Bands(task, tuning, dims), max(share * allowance(task), 2 * tuning.band_bytes)
    if bands.held_bytes <= allowed or (isinstance(problem.reduction, Extreme) and not by_tap):
        return bands
    top_first = Bands(task, tuning, sorted(dims, key=lambda dim: dim != bands.top))
    return min(bands, top_first, key=lambda own: own.held_bytes)


def _plan(task: Task, tuning: Tuning) -> tuple[list[int], list[Step]]:
    """Digests have two more buffers: one for those of the task's sources, which last from band to band."""
    bands, steps, lasting = bands_for(task, tuning), list[Step](), None
    sizes = [*bands.buffer_bytes, 0, 0]
    for own, step in bands.steps():
        if digests := digesting(own, step.launch):
            (launch, size), buffer = digests, len(sizes) - 1 - own.is_first
            place, sizes[buffer] = (len(task.dtypes) + buffer, 0), max(sizes[buffer], size)
            if (before := Step(launch, (*step.places[: len(own.dtypes[0])], place))) != lasting:
                steps.append(before)
            lasting, step = before if own.is_first else lasting, Step(step.launch, (*step.places, place))
        steps.append(step)
    return sizes, steps


def sweeps(task: Task, tuning: Tuning) -> Steps | None:
    for axis in task.problem.axes:
        reach = (axis.size + abs(axis.pad_lo) + axis.pad_hi) * axis.den + axis.span + axis.step
        if reach >= 2**60 or axis.dilation >= 2**31:  # the products in lines.py would overflow
            return None
    return Steps(cache(partial(_plan, task, tuning)))
