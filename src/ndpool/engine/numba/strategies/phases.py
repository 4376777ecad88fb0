"""The strategy for the gradient of a line with a stride and a dilation."""

from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import ceil_div

from ..kernels import phases
from ..kernels.common import Pieces
from ..task import Launch, Task, common, make_launch
from ..tuning import Tuning
from .common import in_pieces
from .lanes import has_long_ends, likely_lanes
from .passes import Pass, allowed_scratch


def is_swept_sooner(task: Task, tuning: Tuning) -> bool:
    """Whether windows are long enough to scan well, or a sweep fills its lanes also at the ends of the line."""
    problem, (axis,) = task.problem, task.problem.axes
    lanes, transposes = likely_lanes(Pass(task, tuning, 0, (), True), problem.outer, problem.inner)
    only_moves = task.dtypes == ("float64", "float64") and 2 * axis.taps <= 3 * axis.step  # wide cells, few merges
    transposes_slowly = transposes and (has_long_ends(task, lanes, tuning) or only_moves)
    return axis.taps > tuning.phase_taps or (lanes > tuning.few_channels and not transposes_slowly)


def gather_phases(task: Task, tuning: Tuning) -> Launch | None:
    """Only with few windows over each cell, since it visits them all."""
    view, (axis, *others) = task.problem, task.problem.axes
    if others or view.inner > tuning.few_channels or 1 in (axis.dilation, axis.step):
        return None
    lane_bytes = axis.step * ITEMSIZE[task.working]
    if axis.taps > tuning.phase_windows * axis.step or lane_bytes > allowed_scratch(task, tuning):
        return None
    lanes = tuning.windows_abreast if tuning.windows_abreast * lane_bytes <= tuning.near_bytes else 1
    grid, piece = in_pieces(view, tuning, (ceil_div(axis.size, axis.step),), lanes)
    settings = Pieces(**common(task, view, tuning, grid), piece=piece, lanes=lanes)
    return make_launch(phases.gather_phases, task, settings, lanes * lane_bytes, ceil_div(axis.taps, axis.step))
