"""The strategies for gradients, and the launches that follow taps or indices."""

from collections.abc import Callable
from functools import reduce

from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import ceil_div, even_piece, round_up
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Keeps

from ..kernels import gather, locating, planes, scatter, spread
from ..kernels.common import Boxes, Pieces
from ..settings import RunTime
from ..task import Launch, Task, common, make_launch, power_of_two_up_to
from ..tuning import Tuning
from .common import by_groups, channel_lanes, in_boxes, in_pieces, is_narrow, is_plain_sum, lines_as_rows
from .passes import allowed_scratch


def spread_planes(task: Task, tuning: Tuning) -> Launch | None:
    view = task.problem.flattened()
    if view.inner > 1 or not view.is_global:
        return None
    lanes = power_of_two_up_to(view.cells, task.vector(tuning))
    grid, piece = in_pieces(view, tuning, (view.cells,))
    return make_launch(spread.spread_planes, task, Pieces(**common(task, view, tuning, grid), piece=piece, lanes=lanes))


def gather_planes(task: Task, tuning: Tuning) -> Launch | None:
    return None if task.problem.is_global else by_groups(planes.gather_planes, task, tuning)


def _has_few_shares(view: Problem, tuning: Tuning) -> bool:
    """Whether a mean's windows are large and hardly overlap, so that most of its gradient is copied rows."""
    is_coarse = view.cells >= tuning.spread_cells * view.windows and all(2 * a.span <= 3 * a.step for a in view.axes)
    return view.reduction.keeps is Keeps.NOTHING and is_coarse and view.axes[-1].size >= tuning.spread_row


def is_long_or_sparse(task: Task, tuning: Tuning) -> bool:
    """Whether rows fill a vector by themselves, or winners or windows are so few that spreading is cheaper."""
    view, width = task.problem, task.problem.axes[-1]
    if isinstance(view.reduction, Extreme) and max(view.taps, view.windows_per_cell) > tuning.gather_windows:
        return True
    if gather_rows(task, tuning):
        return width.size // width.step >= tuning.short_row
    return _has_few_shares(view, tuning) and spread_rows(task, tuning) is not None


def has_few_winners(task: Task, tuning: Tuning) -> bool:
    """Against the taps that a gather compares, or the cells for which it looks for windows."""
    view = task.problem
    are_few = (
        view.taps > tuning.gathered_vectors * task.vector(tuning) or view.cells > tuning.gathered_cells * view.windows
    )
    return isinstance(view.reduction, Extreme) and are_few


def gather_rows(task: Task, tuning: Tuning) -> Launch | None:
    view = lines_as_rows(task.problem)
    width = view.axes[-1]
    if view.inner > 1 or width.dilation > 1 or width.size < 2 * width.step:
        return None
    if not is_narrow(view, tuning.small_extent, tuning.small_stride):
        return None
    if isinstance(view.reduction, Extreme) and view.windows_per_cell > tuning.gather_windows:
        return None
    strides, vector = width.size // width.step, task.vector(tuning)
    is_light = width.taps <= width.step <= 2 and view.reduction.keeps is not Keeps.INPUT  # less work than its loops
    lanes = 2 * vector if is_light and strides >= 3 * vector else power_of_two_up_to(strides, vector)
    extents = (*view.input_shape[1:-2], strides)
    grid, band, piece = in_boxes(view, tuning, extents, lanes)
    shared = common(task, view, tuning, grid, fixed_axes=1)
    settings = gather.StrideBoxes(
        **shared, band=band, piece=piece, lanes=lanes, pad_remainder=width.pad_lo % width.step
    )
    return make_launch(gather.gather_rows, task, settings)


