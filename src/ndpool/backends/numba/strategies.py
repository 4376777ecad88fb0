"""For each kernel: which problems it accepts, and how its work is cut into units."""

from collections.abc import Callable
from math import prod
from typing import Any

from ...geometry import UNIT, Axis, ceil_div
from ...problem import FLOATS, ITEMSIZE, Problem
from .compiling import RunTime
from .kernels import channels as channel_kernels
from .kernels import gather, scatter, spread
from .kernels.rows import rows as rows_kernel
from .kernels.runs import runs as runs_kernel
from .kernels.separable import separable as separable_kernel
from .task import Launch, Task, make_launch, power_of_two_up_to
from .tuning import Tuning

INT32_LIMIT = 2**30  # lanes hold their column, and their divisor, in 32 bits
STATE_BYTES = 24  # the most that a lane of any reducer's state takes


def _with_height(problem: Problem) -> Problem:
    """The lines of a 1-D problem become rows, pooled with windows of one."""
    return (
        problem
        if len(problem.axes) > 1
        else problem._replace(outer=1, axes=(Axis(problem.outer, problem.outer), *problem.axes))
    )


def _fits_int32(view: Problem) -> bool:
    width = view.axes[-1]
    return max(width.size + width.pad_lo + width.pad_hi + width.span, view.taps) < INT32_LIMIT


def _is_narrow(view: Problem, most_taps: int, most_stride: int) -> bool:
    """Adaptive pooling is left out even where its width divides: every image size would bring new constants."""
    width = view.axes[-1]
    is_small = width.taps <= most_taps and width.step <= most_stride and width.span <= 4 * most_taps
    return is_small and all(axis.den == 1 for axis in view.axes) and _fits_int32(view)


def _channel_lanes(task: Task, tuning: Tuning) -> int:
    inner, vectors = task.problem.inner, 1 if task.problem.reduction.is_weighted else tuning.block_vectors
    return inner if inner <= tuning.few_channels else power_of_two_up_to(inner, task.vector(tuning) * vectors)


