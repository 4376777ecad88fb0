"""The deterministic gradient of large maxima, one axis at a time."""

from itertools import islice
from math import lcm, prod

from ndpool.engine.sweeping import Direction
from ndpool.model.borders import Border
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import Axis, ceil_div

from ..structs import axis_fields, border_fields, struct
from ..task import INT32_LIMIT, Device, Launch, Step, Task, fits_int32, make_launch, sum_dtype
from ..tuning import Tuning
from .direct import MAX_BLOCKS


def _stretches(axis: Axis, most: int) -> list[range]:
    """Those of the padded axis in which a winner can lie, and none if they are too many.

    The first of equal extremes lies in its window's first cycle through the cells, and the last NaN in the last.
    """
    if axis.mode in (None, "edge"):  # whose padding would join several strands in one cell
        return [range(axis.padded.size)] * (not axis.mode or Direction(axis, True).strands[1] == 1)
    border = Border.of(axis)
    cycle = lcm(border.period, axis.dilation)
    first_stop = min((axis.count - 1) * axis.step + cycle, border.padded)
    ends = range(first_stop), range(max(min(axis.span, border.padded) - cycle, first_stop), border.padded)
    stretches = [*islice((end[own] for end in ends for own, _ in border.stretches(end)), most + 1)]
    return stretches if len(stretches) <= most else []


def ordered_runs(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    given, view = task.problem, task.problem.padded
    most = given.outer * given.inner * prod(max(axis.size, axis.count) for axis in given.axes)
    if not task.deterministic or ceil_div(most, tuning.threads) > MAX_BLOCKS:
        return None
    index = "int32" if fits_int32(view) and most < INT32_LIMIT else "int64"
    # No narrower than the taps, which follow the shares in memory.
    accumulator, steps = "float64" if view.tap_bytes == 8 else sum_dtype(view, view.windows_per_cell), list[Step]()
    dims = [dim for dim, axis in enumerate(given.axes) if not axis.is_identity] or [0]
    for dim in dims:
        axis, lines, inner = given.axes[dim], prod(given.input_shape[: dim + 1]), prod(given.output_shape[dim + 2 :])
        if not (stretches := _stretches(axis, tuning.ordered_stretches)):
            return None
        made_bytes = lines * axis.size * inner * (ITEMSIZE[accumulator] + view.tap_bytes) * (dim < dims[-1])
        before = len(steps) - 1 if steps else None
        for stretch in stretches:
            numbers = struct(
                "Pass",
                index,
                axis=axis_fields(view, view.axes[dim]),
                border=border_fields(Border.of(axis) if axis.mode else Border.none(axis.size)),
                stretch={"begin": stretch.start, "end": stretch.stop},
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
                READS_INPUT=before is None,
                FINISHES=dim == dims[-1],
            )
            steps.append(Step(launch, before, None, made_bytes))
    return steps[-1].launch._replace(steps=tuple(steps), adds_to_sums=True)