def spread_rows(task: Task, tuning: Tuning) -> Launch | None:
    view = lines_as_rows(task.problem)
    if view.inner > 1 or any(axis.dilation > 1 for axis in view.axes):
        return None
    lanes, extents = task.vector(tuning), view.input_shape[1:-1]
    scratch_bytes = (tuning.unit_bytes // view.itemsize + 2 * lanes) * ITEMSIZE[task.working]
    height = view.axes[-2]
    grid, band, piece = in_boxes(view, tuning, extents, lanes, least=min(height.step // height.den, tuning.spread_band))
    settings = Boxes(**common(task, view, tuning, grid), band=band, piece=piece, lanes=lanes)
    return make_launch(spread.spread_rows, task, settings, scratch_bytes)


def _gathers_sooner(task: Task, density: float, tuning: Tuning) -> bool:
    """That takes a vector of channels at once, but looks for each cell's windows, which memory's pace hides in part."""
    view = task.problem.flattened()
    if view.inner < task.vector(tuning) or view.windows_per_cell > tuning.gather_windows or view.has_modes:
        return False
    lanes, further_windows = channel_lanes(task, tuning), max(view.windows * view.taps / view.cells - 1, 0)
    loops = sum(1 + (axis.den > 1) for axis in view.axes) + further_windows * lanes / tuning.loop_lanes
    return loops * ceil_div(view.inner, lanes) / view.inner <= tuning.hidden_loops + tuning.scattered_loops * density


def _scattered_rows(view: Problem, slice_bytes: int, tuning: Tuning) -> int:
    """A window is visited by each band that it reaches into, which matters unless windows are few."""
    first = view.axes[0]
    roomy = ceil_div(
        tuning.sparse_cells * first.most_windows_over(2) * view.windows * first.size, first.count * view.cells
    )
    rim = (first.span - first.step) // first.den + (first.pad_lo % first.step > 0)
    rim = max(rim, first.pad_lo, first.pad_hi) if first.mode else rim  # as far as those repeat cells
    rows = max(
        tuning.scatter_bytes // slice_bytes, tuning.scatter_rims * rim, min(roomy, ceil_div(first.span, first.den))
    )
    return round_up(rows, first.step) if first.den == 1 and first.step <= 2 * rows else rows


def scatter_taps(task: Task, tuning: Tuning) -> Launch | None:
    view = task.problem.flattened()
    first = view.axes[0]
    slice_bytes = view.cells // first.size * view.inner * ITEMSIZE[task.working]
    sum_bytes = slice_bytes * (task.dtypes[0] != task.working)  # of wider sums, which are kept in scratch
    most = max(1, allowed_scratch(task, tuning) // sum_bytes) if sum_bytes else first.size
    band = min(first.size, most, _scattered_rows(view, slice_bytes, tuning))
    if sum_bytes:  # even bands leave room for more threads
        band = min(band, round_up(even_piece(first.size, band), first.step))
    visited = first.most_windows_over(band) * view.windows // first.count
    density = visited / (band * view.cells // first.size)
    if tuning.sparse_cells * density > 1 and _gathers_sooner(task, density, tuning):
        return None
    grid, lanes = (view.outer, ceil_div(first.size, band)), task.vector(tuning) * tuning.block_vectors
    has_few_sums = sum_bytes > 0 and tuning.few_sums * density <= 1
    settings = scatter.Bands(
        **common(task, view, tuning, grid), band=RunTime(band), lanes=lanes, has_few_sums=has_few_sums
    )
    return make_launch(scatter.scatter_taps, task, settings, band * sum_bytes, visits=1)


def gather_channels(task: Task, tuning: Tuning) -> Launch:
    view = task.problem.flattened()
    width, lanes = view.axes[-1], channel_lanes(task, tuning)
    repeats = is_plain_sum(task) and width.dilation == 1 and width.step > tuning.small_stride * width.den
    grid, piece = in_pieces(view, tuning, view.input_shape[1:-1])
    settings = gather.CellPieces(
        **common(task, view, tuning, grid),
        piece=piece,
        lanes=lanes,
        repeats=repeats,
        ahead=tuning.run_prefetch_bytes // view.itemsize,
    )
    return make_launch(gather.gather_channels, task, settings)


def taps_to_indices(task: Task, tuning: Tuning, whole: bool) -> Launch:
    view, lanes, windows = task.problem, 1, 1
    reach = reduce(lambda cells, axis: cells * axis.size + ceil_div(axis.span, axis.den) + 1, view.axes, 0)
    if view.tap_bytes <= 2 and reach < 2**31:
        has_few_channels, width = view.inner <= tuning.few_channels, view.axes[-1]
        lanes = view.inner if has_few_channels else power_of_two_up_to(view.inner, tuning.located_lanes)
        windows = power_of_two_up_to(width.count, tuning.located_lanes) if has_few_channels and width.den == 1 else 1
    grid, piece = in_pieces(view, tuning, view.output_shape[1:-1], windows)
    shared = common(task, view, tuning, grid)
    shared["tap_bytes"] = view.tap_bytes
    settings = locating.Locating(**shared, piece=piece, lanes=lanes, windows=windows, whole=whole)
    return make_launch(locating.taps_to_indices, task, settings)


def by_index(write: Callable[..., None], task: Task, tuning: Tuning, accumulate: bool) -> Launch:
    shared = common(task, task.problem, tuning, (task.problem.outer,))
    return make_launch(write, task, scatter.Following(**shared, lanes=task.vector(tuning), accumulate=accumulate))
