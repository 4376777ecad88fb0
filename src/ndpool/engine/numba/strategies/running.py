"""The launch of kernels/running.py."""

from ndpool.engine.cutting import footprint
from ndpool.model.dtypes import DIGITS, FLOATS, ITEMSIZE
from ndpool.model.geometry import ceil_div, even_piece, round_up
from ndpool.model.reductions import Variance

from ..compiling import Kernel
from ..kernels.running import running as running_kernel
from ..kernels.streaming import Stream
from ..settings import Precision, RunTime
from ..task import Launch, Task, common, launch_of
from ..tuning import Tuning
from .rolling import can_stream, is_mostly_rim
from .states import state_dtypes


def _exact_dtype(task: Task, line: int) -> str | None:
    """For the sums of a window and of so many elements of a row. The latter may wrap around, if they are integers."""
    problem, is_variance = task.problem, isinstance(task.problem.reduction, Variance)
    if problem.dtype in FLOATS or task.adds_halves or (is_variance and task.square_parts != 1):
        return None
    term = 256 ** (problem.itemsize * (1 + is_variance))
    if term * problem.taps <= 2**31:
        return "int32"
    return task.working if task.working == "int64" or term * max(problem.taps, line) <= 2 ** DIGITS["float64"] else None


def running(task: Task, tuning: Tuning) -> Launch | None:
    view = task.problem
    if not can_stream(task) or view.inner > tuning.few_channels or task.looks_for_missing:
        return None
    (height, width), parts = view.axes, len(state_dtypes(task))
    row, rim = width.count * view.inner, width.taps * view.inner
    if not (dtype := _exact_dtype(task, row + rim)):
        return None
    lanes, state = tuning.running_bytes // ITEMSIZE[dtype], parts * ITEMSIZE[dtype]
    piece = round_up(even_piece(row, max(tuning.running_line_bytes // state, 2 * tuning.rolling_rims * rim)), lanes)
    pitch, line = piece + lanes, round_up(piece + rim + lanes, lanes)
    scratch_bytes = (pitch + line + lanes) * state + pitch * ITEMSIZE[task.working] + line * view.itemsize
    if row < lanes or width.dilation > 1 or scratch_bytes > tuning.suffix_bytes:
        return None
    band = max(ceil_div(tuning.unit_bytes, piece * view.itemsize), height.taps)
    settings = Stream(
        **common(task, view, tuning, (view.outer, ceil_div(row, piece), ceil_div(height.count, band))),
        band=RunTime(band),
        piece=RunTime(piece),
        lanes=lanes,
        pitch=RunTime(pitch),
        line=RunTime(line),
        line_precision=Precision(dtype, task.square_parts),
    )
    steps = view.outer * (height.count + height.taps) * (row + rim)
    return launch_of(Kernel(running_kernel, task.dtypes, settings), scratch_bytes, 2 * footprint(task.problem), steps)


def is_dearer(task: Task, tuning: Tuning) -> bool:
    """Than to add up a narrow window's row anew, in lanes as narrow as its cells allow."""
    return is_mostly_rim(task) or task.problem.axes[-1].taps < tuning.running_taps[task.problem.itemsize > 1]
