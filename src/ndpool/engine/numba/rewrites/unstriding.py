"""A few long lines with both a stride and a wide dilation, as the same windows at stride 1.

Only then do neighbouring windows read neighbouring cells, and fill a vector. The results in between are dropped, and
for a gradient their shares are zero.
"""

from collections.abc import Callable
from functools import lru_cache
from math import gcd, prod

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.backend import Backend
from ndpool.model.reductions import Extreme, Mode, Norm, Quantile

from ..strategies.lanes import likely_lanes
from ..strategies.passes import Pass, footprint
from ..strategies.states import bytes_of
from ..task import Task
from ..tuning import Tuning


def _pays(task: Task, longer: Task, tuning: Tuning) -> bool:
    """Whether that is quicker, and its arrays are affordable."""
    problem, axis = task.problem, task.problem.axes[0]
    skips_cells = axis.step >= axis.taps or (gcd(axis.step, axis.dilation) > 1 and not task.backward)
    if axis.step > tuning.small_stride and skips_cells:
        return False
    (before, is_transposed), (after, stays_transposed) = (
        likely_lanes(Pass(own, tuning, 0, (), True), problem.outer, problem.inner) for own in (task, longer)
    )
    # A line is cut into segments only between its ends, which are a window long and go in one lane.
    has_long_ends = is_transposed and not stays_transposed and axis.span * tuning.segmented_spans > axis.size
    window_bytes = bytes_of(tuple(task.dtypes[i] for i in task.by_window))
    keeps_input = task.summarise or Pass(task, tuning, 0, (), True).reads_cells
    given = footprint(task) + keeps_input * prod(problem.input_shape) * problem.itemsize
    is_affordable = 2 * prod(longer.problem.output_shape) * window_bytes <= 5 * given
    return (before < tuning.fewest_lanes or has_long_ends) and after >= tuning.fewest_lanes and is_affordable


@lru_cache(maxsize=256)
def at_unit_stride(task: Task, tuning: Tuning) -> Task | None:
    problem, rule, (axis, *others) = task.problem, task.problem.reduction, task.problem.axes
    if others or axis.step == 1 or not 1 < axis.dilation < axis.size or isinstance(rule, (Quantile, Mode)):
        return None
    if task.backward and (isinstance(rule, Extreme) or (isinstance(rule, Norm) and not task.has_plain_powers)):
        return None  # a share of zero is not all that such a window gives
    axis = axis._replace(step=1, count=(axis.count - 1) * axis.step + 1)
    longer = task._replace(problem=problem._replace(axes=(axis,)))
    return longer if _pays(task, longer, tuning) else None


def run_unstrided(backend: Backend, run: Callable[..., None], task: Task, own: Task, *arrays: Array) -> None:
    """`own` is the task at stride 1, for run(own, *arrays)."""
    step, shape, longer = task.problem.axes[0].step, task.problem.output_shape, list(arrays)
    for i in task.by_window:
        longer[i] = (np.zeros if task.backward else np.empty)(own.problem.output_shape, arrays[i].dtype)
        if task.backward:
            backend.copy(arrays[i].reshape(shape), longer[i][:, ::step])
    run(own, *longer)
    for i in () if task.backward else task.written:
        backend.copy(longer[i][:, ::step], arrays[i].reshape(shape))
