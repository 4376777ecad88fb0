"""Whether to go axis by axis: rough times, in nanoseconds on one thread.

The weights are fitted to both ways' times on random calls. They need only be right to about a factor of two, since
either way is good where the two are close.
"""

from math import inf, prod
from typing import Any, NamedTuple

from ndpool.engine.planning import Plan
from ndpool.engine.sweeping import Direction
from ndpool.model.dtypes import FLOATS, ITEMSIZE
from ndpool.model.geometry import ceil_div
from ndpool.model.reductions import Extreme, Keeps, Mean, Norm, Variance

from .kernels.channels import Abreast
from .kernels.neighbours import lie_far_apart
from .strategies.common import has_many_short_rows, has_tall_blocks, lines_as_rows
from .strategies.lanes import likely_lanes
from .strategies.passes import Pass, allowance
from .strategies.states import bytes_of
from .strategies.sweeps import bands_for
from .task import COMPILED_POWERS, Steps, Task
from .tuning import Tuning


class Weights(NamedTuple):
    merge: float  # of one vector
    row: float  # of a window
    axis: float  # of a window


DIRECT = {
    "planes": Weights(0.4, 0.3, 1.0),
    "rows": Weights(0.27, 0.75, 0.2),
    "separable": Weights(0.33, 0.35, 0.55),
    "columns": Weights(0.2, 0, 2.5),
    "runs": Weights(0.4, 0.5, 1.9),
    "channel-bursts": Weights(0.55, 3.7, 1.0),
    "channels": Weights(0.85, 0.35, 1.0),
    "spread-planes": Weights(0, 0, 0),
    "gather-planes": Weights(0.22, 0.1, 2.4),
    "gather-rows": Weights(0.27, 0.2, 0.35),
    "spread-rows": Weights(1.3, 0.55, 8.4),
    "gather-channels": Weights(0.22, 0.1, 2.4),
}
SWEEP_MERGE, SWEEP_TARGET, TRANSPOSED_ELEMENT, STATE_BYTE, LAUNCH = 0.45, 6.7, 0.2, 0.026, 15000
MARGIN = 1.4  # one launch compiles sooner, and shares out better among threads
GREED = 8  # memory beyond twice the input and output must save this much time
# Against a plain sum.
TAPS, OMITTING, RESCALING, ANY_POWER, ODD_SHUFFLES = 2.5, 1.6, 5, 40, 3
TABLED_POWER = 3  # for each lane
MOVING_MEANS = 3  # Chan's merge of two variances
DIRECT_MEANS = 2.3  # more in a direct kernel, which has a count and a division for each lane
DIVIDING = 4  # a direct gradient divides each share anew, where the windows' divisors differ
DEVIATING = 2, 4  # it reads three arrays for each share of a variance: along rows, and across channels
ODD_LOADS = 4  # three narrow channels are loaded one by one
PIXEL_SHUFFLES = 2  # more for three channels at a stride, where no instruction picks from two registers
TILED_TAPS, SPILLED_TILE = 2, 1.5  # taps go through a tile's memory too; and it may leave the second-level cache
ADAPTING = 2  # it takes divisions to find the ends of an uneven window
MISSED_ROW = 3  # nanoseconds more, for each of a window's many short rows
UNORDERED_BYTE = 0.03  # and for each byte of tall blocks, which a sweep reads in order
REREAD_BYTE = 0.02  # and for each byte that is read again from beyond the second-level cache
FAR_SOURCE = 1  # and for each source of a sweep that has a cache line to itself
GATHERED_CELL = 0.35  # nanoseconds to load one of a vector's cells by itself
TESTED_WINDOW = 1  # and to ask whether a dilated window has a tap on a cell
FOLDING = 2  # for each halving of a window's lanes, which waits for the one before
STRETCH = 1  # nanoseconds to take a vector of a window's stretch from a line
SEARCHED_BYTE = 0.02  # in a search of the input for a negative zero, which is made if a result is zero
LIFTING = 2  # a direct kernel makes a statistic's state of a cell anew for each window over it


def _merge_weight(task: Task, lanes: int, tuning: Tuning, lifts: bool = True) -> float:
    """`lifts` says whether one side of the merge is a cell, and not a state."""
    reduction, registers = task.problem.reduction, max(1, lanes / (2 * task.vector(tuning)))
    if isinstance(reduction, Variance) and not (task.square_parts or task.backward):
        return registers * MOVING_MEANS * (1 if task.is_swept else DIRECT_MEANS)
    if not isinstance(reduction, Norm):
        omits = reduction.omit_nan or task.looks_for_missing
        return registers * (TAPS if task.keeps_taps else 1) * (OMITTING if omits else 1)
    if task.has_plain_powers and (task.backward or not lifts):
        return registers
    if task.has_tabled_powers:
        return lanes * TABLED_POWER
    is_plain = task.has_plain_powers or (reduction.p in (1, inf) and not (task.backward or task.summarise))
    return registers * (ANY_POWER if reduction.p not in COMPILED_POWERS else 1 if is_plain else RESCALING)


