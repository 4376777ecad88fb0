"""Maxima and minima, and the taps at which they lie."""

from functools import partial
from math import prod
from typing import Any, cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.rewrites import ties_show
from ndpool.engine.sweeping import Direction
from ndpool.model.dtypes import FLOATS, LOWEST_FINITE
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme

from .blocks import each_band
from .doubling import State, doubled, overlaps_much
from .folding import by_lines, fold, in_order, window_bounds
from .indexed import added_up
from .slices import fill_in_slices

NOT_A_WINNER = np.iinfo(np.int64).max


def rule(problem: Problem) -> tuple[np.ufunc, Any]:
    """How two values combine, and the result of a window with no candidate."""
    reduction = cast(Extreme, problem.reduction)
    if reduction.floored:
        return np.fmax, LOWEST_FINITE[problem.dtype]
    if reduction.omit_nan:
        return np.fmin if reduction.minimum else np.fmax, np.nan
    low, high = -np.inf, np.inf
    if problem.dtype not in FLOATS:
        low, high = (0, 1) if problem.dtype == "bool" else (np.iinfo(problem.dtype).min, np.iinfo(problem.dtype).max)
    return (np.minimum, high) if reduction.minimum else (np.maximum, low)


def pool(problem: Problem, x: Array, y: Array, taps: Array | None) -> None:
    for part, source, target, winners in each_band(problem, x, y, taps):
        fill_in_slices(problem, part, partial(among, wants_taps=taps is not None), [source], target, winners)


def gradient(problem: Problem, dy: Array, taps: Array) -> Array:
    return added_up(problem, dy, cells_under(problem, taps))


def among(problem: Problem, x: Array, wants_taps: bool, present: Array = None) -> tuple[Array, Array | None]:
    """Tap -1 means that a window has no winner. Cells that are not `present` hold the worst value, and lose ties."""
    reduction, (ufunc, initial) = cast(Extreme, problem.reduction), rule(problem)
    x = x.astype(np.float32) if problem.dtype in ("float16", "bfloat16") else x
    if reduction.may_have_no_winner:
        x = np.where(np.isnan(x), np.nan, x)  # quiet ones, since fmax may not skip a signalling NaN
    values, taps = x, np.broadcast_to(np.int64(0), x.shape) if wants_taps else None
    if wants_taps and present is not None:
        taps = np.multiply(~present, problem.taps, dtype=np.min_scalar_type(~problem.taps))  # after every real tap
    for dim, axis in in_order(problem):
        values, spacing = values.swapaxes(0, dim), prod(later.taps for later in problem.axes[dim:])
        best = fold(ufunc, initial, x.dtype, axis, values)
        if taps is not None and overlaps_much(axis):
            step = partial(_doubled_winners, reduction, axis, spacing)
            taps = by_lines(step, values, taps.swapaxes(0, dim))[0].swapaxes(0, dim)
        elif taps is not None:
            taps = _winners(axis, values, best, taps.swapaxes(0, dim), spacing).swapaxes(0, dim)
        values = best.swapaxes(0, dim)
    if taps is None:
        return among(problem, x, True, present) if ties_show(x, values) else (values, None)
    if present is not None:
        taps = np.where(taps < problem.taps, taps, -1)
    if reduction.may_have_no_winner:
        taps = np.where(np.isnan(values) | (values == initial), -1, taps)
    cells = cells_under(problem, taps).reshape(problem.outer, -1, problem.inner)
    winners = np.take_along_axis(x.reshape(problem.outer, -1, problem.inner), cells, axis=1)
    return np.where(taps < 0, values, winners.reshape(values.shape)), taps


def _winners(axis: Axis, values: Array, best: Array, taps: Array, spacing: int) -> Array:
    """The lowest tap whose value is the best, or the highest if that is NaN: `~tap` reverses their order."""

    def keys(windows: Any, cells: Any, tap: int | range) -> Array:
        candidates = taps[cells] + np.reshape(tap, (-1,) + (1,) * (values.ndim - 1)) * spacing
        is_nan = np.isnan(values[cells]) & np.isnan(best[windows])
        return np.where(is_nan, ~candidates, np.where(values[cells] == best[windows], candidates, NOT_A_WINNER))

    lowest = fold(np.minimum, NOT_A_WINNER, np.int64, axis, values, keys)
    return np.maximum(lowest, ~lowest)


def _doubled_winners(rule: Extreme, axis: Axis, spacing: int, values: Array, taps: Array) -> State:
    """The same, with taps that count from the start of the axis until the end."""

    def merge(earlier: State, later: State) -> State:
        (ours, our_tap), (theirs, their_tap) = earlier, later
        is_lower = their_tap < our_tap
        wins = (theirs < ours if rule.minimum else theirs > ours) | ((theirs == ours) & is_lower)
        if values.dtype.kind == "f":
            wins |= ours != ours if rule.may_have_no_winner else (theirs != theirs) & ~((ours != ours) & is_lower)
        return np.where(wins, theirs, ours), np.where(wins, their_tap, our_tap)

    def numbered(cells: Array) -> Array:
        return (cells // axis.dilation * spacing).reshape(-1, *(1,) * (values.ndim - 1))

    taps = np.add(taps, numbered(np.arange(axis.size)), out=np.empty_like(values, np.int64))
    return (doubled(Direction(axis, False), (values, taps), merge, (0, 0))[1] - numbered(window_bounds(axis)[0]),)


def cells_under(problem: Problem, taps: Array) -> Array:
    """Row-major positions within a plane, or -1 for a tap that is "none" in its type."""
    taps = taps.reshape(problem.output_shape)
    rest, cells, spacing = taps.astype(np.int64), np.zeros(taps.shape, np.int64), 1
    tap = np.empty_like(rest)
    for dim, axis in reversed(list(enumerate(problem.axes, 1))):
        np.divmod(rest, axis.taps, out=(rest, tap))
        tap *= axis.dilation * spacing
        cells += tap
        cells += window_bounds(axis)[0].reshape(-1, *(1,) * (taps.ndim - 1 - dim)) * spacing
        spacing *= axis.size
    cells[taps == ~taps.dtype.type(0)] = -1
    return cells
