"""The gradient along a few long lines with a padding mode, as plain gradients of parts of the padded line.

A sweep that folds as it goes has a lane for each line. The parts have all the kernels for long lines instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.backend import Backend
from ndpool.engine.cutting import rounded_once, runs_of, summing_dtype, written_densely
from ndpool.engine.padding import add_to_cells, held_at, images_up_to
from ndpool.model.borders import Border
from ndpool.model.geometry import ceil_div, even_piece
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Mean
from ndpool.model.windows import resized

from ..strategies.passes import allowance, array_bytes
from ..task import Task
from ..tuning import Tuning
from .unweaving import is_unwoven

Run = Callable[..., None]


def is_folded(task: Task) -> bool:
    """A part's padding must count in a mean's divisors, and then so would plain padding on another axis."""
    rule, axes = task.problem.reduction, task.problem.axes
    if isinstance(rule, Mean) and not rule.count_padding and any(not a.mode and (a.pad_lo or a.pad_hi) for a in axes):
        return False
    return task.backward and not isinstance(rule, Extreme)


def _part(problem: Problem, dim: int, positions: range, windows: range) -> Problem:
    """The windows keep their divisors, by the padding that stands for the rest of the line."""
    axis, rule = problem.axes[dim].padded, problem.reduction
    pad_lo, pad_hi = positions.start - windows.start * axis.step, axis.size - positions.stop
    axis = axis._replace(size=len(positions), count=len(windows), pad_lo=pad_lo, pad_hi=pad_hi)
    rule = replace(rule, count_padding=True) if isinstance(rule, Mean) else rule
    return problem.with_axis(dim, axis)._replace(reduction=rule)


def _windows_to_pass(task: Task, dim: int, needed: range) -> range:
    """Unless that axis comes first, some of them would be a copy. If that is large, the others come along instead."""
    count = task.problem.axes[dim].count
    copied = array_bytes(task)[1] * len(needed) // count * (prod(task.problem.output_shape[: 1 + dim]) > 1)
    room = allowance(task) // (4 if 4 * len(needed) > count else 1)  # the fewer they are, the more work a copy spares
    return range(count) if copied > room else needed


def _spread(backend: Backend, run: Run, task: Task, dim: int, image: range, sums: Array, read: Sequence[Array]) -> None:
    """To those positions. The arrays have that axis first."""
    axis = task.problem.axes[dim]
    windows = axis.padded.windows_over(image)
    skipped = max(windows.start * axis.step - image.start, 0) if windows else len(image)
    sums[:skipped] = 0
    if image := image[skipped:]:
        windows = _windows_to_pass(task, dim, windows)
        views = (
            array[windows.start : windows.stop] if i in task.by_window else held_at(Border.of(axis), image, array)
            for i, array in enumerate(read, 1)
        )
        part = task._replace(
            problem=_part(task.problem, dim, image, windows), dtypes=(sums.dtype.name, *task.dtypes[1:])
        )
        with written_densely(sums[skipped:].swapaxes(0, 1 + dim)) as dense:
            run(part, dense, *(backend.dense(view.swapaxes(0, 1 + dim)) for view in views))


def run_folded(
    backend: Backend, run: Run, task: Task, *arrays: Array, dim: int, tuning: Tuning, adds: bool = False
) -> None:
    """run(task, *arrays) does one part. Its sums, and those of some cells, each take at most the arrays' memory."""
    problem, border, dtype = task.problem, Border.of(task.problem.axes[dim]), summing_dtype(arrays[0])
    goes_by_strands = is_unwoven(task._replace(problem=problem.padded), tuning)
    # Parts of several planes can fill lanes, but must be copied, which does not pay for summaries.
    fills_lanes = problem.outer >= tuning.fewest_lanes and not goes_by_strands
    planes = problem.outer if fills_lanes and len(task.by_window) == 1 else 1
    # A part may be held twice: as its strands, between two passes, or by the lanes of a sweep.
    is_held_twice = (
        goes_by_strands or len(problem.axes) > 1 or (problem.is_on_copies and problem.inner >= tuning.fewest_lanes)
    )
    own = task._replace(problem=problem._replace(outer=planes))
    room = allowance(task) // (len(task.by_window) + is_held_twice)
    longest = ceil_div(room * border.size, prod(own.problem.input_shape) * dtype.itemsize)

    def sums_at(image: range, times: int, read: Sequence[Array]) -> Array:
        sums = np.empty(resized(own.problem.input_shape, (1 + dim,), [len(image)]), dtype).swapaxes(0, 1 + dim)
        _spread(backend, run, own, dim, image, sums, read)
        return sums if times == 1 else np.multiply(sums, times, out=sums)

    def fill(cells: range, dx: Array, read: Sequence[Array]) -> None:
        inside = range(border.low + cells.start, border.low + cells.stop)
        images = images_up_to(problem.axes[dim], cells, longest)
        with rounded_once(backend, dx) as totals:
            if not adds:
                if (inside, 1) in images:
                    images.remove((inside, 1))
                    _spread(backend, run, own, dim, inside, totals, read)
                else:
                    totals[...] = 0
            for image, times in images:
                add_to_cells(backend, border, image, sums_at(image, times, read), totals, cells.start)

    shapes = [own.problem.output_shape if i in task.by_window else own.problem.input_shape for i in range(len(arrays))]
    turned = [array.reshape(-1, *shape).swapaxes(1, 2 + dim) for array, shape in zip(arrays, shapes, strict=True)]
    for (dx, *read), cells in product(
        zip(*turned, strict=True), runs_of(border.size, even_piece(border.size, longest))
    ):
        fill(cells, dx[cells.start : cells.stop], read)
