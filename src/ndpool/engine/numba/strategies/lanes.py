"""What the lanes of a pass hold, and how its lines are cut into pieces."""

from collections.abc import Iterator
from itertools import pairwise

from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import ceil_div
from ndpool.model.reductions import Variance

from ..task import Launch, Step, Task, power_of_two_up_to
from ..tuning import Tuning
from .pass_kernels import launch_along, making, picks, scanned_positions
from .passes import Lines, Pass, Places, allowance, channel_lanes, line_lanes
from .states import bytes_of, partial_dtypes


def _window_in_targets(own: Pass) -> int:
    """As many as advance over the sources of one. That is its rim, unless the line has too few."""
    (advance, period), direction = own.direction.period, own.direction
    return max(direction.rim, direction.most_sources(1) * period // advance * (direction.rim == direction.targets))


def _transposed_bytes(own: Pass, inner: int, sources: float) -> float:
    """Of one target and so many sources, in all lanes."""
    return (bytes_of(own.dtypes[0]) * sources + bytes_of(own.dtypes[1])) * inner * line_lanes(own.task, own.tuning)


def _is_cached(own: Pass, inner: int) -> bool:
    """Whether a window of each transposed line is. A further cache will do where a scan would be slow."""
    task, tuning, (advance, period) = own.task, own.tuning, own.direction.period
    is_heavy = task.keeps_taps or isinstance(task.problem.reduction, Variance)
    further = tuning.further_cache if is_heavy or advance < 2 * tuning.scan_positions * period else 1
    window = max(own.direction.targets * own.has_mode, _window_in_targets(own))
    return window * _transposed_bytes(own, inner, max(advance / period / further, 1)) <= tuning.transposed_rim_bytes


def _has_enough_channels(own: Pass, inner: int) -> bool:
    """For them to be the lanes. Fewer do if they fill a vector exactly, or if transposing would leave the cache."""
    if inner >= own.tuning.sweep_lines:
        return True
    is_enough = inner == own.tuning.fewest_lanes or (inner > own.tuning.few_channels and not _is_cached(own, inner))
    return is_enough and own.direction.axis.overlaps and not strand_lanes(own, inner)


def _has_enough_lines(own: Pass, lines: int) -> bool:
    """To be worth transposing."""
    return 4 * lines >= own.tuning.sweep_lines


def _only_skims(own: Pass, inner: int) -> bool:
    """Whether a scan would take nearly all pixels as whole vectors. A single channel has `runs` for that."""
    axis, task = own.direction.axis, own.task
    is_long = axis.dilation == 1 and axis.step // axis.den * inner >= own.tuning.skimmed_elements
    return inner > 1 and is_long and axis.shares_few_cells and not (task.keeps_taps or task.backward)


def _gathers_little(own: Pass, inner: int) -> bool:
    """In a strided scan. Going forward it gathers for each window, and going back for each vector in which one ends."""
    axis, (forward, backward) = own.direction.axis, own.tuning.scanned_strides
    elements = axis.step // axis.den * inner
    if own.task.backward:
        return elements >= backward
    return elements * bytes_of(own.dtypes[0]) >= forward * len(partial_dtypes(own.task))


def _scans(own: Pass, lines: int, inner: int, targets: range) -> bool:
    """Whether that beats transposing segments. Only at stride 1 does it need no gathers."""
    axis, lanes = own.direction.axis, line_lanes(own.task, own.tuning)
    if scanned_positions(own, inner) == 1:
        return False
    if picks(own):
        return (_segments(own, lines, inner, targets) or (lines,))[0] <= own.tuning.picked_lines * inner
    if _only_skims(own, inner):
        return True
    # To scan one part of a state takes about as long as to transpose 8 bytes.
    is_light, is_strided = bytes_of(own.dtypes[0]) < 8 * len(partial_dtypes(own.task)), axis.step > axis.den
    gathers = axis.dilation > 1 or (is_strided and not _gathers_little(own, inner))
    if gathers or ((is_light or is_strided) and _is_cached(own, inner)):
        lines = 2 * (_segments(own, lines, inner, targets) or (lines,))[0]
    return 4 * lines < 3 * lanes or not _transposed_piece(own, inner)


def _by_channels(own: Pass, lines: Lines, targets: range, lanes: int, strands: int = 0) -> Launch:
    """Pieces are short, so that the next channels find their cache lines near."""
    tuning = own.tuning
    advance, period = own.direction.period
    least = tuning.stage_bytes // lines.inner
    least = max(least, tuning.sweep_lines) if lanes >= tuning.fewest_lanes else least // ceil_div(advance, period)
    piece = max(tuning.sweep_rims * own.direction.rim, least)
    return making(own, targets, launch_along(own, lines, len(targets), piece, lanes, strands))


def _transposed_piece(own: Pass, inner: int) -> int:
    """The targets that are transposed at once, or 0 if the windows are too long for that."""
    tuning, (advance, period), rim = own.tuning, own.direction.period, own.direction.rim
    target_bytes = _transposed_bytes(own, inner, advance / period)
    room, window = int(max(tuning.suffix_bytes, allowance(own.task)) / target_bytes), _window_in_targets(own)
    if own.has_mode:
        return own.direction.targets * (max(own.direction.targets, window) <= room)
    piece = min(max(tuning.sweep_rims * rim, int(tuning.stage_bytes / target_bytes)), room - window)
    return piece if 2 * piece >= rim else 0


def _by_lines(own: Pass, lines: Lines, targets: range, transposes: bool) -> Launch:
    if not (transposes and (piece := _transposed_piece(own, lines.inner))):
        return _by_channels(own, lines, targets, power_of_two_up_to(lines.inner))
    return making(own, targets, launch_along(own, lines, len(targets), piece, line_lanes(own.task, own.tuning), None))


def _segments(own: Pass, lines: int, inner: int, targets: range) -> tuple[int, range] | None:
    """Too few lines are made into more, by cutting up their interiors. Gives how many of each, and the first."""
    direction, lanes, piece = own.direction, line_lanes(own.task, own.tuning), _transposed_piece(own, inner)
    interior = range(max(targets.start, direction.interior.start), min(targets.stop, direction.interior.stop))
    if (
        4 * lines >= 3 * lanes
        or own.has_mode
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
    axis, fewest = own.direction.axis, 2 * own.tuning.sweep_lines
    if own.has_mode or axis.step > 1 or axis.den > 1 or axis.dilation * inner < fewest:
        return 0
    is_scan_slower = own.task.working == "float64" and len(partial_dtypes(own.task)) > 1 and not _is_cached(own, inner)
    if axis.dilation * inner < 2 * fewest and not is_scan_slower:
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


def _scanning_lanes(own: Pass, inner: int) -> int:
    """As many as would do the same work. A picked element is loaded by itself, and each doubling is one more merge."""
    positions = scanned_positions(own, inner)
    if picks(own):
        has_short_runs = own.task.backward or own.direction.axis.taps <= own.tuning.burst_taps
        return positions * (inner if has_short_runs else 1) // 2
    are_whole = _only_skims(own, inner) or (own.task.backward and _gathers_little(own, inner))
    return (positions if are_whole else max(1, positions // 4)) * inner


def likely_lanes(own: Pass, lines: int, inner: int) -> tuple[int, bool]:
    """How many lanes will be busy, and whether by transposing."""
    if _has_enough_channels(own, inner):
        return power_of_two_up_to(inner, channel_lanes(own)), False
    if lanes := strand_lanes(own, inner):
        return lanes, False
    if _scans(own, lines, inner, range(own.direction.targets)):
        return _scanning_lanes(own, inner), False
    lines = (_segments(own, lines, inner, range(own.direction.targets)) or (lines,))[0]
    if _has_enough_lines(own, lines) and _transposed_piece(own, inner):
        return min(lines, line_lanes(own.task, own.tuning)), True
    return power_of_two_up_to(inner), False


def has_long_ends(task: Task, lanes: int, tuning: Tuning) -> bool:
    """Too few lines are transposed in segments, but for their ends, which are a window long and leave lanes idle."""
    (axis,) = task.problem.axes
    return task.problem.outer < lanes and axis.span * tuning.unwoven_spans > axis.size


def most_lanes(own: Pass) -> int:
    """Further ones only spare trips to memory, so `likely_lanes` does not count on them."""
    return max(channel_lanes(own), own.tuning.tall_lanes)


def steps_along(own: Pass, lines: Lines, targets: range, places: Places) -> Iterator[Step]:
    inner, are_many = lines.inner, _has_enough_lines(own, lines.count)
    if _has_enough_channels(own, inner):
        yield Step(_by_channels(own, lines, targets, power_of_two_up_to(inner, most_lanes(own))), places)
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
