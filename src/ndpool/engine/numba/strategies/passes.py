"""The launches of kernels/sweep.py along one axis: what the lanes hold, and how the lines are cut into pieces."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from ndpool.engine.sweeping import Direction
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import ceil_div, even_piece, round_up
from ndpool.model.reductions import Keeps, Norm

from ..compiling import Kernel
from ..kernels.bursts import BurstSweep, burst_channels, burst_lines
from ..kernels.scan import Scan, scan
from ..kernels.sweep import Sweep, sweep_channels, sweep_lines
from ..lines import Line
from ..settings import RunTime
from ..task import COMPILED_POWERS, Launch, Step, Task, axis_code, common, launch_of, power_of_two_up_to, step_cost
from ..tuning import Tuning
from .states import bytes_of, partial_dtypes, stored_dtypes

Places = tuple[tuple[int, int], ...]


class Pass(NamedTuple):
    """What all launches along one axis have in common."""

    task: Task
    tuning: Tuning
    dim: int
    done: tuple[int, ...]  # the axes of the passes before
    is_last: bool

    @property
    def is_first(self) -> bool:
        return not self.done

    @property
    def orders_by_tap(self) -> bool:
        return self.task.keeps_taps and min(self.done, default=self.dim) < self.dim

    @property
    def direction(self) -> Direction:
        return Direction(self.task.problem.axes[self.dim], self.task.backward)

    @property
    def strands(self) -> int:
        return self.direction.axis.dilation if self.task.backward else self.direction.strands[1]

    @property
    def reads_cells(self) -> bool:
        return self.is_last and self.task.backward and self.task.problem.reduction.keeps is not Keeps.NOTHING

    @property
    def arrays(self) -> tuple[list[int], list[int]]:
        """Those of the task's arrays that are laid out as the sources, and as the targets."""
        by_window = self.task.by_window
        by_cell = [i for i in range(len(self.task.dtypes)) if i not in by_window]
        return (by_window, by_cell[::-1]) if self.task.backward else (by_cell, by_window)

    @property
    def dtypes(self) -> tuple[tuple[str, ...], ...]:
        sources, targets = (tuple(self.task.dtypes[i] for i in side) for side in self.arrays)
        return (
            sources if self.is_first else stored_dtypes(self.task, self.done),
            targets if self.is_last else stored_dtypes(self.task, (*self.done, self.dim)),
        )