def _lifts_dearly(task: Task) -> bool:
    reduction = task.problem.reduction
    is_raised = (reduction == Norm(3) and task.has_plain_powers) or (task.square_parts > 0 and task.working in FLOATS)
    counts_wide_terms = isinstance(reduction, Mean) and reduction.omit_nan and task.working == "float64"
    return not task.backward and (task.looks_for_missing or is_raised or counts_wide_terms)


def _waiting(task: Task, name: str, tuning: Tuning) -> float:
    """For memory. A variance's arithmetic hides that, and `columns` prefetches short rows in order."""
    problem = task.problem.flattened()
    is_ahead = name == "columns" and problem.cells // problem.axes[0].size * problem.itemsize <= tuning.short_row_bytes
    if is_ahead or task.backward or isinstance(problem.reduction, Variance) or not has_tall_blocks(problem, tuning):
        return 0
    return UNORDERED_BYTE * prod(problem.input_shape) * problem.itemsize


def _rereading(task: Task, name: str, tuning: Tuning) -> float:
    """Of the cells that windows share along an axis, where those leave the cache before the next window comes."""
    if task.backward or name not in ("runs", "columns"):
        return 0
    problem, axes, reads = task.problem, task.problem.axes, 1.0
    cell_bytes = problem.inner * bytes_of((task.dtypes[0], *task.dtypes[len(task.dtypes) - task.operands :]))
    for dim, axis in enumerate(axes):
        rows, later = prod(earlier.most_cells for earlier in axes[:dim]), prod(own.size for own in axes[dim + 1 :])
        turn = rows * ceil_div(axis.span, axis.den) * later
        reads *= max(axis.count * axis.most_cells / axis.size, 1) if turn * cell_bytes > tuning.near_bytes else 1
    return REREAD_BYTE * problem.outer * problem.cells * cell_bytes * (reads - 1)


def _abreast(task: Task, alone: float, windows: int, tuning: Tuning) -> float:
    """A window's time, from that `alone`. Only groups that the ends of the line cut alike gain."""
    (axis,) = task.problem.flattened().axes
    if axis.step == 1 or (axis.taps < tuning.scan_taps and axis.span < tuning.segmented_elements):
        return alone  # a sweep then loads or transposes its vectors more cheaply
    inside = len(Direction(axis, False).interior) // windows * windows
    share = max(inside / axis.count, 1 - windows * axis.step / axis.dilation)
    return share * (axis.taps * GATHERED_CELL * (1 + task.operands) + alone / windows) + (1 - share) * alone


