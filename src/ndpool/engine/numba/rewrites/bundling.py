"""A few long lines with a wide dilation, as undilated lines whose channels are strands.

A stride or a padding mode keeps neighbouring windows from reading neighbouring cells. So the strands that have the same
axis are copied side by side, a bundle at a time, and then fill vectors.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from math import prod
from typing import NamedTuple

import numpy as np

from ndpool.engine.arrays import Array, without_repeats
from ndpool.engine.backend import Backend
from ndpool.engine.cutting import rounded_once, summary_sizes
from ndpool.engine.padding import add_cells
from ndpool.engine.sweeping import Direction
from ndpool.model.borders import Border
from ndpool.model.geometry import Axis, ceil_div
from ndpool.model.reductions import Extreme, Ranking
from ndpool.model.repeats import shortened

from ..kernels.common import CACHE_LINE
from ..strategies.lanes import has_long_ends, likely_lanes
from ..strategies.passes import Pass, allowed_scratch, array_bytes, spare_bytes
from ..strategies.states import bytes_of, partial_dtypes
from ..strategies.woven import is_woven
from ..task import Task, power_of_two_up_to
from ..tuning import Tuning

WIDE, TRIMMED = 512, 64  # from so many strands on, so many fewer: such rows would compete for the cache


class Bundle(NamedTuple):
    """Column j of its arrays is strand `numbers[j]`."""

    numbers: range
    first: int  # the position of the first one's first cell
    axis: Axis


def _bundles(axis: Axis, width: int) -> Iterator[Bundle]:
    direction = Direction(axis, False)
    numbers = range(min(direction.strands[1], axis.count))
    while numbers:
        first, own = direction.strand(numbers.start)
        alike = bisect_left(numbers, True, key=lambda number: direction.strand(number)[1] != own)
        yield from (
            Bundle(numbers[:alike][at : at + width], first + at * axis.step, own) for at in range(0, alike, width)
        )
        numbers = numbers[alike:]


def _width(task: Task, tuning: Tuning, lanes: int) -> int:
    problem, axis = task.problem, task.problem.axes[0].padded
    stride, period, _ = Direction(axis, False).strands
    # Strands differ in their windows, and after each row that their starts pass, in their padding.
    kinds = 1 + stride * ((axis.pad_lo > 0) + (axis.window(axis.count - 1).stop > axis.size))
    strands, elements = min(period, axis.count), problem.outer * ceil_div(axis.size, axis.dilation) * problem.inner
    fewest = power_of_two_up_to(ceil_div(2 * lanes, problem.inner) - 1)
    width = max(fewest, power_of_two_up_to(tuning.bundle_elements[1] // elements, strands // (2 * kinds)))
    width -= TRIMMED * (width >= WIDE)
    in_stretch = width * elements * problem.axes[0].size // axis.size  # each is copied by itself
    room = allowed_scratch(task, tuning) * lanes // tuning.sweep_lines  # fewer lanes gain less
    has_room = width * elements * bytes_of(tuple(task.dtypes[i] for i in task.by_cell)) <= room
    return width if strands >= width * max(kinds, 2) and in_stretch >= tuning.bundle_elements[0] and has_room else 0


def is_mostly_repeats(axis: Axis) -> bool:
    """Bundles would write out what a sweep only counts, in time and memory that grow with the windows."""
    return axis.padded.size > 2 * shortened(axis)[0].padded.size


def bundle_width(task: Task, tuning: Tuning) -> int:
    """In strands, and 0 if there can be no bundles. All have the same, so that they share their kernels."""
    problem, (axis, *others) = task.problem, task.problem.axes
    if others or axis.dilation == 1 or problem.inner >= tuning.sweep_lines or isinstance(problem.reduction, Ranking):
        return 0
    is_scattered = task.backward and isinstance(problem.reduction, Extreme)
    if is_scattered or axis.has_empty_window() or is_mostly_repeats(axis):
        return 0
    width = _width(task, tuning, tuning.sweep_lines)
    return width if width or not axis.mode else _width(task, tuning, tuning.fewest_lanes)  # a mode needs copies anyway


def affordable_width(task: Task, width: int) -> int:
    """Up to that, for a gradient that reads the input. A bundle has sums and summaries, beside the line's sums."""
    problem, (axis,) = task.problem, task.problem.padded.axes
    cells, widening = prod(problem.input_shape), 2 * (problem.itemsize == 2 and problem.has_modes)
    by_cell = (array_bytes(task)[0] + widening * cells) * axis.size // problem.axes[0].size
    by_window = array_bytes(task)[1] + sum(summary_sizes(problem)) * prod(problem.output_shape)
    strand = by_cell / axis.dilation + by_window / Direction(axis, False).strands[1]
    while width and width * strand + 2 * widening * cells > spare_bytes(task):
        width //= 2
    return width


def has_few_windows(axis: Axis) -> bool:
    """Whether they start along only a third of the line."""
    return 3 * axis.count * axis.step < axis.size


