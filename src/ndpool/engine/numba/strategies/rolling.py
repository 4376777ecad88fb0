"""The launch of kernels/rolling.py."""

from functools import lru_cache
from math import inf

from ndpool.engine.cutting import footprint
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import ceil_div, even_piece, round_up
from ndpool.model.reductions import Norm, Variance

from ..compiling import Kernel
from ..kernels.rolling import Ring
from ..kernels.rolling import rolling as rolling_kernel
from ..settings import RunTime
from ..task import Launch, Task, common, launch_of, power_of_two_up_to, step_cost
from ..tuning import Tuning
from .states import bytes_of, state_dtypes

Passes = tuple[tuple[int, int], ...]
PASS_COST = 3  # in terms


def can_stream(task: Task) -> bool:
    axes = task.problem.axes
    are_unstrided = len(axes) == 2 and all(axis.step == axis.den == 1 for axis in axes)
    return are_unstrided and axes[0].dilation == 1 and not task.keeps_taps


def is_mostly_rim(task: Task) -> bool:
    return any(axis.span > 2 * axis.count for axis in task.problem.axes)


def cost_of(passes: Passes) -> int:
    return sum(runs + cells + PASS_COST for runs, cells in passes)


@lru_cache(maxsize=4096)
def passes_for(taps: int) -> Passes:
    """The cheapest way to that many taps, if each pass joins some runs of the one before and then some cells."""
    longer = [(*passes_for(taps // runs), (runs, taps % runs)) for runs in range(2, min(taps // 2, 7) + 1)]
    return min([((taps, 0),), *longer], key=cost_of)


def _in_lines(task: Task, passes: Passes) -> tuple[Task, bool]:
    """The part of a window whose state the lines hold, and whether that is too narrow for the last pass."""
    taps, (runs, cells) = task.problem.axes[1].taps, passes[-1]
    row, run = task.of_part(taps), task.of_part((taps - cells) // runs)
    whole_bytes, row_bytes, run_bytes = (bytes_of(state_dtypes(task, part)) for part in (task, row, run))
    if row_bytes < whole_bytes:
        return row, False
    return (run, True) if passes[1:] and run_bytes < whole_bytes else (task, False)


def rolling(task: Task, tuning: Tuning) -> Launch | None:
    view = task.problem
    if not can_stream(task):
        return None
    (height, width), passes = view.axes, passes_for(view.axes[1].taps)
    in_lines, widens_runs = _in_lines(task, passes)
    state, narrow = bytes_of(state_dtypes(task)), bytes_of(state_dtypes(task, in_lines))
    row, rim = width.count * view.inner, (width.span - 1) * view.inner
    lanes, line_lanes = (
        power_of_two_up_to(tuning.rolling_vectors * tuning.register_bytes // size, 128) for size in (state, narrow)
    )
    wanted = max(tuning.rolling_line_bytes // narrow, 2 * tuning.rolling_rims * rim)
    piece = min(wanted, tuning.ring_bytes // (height.taps * state))
    piece = round_up(even_piece(row, max(piece, tuning.rolling_rims * rim, lanes)), lanes)
    # An odd number of vectors, since a load waits for a store that lies a multiple of 4 KB away.
    pitch, line = (piece + lanes) | lanes, (round_up(piece + rim, line_lanes) + line_lanes) | line_lanes
    scratch_bytes = 2 * line * narrow + (height.taps + 2) * pitch * state + pitch * ITEMSIZE[task.working]
    if row < lanes or scratch_bytes > tuning.suffix_bytes:
        return None
    band = round_up(ceil_div(tuning.unit_bytes, piece * view.itemsize), height.taps)
    grid = view.outer, ceil_div(row, piece), ceil_div(height.count, band)
    settings = Ring(
        **common(task, view, tuning, grid),
        band=RunTime(band),
        piece=RunTime(piece),
        lanes=lanes,
        pitch=RunTime(pitch),
        line=RunTime(line),
        line_lanes=line_lanes,
        line_precision=in_lines.precision,
        widens_runs=widens_runs,
        passes=RunTime(len(passes)),
        per_row=task.per_row,
    )
    steps = view.outer * (height.count + height.taps) * (row + rim) * cost_of(passes) * step_cost(task) // 4
    table = [number for own in passes for number in own]
    return launch_of(Kernel(rolling_kernel, task.dtypes, settings), scratch_bytes, 2 * footprint(view), steps, table)


def is_dearer(task: Task, tuning: Tuning) -> bool:
    """Than the direct kernels, for a small window, or than sweeps, which merge less often across the width."""
    problem, rule = task.problem, task.problem.reduction
    width, state = problem.axes[-1], bytes_of(state_dtypes(task))
    if problem.taps < tuning.rolling_taps and all(axis.taps <= tuning.small_extent for axis in problem.axes):
        return True
    if is_mostly_rim(task):
        return True
    sweeps_transpose = problem.inner * width.dilation < tuning.sweep_lines
    if (width.span - 1) * problem.inner * state > tuning.rolling_rim_bytes[sweeps_transpose]:
        return True
    if isinstance(rule, Variance) and not task.square_parts:  # whose merges divide
        return True
    rescales = isinstance(rule, Norm) and not task.has_plain_powers and (task.summarise or rule.p != inf)
    if rescales and width.taps > tuning.small_extent:
        return True
    terms = cost_of(passes_for(width.taps)) * (1 + (width.span - 1) / width.count / 2)
    return state > 2 and terms > tuning.rolling_terms[state > 8]
