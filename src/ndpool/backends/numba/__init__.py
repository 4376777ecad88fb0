"""The compiled CPU backend. This module picks a kernel and hands it flat float32 or float64 arrays."""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ...geometry import UNIT
from ...problem import FLOAT32_TERMS, Problem
from ..host import HostBackend, lowest_finite
from ..numpy import BACKEND as MIRROR
from . import backward, forward
from .threads import run_in_parts, threads_for
from .windows import window_table

# Windows up to these limits are compiled in.
SMALL_EXTENT, SMALL_STRIDE, FEW_CHANNELS = 16, 4, 4


class Plan(NamedTuple):
    view: Problem
    kernel: Any
    zero: Any  # of the type to sum in

    @property
    def output_rows(self) -> int:
        return prod(self.view.output_shape[:3])

    @property
    def elements(self) -> int:
        return prod(self.view.input_shape) + prod(self.view.output_shape)


def _geometry(view: Problem) -> tuple[Any, ...]:
    """The kernels' arguments from `sizes` to `divisor`."""
    dilations = tuple(axis.dilation for axis in view.axes)
    tables = tuple(window_table(axis, view.reduction) for axis in view.axes)
    return view.input_shape[1:], dilations, tables, view.reduction.divisor or 0


def _few_channels(problem: Problem) -> int:
    return problem.inner if problem.inner <= FEW_CHANNELS else 0


@lru_cache(maxsize=64)
def _plan(problem: Problem, keep: bool) -> Plan:
    average = problem.reduction.average
    view = (problem.flattened() if average and problem.inner == 1 else problem).in_3d()
    width = view.axes[2]
    long_sum = average and view.taps > FLOAT32_TERMS
    is_plain = all(axis.den == axis.dilation == 1 and not axis.has_empty_window() for axis in view.axes)
    is_small = width.taps <= SMALL_EXTENT and width.step <= SMALL_STRIDE and not long_sum and view.cells < 2**31
    if view.inner > 1:
        kernel = forward.across_channels(average, keep, _few_channels(view))
    elif is_plain and is_small and not view.is_global:
        kernel = forward.along_rows(average, keep, width.taps, width.step, width.pad_lo)
    elif average and view.axes[:2] == (UNIT, UNIT) and width.dilation == 1:
        kernel = forward.sum_runs
    else:
        kernel = forward.down_columns(average, keep)
    return Plan(view, kernel, np.float64(0) if long_sum or view.dtype == "float64" else np.float32(0))


def _source(array: Array) -> Array:
    """Flat, at least float32, and typed by numba as writable whether it is or not, which saves a compile."""
    flat = (array.astype(np.float32) if array.itemsize == 2 else array).reshape(-1)
    if flat.flags.writeable:
        return flat
    return np.asarray(_Writable(flat))


class _Writable:
    def __init__(self, array: Array) -> None:
        self.owner = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


class NumbaBackend(HostBackend):
    """Problems with more than three pooled axes go to the NumPy mirror."""

    name = "numba"

    def forward(self, problem: Problem, x: Array, y: Array, keep_winners: bool) -> Array:
        if len(problem.axes) > 3:
            return MIRROR.forward(problem, x, y, keep_winners)
        plan, values = _plan(problem, keep_winners), _source(x)
        lowest = float(lowest_finite(x.dtype)) if problem.reduction.darknet else 0
        if problem.reduction.darknet:
            values = np.fmax(values, lowest)  # NaN becomes one more value that is no candidate
        result = np.empty(y.size, np.float32) if y.itemsize == 2 else y.reshape(-1)
        winners = np.empty(y.size if keep_winners else 0, np.int32 if problem.cells < 2**31 else np.int64)
        run_in_parts(
            plan.kernel, plan.output_rows, plan.elements, values, result, winners, *_geometry(plan.view), plan.zero
        )
        if problem.reduction.darknet:
            winners[result <= lowest] = -1
            np.maximum(result, lowest, out=result)
        if y.itemsize == 2:
            y.reshape(-1)[...] = result
        return winners

    def backward(
        self, problem: Problem, dy: Array, winners: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None:
        if len(problem.axes) > 3:
            return MIRROR.backward(problem, dy, winners, dx, accumulate, deterministic)
        long_sum = problem.windows_per_cell > FLOAT32_TERMS
        sums, elements = _source(dx.astype(np.float64, copy=False) if long_sum else dx), dx.size + dy.size
        if problem.reduction.average:
            kernel, geometry = backward.spread(_few_channels(problem)), _geometry(_plan(problem, False).view)
            zero = sums.dtype.type(0)
            run_in_parts(kernel, problem.outer, elements, _source(dy), sums, *geometry, zero, not accumulate)
        else:
            arrays, sizes = (_source(dy), winners.reshape(-1), sums), (problem.cells, problem.windows, problem.inner)
            run_in_parts(backward.scatter, problem.outer, elements, *arrays, *sizes, not accumulate)
        if sums.dtype != dx.dtype:
            dx.reshape(-1)[...] = sums

    def explain(self, problem: Problem, x: Array | None, with_indices: bool) -> list[str]:
        if len(problem.axes) > 3:
            return [*MIRROR.explain(problem, x, with_indices), "since the compiled kernels pool at most three axes"]
        plan = _plan(problem, with_indices)
        threads = threads_for(plan.output_rows, plan.elements)
        return [f"kernel: {plan.kernel.__name__}, {plan.output_rows} output rows on {threads} thread(s)"]


BACKEND = NumbaBackend()
