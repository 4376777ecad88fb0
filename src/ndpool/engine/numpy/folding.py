"""Reduces the windows of one axis, or spreads over them. That axis comes first in every array here.

The loop runs over the axis's taps or over its windows, whichever are fewer. doubling.py takes over if both are many.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import log2
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import Axis, ceil_div
from ndpool.model.problem import Problem
from ndpool.model.windows import resized

from .blocks import BLOCK_ELEMENTS
from .doubling import State, doubled, overlaps_much

# term(windows, cells, taps) gives what those cells bring to those windows, at those taps.
Term = Callable[[Any, Any, Any], Array]
ENOUGH_LINES = 32  # of the dimensions with this many, the first is cut


def in_order(problem: Problem) -> list[tuple[int, Axis]]:
    """Each axis with its dimension. Those that shrink most come first, which keeps intermediate results small."""

    def growth(item: tuple[int, Axis]) -> tuple[bool, int]:
        return item[1].count > item[1].size, round(log2(item[1].count / item[1].size))

    return sorted(enumerate(problem.axes, 1), key=growth)


def by_lines(step: Callable[..., State], *arrays: Array, groups_per_block: int = 2) -> State:
    """step(*arrays), for a step that keeps lines apart. They go in groups, so that its temporaries are small."""
    dim = max(range(1, arrays[0].ndim), key=lambda dim: min(arrays[0].shape[dim], ENOUGH_LINES))
    lines, results = arrays[0].shape[dim], State()
    group = max(lines * BLOCK_ELEMENTS // groups_per_block // arrays[0].size, 1)
    if 3 * group > lines:
        return step(*arrays)
    for start in range(0, lines, group):
        own = (slice(None),) * dim + (slice(start, start + group),)
        parts = step(*(array[own] for array in arrays))
        results = results or tuple(np.empty_like(part, shape=resized(part.shape, (dim,), [lines])) for part in parts)
        for result, part in zip(results, parts, strict=True):
            result[own] = part
    return results


def each_axis(
    problem: Problem,
    along: Callable[..., State],
    lift: Callable[..., State],
    finish: Callable[..., Array],
    *cells: Array,
) -> Array:
    """finish(*state), after along(axis, *state) for each axis, from lift(*cells)."""
    state, order = cells, in_order(problem)
    for dim, axis in order:

        def step(*own: Array, dim: int = dim, axis: Axis = axis) -> State:
            own = along(axis, *(lift(*own) if dim == order[0][0] else own))
            return (finish(*own),) if dim == order[-1][0] else own

        state = by_lines(step, *(part.swapaxes(0, dim) for part in state), groups_per_block=6)  # states are wide
        state = tuple(part.swapaxes(0, dim) for part in state)
    return state[0]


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


def _doubled(direction: Direction, ufunc: np.ufunc, initial: Any, dtype: Any, values: Array) -> State:
    return doubled(direction, (values.astype(dtype, copy=False),), lambda a, b: (ufunc(a[0], b[0]),), (initial,))


def fold(ufunc: np.ufunc, initial: Any, dtype: Any, axis: Axis, values: Array, term: Term | None = None) -> Array:
    """Combines the terms of each window, by default the values themselves."""
    if term is None and overlaps_much(axis):
        (result,) = by_lines(partial(_doubled, Direction(axis, False), ufunc, initial, dtype), values)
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
        return by_lines(partial(_doubled, Direction(axis, True), np.add, 0, shares.dtype), shares)[0]
    term = term or (lambda windows, cells, taps: shares[windows])
    sums = np.zeros_like(shares, shape=(axis.size, *shares.shape[1:]))
    for windows, cells, taps in each_window(axis, shares[0].size) if axis.taps > axis.count else each_tap(axis):
        if isinstance(cells, slice):
            sums[cells] += term(windows, cells, taps)
        else:  # several windows may start at the same cell
            np.add.at(sums, cells, term(windows, cells, taps))
    return sums
