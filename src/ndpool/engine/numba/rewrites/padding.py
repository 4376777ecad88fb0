"""Forward along a few long lines with a padding mode, on a copy if that is small enough.

Of the kernels for such lines only scans follow a mode. They need long windows, and must gather dilated ones.
"""

from collections.abc import Callable

from ndpool.engine.arrays import Array
from ndpool.engine.backend import Backend
from ndpool.engine.padding import pad
from ndpool.model.borders import Border

from ..plan import Planner
from ..strategies.passes import array_bytes, spare_bytes
from ..task import Steps, Task, launches_of
from .unstriding import is_unstrided
from .unweaving import is_unwoven

COUNTED_THREADS = 4  # each has scratch; a fixed number, so that results are the same on any


def _on_copy(task: Task, dim: int) -> Task:
    return task._replace(problem=task.problem.with_axis(dim, task.problem.axes[dim].padded))


def _working_bytes(task: Task, planner: Planner) -> int:
    """Beside its arrays, and beside the input's strands if those are copied apart."""
    if is_unwoven(task, planner.tuning):
        return array_bytes(task)[1]
    if is_unstrided(task, planner.tuning):
        return array_bytes(task)[1] * task.problem.axes[0].step
    launch = planner.plan(task).launch
    buffers = launch.make()[0] if isinstance(launch, Steps) else ()
    return sum(buffers) + max(own.scratch_bytes * min(own.units, COUNTED_THREADS) for own in launches_of(launch))


def is_padded(task: Task, dim: int, planner: Planner) -> bool:
    """The arrays that it is given may be copies already, of a view or of operands that broadcast."""
    axis = task.problem.axes[dim]
    if task.backward or Border.of(axis).is_cut or (axis.dilation == 1 and axis.taps >= planner.tuning.scan_taps):
        return False
    own = _on_copy(task, dim)
    return array_bytes(task)[0] + array_bytes(own)[0] + _working_bytes(own, planner) < spare_bytes(task)


def run_padded(backend: Backend, run: Callable[..., None], task: Task, *arrays: Array, dim: int) -> None:
    """run(task, *arrays) does it on the copies."""
    own, border, padded = _on_copy(task, dim), Border.of(task.problem.axes[dim], 1 + dim), list(arrays)
    for i in task.by_cell:
        copy = backend.empty(own.problem.input_shape, arrays[i].dtype)
        padded[i] = pad(backend, arrays[i].reshape(task.problem.input_shape), copy, [border])
    return run(own, *padded)
