"""The strategies for pooling."""

from ndpool.model.dtypes import FLOATS, ITEMSIZE
from ndpool.model.geometry import UNIT, Axis, ceil_div, even_piece, round_up
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Keeps, Mean, Norm, Sum, Variance, is_classic

from ..kernels import channels as channel_kernels
from ..kernels import columns as column_kernels
from ..kernels.common import Ahead, Pieces
from ..kernels.planes import planes as planes_kernel
from ..kernels.rows import Strips
from ..kernels.rows import rows as rows_kernel
from ..kernels.runs import Runs
from ..kernels.runs import runs as runs_kernel
from ..kernels.separable import Tiles
from ..kernels.separable import separable as separable_kernel
from ..settings import RunTime
from ..task import Launch, Task, common, make_launch, power_of_two_up_to
from ..tuning import Tuning
from .common import (
    by_groups,
    channel_lanes,
    fits_lanes,
    in_boxes,
    in_pieces,
    is_narrow,
    lines_as_rows,
    rows_collide,
)
from .passes import allowed_scratch
from .states import bytes_of, partial_dtypes, state_dtypes

STATE_BYTES = 32  # the most that a lane of any reducer's state takes


def _rows_ahead(view: Problem, tuning: Tuning, strip: int = 1) -> RunTime:
    """How far to prefetch: to the same place under the next row of windows, unless that is very near or very far."""
    rows = strip * view.axes[-2].step // view.axes[-2].den if len(view.axes) > 1 else 0
    distance = rows * view.axes[-1].size * view.inner * view.itemsize
    nearest = tuning.prefetch_bytes if rows > 1 and view.axes[-2].taps > 1 else tuning.run_prefetch_bytes
    is_useful = nearest < distance <= tuning.farthest_prefetch and not (
        1 < rows == strip and rows_collide(view, tuning)
    )
    return RunTime((distance if is_useful else nearest) // view.itemsize)


def _band_ahead(view: Problem, tuning: Tuning, strip: int, cells: int) -> Ahead:
    """Short rows are fetched in the order of memory, as the loads go down a band, so many `cells` at a time."""
    *_, depth, height, width = UNIT, UNIT, *view.axes
    rows, length = strip * height.step // height.den, width.size * view.inner
    is_dense = height.dilation == 1 and height.step <= height.span and rows > 1
    is_middling = len(view.axes) == 2 and tuning.small_stride < rows <= tuning.small_extent  # which gains nothing
    if not is_dense or is_middling or length * view.itemsize > tuning.short_row_bytes:
        zero = RunTime(0) if view.axes[1:] else 0  # so that images of all sizes share a compile
        return Ahead(_rows_ahead(view, tuning, strip), zero, zero)
    first = max((rows + height.taps - height.step // height.den) * length, tuning.run_prefetch_bytes // view.itemsize)
    layer = depth.step // depth.den * height.size * length  # small planes end too soon to be followed one by one
    first = max(first, layer) if depth.step > depth.den and layer * view.itemsize <= tuning.farthest_prefetch else first
    return Ahead(*map(RunTime, (first, cells * view.inner - length, rows - 1)))


def _windows_ahead(view: Problem, tuning: Tuning) -> RunTime:
    stride = max(1, view.axes[-1].step // view.axes[-1].den) * view.inner
    return RunTime(round_up(tuning.prefetch_bytes // view.itemsize, stride))


def planes(task: Task, tuning: Tuning) -> Launch | None:
    return by_groups(planes_kernel, task, tuning)


def fills_vectors(task: Task, tuning: Tuning) -> bool:
    """Whether the other kernels' vectors, which run along a row of windows or a window's own row, would be long."""
    width, vector = task.problem.flattened().axes[-1], task.vector(tuning)
    has_long_rows = task.problem.axes[-1].count >= tuning.short_row and rows(task, tuning)
    return bool(has_long_rows or width.taps >= tuning.long_run * vector or separable(task, tuning))


def is_tall(task: Task, tuning: Tuning) -> bool:
    """Whether the windows are better reduced one axis at a time."""
    is_high = lines_as_rows(task.problem).axes[-2].taps > tuning.small_extent
    return bool(is_high and separable(task, tuning))


def _channels_as_cells(view: Problem) -> Problem:
    """At stride 1, pixels are a dilated row of elements. Its vectors are a power of two long, which LLVM does best."""
    (*others, width), inner = view.axes, view.inner
    size, count, dilation, pad_lo, pad_hi = (
        n * inner for n in (width.size, width.count, width.dilation, width.pad_lo, width.pad_hi)
    )
    row = Axis(size, count, 1, (width.span - 1) * inner + 1, 1, dilation, pad_lo, pad_hi)
    flat = view._replace(axes=(*others, row), inner=1)
    return flat if width.step == 1 and fits_lanes(flat) else view


def _goes_down_first(task: Task, view: Problem, is_small: bool, tuning: Tuning) -> bool:
    reduction, width = view.reduction, view.axes[-1]
    lines, is_wide = view.taps // width.taps, task.operands > 0 or task.square_parts > 0
    if is_small and (min(width.step, lines) < tuning.lifted_block or (view.inner == 3 and not is_wide)):
        return False
    is_exact_extreme = isinstance(reduction, Extreme) and view.dtype not in FLOATS and not task.keeps_taps
    any_order = isinstance(reduction, (Mean, Sum)) or task.square_parts > 0 or is_exact_extreme
    is_block = width.taps <= width.step and is_narrow(view, tuning.block_extent, tuning.block_extent)
    return any_order and is_block and (lines > 1 or len(partial_dtypes(task)) == 1)


def _takes_powers(task: Task) -> bool:
    reduction = task.problem.reduction
    return isinstance(reduction, Norm) and not (reduction.p in (1, 2) and task.has_plain_powers)


def _row_lanes(task: Task, view: Problem, down_first: bool, tuning: Tuning) -> int:
    """Two vectors, if one would wait for a power or a quotient, give or fill half of one, or be less than its loop."""
    width, vector = view.axes[-1], task.vector(tuning)
    waits = _takes_powers(task) or (isinstance(view.reduction, Variance) and not task.square_parts)
    narrows = task.working not in FLOATS and ITEMSIZE[view.result_dtype] < ITEMSIZE[task.working]
    widens = task.working == "float64" != view.dtype and tuning.register_bytes > tuning.vector_bytes
    is_light = (
        view.taps <= 4
        and not width.overlaps
        and width.count >= 3 * vector
        and view.dtype not in ("float16", "bfloat16")
    )
    doubles = (waits or narrows or widens or is_light) and view.inner == 1
    lanes = power_of_two_up_to(width.count, vector * (1 + doubles))
    in_registers = max(2, 2 * tuning.block_vectors * vector // (width.step * view.inner))
    return power_of_two_up_to(lanes, in_registers) if down_first else lanes


def _strip(task: Task, view: Problem, tuning: Tuning) -> int:
    """0 if the height's window is not to be compiled in."""
    *_, height, width = view.axes
    is_large = height.taps > tuning.small_extent or height.step > tuning.small_stride
    if is_large or _takes_powers(task):
        return 0
    is_low = height.step > 1 or height.taps == 1 or rows_collide(view, tuning)
    strip = tuning.tall_strip if height.taps >= tuning.tall_strip and not is_low else tuning.strips[is_low]
    shares_no_rows = height.taps <= height.step > 1 or (height.taps > 1 and height.dilation >= strip * height.step)
    strip = 1 if shares_no_rows else strip
    terms = ((strip - 1) * height.step + height.taps) * width.taps * view.inner
    terms *= 1 + task.keeps_taps + (task.looks_for_missing or view.reduction.keeps is Keeps.INPUT)
    return strip if height.count >= strip and terms <= tuning.strip_terms else 0


def rows(task: Task, tuning: Tuning) -> Launch | None:
    view = lines_as_rows(task.problem)
    is_small, is_short = is_narrow(view, tuning.small_extent, tuning.small_stride), view.axes[-1].count < 4
    if is_small and view.inner < tuning.some_channels:
        view = _channels_as_cells(view)
    down_first = _goes_down_first(task, view, is_small, tuning)
    if is_short or view.inner > tuning.few_channels or not (is_small or down_first):
        return None
    *others, height, width = view.axes
    lanes, written = _row_lanes(task, view, down_first, tuning), 0 if down_first else _strip(task, view, tuning)
    strip = max(written, 1)
    extents = *(axis.count for axis in others), ceil_div(height.count, strip), width.count
    grid, band, piece = in_boxes(view, tuning, extents, lanes, strip)
    reads_padding = written > 0 and (height.pad_lo > 0 or height.window(height.count - 1).stop > height.size)
    blank = ((int(piece.value) + lanes) * width.step + width.span) * view.inner * reads_padding
    settings = Strips(
        **common(task, view, tuning, grid, fixed_axes=1 + (written > 0)),
        band=band,
        piece=piece,
        lanes=lanes,
        strip=strip,
        down_first=down_first,
        column_square_parts=task.of_part(view.taps // width.taps).square_parts if down_first else 0,
        per_row=task.per_row,
        ahead=_band_ahead(view, tuning, strip, lanes * width.step),
        blank=RunTime(blank),
    )
    return make_launch(rows_kernel, task, settings, blank * view.itemsize)


def separable(task: Task, tuning: Tuning) -> Launch | None:
    view = task.problem
    if len(view.axes) > 2 or view.taps < tuning.separable_taps or not fits_lanes(view):
        return None
    if view.reduction.keeps is Keeps.INPUT or not is_classic(view.reduction):
        return None
    view = view._replace(axes=(UNIT, *view.axes)[-2:])
    height, width = view.axes
    for axis in view.axes:
        if axis.den > 1 or axis.dilation > 1 or axis.taps > 3 * axis.size or axis.has_empty_window():
            return None
    if width.step > 1 or width.count < 4 or height.step > height.taps:
        return None

    lanes, selects = task.vector(tuning), isinstance(view.reduction, Extreme)
    whole_pixels = view.inner <= tuning.few_channels
    if whole_pixels and not task.keeps_taps and width.count >= tuning.separable_long_row * lanes:
        lanes *= 2  # which halves the loops around each window's few merges
    wide = lanes * tuning.block_vectors
    slab = view.inner if whole_pixels else power_of_two_up_to(view.inner, wide)
    element_bytes = ITEMSIZE[task.working] + task.keeps_taps * max(ITEMSIZE[task.working], view.tap_bytes)

    # A tile is several windows across and down, since its rim is done again by its neighbours.
    roomy = 2 if element_bytes <= 2 else 1  # narrow extremes do little but wait for rows to start
    piece = even_piece(
        width.count, max(4 * width.taps, roomy**2 * tuning.separable_line_bytes // (slab * element_bytes))
    )
    pitch = round_up((piece + width.taps - 1) * slab, lanes)
    lines = max(5 * height.taps, roomy * tuning.separable_tile_bytes // (pitch * element_bytes))
    band = even_piece(height.count, (lines - height.taps) // height.step + 1)
    lines = min(height.size, (band - 1) * height.step + height.taps)
    tile_elements = round_up(lines * pitch + width.taps * slab, wide) + wide
    van_herk = selects and height.taps >= tuning.van_herk_rows
    scratch_bytes = tile_elements * element_bytes * (1 + van_herk)
    if scratch_bytes > allowed_scratch(task, tuning):
        return None
    passes = next(n for n in range(1, 64) if not selects or tuning.separable_radix**n >= width.taps)
    radix = next(r for r in range(1, tuning.separable_radix + 1) if r**passes >= width.taps) if selects else width.taps
    visits = passes * radix * height.step + (3 if van_herk else height.taps)
    grid = view.outer, ceil_div(height.count, band), ceil_div(width.count, piece), ceil_div(view.inner, slab)
    settings = Tiles(
        **common(task, view, tuning, grid),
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
        radix=RunTime(radix),
        ahead=_rows_ahead(view, tuning) if whole_pixels else slab,
    )
    return make_launch(separable_kernel, task, settings, scratch_bytes, visits)


def columns(task: Task, tuning: Tuning) -> Launch | None:
    view = task.problem.flattened()
    width, rule = view.axes[-1], view.reduction
    part, stride = task.of_part(view.taps // width.taps), ceil_div(width.step, width.den)
    state_bytes = bytes_of(state_dtypes(task, part))
    most = power_of_two_up_to(tuning.column_bytes // state_bytes, 64)
    line_lanes = most if width.size >= most else ceil_div(most, 2)
    shows_order = isinstance(rule, Extreme) and (task.keeps_taps or view.dtype in FLOATS)
    if shows_order or view.inner > 1 or width.dilation > 1 or width.size < line_lanes or not view.axes[1:]:
        return None
    lanes, piece = min(task.vector(tuning), 16), even_piece(width.count, max(1, tuning.column_line // stride))
    line = (piece - 1) * stride + width.taps + 2 * line_lanes + lanes
    scratch_bytes = line * state_bytes
    if scratch_bytes > tuning.suffix_bytes or not fits_lanes(view):
        return None
    settings = column_kernels.Stretches(
        **common(task, view, tuning, (*view.output_shape[:-2], ceil_div(width.count, piece))),
        piece=RunTime(piece),
        lanes=lanes,
        line=RunTime(line),
        line_lanes=line_lanes,
        line_precision=part.precision,
        ahead=_band_ahead(view, tuning, 1, line_lanes),
    )
    return make_launch(column_kernels.columns, task, settings, scratch_bytes)


def wastes_columns(task: Task, tuning: Tuning) -> bool:
    """Whether most lie under no window, they save none of a variance's slow merges, or a window lies all in one run."""
    view = task.problem.flattened()
    width = view.axes[-1]
    is_slow = isinstance(view.reduction, Variance) and task.working in FLOATS
    is_wide = width.taps > tuning.long_run * task.vector(tuning) and not width.overlaps
    is_light = view.itemsize >= 4 and len(state_dtypes(task)) == 1  # so that memory sets the pace
    is_one_run = width.is_global and width.size * view.itemsize >= tuning.long_row_bytes
    return (is_slow and is_wide) or (is_light and is_one_run) or 2 * width.count * width.taps < width.size


def runs(task: Task, tuning: Tuning) -> Launch | None:
    view = task.problem.flattened()
    if view.is_global:  # each lane has a sum of its own
        task = task._replace(sums=tuning.block_vectors * tuning.vector_bytes // 4)
    width, vector = view.axes[-1], task.vector(tuning)
    shortest = min(width.size, ceil_div(width.span, width.den))
    if view.inner > 1 or width.dilation > 1 or shortest < 4:
        return None
    block = vector * tuning.block_vectors
    # A maximum of floats waits for the one before, since it must also look for NaN.
    waits = isinstance(view.reduction, Extreme) and task.working == "float32" and width.shares_few_cells
    short = 2 * vector if waits or (task.looks_for_missing and task.working == "float64") else vector
    lanes = power_of_two_up_to(shortest, block if shortest >= 4 * block else short, 64)
    grid, piece = in_pieces(view, tuning, view.output_shape[1:-1])
    ahead = _band_ahead(view, tuning, 1, width.step // width.den)
    settings = Runs(
        **common(task, view, tuning, grid),
        piece=piece,
        lanes=lanes,
        ahead=ahead,
    )
    return make_launch(runs_kernel, task, settings)


def channel_bursts(task: Task, tuning: Tuning) -> Launch | None:
    view, lanes = task.problem.flattened(), channel_lanes(task, tuning)
    pixel_bytes = view.inner * view.itemsize
    if view.inner <= lanes or view.axes[-1].taps <= tuning.small_extent or view.taps * pixel_bytes <= tuning.unit_bytes:
        return None
    burst = max(tuning.least_burst, tuning.burst_bytes // pixel_bytes)
    grid, piece = in_pieces(view, tuning, view.output_shape[1:-1])
    settings = channel_kernels.Bursts(
        **common(task, view, tuning, grid),
        piece=piece,
        lanes=lanes,
        burst=RunTime(burst),
        ahead=RunTime(burst * view.inner),
    )
    return make_launch(channel_kernels.channel_bursts, task, settings, (view.inner + lanes) * STATE_BYTES)


def channels(task: Task, tuning: Tuning) -> Launch:
    view, lanes = task.problem.flattened(), channel_lanes(task, tuning)
    is_single = view.inner == view.axes[-1].den == 1 and view.axes[-1].count >= tuning.windows_abreast
    windows = tuning.windows_abreast if is_single else 1
    grid, piece = in_pieces(view, tuning, view.output_shape[1:-1], windows)
    settings = Pieces(**common(task, view, tuning, grid), piece=piece, lanes=lanes, ahead=_windows_ahead(view, tuning))
    if windows > 1:
        return make_launch(channel_kernels.abreast, task, channel_kernels.Abreast(**vars(settings), windows=windows))
    return make_launch(channel_kernels.channels, task, settings)
