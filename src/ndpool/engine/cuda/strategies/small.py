"""Small windows, forward and by gathering backward: along rows, through shared memory, or across channels."""

from ndpool.model.geometry import UNIT, Axis, ceil_div, even_piece
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme

from ..structs import struct
from ..task import Device, Launch, Task, lanes_for, make_launch
from ..tuning import Tuning
from .common import (
    SECTOR_BYTES,
    even_threads,
    plane_lanes,
    planes_per_block,
    staged_bytes,
    strip_launch,
    tuned_view,
    window_constants,
    with_height,
)


def _small_view(task: Task, tuning: Tuning) -> Problem | None:
    view = tuned_view(task)
    if view is None or view.is_global or view.taps > tuning.small_taps:
        return None
    is_crowded = isinstance(view.reduction, Extreme) and view.windows_per_cell > tuning.gathered_windows
    if task.backward and is_crowded and not task.deterministic:
        return None
    small = all(a.den == 1 and a.taps <= tuning.small_extent and a.step <= tuning.small_stride for a in view.axes)
    return with_height(view) if small else None


def _positions(task: Task, axis: Axis) -> int:
    """What threads are laid over: windows going forward, and strides of the padded input going backward."""
    return ceil_div(axis.size + axis.pad_lo, axis.step) if task.backward else axis.count


def _strip(task: Task, view: Problem, tuning: Tuning) -> int:
    """Taller strips reread fewer rows, and shorter ones keep a warp's accesses closer together."""
    _, height, width = view.axes
    if view.inner == 1 and height.taps == height.step == 1:
        return tuning.line_strip if width.step <= 2 or not task.backward else tuning.line_strip // 2
    slight, much = tuning.overlaps
    overlap = 0 if height.taps <= slight * height.step else 1 if height.taps < much * height.step else 2
    if task.backward:
        return tuning.gather_strips[overlap if height.step * width.step == 1 else min(overlap, 1)]
    return tuning.strips[overlap]


def _name(family: str, task: Task) -> str:
    return f"{family}_gather" if task.backward else f"{family}_forward"


def rows(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = _small_view(task, tuning)
    if view is None or view.inner > 1:
        return None
    _, height, width = view.axes
    vector = lanes_for(view, width.size)
    # Narrow vectors and wide halos leave too much to single loads.
    if vector * view.itemsize < tuning.least_vector_bytes or vector % width.step or width.taps - width.step > vector:
        return None
    lanes = vector // width.step
    if width.count > width.size // width.step:
        return None
    strip = _strip(task, view, tuning)
    columns = width.size // vector if task.backward else ceil_div(width.count, lanes)
    return strip_launch(
        _name("rows", task),
        task,
        view,
        tuning,
        1,
        columns,
        ceil_div(_positions(task, height), strip),
        **window_constants(view),
        STRIP=strip,
        VECTOR=vector,
        PAD_W=width.pad_lo,
        ALIGNED_OUTPUT=task.backward or width.count % lanes == 0,
    )


def has_ragged_rows(task: Task, device: Device, tuning: Tuning) -> bool:
    """Rows that end inside a 32-byte sector are better written as one stream, which `planes` does in 2-D."""
    return bool(task.problem.axes[-1].size * task.problem.itemsize % SECTOR_BYTES and planes(task, device, tuning))


def channels(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = _small_view(task, tuning)
    if view is None:
        return None
    _, height, width = view.axes
    lanes, strip = lanes_for(view, view.inner), _strip(task, view, tuning)
    return strip_launch(
        _name("channels", task),
        task,
        view,
        tuning,
        lanes,
        _positions(task, width),
        ceil_div(_positions(task, height), strip),
        **window_constants(view),
        STRIP=strip,
        LANES=lanes,
    )


def planes(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = _small_view(task, tuning)
    if view is None or view.inner > 1 or view.axes[0] != UNIT or task.accumulate:
        return None
    _, height, width = view.axes
    patch_rows = max(1, tuning.patch_cells // (height.step * width.step))
    forward_rows = tuning.max_planes_strip if isinstance(view.reduction, Extreme) else tuning.planes_strip
    strip = min(tuning.planes_strip, patch_rows) if task.backward else forward_rows
    taps_size = view.tap_bytes if isinstance(view.reduction, Extreme) and (task.backward or task.keep_taps) else 0

    def regions(planes: int, strips: int) -> tuple[int, int, int]:
        """Bytes of shared memory for the source, the result and the taps."""
        cell_rows = strips * strip * height.step + (0 if task.backward else height.taps)
        window_rows = strips * strip + ((height.taps - 1) // height.step if task.backward else 0)
        cells = ((planes - 1) * height.size + min(cell_rows, height.size)) * width.size
        windows = ((planes - 1) * height.count + min(window_rows, height.count)) * width.count
        source, result = (windows, cells) if task.backward else (cells, windows)
        return (
            staged_bytes(source * view.itemsize),
            staged_bytes(result * view.itemsize),
            staged_bytes(windows * taps_size),
        )

    all_strips = ceil_div(_positions(task, height), strip)
    fitting = tuning.planes_tile_bytes // sum(regions(1, all_strips))
    lanes = plane_lanes(fitting, tuning)
    if fitting:
        count, strips = planes_per_block(view, device, tuning, fitting, lanes), all_strips
    else:
        count, strips = 1, 1
        while sum(regions(1, strips + 1)) <= tuning.planes_tile_bytes:
            strips += 1
        strips = even_piece(all_strips, strips)
    source, result, taps = regions(count, strips)
    if source + result + taps > device.shared_bytes_per_block:
        return None
    bands, columns = ceil_div(all_strips, strips), _positions(task, width)
    return make_launch(
        _name("planes", task),
        task,
        view,
        ceil_div(view.outer, count) * bands,
        even_threads(ceil_div(count, lanes) * strips * columns, tuning.threads),
        struct(
            "PlaneTiling",
            planes=count,
            bands=bands,
            strips=strips,
            columns=columns,
            result_offset=source,
            taps_offset=source + result,
        ),
        shared_bytes=source + result + taps,
        **window_constants(view),
        STRIP=strip,
        LANES=lanes,
    )
