"""Global, adaptive and large windows. Their geometry is never compiled in."""

import numpy as np

from ndpool.model.geometry import ceil_div, even_piece
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean

from ..structs import divisor, struct
from ..task import INT32_LIMIT, VECTOR_BYTES, Device, Launch, Task, lanes_for, make_launch, sum_dtype
from ..tuning import Tuning
from .common import even_threads, first_axis, staged_bytes, strip_launch, tuned_view, with_height

# With 16-bit values a thread counts its loads in 16 bits.
MOST_VISITS = 2**16 - 2**8
CACHE_LINE_VECTORS = 8


def _candidate_bytes(view: Problem, terms: int) -> int:
    return 16 if sum_dtype(view, terms) == "float64" else 8


def _batch(view: Problem, tuning: Tuning) -> int:
    return tuning.batch if isinstance(view.reduction, Mean) else tuning.max_batch


def _team_size(loads: int, teams: int, least: int, most: int, device: Device, tuning: Tuning) -> int:
    """A team grows while its members have long work, or have any while it or the grid is too small."""
    size = 1
    while size < most:
        wanted = size < least or teams * size < device.resident_threads
        if loads <= size * (tuning.batch if wanted else tuning.team_visits):
            break
        size *= 2
    return size


def reduce_planes(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = tuned_view(task)
    if view is None or view.inner > 1 or not view.is_global:
        return None
    plane_bytes = view.cells * view.itemsize
    threads = tuning.threads if plane_bytes * tuning.threads <= tuning.planes_tile_bytes else tuning.threads // 2
    shared_bytes = staged_bytes(plane_bytes * threads)
    # Whole vectors would put the threads in the same banks, and reduce_runs takes those without masks.
    if plane_bytes % VECTOR_BYTES == 0 or shared_bytes > min(tuning.planes_tile_bytes, device.shared_bytes_per_block):
        return None
    blocks = ceil_div(view.outer, threads)
    return make_launch("reduce_planes", task, view, blocks, threads, shared_bytes=shared_bytes, BATCH=tuning.batch)


def reduce_runs(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = tuned_view(task)
    if view is None or view.inner > 1 or first_axis(view) < 2:
        return None
    axis, lanes = view.axes[2], VECTOR_BYTES // view.itemsize
    aligned = axis.den == 1 and all(n % lanes == 0 for n in (axis.size, axis.step, axis.span, axis.pad_lo))
    loads, teams = ceil_div(axis.taps + (0 if aligned else lanes - 1), lanes), view.outer * axis.count
    team = _team_size(loads, teams, CACHE_LINE_VECTORS, tuning.largest_team, device, tuning)
    if loads > team * MOST_VISITS or teams * team >= INT32_LIMIT:
        return None
    threads, terms = max(tuning.threads, team), loads // team
    return make_launch(
        "reduce_runs",
        task,
        view,
        ceil_div(teams * team, threads),
        threads,
        divisor(team),
        shared_bytes=threads * _candidate_bytes(view, terms),
        terms=terms,
        LANES=lanes,
        BATCH=_batch(view, tuning),
        ALIGNED_RUNS=aligned,
        TRACK_TAPS=True,
    )


def reduce_columns(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = tuned_view(task)
    if view is None or view.inner > 1 or first_axis(view) == 2:
        return None
    depth, height, width = view.axes
    if width.taps < tuning.column_width or depth.taps * height.taps > MOST_VISITS:
        return None
    aligned = width.size * view.itemsize % VECTOR_BYTES == 0
    lanes = VECTOR_BYTES // view.itemsize if aligned else tuning.plane_lanes
    terms = max(depth.taps, height.taps, width.taps)
    row_bytes = (width.size + ceil_div(width.size, 16)) * _candidate_bytes(view, terms)
    packs, all_rows = ceil_div(width.size, lanes), view.outer * depth.count * height.count
    rows = min(
        max(1, (tuning.threads if aligned else tuning.tile_threads) // packs),
        device.shared_bytes_per_block // row_bytes,
        all_rows,
    )
    if rows == 0:
        return None
    return make_launch(
        "reduce_columns",
        task,
        view,
        ceil_div(all_rows, rows),
        even_threads(rows * packs, tuning.tile_threads),
        struct("ColumnTiling", output_rows=rows, packs=packs),
        shared_bytes=rows * row_bytes,
        terms=terms,
        LANES=lanes,
        BATCH=_batch(view, tuning) if view.itemsize == 2 else tuning.batch,
        ALIGNED_ROWS=aligned,
        TRACK_TAPS=True,
    )


def reduce_channels(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = tuned_view(task)
    if view is None or view.inner == 1:
        return None
    lanes = lanes_for(view, view.inner)
    all_packs = view.inner // lanes
    packs = min(1 << (all_packs - 1).bit_length(), CACHE_LINE_VECTORS)
    slabs = ceil_div(all_packs, packs)
    teams = view.outer * view.windows * slabs * packs
    team = _team_size(view.taps, teams, 1, tuning.tile_threads // packs, device, tuning)
    threads, terms = max(tuning.threads, team * packs), view.taps // team
    shared_bytes = threads * lanes * _candidate_bytes(view, terms) if team > 1 else 0
    if terms > MOST_VISITS or teams * team >= INT32_LIMIT or shared_bytes > device.shared_bytes_per_block:
        return None
    return make_launch(
        "reduce_channels",
        task,
        view,
        ceil_div(teams * team, threads),
        threads,
        struct("TeamGrid", packs=packs, team=team, slabs=slabs),
        shared_bytes=shared_bytes,
        terms=terms,
        LANES=lanes,
        BATCH=_batch(view, tuning),
        FIRST_AXIS=first_axis(view),
        TRACK_TAPS=True,
    )


def spread_planes(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = tuned_view(task)
    if view is None or view.inner > 1 or not view.is_global:
        return None
    lanes = VECTOR_BYTES // view.itemsize
    lanes = lanes if view.cells >= lanes else 1
    blocks = ceil_div(view.outer * view.cells, lanes * tuning.batch * tuning.threads)
    return make_launch("spread_planes", task, view, blocks, tuning.threads, LANES=lanes, BATCH=tuning.batch)


def spread_columns(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = tuned_view(task)
    if view is None:
        return None
    view = with_height(view)
    _, height, width = view.axes
    along_row, vector = view.inner == 1, VECTOR_BYTES // view.itemsize
    lanes = (vector if width.size % vector == 0 else 1) if along_row else lanes_for(view, view.inner)
    rows = even_piece(height.size, tuning.spread_rows)
    return strip_launch(
        "spread_columns",
        task,
        view,
        tuning,
        1 if along_row else lanes,
        width.size // (lanes if along_row else 1),
        ceil_div(height.size, rows),
        np.int32(rows),
        LANES=lanes,
        ALONG_ROW=along_row,
        terms=view.windows_per_cell,
    )