def _by_pieces(
    write: Callable[..., None], task: Task, view: Problem, tuning: Tuning, extents: tuple[int, ...], **more: Any
) -> Launch:
    """A unit is a piece of one row, of an array with these extents between `outer` and `inner`."""
    bytes_each = max(view.cells, view.windows) * view.inner * view.itemsize // prod(extents)
    piece = max(1, tuning.unit_bytes // bytes_each)
    grid = view.outer, *extents[:-1], ceil_div(extents[-1], piece)
    return make_launch(write, task, view, tuning, grid, piece=RunTime(piece), **more)


def _by_boxes(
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
    piece, band = ceil_div(min(columns, width), lanes) * lanes, max(1, columns // width)
    grid = view.outer, *others, ceil_div(height, band), ceil_div(width, piece)
    return make_launch(write, task, view, tuning, grid, lanes=lanes, band=RunTime(band), piece=RunTime(piece), **more)


def _rows_ahead(view: Problem, tuning: Tuning, strip: int = 1) -> RunTime:
    """How far to prefetch: to the same place under the next row of windows, unless that is very near or very far."""
    rows = strip * view.axes[-2].step // view.axes[-2].den if len(view.axes) > 1 else 0
    distance = rows * view.axes[-1].size * view.inner * view.itemsize
    return RunTime(
        (distance if tuning.prefetch_bytes < distance <= tuning.farthest_prefetch else tuning.prefetch_bytes)
        // view.itemsize
    )


def _windows_ahead(view: Problem, tuning: Tuning) -> RunTime:
    stride = max(1, view.axes[-1].step // view.axes[-1].den) * view.inner
    return RunTime(ceil_div(tuning.prefetch_bytes, stride * view.itemsize) * stride)


def channels(task: Task, tuning: Tuning) -> Launch:
    view = task.problem.flattened()
    lanes, ahead = _channel_lanes(task, tuning), _windows_ahead(view, tuning)
    return _by_pieces(channel_kernels.channels, task, view, tuning, view.output_shape[1:-1], lanes=lanes, ahead=ahead)


def channel_bursts(task: Task, tuning: Tuning) -> Launch | None:
    view, lanes = task.problem.flattened(), _channel_lanes(task, tuning)
    pixel_bytes = view.inner * view.itemsize
    if view.inner <= lanes or view.axes[-1].taps <= tuning.small_extent or view.taps * pixel_bytes <= tuning.unit_bytes:
        return None
    burst = max(4, tuning.burst_bytes // pixel_bytes)
    return _by_pieces(
        channel_kernels.channel_bursts,
        task,
        view,
        tuning,
        view.output_shape[1:-1],
        scratch_bytes=(view.inner + lanes) * STATE_BYTES,
        lanes=lanes,
        burst=RunTime(burst),
        ahead=RunTime(burst * view.inner),
    )


def rows(task: Task, tuning: Tuning) -> Launch | None:
    view, reduction = _with_height(task.problem), task.problem.reduction
    *others, height, width = view.axes
    if (
        view.inner > tuning.few_channels
        or width.count < 4
        or (height.taps > tuning.small_extent and separable(task, tuning))
    ):
        return None
    lanes, strip = power_of_two_up_to(width.count, task.vector(tuning)), 1
    down_first = not _is_narrow(view, tuning.small_extent, tuning.small_stride)
    if down_first:
        any_order = _is_plain_average(view) or (reduction.selects and view.dtype not in FLOATS and not task.keeps_taps)
        if not (any_order and width.taps <= width.step and _is_narrow(view, tuning.block_extent, tuning.block_extent)):
            return None
        lanes = power_of_two_up_to(
            lanes, max(2, 2 * tuning.block_vectors * task.vector(tuning) // (width.step * view.inner))
        )
    elif height.taps <= tuning.small_extent and height.step <= tuning.small_stride:
        strip = tuning.strip if height.count >= tuning.strip and not reduction.is_weighted else 1
    return _by_boxes(
        rows_kernel,
        task,
        view,
        tuning,
        (*(axis.count for axis in others), ceil_div(height.count, strip), width.count),
        lanes,
        fixed_axes=1 + (strip > 1),
        strip=strip,
        down_first=down_first,
        ahead=_rows_ahead(view, tuning, strip),
    )


def runs(task: Task, tuning: Tuning) -> Launch | None:
    view, vector = task.problem.flattened(), task.vector(tuning)
    width = view.axes[-1]
    shortest = min(width.size, ceil_div(width.span, width.den))
    if view.inner > 1 or width.dilation > 1 or shortest < 4 or view.reduction.darknet:
        return None
    block = vector * tuning.block_vectors
    lanes = power_of_two_up_to(shortest, block if shortest >= 4 * block else vector, 64)
    return _by_pieces(
        runs_kernel, task, view, tuning, view.output_shape[1:-1], lanes=lanes, ahead=_rows_ahead(view, tuning)
    )


def separable(task: Task, tuning: Tuning) -> Launch | None:
    view = task.problem
    if len(view.axes) > 2 or view.taps < tuning.separable_taps or view.reduction.is_weighted or not _fits_int32(view):
        return None
    view = view._replace(axes=(UNIT, *view.axes)[-2:])
    height, width = view.axes
    for axis in view.axes:
        if axis.den > 1 or axis.dilation > 1 or axis.taps > 3 * axis.size or axis.has_empty_window():
            return None
    if width.step > 1 or width.count < 4 or height.step > height.taps:
        return None

    lanes, selects = task.vector(tuning), view.reduction.selects
    wide = lanes * tuning.block_vectors
    whole_pixels = view.inner <= tuning.few_channels
    slab = view.inner if whole_pixels else power_of_two_up_to(view.inner, wide)
    element_bytes = ITEMSIZE[task.working] + task.keeps_taps * max(ITEMSIZE[task.working], view.tap_bytes)

    def even(total: int, most: int) -> int:
        return ceil_div(total, ceil_div(total, most))

    # A tile is several windows across and down, since its rim is done again by its neighbours.
    piece = even(width.count, max(4 * width.taps, tuning.separable_line_bytes // (slab * element_bytes)))
    pitch = ceil_div((piece + width.taps - 1) * slab, lanes) * lanes
    lines = max(5 * height.taps, tuning.separable_tile_bytes // (pitch * element_bytes))
    band = even(height.count, (lines - height.taps) // height.step + 1)
    lines = min(height.size, (band - 1) * height.step + height.taps)
    tile_elements = ceil_div(lines * pitch + width.taps * slab, wide) * wide + wide
    passes = next(n for n in range(1, 64) if not selects or tuning.separable_radix**n >= width.taps)
    van_herk = selects and height.taps >= tuning.van_herk_rows
    return make_launch(
        separable_kernel,
        task,
        view,
        tuning,
        (view.outer, ceil_div(height.count, band), ceil_div(width.count, piece), ceil_div(view.inner, slab)),
        scratch_bytes=tile_elements * element_bytes * (1 + van_herk),
        lanes=lanes,
        wide=wide // 2 if task.keeps_taps else wide,
        slab=slab,
        whole_pixels=whole_pixels,
        van_herk=van_herk,
        band=RunTime(band),
        piece=RunTime(piece),
        pitch=RunTime(pitch),
        tile_elements=RunTime(tile_elements),
        group=RunTime(max(1, tuning.separable_group_bytes // (pitch * element_bytes))),
        passes=RunTime(passes),
        radix=RunTime(next(r for r in range(int(width.taps ** (1 / passes)), INT32_LIMIT) if r**passes >= width.taps)),
        ahead=_rows_ahead(view, tuning) if whole_pixels else slab,
    )


def gather_channels(task: Task, tuning: Tuning) -> Launch:
    view = task.problem.flattened()
    return _by_pieces(
        gather.gather_channels, task, view, tuning, view.input_shape[1:-1], lanes=_channel_lanes(task, tuning)
    )


def gather_rows(task: Task, tuning: Tuning) -> Launch | None:
    view = _with_height(task.problem)
    width = view.axes[-1]
    if (
        view.inner > 1
        or not _is_narrow(view, tuning.small_extent, tuning.small_stride)
        or width.dilation > 1
        or width.size < 2 * width.step
    ):
        return None
    if view.reduction.selects and view.windows_per_cell > tuning.gather_windows:
        return None
    strides = width.size // width.step
    lanes, extents = power_of_two_up_to(strides, task.vector(tuning)), (*view.input_shape[1:-2], strides)
    remainder = width.pad_lo % width.step
    return _by_boxes(gather.gather_rows, task, view, tuning, extents, lanes, fixed_axes=1, pad_remainder=remainder)


def _is_plain_average(problem: Problem) -> bool:
    return problem.reduction.average and not problem.reduction.omit_nan


def spread_planes(task: Task, tuning: Tuning) -> Launch | None:
    view = task.problem.flattened()
    if not _is_plain_average(view) or view.inner > 1 or not view.is_global:
        return None
    lanes = power_of_two_up_to(view.cells, task.vector(tuning))
    return _by_pieces(spread.spread_planes, task, view, tuning, (view.cells,), lanes=lanes)


def spread_rows(task: Task, tuning: Tuning) -> Launch | None:
    view = _with_height(task.problem)
    if not _is_plain_average(view) or view.inner > 1 or any(axis.dilation > 1 for axis in view.axes):
        return None
    lanes, extents = task.vector(tuning), view.input_shape[1:-1]
    scratch_bytes = (tuning.unit_bytes // view.itemsize + 2 * lanes) * ITEMSIZE[task.working]
    return _by_boxes(spread.spread_rows, task, view, tuning, extents, lanes, scratch_bytes=scratch_bytes)


def scatter_taps(task: Task, tuning: Tuning) -> Launch | None:
    view = task.problem.flattened()
    vectorises = view.inner >= task.vector(tuning) and view.windows_per_cell <= tuning.gather_windows
    if not view.reduction.selects or vectorises:
        return None
    first = view.axes[0]
    slice_bytes = view.cells // first.size * view.inner * ITEMSIZE[task.working]
    # Windows that straddle two bands are visited by both.
    band = min(first.size, max(tuning.scatter_bytes // slice_bytes, 4 * (first.span - first.step) // first.den, 1))
    grid, lanes = (view.outer, ceil_div(first.size, band)), task.vector(tuning) * tuning.block_vectors
    return make_launch(
        scatter.scatter_taps, task, view, tuning, grid, band * slice_bytes, band=RunTime(band), lanes=lanes
    )


def taps_to_indices(task: Task, tuning: Tuning) -> Launch:
    view = task.problem
    return _by_pieces(scatter.taps_to_indices, task, view, tuning, view.output_shape[1:-1], tap_bytes=view.tap_bytes)


def by_index(write: Callable[..., None], task: Task, tuning: Tuning, accumulate: bool) -> Launch:
    view = task.problem
    return make_launch(write, task, view, tuning, (view.outer,), lanes=task.vector(tuning), accumulate=accumulate)
