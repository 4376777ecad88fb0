"""Maxima and minima, and the taps at which they lie. On the way a winner is known by its offset in the whole input.

Padding that has a mode counts as part of that, since its positions decide ties.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from math import prod
from operator import add, attrgetter
from typing import Any, cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.cutting import all_axes
from ndpool.engine.rewrites import ties_show
from ndpool.engine.sweeping import Direction
from ndpool.model.borders import Border
from ndpool.model.dtypes import FLOATS, LOWEST_FINITE
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme

from .boxes import Box, Index, Widths, boxes_within, coordinates, fill_boxes, shape_of
from .doubling import State, doubled, overlaps_much
from .folding import Merging, by_ufunc, fold, window_bounds
from .passes import groups, swept

TAP_BYTES = 12  # what winners add to a state, with their share of the arithmetic at the end
LOCATED_AT_ONCE = 2**16  # windows, each of which takes an int64 for every axis


def rule(problem: Problem) -> tuple[np.ufunc, Any]:
    """How two values combine, and the result of a window with no candidate, in the dtype that they are compared in."""
    reduction = cast(Extreme, problem.reduction)
    number = np.dtype("float32" if problem.dtype in ("float16", "bfloat16") else problem.dtype).type
    if reduction.floored:
        return np.fmax, number(LOWEST_FINITE[problem.dtype])
    if reduction.omit_nan:
        return np.fmin if reduction.minimum else np.fmax, number(np.nan)
    low, high = -np.inf, np.inf
    if problem.dtype not in FLOATS:
        low, high = (0, 1) if problem.dtype == "bool" else (np.iinfo(problem.dtype).min, np.iinfo(problem.dtype).max)
    return (np.minimum, number(high)) if reduction.minimum else (np.maximum, number(low))


def widths(problem: Problem, wants_taps: bool) -> Widths:
    size, reduction = rule(problem)[1].itemsize, cast(Extreme, problem.reduction)
    is_copied = reduction.may_have_no_winner or size > problem.itemsize
    return Widths(size + TAP_BYTES * wants_taps, 2 * size * is_copied + TAP_BYTES * wants_taps)


def pool(problem: Problem, x: Array, y: Array, taps: Array | None) -> None:
    def make(box: Box) -> tuple[Array, Array | None]:
        return among(box, x, taps is not None, lambda index: (x[index], None))

    fill_boxes(problem, False, widths(problem, taps is not None), make, [y, taps])


def among(
    box: Box, x: Array, wants_taps: bool, read: Callable[[Index], tuple[Array, Array | None]]
) -> tuple[Array, Array | None]:
    """read(index) gives cells, and which are present if not all. Tap -1 means that a window has no winner."""
    problem, (ufunc, initial) = box.problem, rule(box.problem)
    reduction, padded = cast(Extreme, problem.reduction), problem.padded
    shape, margins = padded.input_shape, [0, *(-axis.filled.start for axis in problem.axes), 0]
    nowhere = _nowhere(prod(shape))

    def lift(index: Index) -> State:
        values, present = read(index)
        values = values.astype(initial.dtype, copy=False)
        if reduction.may_have_no_winner:
            values = np.where(np.isnan(values), np.nan, values)  # quiet ones, since fmax may not skip a signalling NaN
        state = (
            (values, _flat([*map(add, coordinates(index), margins)], shape, nowhere.dtype)) if wants_taps else (values,)
        )
        return state if present is None else tuple(map(partial(np.where, present), state, (initial, nowhere)))

    def moved(state: State, dim: int, steps: Array) -> State:
        values, offsets = state
        return values, offsets + (steps * prod(shape[dim + 1 :])).astype(nowhere.dtype) * (offsets != nowhere)

    if not wants_taps:
        (values,) = swept(box, lift, by_ufunc(ufunc, initial))
        for own, windows in boxes_within(box, widths(problem, True)) if ties_show(x[box.sources], values) else ():
            values[windows] = among(own, x, True, read)[0]
        return values, None
    merging = Merging(partial(_along, reduction, ufunc, initial, nowhere), (initial, nowhere), moved)
    values, offsets = swept(box, lift, merging)
    has_none = offsets == nowhere
    if reduction.may_have_no_winner:
        has_none |= np.isnan(values) | (values <= initial)
    taps = _taps_at(padded, offsets, box.targets)
    if problem.dtype in FLOATS:  # with its own sign, or NaN's bits
        offsets = _flat(_cells_at(problem, taps, box.targets)[0], x.shape) if problem.has_modes else offsets
        values = x.take(offsets, mode="clip")
    values[has_none], taps[has_none] = initial, -1
    return values, taps


def _nowhere(elements: int) -> Any:
    """The offset that loses every tie."""
    number = np.int32 if elements < 2**31 - 1 else np.int64
    return number(np.iinfo(number).max)


def _flat(places: list[Array], shape: tuple[int, ...], dtype: Any = np.int64) -> Array:
    terms = [(own * prod(shape[dim + 1 :])).astype(dtype, copy=False) for dim, own in enumerate(places)]
    return reduce(np.add, sorted(terms, key=np.size))


def _along(
    rule: Extreme, ufunc: np.ufunc, initial: Any, nowhere: Any, direction: Direction, values: Array, offsets: Array
) -> State:
    """Of the best values the lowest offset wins, or the highest if they are NaN."""

    def merge(earlier: State, later: State) -> State:
        (ours, our_offset), (theirs, their_offset) = earlier, later
        is_lower = their_offset < our_offset
        wins = (theirs < ours if rule.minimum else theirs > ours) | ((theirs == ours) & is_lower)
        if values.dtype.kind == "f":
            wins |= ours != ours if rule.may_have_no_winner else (theirs != theirs) & ~((ours != ours) & is_lower)
        return np.where(wins, theirs, ours), np.where(wins, their_offset, our_offset)

    if overlaps_much(direction.axis):
        return doubled(direction, (values, offsets), merge, (initial, nowhere))
    best = fold(ufunc, initial, direction, values)
    has_nan = np.isnan(best).any()

    def keys(windows: Any, cells: Any) -> Array:
        own = np.where(values[cells] == best[windows], offsets[cells], nowhere)
        return np.where(np.isnan(values[cells]) & np.isnan(best[windows]), ~offsets[cells], own) if has_nan else own

    lowest = fold(np.minimum, nowhere, direction, values, keys)
    return best, np.maximum(lowest, ~lowest) if has_nan else lowest


def _taps_at(problem: Problem, offsets: Array, windows: Index) -> Array:
    rest, taps, spacing = offsets // problem.inner, np.zeros(offsets.shape, np.int64), 1
    for axis, own in reversed([*zip(problem.axes, coordinates(windows)[1:], strict=False)]):
        before, rest = rest, rest // axis.size
        taps += (before - rest * axis.size - window_bounds(axis, own)[0]) // axis.dilation * spacing
        spacing *= axis.taps
    return taps


def _cells_at(problem: Problem, taps: Array, windows: Index) -> tuple[list[Array], Array]:
    """The coordinates of the winners along each dimension, and which windows have one."""
    (outer, *places, inner), rest, cells = coordinates(windows), taps.astype(np.int64), list[Array]()
    for axis, own in reversed([*zip(problem.axes, places, strict=True)]):
        before, rest = rest, rest // axis.taps
        positions = (before - rest * axis.taps) * axis.dilation + window_bounds(axis.padded, own)[0]
        cells.insert(0, Border.of(axis).cells(positions) if axis.mode else positions)
    return [outer, *cells, inner], taps != ~taps.dtype.type(0)


def indices(problem: Problem, taps: Array, whole: bool, out: Array) -> None:
    """Row-major positions within a plane, or among all planes, and -1 for none."""
    for windows in groups(tuple(slice(0, n) for n in out.shape), LOCATED_AT_ONCE):
        (outer, *cells, _), found = _cells_at(problem, taps[windows], windows)
        out[windows] = np.where(found, _flat([outer * whole, *cells], problem.input_shape[:-1]), -1)


def _windows_over(axis: Axis, cells: slice, without_mode: slice) -> list[slice]:
    """Those that reach the cells or their images in the padding, each once."""
    if not axis.mode:
        return [without_mode]
    if axis.span >= 2 * axis.size:
        return [slice(0, axis.count)]
    runs, done = [], 0
    for image in sorted(Border.of(axis).images(range(cells.start, cells.stop)), key=attrgetter("start")):
        windows = axis.padded.windows_over(image)
        if (first := max(windows.start, done)) < windows.stop:
            runs.append(slice(first, windows.stop))
            done = windows.stop
    return runs


def gradient(problem: Problem, dy: Array, taps: Array, dx: Array, accumulate: bool) -> None:
    def make(box: Box) -> list[Array]:
        sums = np.zeros(shape_of(box.targets))
        reached = product(*map(_windows_over, all_axes(problem, dx.shape, 1), box.targets, box.sources))
        for windows in (own for sources in reached for own in groups(sources, LOCATED_AT_ONCE)):
            cells, inside = _cells_at(problem, taps[windows], windows)
            for dim, own in enumerate(box.targets):
                cells[dim] -= own.start
                if sums.shape[dim] < dx.shape[dim]:
                    inside &= cells[dim].view(np.uint64) < sums.shape[dim]
            np.add.at(sums.ravel(), _flat(cells, sums.shape)[inside], dy[windows][inside].astype(np.float64))
        return [sums]

    # Without its mode, an axis can be cut like any other.
    fill_boxes(problem.without_modes, True, Widths(state=8, source=48), make, [dx], accumulate)