def line_lanes(task: Task, tuning: Tuning) -> int:
    return max(tuning.fewest_lanes, 2 * tuning.vector_bytes // max(map(ITEMSIZE.__getitem__, partial_dtypes(task))))


def channel_lanes(own: Pass) -> int:
    """Fewer for long windows, whose suffixes would not stay in the first-level cache."""
    tuning, block = own.tuning, ceil_div(own.direction.rim, own.strands)
    room = min(tuning.sweep_state_bytes, max(tuning.near_suffix_bytes // block, 2 * tuning.vector_bytes))
    return max(tuning.fewest_lanes, power_of_two_up_to(room // bytes_of(partial_dtypes(own.task))))


class Lines(NamedTuple):
    """Of `inner` channels each."""

    count: int  # type: ignore[assignment]  # hides tuple.count
    inner: int
    pitches: tuple[int, int]  # elements from one to the next, in the sources and in the targets


def _ahead(own: Pass, inner: int, lanes: int) -> RunTime:
    """How far to prefetch: for the next channels, or if they are few a later block, as suffixes go backwards."""
    if inner * own.direction.axis.dilation > 4 * lanes:
        return RunTime(2 * lanes)
    tuning, itemsize, window = own.tuning, own.task.problem.itemsize, own.direction.most_sources(1) * inner
    # Further on it would be evicted before its turn, and beyond the array each prefetch walks the page tables.
    is_near = window * itemsize <= tuning.farthest_prefetch
    return RunTime(window * is_near + tuning.run_prefetch_bytes // itemsize)


def _scanned(own: Pass, inner: int) -> int:
    """The positions that a scan along the line takes at once, or 1 where there is none."""
    tuning, axis = own.tuning, own.direction.axis
    if inner > tuning.few_channels or axis.taps < tuning.scan_taps:
        return 1
    if isinstance(rule := own.task.problem.reduction, Norm) and not (
        rule.p in COMPILED_POWERS or own.task.has_plain_powers
    ):
        return 1  # a power in each of a scan's merges would take seconds to compile
    most = tuning.scan_bytes // (inner * bytes_of(partial_dtypes(own.task)))
    return power_of_two_up_to(most, tuning.scan_positions)


def _is_cached(own: Pass, inner: int) -> bool:
    """Whether a window of each transposed line is."""
    lanes = line_lanes(own.task, own.tuning)
    return own.direction.rim * inner * lanes * sum(map(bytes_of, own.dtypes)) <= own.tuning.transposed_rim_bytes


def _has_enough_channels(own: Pass, inner: int) -> bool:
    """For them to be the lanes. Fewer do if they fill a vector exactly, or if transposing would leave the cache."""
    if inner >= own.tuning.sweep_lines:
        return True
    is_enough = inner == own.tuning.fewest_lanes or (inner > own.tuning.few_channels and not _is_cached(own, inner))
    return is_enough and own.direction.axis.overlaps and not strand_lanes(own, inner)


def _scans(own: Pass, lines: int, inner: int, targets: range) -> bool:
    """Whether that beats transposing segments. Only at stride 1 does it need no gathers."""
    axis, lanes = own.direction.axis, line_lanes(own.task, own.tuning)
    if _scanned(own, inner) == 1:
        return False
    # To scan one part of a state takes about as long as to transpose 8 bytes.
    is_light = bytes_of(own.dtypes[0]) < 8 * len(partial_dtypes(own.task))
    if axis.step > axis.den or axis.dilation > 1 or (is_light and _is_cached(own, inner)):
        lines = 2 * (_segments(own, lines, inner, targets) or (lines,))[0]
    return 4 * lines < 3 * lanes or not _transposed_piece(own, inner)


@lru_cache(maxsize=64)
def _launch(own: Pass, lines: Lines, targets: int, piece: int, lanes: int, strands: int | None) -> Launch:
    """Lanes are lines if `strands` is None. Otherwise they are the channels of that many strands, or of each if 0."""
    task, tuning, direction, inner = own.task, own.tuning, own.direction, lines.inner
    axis, (sources, results), state = direction.axis, own.dtypes, bytes_of(partial_dtypes(task))
    apart = own.strands
    piece, width = round_up(even_piece(targets, piece), apart if strands else 1), inner * (strands or 1)
    scanned = _scanned(own, inner) if strands == 0 and lanes == inner else 1
    block = ceil_div(min(piece, direction.rim), apart) + 1
    block = min(block, max(tuning.suffix_bytes // (lanes * state), piece // 8, 1)) if scanned == 1 else block
    grid: tuple[int, ...] = lines.count, ceil_div(targets, piece), ceil_div(width, lanes)
    scratch_bytes = block * lanes * state
    if strands is None:
        grid = ceil_div(lines.count, lanes), grid[1]
        scratch_bytes += (direction.most_sources(piece) * bytes_of(sources) + piece * bytes_of(results)) * inner * lanes

    shared = common(task, task.problem, tuning, grid)
    shared["outer"], shared["inner"], shared["axes"] = RunTime(lines.count), 1 if inner == 1 else RunTime(inner), ()
    code = axis_code(task, task.problem, axis, tuning)
    has_unit_stride = direction.strands[0] == axis.den == 1
    has_unit_stride &= scanned > 1 or not isinstance(task.problem.reduction, Norm)
    code = replace(code, step=1) if has_unit_stride and axis.dilation == 1 else code
    settings = Sweep(
        **shared,
        line=Line(code, task.backward, *(RunTime(n) if axis.dilation > 1 else 1 for n in direction.strands)),
        is_first=own.is_first,
        is_last=own.is_last,
        orders_by_tap=own.orders_by_tap,
        tap_spacing=RunTime(prod(later.taps for later in task.problem.axes[own.dim + 1 :])),
        sources=len(sources),
        reads_cells=own.reads_cells,
        pitches=(RunTime(lines.pitches[0]), RunTime(lines.pitches[1])),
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
    kernel = Kernel(sweep_lines if strands is None else sweep_channels, sources + results, settings)
    if scanned > 1:
        scan_settings, scratch_bytes = _as_scan(own, settings, scanned)
        kernel = Kernel(scan, sources + results, scan_settings)
    elif shares_few(own):
        bursts = BurstSweep(**vars(settings), burst=None) if strands is None else _in_slabs(own, settings, inner)
        kernel = Kernel(burst_lines if strands is None else burst_channels, sources + results, bursts)
        scratch_bytes += (bursts.block.value - block) * lanes * state
    elements = lines.count * inner * (direction.most_sources(targets) + targets) * (strands or apart) // apart
    return launch_of(kernel, scratch_bytes, 2 * elements * state, 2 * elements * step_cost(task))


def _as_scan(own: Pass, sweep: Sweep, positions: int) -> tuple[Scan, int]:
    """Also gives its scratch, in bytes."""
    axis, row_bytes = own.direction.axis, sweep.lanes * bytes_of(partial_dtypes(own.task))
    stride = own.direction.strands[0]
    rise, fall = (axis.den, stride) if own.task.backward else (stride, axis.den)
    rows = own.tuning.scan_table_bytes // row_bytes
    chunk = rows * fall // rise // positions * positions + 1
    table = ceil_div(chunk * rise, fall) + 1 if chunk > 1 else 1
    settings = Scan(**vars(sweep), positions=positions, lead=RunTime(rows), chunk=RunTime(chunk), table=RunTime(table))
    return settings, (ceil_div(sweep.block.value, chunk) + 2 * table) * row_bytes


def shares_few(own: Pass) -> bool:
    """Whether to make each target by itself. Suffixes and prefixes take about two merges a source, and more loops."""
    direction, tuning = own.direction, own.tuning
    axis, stride = direction.axis, direction.strands[0]
    if own.task.backward:
        return ceil_div(axis.taps * axis.den, stride) <= tuning.burst_taps
    return axis.count == 1 or axis.taps <= tuning.burst_taps + tuning.burst_strides * (stride / axis.den - 1)


def _in_slabs(own: Pass, sweep: Sweep, inner: int) -> BurstSweep:
    """It prefetches for the next burst, or the next target."""
    tuning, vectors = own.tuning, ceil_div(sweep.width.value, sweep.lanes)
    vector_bytes, state_bytes = (sweep.lanes * bytes_of(parts) for parts in (own.dtypes[0], partial_dtypes(own.task)))
    slab = even_piece(vectors, max(tuning.slab_bytes // state_bytes, 1))
    burst = max(tuning.least_burst, tuning.burst_bytes // (slab * vector_bytes))
    further = min(burst, ceil_div(*own.direction.period)) * own.direction.axis.dilation * inner
    ahead = sweep.ahead and RunTime(max(further, tuning.run_prefetch_bytes // own.task.problem.itemsize))
    sweep = replace(sweep, grid=(*sweep.grid[:2], RunTime(ceil_div(vectors, slab))), block=RunTime(slab), ahead=ahead)
    return BurstSweep(**vars(sweep), burst=RunTime(burst))


def _from(first_target: int, launch: Launch) -> Launch:
    """Bands differ only in this number, which is the kernel's table."""
    return launch._replace(numbers=launch.numbers + np.int64(first_target).tobytes())


def _by_channels(own: Pass, lines: Lines, targets: range, lanes: int, strands: int = 0) -> Launch:
    """Pieces are short, so that the next channels find their cache lines near."""
    tuning = own.tuning
    advance, period = own.direction.period
    least = tuning.stage_bytes // lines.inner
    least = max(least, tuning.sweep_lines) if lanes >= tuning.fewest_lanes else least // ceil_div(advance, period)
    piece = max(tuning.sweep_rims * own.direction.rim, least)
    if lines.inner * own.task.problem.itemsize >= tuning.stream_bytes and not own.direction.axis.overlaps:
        piece = max(tuning.sweep_lines * period // max(advance, period), 1)
    return _from(targets.start, _launch(own, lines, len(targets), piece, lanes, strands))


def _transposed_piece(own: Pass, inner: int) -> int:
    """The targets that are transposed at once, or 0 if the windows are too long for that."""
    tuning, (sources, results), (advance, period), rim = own.tuning, own.dtypes, own.direction.period, own.direction.rim
    target_bytes = (bytes_of(sources) * advance / period + bytes_of(results)) * inner * line_lanes(own.task, tuning)
    longest = int(max(tuning.suffix_bytes, footprint(own.task)) / target_bytes) - rim
    piece = min(max(tuning.sweep_rims * rim, int(tuning.stage_bytes / target_bytes)), longest)
    return piece if 2 * piece >= rim else 0


def _by_lines(own: Pass, lines: Lines, targets: range, transposes: bool) -> Launch:
    if not (transposes and (piece := _transposed_piece(own, lines.inner))):
        return _by_channels(own, lines, targets, power_of_two_up_to(lines.inner))
    return _from(targets.start, _launch(own, lines, len(targets), piece, line_lanes(own.task, own.tuning), None))


def _segments(own: Pass, lines: int, inner: int, targets: range) -> tuple[int, range] | None:
    """Too few lines are made into more, by cutting up their interiors. Gives how many of each, and the first."""
    direction, lanes, piece = own.direction, line_lanes(own.task, own.tuning), _transposed_piece(own, inner)
    interior = range(max(targets.start, direction.interior.start), min(targets.stop, direction.interior.stop))
    if (
        4 * lines >= 3 * lanes
        or not piece
        or max(direction.most_sources(len(interior) or 1), len(interior)) * inner < own.tuning.segmented_elements
    ):
        return None
    period = direction.period[1]
    count = lanes * max(1, len(interior) // (lanes * max(16 * piece, period)))
    count = min(count, len(interior) // max(period, direction.rim // 2))
    return (count, interior[: len(interior) // count // period * period]) if count > max(lines, 3) else None


def strand_lanes(own: Pass, inner: int) -> int:
    """At stride 1, neighbouring strands lie side by side as channels do. 0 if that is of no use."""
    axis = own.direction.axis
    if axis.step > 1 or axis.den > 1 or axis.dilation * inner < 4 * own.tuning.sweep_lines:
        return 0
    return power_of_two_up_to(axis.dilation * inner // 8, channel_lanes(own))


def _by_strands(own: Pass, lines: Lines, targets: range, lanes: int) -> Iterator[Launch]:
    """Strands go together in groups within which they meet the ends of the axis alike."""
    axis, count = own.direction.axis, min(own.direction.axis.dilation, len(targets))
    ends = 0, axis.size, axis.count, targets.stop
    cuts = {
        (end + shift - targets.start) % axis.dilation
        for end in ends
        for shift in (0, axis.pad_lo * (-1 if own.task.backward else 1))
    }
    for first, stop in pairwise(sorted({0, count, *(cut for cut in cuts if cut < count)})):
        yield _by_channels(
            own, lines, targets[first:], lanes if (stop - first) * lines.inner >= lanes else 1, stop - first
        )


def likely_lanes(own: Pass, lines: int, inner: int) -> tuple[int, bool]:
    """How many lanes will be busy, and whether by transposing."""
    if _has_enough_channels(own, inner):
        return power_of_two_up_to(inner, channel_lanes(own)), False
    if lanes := strand_lanes(own, inner):
        return lanes, False
    if _scans(own, lines, inner, range(own.direction.targets)):  # each doubling is one more merge
        return max(1, _scanned(own, inner) // 4) * inner, False
    lines = (_segments(own, lines, inner, range(own.direction.targets)) or (lines,))[0]
    if 4 * lines >= own.tuning.sweep_lines and _transposed_piece(own, inner):
        return min(lines, line_lanes(own.task, own.tuning)), True
    return power_of_two_up_to(inner), False


def steps_along(own: Pass, lines: Lines, targets: range, places: Places) -> Iterator[Step]:
    inner, are_many = lines.inner, 4 * lines.count >= own.tuning.sweep_lines
    if _has_enough_channels(own, inner):
        yield Step(_by_channels(own, lines, targets, likely_lanes(own, lines.count, inner)[0]), places)
    elif lanes := strand_lanes(own, inner):
        yield from (Step(launch, places) for launch in _by_strands(own, lines, targets, lanes))
    elif _scans(own, lines.count, inner, targets):
        yield Step(_by_channels(own, lines, targets, inner), places)
    elif segments := _segments(own, lines.count, inner, targets):
        (count, first), (advance, period) = segments, own.direction.period
        launch = _by_lines(
            own, Lines(count, inner, (len(first) // period * advance * inner, len(first) * inner)), first, True
        )
        sizes = [
            pitch * ITEMSIZE[dtype] for pitch, side in zip(lines.pitches, own.dtypes, strict=True) for dtype in side
        ]
        for line in range(lines.count):
            yield Step(launch, tuple((i, at + line * size) for (i, at), size in zip(places, sizes, strict=True)))
        for end in filter(
            None, (range(targets.start, first.start), range(first.start + count * len(first), targets.stop))
        ):
            is_short = (len(end) + own.direction.rim) * 256 < len(targets)  # idle lanes then cost less than a compile
            yield Step(_by_lines(own, lines, end, are_many or is_short), places)
    else:
        yield Step(_by_lines(own, lines, targets, are_many), places)


def footprint(task: Task) -> int:
    problem = task.problem
    return prod(problem.input_shape) * problem.itemsize + prod(problem.output_shape) * ITEMSIZE[problem.result_dtype]


def allowed_scratch(task: Task, tuning: Tuning) -> int:
    """In bytes, for a kernel that needs no other memory."""
    return max(2 * footprint(task), tuning.suffix_bytes)
