"""The kernel for some lines of a pass, with its settings: a sweep, a scan, bursts or a fold."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np

from ndpool.model.borders import Border
from ndpool.model.geometry import ceil_div, even_piece, round_up
from ndpool.model.reductions import Norm
from ndpool.model.repeats import counted, repeats_of, shortened

from ..compiling import Kernel
from ..kernels.bursts import BurstSweep, burst_channels, burst_lines
from ..kernels.digests import fold_digested, sweep_digested
from ..kernels.folding import fold_channels, fold_lines
from ..kernels.neighbours import Neighbours, pick
from ..kernels.scan import scan
from ..kernels.sweep import Strides, Sweep, sweep_channels, sweep_lines
from ..lines import Line, RepeatCode
from ..settings import RunTime
from ..task import COMPILED_POWERS, Launch, axis_code, common, launch_of, power_of_two_up_to, step_cost
from .digests import digested
from .passes import Lines, Pass
from .states import bytes_of, partial_dtypes


def _ahead(own: Pass, inner: int, lanes: int) -> RunTime:
    """How far to prefetch: for the next channels, or if they are few a later block, as suffixes go backwards."""
    if inner * own.direction.axis.dilation > 4 * lanes:
        return RunTime(2 * lanes)
    tuning, itemsize, window = own.tuning, own.task.problem.itemsize, own.direction.most_sources(1) * inner
    # Further on it would be evicted before its turn, and beyond the array each prefetch walks the page tables.
    is_near = window * itemsize <= tuning.farthest_prefetch
    return RunTime(window * is_near + tuning.run_prefetch_bytes // itemsize)


def picks(own: Pass) -> bool:
    """Whether runs are short and uneven, so that finding their ends one by one would take longer than merging them."""
    axis = own.direction.axis
    is_exact = axis.den < 2**32  # in the float64 of `Strand.runs`
    return is_exact and axis.den > 1 and max(axis.taps, axis.most_windows_over(1)) <= own.tuning.picked_sources


def scanned_positions(own: Pass, inner: int) -> int:
    """The positions that a scan along the line takes at once, or 1 where there is none."""
    tuning, axis = own.tuning, own.direction.axis
    if own.folds or inner > tuning.few_channels or (axis.taps < tuning.scan_taps and not picks(own)):
        return 1
    if isinstance(rule := own.task.problem.reduction, Norm) and not (
        rule.p in COMPILED_POWERS or own.task.has_plain_powers
    ):
        return 1  # a power in each of a scan's merges would take seconds to compile
    most = tuning.scan_bytes // (inner * bytes_of(partial_dtypes(own.task)))
    return power_of_two_up_to(most, tuning.scan_positions)


def _line(own: Pass, has_unit_stride: bool) -> Line:
    task, axis = own.task, own.direction.axis
    axis, repeats = (axis, repeats_of(axis)) if task.backward else shortened(axis)
    code = axis_code(task, task.problem, axis.padded, own.tuning)
    code = replace(code, step=1) if has_unit_stride and axis.dilation == 1 else code
    stride, period, inverse = (RunTime(n) if axis.dilation > 1 else 1 for n in own.direction.strands)
    unpadded = axis_code(task, task.problem, axis, own.tuning) if own.has_mode else None
    numbers = ((r.positions.start, r.positions.stop, r.times, r.spared // axis.dilation) for r in repeats)
    codes = tuple(RepeatCode(*map(RunTime, fields)) for fields in numbers)
    return Line(code, task.backward, stride, period, inverse, unpadded, codes)


@lru_cache(maxsize=64)
def launch_along(own: Pass, lines: Lines, targets: int, piece: int, lanes: int, strands: int | None) -> Launch:
    """Lanes are lines if `strands` is None. Otherwise they are the channels of that many strands, or of each if 0."""
    task, tuning, direction, inner = own.task, own.tuning, own.direction, lines.inner
    axis, (sources, results), state = direction.axis, own.dtypes, bytes_of(partial_dtypes(task))
    apart = own.strands
    piece = targets if own.folds else piece
    piece, width = round_up(even_piece(targets, piece), apart if strands else 1), inner * (strands or 1)
    scanned = scanned_positions(own, inner) if strands == 0 and lanes == inner else 1
    # A fold walks the padded axis, on which there may be many more windows than there are cells.
    walked, rim = (max(piece, axis.count), axis.span) if own.folds else (piece, direction.rim)
    block = ceil_div(min(walked, rim), apart) + 1
    # Each block reads a whole window, so its suffixes may take as much memory as its piece of the result.
    affordable = max(
        tuning.suffix_bytes // (lanes * state), walked // min(ceil_div(state, task.problem.itemsize), 8), 1
    )
    block = min(block, affordable) if scanned == 1 else block
    grid: tuple[int, ...] = lines.count, ceil_div(targets, piece), ceil_div(width, lanes)
    stage_bytes = 0
    if strands is None:
        grid = ceil_div(lines.count, lanes), grid[1]
        stage_bytes = (direction.most_sources(piece) * bytes_of(sources) + piece * bytes_of(results)) * inner * lanes

    shared = common(task, task.problem, tuning, grid)
    shared["outer"], shared["inner"], shared["axes"] = RunTime(lines.count), 1 if inner == 1 else RunTime(inner), ()
    has_unit_stride = direction.strands[0] == axis.den == 1
    has_unit_stride &= scanned > 1 or not isinstance(task.problem.reduction, Norm)
    settings = Sweep(
        **shared,
        line=_line(own, has_unit_stride),
        is_first=own.is_first,
        is_last=own.is_last,
        orders_by_tap=own.orders_by_tap,
        has_even_parts=task.has_even_parts,
        tap_spacing=RunTime(prod(later.taps for later in task.problem.axes[own.dim + 1 :])),
        sources=len(sources),
        reads_cells=own.reads_cells,
        pitches=(RunTime(lines.pitches[0]), RunTime(lines.pitches[1])),
        unspread=tuple(Strides(RunTime(line), RunTime(position), channel) for line, position, channel in own.unspread),
        piece=RunTime(piece),
        piece_sources=RunTime(direction.most_sources(piece)),
        block=RunTime(block),
        has_unit_stride=has_unit_stride,
        ahead=_ahead(own, inner, lanes) if strands is not None and lanes >= tuning.fewest_lanes else None,
        lanes=lanes,
        width=RunTime(width),
        strands=RunTime(1 if strands else apart) if axis.dilation > 1 else 1,
        targets=RunTime(targets),
    )
    write: Callable[..., None] = sweep_lines if strands is None else sweep_channels
    if own.folds:
        write, stage_bytes = fold_lines if strands is None else fold_channels, stage_bytes + piece * lanes * state
    elif scanned == 1 and _goes_in_bursts(own, lanes):
        write = burst_lines if strands is None else burst_channels
        settings = BurstSweep(**vars(settings), burst=None) if strands is None else _in_slabs(own, settings, inner)
    dtypes = sources + results
    if strands == 0 and scanned == 1 and type(settings) is Sweep and (shorter := digested(own, settings)):
        write, settings, dtypes = fold_digested if own.folds else sweep_digested, shorter, (*dtypes, "uint8")
    scratch_bytes = stage_bytes + settings.block.value * lanes * state
    if scanned > 1:
        write = pick if picks(own) else scan
        settings, scratch_bytes = _with_tables(own, settings, scanned)
    kernel = Kernel(write, dtypes, settings)
    elements = lines.count * inner * (direction.most_sources(targets) + targets) * (strands or apart) // apart
    return launch_of(kernel, scratch_bytes, 2 * elements * state, 2 * elements * step_cost(task))


def _with_tables(own: Pass, sweep: Sweep, positions: int) -> tuple[Neighbours, int]:
    """Also gives their size, in bytes."""
    axis, row_bytes = own.direction.axis, sweep.lanes * bytes_of(partial_dtypes(own.task))
    stride = own.direction.strands[0]
    rise, fall = (axis.den, stride) if own.task.backward else (stride, axis.den)
    rows = own.tuning.scan_table_bytes // row_bytes
    if picks(own):
        table = own.direction.most_sources(chunk := round_up(ceil_div(rows * fall, rise), positions))
        room = table + 1
    else:
        chunk = rows * fall // rise // positions * positions + 1
        table = ceil_div(chunk * rise, fall) + 1 if chunk > 1 else 1
        room = ceil_div(sweep.block.value, chunk) + 2 * table
    settings = Neighbours(
        **vars(sweep), positions=positions, lead=RunTime(rows), chunk=RunTime(chunk), table=RunTime(table)
    )
    return settings, room * row_bytes


def _goes_in_bursts(own: Pass, lanes: int) -> bool:
    """Whether to make each target by itself. Suffixes and prefixes take about two merges a source, and more loops."""
    direction, tuning = own.direction, own.tuning
    axis, stride = direction.axis, direction.strands[0]
    if own.task.backward:
        return ceil_div(axis.taps * axis.den, stride) <= tuning.burst_taps and lanes >= tuning.fewest_lanes
    shares_nothing = axis.count <= own.strands
    return shares_nothing or axis.taps <= tuning.burst_taps + tuning.burst_strides * (stride / axis.den - 1)


def _in_slabs(own: Pass, sweep: Sweep, inner: int) -> BurstSweep:
    """Units are then fewer, so pieces are short. It prefetches for the next burst, or the next target."""
    tuning, (advance, period), targets = own.tuning, own.direction.period, sweep.targets.value
    vector_bytes, state_bytes = (sweep.lanes * bytes_of(parts) for parts in (own.dtypes[0], partial_dtypes(own.task)))
    vectors = ceil_div(sweep.width.value, sweep.lanes)
    shared_out = max(vectors * sweep.outer.value * targets // tuning.fewest_units, tuning.stream_bytes // vector_bytes)
    slab = even_piece(vectors, max(min(tuning.slab_bytes // state_bytes, shared_out), 1))
    sources = max(tuning.sweep_lines, tuning.unit_bytes // (slab * vector_bytes))
    piece = min(ceil_div(sources * period, advance) * own.strands, sweep.piece.value)
    burst = max(tuning.least_burst, tuning.burst_bytes // (slab * vector_bytes))
    further = min(burst, ceil_div(advance, period)) * own.direction.axis.dilation * inner
    ahead = sweep.ahead and RunTime(max(further, tuning.run_prefetch_bytes // own.task.problem.itemsize))
    grid = sweep.outer, RunTime(ceil_div(targets, piece)), RunTime(ceil_div(vectors, slab))
    sweep = replace(sweep, grid=grid, piece=RunTime(piece), block=RunTime(slab), ahead=ahead)
    return BurstSweep(**vars(sweep), burst=RunTime(burst))


def making(own: Pass, targets: range, launch: Launch) -> Launch:
    """Bands differ only in the kernel's table."""
    table = [targets.start]
    if own.folds:
        border = Border.of(own.direction.axis)
        runs = [range(border.padded)] if len(targets) == border.size else border.images(targets)
        runs = [run for run, _ in counted(own.direction.axis, runs)]
        table += len(runs), *(end for run in runs for end in (run.start, run.stop))
    return launch._replace(numbers=launch.numbers + np.array(table, np.int64).tobytes())
