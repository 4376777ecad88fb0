"""A few long lines with a narrow dilation and long windows, as one undilated line for each strand.

Such strands are too few to fill a vector side by side, and each would otherwise draw the whole line through the cache.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.backend import Backend
from ndpool.engine.cutting import runs_of
from ndpool.engine.padding import at_stretches
from ndpool.engine.sweeping import Direction
from ndpool.model.borders import Border
from ndpool.model.geometry import ceil_div, even_piece
from ndpool.model.reductions import Extreme, Mode, Quantile

from ..strategies.lanes import strand_lanes
from ..strategies.passes import Pass, array_bytes, given_bytes
from ..strategies.woven import is_woven
from ..task import Task
from ..tuning import Tuning


def _has_middling_strands(task: Task, tuning: Tuning) -> bool:
    """Enough to be worth a copy of all, though forward a stride may pass over most, and too few to be lanes."""
    problem, axis = task.problem, task.problem.axes[0]
    used = axis.dilation if task.backward else Direction(axis, False).strands[1]
    skims = axis.step >= tuning.scan_taps and not task.keeps_taps
    return problem.outer * used >= tuning.fewest_unwoven[skims] and problem.outer * axis.dilation < tuning.most_unwoven


def _reads_little(task: Task, tuning: Tuning) -> bool:
    """Whether the windows, each by itself, take less time than the copy."""
    axis = task.problem.axes[0]
    if task.backward:
        return isinstance(task.problem.reduction, Extreme) or axis.step >= tuning.scan_taps  # there are few shares
    is_read_once = is_woven(task, tuning) or (axis.shares_few_cells and not task.keeps_taps)
    return is_read_once or 4 * axis.count * axis.taps < axis.size


def _pays(task: Task, tuning: Tuning) -> bool:
    problem, axis = task.problem, task.problem.axes[0]
    has_long_windows = axis.overlaps and axis.taps >= tuning.scan_taps and axis.span * tuning.unwoven_spans > axis.size
    has_long_strands = axis.size >= axis.dilation * tuning.segmented_elements
    fill_lanes = problem.inner > tuning.few_channels or strand_lanes(Pass(task, tuning, 0, (), True), problem.inner)
    gains = _has_middling_strands(task, tuning) and not (fill_lanes or _reads_little(task, tuning))
    return has_long_windows and has_long_strands and gains


def is_unwoven(task: Task, tuning: Tuning) -> bool:
    problem, (axis, *others) = task.problem, task.problem.axes
    if others or axis.dilation == 1 or axis.mode or isinstance(problem.reduction, (Quantile, Mode)):
        return False
    return not axis.has_empty_window() and _pays(task, tuning)


def _rows(woven: Array, apart: Array, period: int, numbers: range) -> Iterator[tuple[Array, Array]]:
    """The same elements of those strands, in (outer, positions, inner) and in (outer, strands, rows, inner)."""
    (outer, positions, inner), own = woven.shape, slice(numbers.start, numbers.stop)
    rows = positions // period
    grid, rest = woven[:, : rows * period].reshape(outer, rows, period, inner), woven[:, rows * period :][:, own]
    yield grid[:, :, own], apart[:, : len(numbers), :rows].swapaxes(1, 2)
    if rest.size:
        yield rest, apart[:, : rest.shape[1], rows]


def _twins(woven: Array, apart: Array, first: int = 0) -> Iterator[tuple[Array, Array]]:
    """The same for all strands, where the woven elements start at that position."""
    strands = apart.shape[1]
    if head := min(-first % strands, woven.shape[1]):
        yield woven[:, :head], apart[:, first % strands : first % strands + head, first // strands]
    yield from _rows(woven[:, head:], apart[:, :, ceil_div(first, strands) :], strands, range(strands))


def _groups(task: Task, strands: int) -> list[range]:
    """Of the strands whose windows are apart at once. A gradient's summaries can take several times its arrays."""
    room = task.problem.room or 2 * given_bytes(task)
    return runs_of(strands, even_piece(strands, max(strands * room // array_bytes(task)[1], 1)))


def _run_strands(run: Callable[..., None], task: Task, numbers: range, apart: Sequence[Array]) -> None:
    problem, (axis,) = task.problem, task.problem.padded.axes
    for line, (place, number) in product(range(problem.outer), enumerate(numbers)):
        first, own = Direction(axis, False).strand(number)
        skipped, cell = divmod(first, axis.dilation)
        windows, cells = (line, place, slice(own.count)), (line, cell, slice(skipped, skipped + own.size))
        parts = [array[windows if i in task.by_window else cells] for i, array in enumerate(apart)]
        run(task._replace(problem=problem._replace(outer=1, axes=(own,))), *parts)


def _apart(task: Task, i: int, array: Array, strands: int) -> Array:
    """Room for its cells on all strands, or its windows on so many."""
    problem, (axis,) = task.problem, task.problem.padded.axes
    if i in task.by_window:
        rows = ceil_div(axis.count, Direction(axis, False).strands[1])
        return np.empty((problem.outer, strands, rows, problem.inner), array.dtype)
    allocate = np.zeros if i in task.written else np.empty  # some cells are under no window
    return allocate((problem.outer, axis.dilation, ceil_div(axis.size, axis.dilation), problem.inner), array.dtype)


def run_unwoven(backend: Backend, run: Callable[..., None], task: Task, *arrays: Array) -> None:
    """run(task, *arrays) does one strand. Forward, the axis may have a mode."""
    problem, (given,), (axis,) = task.problem, task.problem.axes, task.problem.padded.axes
    period, border = Direction(axis, False).strands[1], Border.of(given) if given.mode else Border.none(axis.size)
    groups = _groups(task, min(period, axis.count))
    woven = [array.reshape(problem.outer, -1, problem.inner) for array in arrays]
    apart = [_apart(task, i, array, len(groups[0])) for i, array in enumerate(arrays)]
    for i in set(task.by_cell) - set(task.written):
        for at, lines in at_stretches(border, range(axis.size), woven[i].swapaxes(0, 1)):
            for source, target in _twins(lines.swapaxes(0, 1), apart[i], at.start):
                backend.copy(source, target)
    for numbers in groups:
        windows = [twins for i in task.by_window for twins in _rows(woven[i], apart[i], period, numbers)]
        if task.backward:
            for source, target in windows:
                backend.copy(source, target)
        _run_strands(run, task, numbers, apart)
        if not task.backward:
            for target, source in windows:
                backend.copy(source, target)
    if task.backward:
        for target, source in _twins(woven[0], apart[0]):
            backend.copy(source, target)
