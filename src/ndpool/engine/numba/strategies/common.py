"""What the CPU strategies share."""

from collections.abc import Callable
from math import prod
from typing import Any

from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import Axis, ceil_div, round_up
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps, Mean

from ..compiling import RunTime
from ..task import Launch, Task, make_launch, power_of_two_up_to
from ..tuning import Tuning

INT32_LIMIT = 2**30  # lanes hold their column, and their divisor, in 32 bits


def with_height(problem: Problem) -> Problem:
    """The lines of a 1-D problem become rows, pooled with windows of one."""
    if len(problem.axes) > 1:
        return problem
    return problem._replace(outer=1, axes=(Axis(problem.outer, problem.outer), *problem.axes))


def fits_int32(view: Problem) -> bool:
    width = view.axes[-1]
    return max(width.size + width.pad_lo + width.pad_hi + width.span, view.taps) < INT32_LIMIT


def is_narrow(view: Problem, most_taps: int, most_stride: int) -> bool:
    """Adaptive pooling is left out even where its width divides: every image size would bring new constants."""
    width = view.axes[-1]
    is_small = width.taps <= most_taps and width.step <= most_stride and width.span <= 4 * most_taps
    return is_small and all(axis.den == 1 for axis in view.axes) and fits_int32(view)


def is_plain_average(problem: Problem) -> bool:
    return isinstance(problem.reduction, Mean) and not problem.reduction.omit_nan


def channel_lanes(task: Task, tuning: Tuning) -> int:
    inner, vectors = task.problem.inner, 1 if task.problem.reduction.keeps is Keeps.INPUT else tuning.block_vectors
    return inner if inner <= tuning.few_channels else power_of_two_up_to(inner, task.vector(tuning) * vectors)


def by_pieces(
    write: Callable[..., None], task: Task, view: Problem, tuning: Tuning, extents: tuple[int, ...], **more: Any
) -> Launch:
    """A unit is a piece of one row, of an array with these extents between `outer` and `inner`."""
    bytes_each = max(view.cells, view.windows) * view.inner * view.itemsize // prod(extents)
    piece = max(1, tuning.unit_bytes // bytes_each)
    grid = view.outer, *extents[:-1], ceil_div(extents[-1], piece)
    return make_launch(write, task, view, tuning, grid, piece=RunTime(piece), **more)


def by_boxes(
    write: Callable[..., None],
    task: Task,
    view: Problem,
    tuning: Tuning,
    extents: tuple[int, ...],
    lanes: int,
    **more: Any,
) -> Launch:
    """A unit is a band of rows, or a piece of a long one."""
    *others, height, width = extents
    row_bytes = view.axes[-1].size * view.inner * view.itemsize * more.get("strip", 1)
    columns = max(1, tuning.unit_bytes * width // row_bytes)
    piece, band = round_up(min(columns, width), lanes), max(1, columns // width)
    grid = view.outer, *others, ceil_div(height, band), ceil_div(width, piece)
    return make_launch(write, task, view, tuning, grid, lanes=lanes, band=RunTime(band), piece=RunTime(piece), **more)


def by_groups(write: Callable[..., None], task: Task, tuning: Tuning) -> Launch | None:
    """A unit is a group of small planes, each in a lane of its own."""
    view = task.problem.flattened()
    longest, lanes = max(view.cells, view.windows), tuning.plane_group
    if view.inner > 1 or view.outer < lanes or longest > tuning.small_plane:
        return None
    scratch_bytes = longest * lanes * sum(ITEMSIZE[dtype] for dtype in task.dtypes)
    grid = (ceil_div(view.outer, lanes),)
    return make_launch(write, task, view, tuning, grid, scratch_bytes, lanes=lanes, inner=lanes, ahead=0)