def direct(task: Task, plan: Plan[Any], tuning: Tuning) -> float:
    problem, name, settings = task.problem.flattened(), plan.strategy.name, plan.launch.kernel.settings
    lanes = settings.lanes
    *leading, width = problem.axes
    *others, last = (axis.most_windows_over(1) if task.backward else axis.taps for axis in problem.axes)
    across: float = last
    rows, weights, shuffles, folding = prod(others), DIRECT[name], 1.0, 0.0
    written: float = problem.outer * (problem.cells if task.backward else problem.windows)
    if name in ("runs", "columns"):
        across = ceil_div(last, lanes)
        folding = FOLDING * (lanes.bit_length() - 1) * _merge_weight(task, 1, tuning, lifts=False)
        if name == "columns":
            folding += across * STRETCH * _merge_weight(task, lanes, tuning, lifts=False)
            across = width.size / width.count / task.of_part(rows).vector(tuning)
    elif name == "spread-rows":  # which copies the rows that lie under the same windows
        copies = min(leading[-1].step // leading[-1].den, tuning.spread_band) if leading else 1
        written *= width.count / width.size / max(1, copies)
        across = ceil_div(width.taps, lanes)
    elif name == "separable":
        lanes = task.vector(tuning)  # two at once save on its loops, and not on the merges of a large window
        down = rows // prod(axis.step for axis in leading)
        doublings = last.bit_length() + 2 * (last // 128).bit_length()  # long ones leave the first-level cache
        across = 3 + 2 * doublings if isinstance(problem.reduction, Extreme) else across + down
        written, rows = plan.launch.units * settings.tile_elements.value / lanes, 1  # with the rims
        written *= SPILLED_TILE if 2 * plan.launch.scratch_bytes > tuning.band_bytes else 1
        written *= TILED_TAPS if task.keeps_taps else 1
    elif "channel" in name:
        rows *= ceil_div(problem.inner, lanes)
        shuffles = ODD_LOADS if lanes == 3 and problem.itemsize <= 2 and not task.backward else 1
    else:
        is_odd = name == "rows" and width.step > 1 and (width.step.bit_count() > 1 or problem.inner > 1)
        shuffles = ODD_SHUFFLES * (2 if ITEMSIZE[task.working] < 4 else 1) if is_odd else 1
        if is_odd and problem.inner == 3 and not settings.down_first and tuning.register_bytes == tuning.vector_bytes:
            shuffles *= 1 + PIXEL_SHUFFLES / _merge_weight(task, lanes, tuning)
        if name == "rows" and settings.down_first:
            shuffles = 1 + shuffles * (width.step / 2 if problem.inner == 3 and problem.itemsize <= 2 else 1) / rows
        elif name == "rows" and settings.strip > 1:  # whose rows share their merges across
            height = lines_as_rows(problem).axes[-2]
            shuffles *= ((settings.strip - 1) * height.step / height.taps + 1) / settings.strip + 1 / across
        written, lanes = written * problem.inner / (lanes * settings.inner), lanes * settings.inner
    merge = weights.merge * shuffles * _merge_weight(task, lanes, tuning) * (LIFTING if _lifts_dearly(task) else 1)
    merge *= DIVIDING if task.backward and task.divisor is None and task.problem.reduction.keeps is Keeps.NOTHING else 1
    merge *= DEVIATING[name != "gather-rows"] if task.backward and isinstance(problem.reduction, Variance) else 1
    merge += TESTED_WINDOW * (name == "gather-channels" and width.dilation > 1)
    row = weights.row + MISSED_ROW * (not task.backward and has_many_short_rows(problem, tuning))
    divided = [width] if name == "spread-rows" else problem.axes  # that finds the other axes' ends once for a line
    bounds = weights.axis * (len(problem.axes) + (ADAPTING - 1) * sum(axis.den > 1 for axis in divided))
    each = rows * (across * merge + row) + bounds + folding
    if isinstance(settings, Abreast) and not leading:
        each = _abreast(task, each, settings.windows, tuning)
    return written * each + _waiting(task, name, tuning) + _rereading(task, name, tuning)


def _has_far_sources(own: Pass, inner: int) -> bool:
    """Pixels hide the wait for them."""
    task, axis = own.task, own.direction.axis
    is_far = lie_far_apart(axis.step, axis.dilation, task.problem.dtype)
    return is_far and inner == 1 and not task.backward


def swept(task: Task, tuning: Tuning) -> float:
    shape, total = list(task.problem.output_shape if task.backward else task.problem.input_shape), 0.0
    task = (bands := bands_for(task, tuning)).task
    for own in bands.passes:
        inner = prod(shape[own.dim + 2 :])
        lanes, transposes = likely_lanes(own, prod(shape[: own.dim + 1]), inner)
        sources, shape[own.dim + 1] = prod(shape), own.direction.targets
        targets, axis = prod(shape), own.direction.axis
        is_scanned = inner == 1 and not (transposes or task.backward) and axis.taps >= tuning.scan_taps
        sources //= axis.dilation // own.strands if is_scanned else 1  # the others are under no window
        taken = sources * (2 if own.direction.axis.overlaps and not task.backward else 1)
        taking, joining = (_merge_weight(task, lanes, tuning, lifts) for lifts in (own.is_first, False))
        merges = taken * taking + targets * joining
        bounds = SWEEP_TARGET * (ADAPTING if own.direction.axis.den > 1 else 1)
        total += LAUNCH + (merges * SWEEP_MERGE + targets * bounds) / lanes
        total += (sources + targets) * TRANSPOSED_ELEMENT * min(1, ITEMSIZE[task.working] / 2) if transposes else 0
        total += sources * FAR_SOURCE if not transposes and _has_far_sources(own, inner) else 0
        total += 0 if own.is_last else targets * bytes_of(own.dtypes[1]) * STATE_BYTE
    is_greedy = sum(bands.buffer_bytes) > max(2 * allowance(task), 2 * tuning.band_bytes)
    return total * MARGIN * (GREED if is_greedy else 1)


def of_plan(task: Task, plan: Plan[Any], tuning: Tuning) -> float:
    """Nothing is expected to beat a strategy that has no weights."""
    if isinstance(plan.launch, Steps):
        return swept(task, tuning)
    return direct(task, plan, tuning) if plan.strategy.name in DIRECT else 0


def of_ignoring_ties(task: Task, tuning: Tuning) -> float:
    searched = SEARCHED_BYTE * prod(task.problem.input_shape) * task.problem.itemsize
    return swept(task._replace(ignores_ties=True), tuning) + searched
