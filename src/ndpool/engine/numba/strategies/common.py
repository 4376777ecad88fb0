"""What the CPU strategies share."""

from collections.abc import Callable
from math import prod

from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import Axis, ceil_div, round_up
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps, Mean, Sum

from ..kernels.planes import Groups
from ..settings import RunTime
from ..task import Launch, Task, common, make_launch, power_of_two_up_to
from ..tuning import Tuning
from .states import state_dtypes

Grid = tuple[int, ...]

LANE_LIMIT = 2**30  # lanes hold their column, and their divisor, in 32 bits


def lines_as_rows(problem: Problem) -> Problem:
    """The lines of a 1-D problem become rows, pooled with windows of one."""
    if len(problem.axes) > 1:
        return problem
    return problem._replace(outer=1, axes=(Axis(problem.outer, problem.outer), *problem.axes))


def fits_lanes(view: Problem) -> bool:
    width = view.axes[-1]
    return max(width.size + width.pad_lo + width.pad_hi + width.span, view.taps) < LANE_LIMIT


def is_narrow(view: Problem, most_taps: int, most_stride: int) -> bool:
    """Adaptive pooling is left out even where its width divides: every image size would bring new constants."""
    width = view.axes[-1]
    is_small = width.taps <= most_taps and width.step <= most_stride and width.span <= 4 * most_taps
    return is_small and all(axis.den == 1 for axis in view.axes) and fits_lanes(view)


def is_plain_sum(task: Task) -> bool:
    """Whether a state is no more than a sum of the terms."""
    reduction = task.problem.reduction
    return isinstance(reduction, (Mean, Sum)) and not (reduction.omit_nan or task.looks_for_missing or task.adds_halves)


def channel_lanes(task: Task, tuning: Tuning) -> int:
    """A state of one number leaves registers for twice as many, which halves the loops around each window."""
    inner, vector, vectors = task.problem.inner, task.vector(tuning), tuning.block_vectors
    if task.problem.reduction.keeps is Keeps.INPUT:
        vectors = 1
    elif task.looks_for_missing:
        vectors //= 2
    elif inner % (2 * vectors * vector) == 0 and (task.backward or len(state_dtypes(task)) == 1):
        vectors *= 2
    return inner if inner <= tuning.few_channels else power_of_two_up_to(inner, vector * vectors)


def rows_collide(view: Problem, tuning: Tuning) -> bool:
    """Whether cells below one another compete for the same few places in the first-level cache, as at 1024 float32."""
    return view.axes[-1].size * view.inner * view.itemsize % tuning.cache_way_bytes == 0


def has_many_short_rows(problem: Problem, tuning: Tuning) -> bool:
    """Under a window. A kernel that takes it whole then misses the first-level cache in each."""
    width = problem.axes[-1].taps
    return (
        problem.taps > tuning.tall_rows * width and width * problem.inner * problem.itemsize <= tuning.short_row_bytes
    )


def has_tall_blocks(problem: Problem, tuning: Tuning) -> bool:
    """Windows that share few rows, and have too many for the CPU to prefetch, each a short piece of a long one."""
    first, width, pixel_bytes = problem.axes[0], problem.axes[-1], problem.inner * problem.itemsize
    is_long = problem.cells // first.size * pixel_bytes > tuning.long_row_bytes
    is_short = width.taps * pixel_bytes <= tuning.burst_bytes
    return first.shares_few_cells and is_long and is_short and problem.taps > tuning.sweep_lines * width.taps


def in_pieces(view: Problem, tuning: Tuning, extents: tuple[int, ...], multiple: int = 1) -> tuple[Grid, RunTime]:
    """Cuts the rows of an array that has these extents between `outer` and `inner`. Also gives a piece's length."""
    bytes_each = max(view.cells, view.windows) * view.inner * view.itemsize // prod(extents)
    piece = round_up(max(1, tuning.unit_bytes // bytes_each), multiple)
    return (view.outer, *extents[:-1], ceil_div(extents[-1], piece)), RunTime(piece)


def in_boxes(
    view: Problem, tuning: Tuning, extents: tuple[int, ...], lanes: int, strip: int = 1, least: int = 1
) -> tuple[Grid, RunTime, RunTime]:
    """Cuts it into bands of at `least` so many rows, and long ones into pieces. Also gives their sizes."""
    *others, height, width = extents
    columns = max(1, tuning.unit_bytes * width // (view.axes[-1].size * view.inner * view.itemsize * strip))
    piece, band = round_up(min(columns, width), lanes), max(1, least, columns // width)
    return (view.outer, *others, ceil_div(height, band), ceil_div(width, piece)), RunTime(band), RunTime(piece)


def by_groups(write: Callable[..., None], task: Task, tuning: Tuning) -> Launch | None:
    """A unit is a group of small planes, each in a lane of its own."""
    view = task.problem.flattened()
    longest, lanes = max(view.cells, view.windows), tuning.plane_group
    if view.inner > 1 or view.outer < lanes or longest > tuning.small_plane:
        return None
    shared = common(task, view, tuning, (ceil_div(view.outer, lanes),))
    shared["inner"] = lanes
    scratch_bytes = longest * lanes * sum(ITEMSIZE[dtype] for dtype in task.dtypes)
    return make_launch(write, task, Groups(**shared, lanes=lanes), scratch_bytes)
