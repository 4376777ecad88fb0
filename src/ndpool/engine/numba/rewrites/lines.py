"""Which rewrite a few long lines take, if they have a dilation or a padding mode."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import NamedTuple

from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.reductions import Mean, Ranking

from ..plan import Planner
from ..strategies.passes import is_crowded
from ..task import Task
from ..tuning import Tuning
from .bundling import (
    affordable_width,
    bundle_width,
    has_few_windows,
    has_much_overlap,
    is_mostly_repeats,
    leaves_lanes_idle,
    run_bundled,
)
from .folding import is_folded, run_folded
from .padding import is_padded, run_padded
from .unstriding import is_unstrided, run_unstrided
from .unweaving import is_unwoven, run_unwoven


class Rewrite(NamedTuple):
    words: str
    run: Callable[..., None]  # takes the backend, what runs each of the tasks that it makes, the task, and its arrays
    can_add: bool = False  # to a gradient of 32 or 64 bits, given `adds=True`


UNWOVEN = Rewrite("strand by strand", run_unwoven)
UNSTRIDED = Rewrite("at stride 1", run_unstrided)


def _is_tight_piece(task: Task) -> bool:
    """Of a 16-bit gradient's cycles, where copies, summaries and wider totals leave little room."""
    return task.problem.is_on_copies and len(task.by_window) > 1 and ITEMSIZE[task.dtypes[0]] > ITEMSIZE[task.dtypes[1]]


def _long_bordered_axis(task: Task, tuning: Tuning) -> int | None:
    """One with a mode, along which too few lines run for each to have a lane."""
    cells, length = tuning.long_bordered_cells, prod(task.problem.input_shape) // tuning.few_bordered_lines
    lacks_room = task.backward and (is_crowded(task) or _is_tight_piece(task))
    scales = (1, 4) if lacks_room else (1,)  # a fold holds each lane's sums, which may be much
    shortest = min(max(cells * scale, length // scale + 1) for scale in scales)
    for dim, axis in enumerate(task.problem.axes):
        if axis.mode and axis.size >= shortest:
            return dim
    return None


def _bundled(width: int) -> Rewrite:
    return Rewrite(f"in bundles of {width} strand(s)", partial(run_bundled, width=width))


def _for_idle_lanes(task: Task, tuning: Tuning) -> Rewrite | None:
    width = bundle_width(task, tuning)
    return _bundled(width) if width and has_much_overlap(task, tuning) and leaves_lanes_idle(task, tuning) else None


def _without_mode(task: Task) -> Task:
    return task._replace(problem=task.problem.padded)


def _scans_slowly(task: Task, tuning: Tuning) -> bool:
    """A gradient would be copied apart and together for each part of the padded line, and scanned with gathers."""
    is_strided = 1 < task.problem.axes[0].step <= 2 * tuning.small_stride
    return task.backward and is_strided and is_unwoven(_without_mode(task), tuning)


def _folded(dim: int, tuning: Tuning) -> Rewrite:
    return Rewrite("by parts of the padded line", partial(run_folded, dim=dim, tuning=tuning), can_add=True)


def _for_mode(task: Task, dim: int, planner: Planner) -> Rewrite | None:
    tuning, plain = planner.tuning, _without_mode(task)
    if _scans_slowly(task, tuning) and (width := bundle_width(task, tuning)):
        return _bundled(width)
    if is_folded(task):
        return _folded(dim, tuning)
    if not is_padded(task, dim, planner):
        return _for_idle_lanes(task, tuning)
    if is_unwoven(plain, tuning):  # which copies through the mode, as bundles do
        return UNWOVEN
    if not is_unstrided(plain, tuning) and _for_idle_lanes(plain, tuning) and (width := bundle_width(task, tuning)):
        return _bundled(width)
    return Rewrite("on a padded copy", partial(run_padded, dim=dim))


@lru_cache(maxsize=256)
def rewrite_for(task: Task, planner: Planner) -> Rewrite | None:
    """Bundles come last: they take the least memory, but their copies the most time."""
    tuning = planner.tuning
    if task.problem.has_modes:
        dim = None if isinstance(task.problem.reduction, Ranking) else _long_bordered_axis(task, tuning)
        return None if dim is None else _for_mode(task, dim, planner)
    if is_unwoven(task, tuning):
        return UNWOVEN
    if is_unstrided(task, tuning):
        return UNSTRIDED
    return _for_idle_lanes(task, tuning)


def adding_rewrite(task: Task, rewrite: Rewrite | None, tuning: Tuning) -> Rewrite | None:
    """The task's own or another, that adds to a gradient as it goes and so needs no sums of its own."""
    axes = task.problem.axes
    if not rewrite and task.problem.has_modes and _is_tight_piece(task) and is_folded(task):
        return _folded(max(range(len(axes)), key=lambda dim: axes[dim].span * bool(axes[dim].mode)), tuning)
    return rewrite if rewrite and rewrite.can_add else None


def _has_light_windows(task: Task, tuning: Tuning) -> bool:
    """Which take less time than a bundle's copies: those of most means, and any that are few."""
    axis = task.problem.axes[0]
    is_mean = isinstance(task.problem.reduction, Mean) and not (axis.mode and axis.step > tuning.small_stride)
    return is_mean or has_few_windows(axis)


@lru_cache(maxsize=256)
def by_strands(task: Task, tuning: Tuning) -> Rewrite | None:
    """For all of a gradient that reads the input, which is then copied once and summarised a few strands at a time."""
    if is_mostly_repeats(task.problem.axes[0]):
        return None
    plain, width = _without_mode(task), bundle_width(task, tuning)
    width = width and affordable_width(task, width)
    prefers_bundles = width and not _has_light_windows(task, tuning)
    if is_unwoven(plain, tuning):
        if task.problem.has_modes:  # all the padded strands with their sums would be too much, and one is long enough
            width = width or affordable_width(task, 1)
            return _bundled(width) if width else None
        return _bundled(width) if prefers_bundles else UNWOVEN
    if is_unstrided(plain, tuning):
        return _bundled(width) if prefers_bundles else None
    is_folded_slowly = (
        prefers_bundles and _long_bordered_axis(task, tuning) is not None and has_much_overlap(task, tuning)
    )
    return _bundled(width) if is_folded_slowly or (width and _for_idle_lanes(plain, tuning)) else None
