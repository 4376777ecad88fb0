"""The mirror that the other backends are checked against, and the fallback everywhere.

Pooling is done one axis at a time, the last first, which keeps the first maximum in row-major
order. Each axis is moved to the front, and the loop runs over its taps or over its windows,
whichever are fewer. Sums are float64 and rounded once.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from ..arrays import Array
from ..geometry import Axis, ceil_div
from ..problem import Problem
from .host import HostBackend, lowest_finite


def each_tap(axis: Axis) -> Iterator[tuple[Any, Any]]:
    """For each tap in order: the windows in which it is inside the input, and its cell in each of them."""
    if axis.den > 1:
        starts, stops = window_bounds(axis)
        for tap in range(axis.taps):
            (windows,) = np.nonzero(starts + tap < stops)
            yield windows, starts[windows] + tap
        return
    for offset in axis.window(0):
        first, stop = max(0, ceil_div(-offset, axis.step)), min(axis.count, ceil_div(axis.size - offset, axis.step))
        if first < stop:
            yield slice(first, stop), slice(offset + first * axis.step, offset + (stop - 1) * axis.step + 1, axis.step)


def each_window(axis: Axis) -> Iterator[tuple[int, slice]]:
    for o in range(axis.count):
        if cells := axis.cells(o):
            yield o, slice(cells.start, cells.stop, cells.step)


def window_bounds(axis: Axis) -> tuple[Array, Array]:
    origins = np.arange(axis.count) * axis.step
    return origins // axis.den - axis.pad_lo, -(-(origins + axis.span) // axis.den) - axis.pad_lo


def divisors(problem: Problem) -> Array:
    """Of every window, in a shape that broadcasts against the output."""
    if problem.reduction.divisor is not None:
        return np.float64(problem.reduction.divisor)
    lengths = [counted_taps(axis, problem.reduction.counted(axis)) for axis in problem.axes]
    return reduce(np.multiply.outer, lengths)[..., None]


def counted_taps(axis: Axis, counted: range) -> Array:
    starts, stops = window_bounds(axis)
    before, through = np.maximum(counted.start - starts, 0), np.minimum(stops, counted.stop) - starts
    return (-before // axis.dilation - -through // axis.dilation).astype(np.float64)


def sum_axis(values: Array, axis: Axis) -> Array:
    sums = np.zeros_like(values, np.float64, shape=(axis.count, *values.shape[1:]))
    if axis.taps <= axis.count:
        for windows, cells in each_tap(axis):
            sums[windows] += values[cells]
    else:
        for o, cells in each_window(axis):
            sums[o] = values[cells].sum(axis=0, dtype=np.float64)
    return sums


def spread_axis(shares: Array, axis: Axis) -> Array:
    """The transpose of sum_axis."""
    sums = np.zeros_like(shares, shape=(axis.size, *shares.shape[1:]))
    if axis.taps > axis.count:
        for o, cells in each_window(axis):
            sums[cells] += shares[o]
    else:
        for windows, cells in each_tap(axis):
            if axis.count > axis.size and axis.den > 1:  # several windows start at the same cell
                np.add.at(sums, cells, shares[windows])
            else:
                sums[cells] += shares[windows]
    return sums


def max_axis(values: Array, positions: Array | None, axis: Axis) -> tuple[Array, Array | None]:
    """The maxima, and the entries of `positions` at which they lie. An empty window gives -inf and -1."""
    best = np.full_like(values, -np.inf, shape=(axis.count, *values.shape[1:]))
    winners = np.full_like(best, -1, np.int64) if positions is not None else None
    if axis.taps <= axis.count:
        for windows, cells in each_tap(axis):
            later = values[cells]
            wins = (later > best[windows]) | np.isnan(later)
            best[windows] = np.where(wins, later, best[windows])
            if positions is not None and winners is not None:
                winners[windows] = np.where(wins | (winners[windows] < 0), positions[cells], winners[windows])
    else:
        for o, cells in each_window(axis):
            window = values[cells]
            nans = np.isnan(window)
            last_nan = len(window) - 1 - nans[::-1].argmax(axis=0)
            taps = np.where(nans.any(axis=0), last_nan, window.argmax(axis=0))[None]
            best[o] = np.take_along_axis(window, taps, axis=0)[0]
            if positions is not None and winners is not None:
                winners[o] = np.take_along_axis(positions[cells], taps, axis=0)[0]
    return best, winners


def max_pool(problem: Problem, x: Array, keep_winners: bool) -> tuple[Array, Array | None]:
    values = x.astype(np.float32) if problem.itemsize == 2 else x
    lowest = float(lowest_finite(x.dtype))
    if problem.reduction.darknet:
        values = np.where(values > lowest, values, -np.inf)
    positions: Array | None = None
    if keep_winners:
        positions = np.broadcast_to(np.arange(problem.cells).reshape(*x.shape[1:-1], 1), x.shape)
    for dim, axis in reversed(list(enumerate(problem.axes, 1))):
        values, positions = max_axis(values.swapaxes(0, dim), _swapped(positions, dim), axis)
        values, positions = values.swapaxes(0, dim), _swapped(positions, dim)
    if problem.reduction.darknet and positions is not None:
        return np.maximum(values, lowest), np.where(values > lowest, positions, -1)
    return values, positions


def _swapped(positions: Array | None, dim: int) -> Array | None:
    return None if positions is None else positions.swapaxes(0, dim)


def max_gradient(problem: Problem, dy: Array, winners: Array) -> Array:
    winners = winners.reshape(problem.outer, -1, problem.inner)
    planes = np.arange(problem.outer)[:, None, None] * problem.cells
    elements = (planes + winners) * problem.inner + np.arange(problem.inner)
    found = winners >= 0
    weights = dy.reshape(winners.shape)[found].astype(np.float64)
    return np.bincount(elements[found], weights, minlength=problem.outer * problem.cells * problem.inner)


class NumpyBackend(HostBackend):
    name = "numpy"

    def forward(self, problem: Problem, x: Array, y: Array, keep_winners: bool) -> Array:
        values, winners = x.reshape(problem.input_shape), None
        if problem.reduction.average:
            for dim, axis in enumerate(problem.axes, 1):
                values = sum_axis(values.swapaxes(0, dim), axis).swapaxes(0, dim)
            values = values / divisors(problem)
        else:
            values, winners = max_pool(problem, values, keep_winners)
        y.reshape(problem.output_shape)[...] = values
        return winners

    def backward(
        self, problem: Problem, dy: Array, winners: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None:
        if problem.reduction.average:
            sums = dy.reshape(problem.output_shape).astype(np.float64) / divisors(problem)
            for dim, axis in reversed(list(enumerate(problem.axes, 1))):
                sums = spread_axis(sums.swapaxes(0, dim), axis).swapaxes(0, dim)
        else:
            sums = max_gradient(problem, dy, winners)
        sums = sums.reshape(dx.shape)
        dx[...] = sums + dx.astype(np.float64) if accumulate else sums

    def explain(self, problem: Problem, x: Array | None, with_indices: bool) -> list[str]:
        return ["kernel: NumPy operations, one axis at a time, on one thread"]


BACKEND = NumpyBackend()
