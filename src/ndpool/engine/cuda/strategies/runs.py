"""The deterministic gradient of large maxima, one axis at a time."""

from math import prod

from ndpool.engine.sweeping import Direction
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import ceil_div

from ..structs import axis_fields, struct
from ..task import INT32_LIMIT, Device, Launch, Step, Task, fits_int32, make_launch, sum_dtype
from ..tuning import Tuning
from .direct import MAX_BLOCKS


def ordered_runs(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = task.problem
    most = view.outer * view.inner * prod(max(axis.size, axis.count) for axis in view.axes)
    if not task.deterministic or ceil_div(most, tuning.threads) > MAX_BLOCKS:
        return None
    index = "int32" if fits_int32(view) and most < INT32_LIMIT else "int64"
    # No narrower than the taps, which follow the shares in memory.
    accumulator, steps = "float64" if view.tap_bytes == 8 else sum_dtype(view, view.windows_per_cell), list[Step]()
    dims = [dim for dim, axis in enumerate(view.axes) if not axis.is_identity] or [0]
    for dim in dims:
        axis, lines, inner = view.axes[dim], prod(view.input_shape[: dim + 1]), prod(view.output_shape[dim + 2 :])
        numbers = struct(
            "Pass",
            index,
            axis=axis_fields(view, axis),
            inner=inner,
            later_taps=prod(later.taps for later in view.axes[dim + 1 :]),
            lines=lines,
            period=Direction(axis, True).strands[1],
        )
        launch = make_launch(
            "ordered_runs",
            task._replace(accumulate=False),
            view,
            ceil_div(lines * axis.count * inner, tuning.threads),
            tuning.threads,
            numbers,
            types=(index, accumulator),
            READS_INPUT=not steps,
            FINISHES=dim == dims[-1],
        )
        made_bytes = lines * axis.size * inner * (ITEMSIZE[accumulator] + view.tap_bytes)
        steps.append(Step(launch, len(steps) - 1 if steps else None, None, made_bytes * (dim < dims[-1])))
    return steps[-1].launch._replace(steps=tuple(steps), adds_to_sums=True)
