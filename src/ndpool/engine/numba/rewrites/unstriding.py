"""A few long lines with both a stride and a wide dilation, as the same windows at stride 1.

Only then do neighbouring windows read neighbouring cells, and fill a vector. The results in between are dropped, and
for a gradient their shares are zero.
"""

from collections.abc import Callable
from math import gcd

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.backend import Backend
from ndpool.engine.cutting import pieces
from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import ceil_div
from ndpool.model.reductions import Extreme, Mode, Norm, Quantile

from ..strategies.lanes import likely_lanes
from ..strategies.passes import Pass, array_bytes, given_bytes, spare_bytes
from ..strategies.woven import is_woven
from ..task import Task
from ..tuning import Tuning


def _longer(task: Task) -> Task:
    (axis,) = task.problem.axes
    axis = axis._replace(step=1, count=(axis.count - 1) * axis.step + 1)
    return task._replace(problem=task.problem._replace(axes=(axis,)))


def _spare_bytes(task: Task) -> int:
    """What the arrays at stride 1 leave, with some room for the kernels."""
    return min(5 * given_bytes(task) // 2, spare_bytes(task)) - array_bytes(_longer(task))[1]


def _pays(task: Task, tuning: Tuning) -> bool:
    """Whether that is quicker, and its arrays are affordable."""
    problem, axis = task.problem, task.problem.axes[0]
    skips_cells = axis.step >= axis.taps or (gcd(axis.step, axis.dilation) > 1 and not task.backward)
    if (axis.step > tuning.small_stride and skips_cells) or is_woven(task, tuning):
        return False
    (before, is_transposed), (after, stays_transposed) = (
        likely_lanes(Pass(own, tuning, 0, (), True), problem.outer, problem.inner) for own in (task, _longer(task))
    )
    # A line is cut into segments only between its ends, which are a window long and go in one lane.
    has_long_ends = is_transposed and not stays_transposed and axis.span * tuning.segmented_spans > axis.size
    is_affordable = _spare_bytes(task) >= 0
    has_idle_lanes = before < tuning.fewest_lanes and not (is_transposed and before * axis.step > 2 * after)
    return (has_idle_lanes or has_long_ends) and after >= tuning.fewest_lanes and is_affordable


def is_unstrided(task: Task, tuning: Tuning) -> bool:
    rule, (axis, *others) = task.problem.reduction, task.problem.axes
    if others or axis.mode or axis.step == 1 or not 1 < axis.dilation < axis.size or isinstance(rule, (Quantile, Mode)):
        return False
    if task.backward and (isinstance(rule, Extreme) or (isinstance(rule, Norm) and not task.has_plain_powers)):
        return False  # a share of zero is not all that such a window gives
    return _pays(task, tuning)


def run_unstrided(backend: Backend, run: Callable[..., None], task: Task, *arrays: Array) -> None:
    """run(task, *arrays) does it at stride 1. Beside operands, which may be spread copies, a line may go in halves."""
    problem, (axis,) = task.problem, task.problem.axes
    spread_bytes = sum(array.nbytes for array in arrays[len(arrays) - task.operands :])
    if problem.outer > 1 or spread_bytes <= max(_spare_bytes(task), 0):
        return _run_whole(backend, run, task, *arrays)
    for (cells,), (windows,), half in pieces([Direction(axis, False)], [ceil_div(axis.count, 2)]):
        runs = [windows if i in task.by_window else cells for i in range(len(arrays))]
        parts = (array.reshape(-1, problem.inner)[at] for array, at in zip(arrays, runs, strict=True))
        _run_whole(backend, run, task._replace(problem=problem._replace(axes=half)), *parts)


def _run_whole(backend: Backend, run: Callable[..., None], task: Task, *arrays: Array) -> None:
    own, step, shape, longer = _longer(task), task.problem.axes[0].step, task.problem.output_shape, list(arrays)
    for i in task.by_window:
        longer[i] = (np.zeros if task.backward else np.empty)(own.problem.output_shape, arrays[i].dtype)
        if task.backward:
            backend.copy(arrays[i].reshape(shape), longer[i][:, ::step])
    run(own, *longer)
    for i in () if task.backward else task.written:
        backend.copy(longer[i][:, ::step], arrays[i].reshape(shape))
