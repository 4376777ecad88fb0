"""Maxima and minima, and the taps at which they lie."""

from math import prod
from typing import Any, cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.model.dtypes import FLOATS, LOWEST_FINITE
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme

from .blocks import each_block, store
from .folding import fold, in_order, window_bounds
from .indexed import added_up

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


def ties_show(x: Array, y: Array) -> bool:
    """Only the two zeros are equal and yet distinct, so only with those does it matter which of a tie won."""
    if y.dtype.kind != "f" or np.count_nonzero(y == 0) == 0:
        return False
    sign_bit_alone = -(1 << 8 * x.itemsize - 1)
    return bool(x.view(f"i{x.itemsize}").min() == sign_bit_alone)


def pool(problem: Problem, x: Array, y: Array, taps: Array | None) -> None:
    for part, source, target, winners in each_block(problem, x, y, taps):
        values, found = _extremes(part, source.reshape(part.input_shape), winners is not None)
        store(target, values)
        if winners is not None:
            store(winners, found)


def gradient(problem: Problem, dy: Array, taps: Array) -> Array:
    return added_up(problem, dy, cells_under(problem, taps))


def _extremes(problem: Problem, x: Array, wants_taps: bool) -> tuple[Array, Array | None]:
    """Tap -1 means that a window has no winner."""
    reduction, (ufunc, initial) = cast(Extreme, problem.reduction), rule(problem)
    x = x.astype(np.float32) if problem.dtype in ("float16", "bfloat16") else x
    if reduction.may_have_no_winner:
        x = np.where(np.isnan(x), np.nan, x)  # quiet ones, since fmax may not skip a signalling NaN
    values, taps = x, np.broadcast_to(np.int64(0), x.shape) if wants_taps else None
    for dim, axis in in_order(problem):
        values = values.swapaxes(0, dim)
        best = fold(ufunc, initial, x.dtype, axis, values)
        if taps is not None:
            spacing = prod(later.taps for later in problem.axes[dim:])
            taps = _winners(axis, values, best, taps.swapaxes(0, dim), spacing).swapaxes(0, dim)
        values = best.swapaxes(0, dim)
    if taps is None:
        return _extremes(problem, x, True) if ties_show(x, values) else (values, None)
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


def cells_under(problem: Problem, taps: Array) -> Array:
    """Row-major positions within a plane, or -1 for a tap that is "none" in its type."""
    taps = taps.reshape(problem.output_shape)
    rest, cells, spacing = taps.astype(np.int64), np.zeros(taps.shape, np.int64), 1
    for dim, axis in reversed(list(enumerate(problem.axes, 1))):
        rest, tap = np.divmod(rest, axis.taps)
        starts = window_bounds(axis)[0].reshape(-1, *(1,) * (taps.ndim - 1 - dim))
        cells += (starts + tap * axis.dilation) * spacing
        spacing *= axis.size
    return np.where(taps == ~taps.dtype.type(0), -1, cells)
