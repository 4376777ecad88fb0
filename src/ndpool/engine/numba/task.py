"""What a CPU strategy is given, and what it answers."""

import struct
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndpool.model.dtypes import FLOAT32_TERMS, FLOATS, ITEMSIZE
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Keeps, Mean, Norm, counted_cells

from .compiling import SCRATCH_ALIGNMENT, Kernel, RunTime, split_settings
from .tuning import Tuning

SCRATCH_SLACK = 8192  # for alignment, the table of tap offsets, and a blank row of a few vectors


class Task(NamedTuple):
    problem: Problem
    dtypes: tuple[str, ...]  # of the kernel's arrays
    backward: bool = False
    summarise: bool = False  # forward: store what a gradient that keeps the input needs to know of each window
    sums: int = 1  # how many running sums share a window's terms

    @property
    def keeps_taps(self) -> bool:
        return isinstance(self.problem.reduction, Extreme) and len(self.dtypes) == 3

    @property
    def working(self) -> str:
        """The dtype to compute in."""
        problem, reduction = self.problem, self.problem.reduction
        selects = isinstance(reduction, Extreme)
        if selects and not self.backward and problem.dtype not in FLOATS:
            return "uint8" if problem.dtype == "bool" else problem.dtype
        terms = problem.windows_per_cell if self.backward else 1 if selects else problem.taps // self.sums
        needs_float64 = (
            isinstance(reduction, Norm) or terms > FLOAT32_TERMS or (reduction.keeps is Keeps.INPUT and self.backward)
        )
        return "float64" if needs_float64 or self.summarise or problem.result_dtype == "float64" else "float32"

    def vector(self, tuning: Tuning) -> int:
        """The lanes of one register."""
        return tuning.vector_bytes // ITEMSIZE[self.working]


class Launch(NamedTuple):
    kernel: Kernel
    numbers: Any  # the run-time settings
    units: int
    scratch_bytes: int
    work: int  # about the bytes that it moves


def power_of_two_up_to(*limits: int) -> int:
    return 1 << max(min(limits), 1).bit_length() - 1


def _axis_settings(task: Task, view: Problem, axis: Axis, tuning: Tuning, fixed: bool) -> tuple[Any, ...]:
    """Whatever is divided by is a constant where it is small. A `fixed` axis has its whole window compiled in."""

    def constant_if(condition: bool, value: int) -> int:
        return value if condition or fixed else RunTime(value)

    sliding, counted = all(other.den == 1 for other in view.axes), counted_cells(view.reduction, axis)
    fields = Axis(
        RunTime(axis.size),
        RunTime(axis.count),
        constant_if(task.backward and sliding and axis.count > 1 and axis.step <= tuning.small_stride, axis.step),
        constant_if(False, axis.span),
        constant_if(sliding, axis.den),
        constant_if(axis.dilation == 1, axis.dilation),
        RunTime(axis.pad_lo),
        0,
        constant_if(sliding, axis.phase),
    )
    return *fields, constant_if(False, axis.taps), (RunTime(counted.start), RunTime(counted.stop))


def make_launch(
    write: Callable[..., None],
    task: Task,
    view: Problem,
    tuning: Tuning,
    grid: Sequence[int],
    scratch_bytes: int = 0,
    fixed_axes: int = 0,
    **more: Any,
) -> Launch:
    """Adds the settings that all kernels take. `view` is the problem as the kernel sees it.

    The windows of its last `fixed_axes` axes are compiled in.
    """
    reduction, p = view.reduction, getattr(view.reduction, "p", 0.0)
    divisor = view.fixed_divisor if isinstance(reduction, Mean) else 1
    first_fixed = len(view.axes) - fixed_axes
    settings, numbers = split_settings(
        {
            "grid": tuple(map(RunTime, grid)),
            "outer": RunTime(view.outer),
            "inner": view.inner if view.inner <= tuning.few_channels else RunTime(view.inner),
            "axes": tuple(_axis_settings(task, view, a, tuning, i >= first_fixed) for i, a in enumerate(view.axes)),
            "dtype": view.dtype,
            "working": task.working,
            "selects": isinstance(reduction, Extreme),
            "average": isinstance(reduction, Mean),
            **{flag: getattr(reduction, flag, False) for flag in ("minimum", "omit_nan", "floored")},
            "keeps_taps": task.keeps_taps,
            "tap_bytes": view.tap_bytes if task.keeps_taps else 1,
            "fixed_divisor": divisor is not None,
            "own_divisor": isinstance(reduction, Mean) and reduction.omit_nan and reduction.divisor is None,
            "divisor": RunTime(divisor or 0),
            "norm": p if p in (0, 1, 2) else RunTime(struct.unpack("q", struct.pack("d", p))[0]),
            "plain_norm": (p == 1 or (p == 2 and view.dtype != "float64")) and not task.summarise,
            "summarise": task.summarise,
            **more,
        }
    )
    kernel = Kernel(write, tuple("uint8" if dtype == "bool" else dtype for dtype in task.dtypes), settings)
    work = (prod(view.input_shape) + prod(view.output_shape) * min(view.taps, 4)) * view.itemsize
    scratch_bytes = scratch_bytes + SCRATCH_SLACK & -SCRATCH_ALIGNMENT
    return Launch(kernel, np.array(numbers, np.int64), prod(grid), scratch_bytes, work)
