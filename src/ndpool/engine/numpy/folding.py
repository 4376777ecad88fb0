"""Reduces the windows of one axis, or spreads over them. That axis comes first in every array here.

The loop runs over the axis's taps or over its windows, whichever are fewer. doubling.py takes over if both are many.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import Axis, ceil_div
from ndpool.model.problem import Problem

from .blocks import BLOCK_ELEMENTS
from .doubling import State, doubled, overlaps_much

# term(windows, cells, taps) gives what those cells bring to those windows, at those taps.
Term = Callable[[Any, Any, Any], Array]


def in_order(problem: Problem) -> list[tuple[int, Axis]]:
    """Each axis with its dimension. Those that grow come last, so that no intermediate result outgrows both ends."""
    return sorted(enumerate(problem.axes, 1), key=lambda item: item[1].count > item[1].size)


def window_bounds(axis: Axis) -> tuple[Array, Array]:
    origins = np.arange(axis.count) * axis.step + axis.phase
    return origins // axis.den - axis.pad_lo, -(-(origins + axis.span) // axis.den) - axis.pad_lo


def each_tap(axis: Axis) -> Iterator[tuple[Any, Any, int]]:
    """The windows in which a tap is inside the input, and its cell in each of them."""
    if axis.den > 1:
        starts, stops = window_bounds(axis)
        for tap in range(axis.taps):
            (windows,) = np.nonzero(starts + tap < stops)
            yield windows, starts[windows] + tap, tap
        return
    for tap, offset in enumerate(axis.window(0)):
        first, stop = max(0, ceil_div(-offset, axis.step)), min(axis.count, ceil_div(axis.size - offset, axis.step))
        if first < stop:
            cells = slice(offset + first * axis.step, offset + (stop - 1) * axis.step + 1, axis.step)
            yield slice(first, stop), cells, tap


def each_window(axis: Axis, cell_elements: int) -> Iterator[tuple[int, slice, range]]:
    """A huge window comes in parts, between which Ctrl-C is heard."""
    most = max(1, BLOCK_ELEMENTS // cell_elements)
    for o in range(axis.count):
        real, start = axis.cells(o), axis.window(o).start
        for cells in (real[at : at + most] for at in range(0, len(real), most)):
            first = (cells.start - start) // axis.dilation
            yield o, slice(cells.start, cells.stop, cells.step), range(first, first + len(cells))


def _merging(ufunc: np.ufunc) -> Callable[[State, State], State]:
    return lambda earlier, later: (ufunc(earlier[0], later[0]),)


def fold(ufunc: np.ufunc, initial: Any, dtype: Any, axis: Axis, values: Array, term: Term | None = None) -> Array:
    """Combines the terms of each window, by default the values themselves."""
    if term is None and overlaps_much(axis):
        (result,) = doubled(Direction(axis, False), (values.astype(dtype, copy=False),), _merging(ufunc), (initial,))
        return ufunc(result, np.array(initial, dtype), out=result)
    term = term or (lambda windows, cells, taps: values[cells])
    result = np.full_like(values, initial, dtype, shape=(axis.count, *values.shape[1:]))
    if axis.taps > axis.count:
        for o, cells, taps in each_window(axis, values[0].size):
            result[o] = ufunc(result[o], ufunc.reduce(term(o, cells, taps), axis=0, dtype=dtype))
        return result
    for windows, cells, tap in each_tap(axis):
        so_far = result[windows]
        result[windows] = ufunc(so_far, term(windows, cells, tap), out=so_far)
    return result


def spread(axis: Axis, shares: Array, term: Term | None = None) -> Array:
    """The transpose of a sum: each cell adds up its terms, by default the shares of the windows over it."""
    if term is None and overlaps_much(axis):
        return doubled(Direction(axis, True), (shares,), _merging(np.add), (0,))[0]
    term = term or (lambda windows, cells, taps: shares[windows])
    sums = np.zeros_like(shares, shape=(axis.size, *shares.shape[1:]))
    for windows, cells, taps in each_window(axis, shares[0].size) if axis.taps > axis.count else each_tap(axis):
        if isinstance(cells, slice):
            sums[cells] += term(windows, cells, taps)
        else:  # several windows may start at the same cell
            np.add.at(sums, cells, term(windows, cells, taps))
    return sums
