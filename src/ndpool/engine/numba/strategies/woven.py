"""The strategy for long dilated windows on a line that share few cells."""

from dataclasses import replace

from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import ceil_div, even_piece
from ndpool.model.problem import Problem

from ..kernels.woven import Woven
from ..kernels.woven import woven as woven_kernel
from ..settings import RunTime
from ..task import Launch, Task, common, make_launch
from ..tuning import Tuning
from .states import bytes_of, state_dtypes


def _loads_between(problem: Problem, tuning: Tuning) -> bool:
    """Whether taps lie so near that a vector is picked from whole loads, and not gathered."""
    return problem.axes[0].dilation * problem.inner <= tuning.small_stride


def is_woven(task: Task, tuning: Tuning) -> bool:
    problem, (axis, *others) = task.problem, task.problem.axes
    if others or problem.inner > tuning.few_channels or task.backward or task.keeps_taps:
        return False
    strides = tuning.woven_strides[_loads_between(problem, tuning)]
    shared_strides = min(strides * axis.step, tuning.woven_windows * Direction(axis, False).strands[0])
    return axis.dilation > 1 and tuning.woven_taps <= axis.taps <= shared_strides


def woven(task: Task, tuning: Tuning) -> Launch | None:
    if not is_woven(task, tuning):
        return None
    view, lanes = task.problem, min(2 * task.vector(tuning), tuning.gathered_lanes)
    (axis,) = view.axes
    piece = even_piece(axis.count, tuning.sweep_rims * ceil_div(axis.span, axis.step))
    shared = common(task, view, tuning, (view.outer, ceil_div(axis.count, piece)))
    if _loads_between(view, tuning):
        shared["axes"] = (replace(shared["axes"][0], dilation=axis.dilation),)
    stretch = max(tuning.unit_bytes // (view.inner * view.itemsize), tuning.woven_visit * axis.dilation)
    settings = Woven(**shared, piece=RunTime(piece), lanes=lanes, stretch=RunTime(stretch))
    return make_launch(woven_kernel, task, settings, piece * view.inner * lanes * bytes_of(state_dtypes(task)))