def has_much_overlap(task: Task, tuning: Tuning) -> bool:
    """Otherwise the windows, each by itself, take less time than the copies."""
    axis = task.problem.axes[0].padded
    return axis.taps > tuning.burst_taps and not (axis.shares_few_cells or is_woven(task, tuning))


def leaves_lanes_idle(task: Task, tuning: Tuning) -> bool:
    """Or fills them by gathers, in a sweep of the lines as they are."""
    own, problem, (axis,) = Pass(task, tuning, 0, (), True), task.problem, task.problem.axes
    lanes, is_transposed = likely_lanes(own, problem.outer, problem.inner)
    if is_transposed:
        return has_long_ends(task, lanes, tuning)
    is_far = axis.step * problem.inner * problem.itemsize > CACHE_LINE  # so that a bundle's copy gathers too
    if len(partial_dtypes(task)) == 1 and (is_far or has_few_windows(axis)):
        return False  # there is little else to do
    is_read_twice = problem.inner > tuning.fewest_lanes and axis.taps * CACHE_LINE > tuning.near_bytes
    has_idle_channels = problem.inner < tuning.fewest_lanes or is_read_twice or len(partial_dtypes(task)) > 2
    return has_idle_channels and (axis.step > 1 or bool(axis.mode))


def _grid(lines: Array, first: int, steps: tuple[int, int], shape: tuple[int, int]) -> Array:
    """Rows and columns of positions, of a dense array that is shaped (outer, positions, inner)."""
    (outer, size, inner), item = lines.shape, lines.itemsize
    strides = *(step * inner * item for step in (size, *steps)), item
    return np.ndarray((outer, *shape, inner), lines.dtype, lines, first * inner * item, strides)


def _cell_twins(axis: Axis, bundle: Bundle, lines: Array, columns: Array) -> Iterator[tuple[Array, Array]]:
    """The same cells in both, in rectangles that each lie within one stretch of the padded line."""
    used, (step, dilation) = len(bundle.numbers), (axis.step, axis.dilation)
    border = Border.of(axis) if axis.mode else Border.none(axis.size)
    for positions, cells in border.stretches(range(border.padded)):
        start, stop, last = positions.start - bundle.first, positions.stop - bundle.first, (used - 1) * step
        row, heading = max(ceil_div(start - last, dilation), 0), cells.step * (len(cells) > 1)
        while row < bundle.axis.size and (at := row * dilation) < stop:
            own = range(used)[max(ceil_div(start - at, step), 0) : ceil_div(stop - at, step)]
            rows = min(ceil_div(stop - last, dilation), bundle.axis.size) - row if len(own) == used else 1
            if own:
                first, steps = cells.start + heading * (at + own.start * step - start), (dilation, step)
                held = _grid(lines, first, (heading * steps[0], heading * steps[1]), (rows, len(own)))
                yield held, columns[:, row : row + rows, own.start : own.stop]
            row += rows


def _window_twins(axis: Axis, bundle: Bundle, lines: Array, columns: Array) -> Iterator[tuple[Array, Array]]:
    period, used = Direction(axis, False).strands[1], len(bundle.numbers)
    yield _grid(lines, bundle.numbers.start, (period, 1), (bundle.axis.count, used)), columns[:, :, :used]


def _run_one(backend: Backend, run: Callable[..., None], task: Task, bundle: Bundle, width: int, *lines: Array) -> None:
    problem, (axis,) = task.problem, task.problem.axes
    part = problem._replace(axes=(bundle.axis,), inner=width * problem.inner)
    own, twins = [], []
    for i, array in enumerate(lines):
        rows, pairs = (bundle.axis.count, _window_twins) if i in task.by_window else (bundle.axis.size, _cell_twins)
        own.append(columns := np.empty((problem.outer, rows, width, problem.inner), array.dtype))
        twins.append(pairs(axis, bundle, array, columns))
        if i not in task.written:
            for source, target in twins[i]:
                backend.copy(source, target)
            unused = columns[:, :, len(bundle.numbers) :]  # other numbers there might call for slower kernels
            backend.copy(np.broadcast_to(columns[:, :, :1], unused.shape), unused)
    run(task._replace(problem=part, dtypes=(lines[0].dtype.name, *task.dtypes[1:])), *own)
    for i in task.written:
        for target, source in twins[i]:
            if _folds(task):
                add_cells(backend, source, without_repeats(target))
            else:
                backend.copy(source, target)


def _folds(task: Task) -> bool:
    return task.backward and task.problem.has_modes


def run_bundled(backend: Backend, run: Callable[..., None], task: Task, *arrays: Array, width: int) -> None:
    """run(task, *arrays) does one bundle."""
    problem = task.problem
    lines = [array.reshape(problem.outer, -1, problem.inner) for array in arrays]
    with rounded_once(backend, lines[0]) if _folds(task) else nullcontext(lines[0]) as lines[0]:
        if task.backward:
            backend.clear(lines[0])
        for bundle in _bundles(problem.axes[0].padded, width):
            _run_one(backend, run, task, bundle, width, *lines)
