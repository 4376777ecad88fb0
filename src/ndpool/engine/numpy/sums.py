"""Averages and their gradient."""

from collections.abc import Callable
from functools import reduce
from typing import Any, cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean, counted_cells

from .folding import fold, in_order, spread, window_bounds


def window_sums(problem: Problem, values: Array, dtype: Any = np.float64) -> Array:
    for dim, axis in in_order(problem):
        values = fold(np.add, 0, dtype, axis, values.swapaxes(0, dim)).swapaxes(0, dim)
    return values


def spread_sums(problem: Problem, shares: Array) -> Array:
    """The transpose of `window_sums`."""
    for dim, axis in reversed(in_order(problem)):
        shares = spread(axis, shares.swapaxes(0, dim)).swapaxes(0, dim)
    return shares


def divisors(problem: Problem) -> Array:
    """Of every window, in a shape that broadcasts against the output."""
    if problem.fixed_divisor is not None:
        return np.float64(problem.fixed_divisor)
    lengths = [_counted_taps(axis, counted_cells(problem.reduction, axis)) for axis in problem.axes]
    return reduce(np.multiply.outer, lengths)[..., None]


def _counted_taps(axis: Axis, counted: range) -> Array:
    starts, stops = window_bounds(axis)
    before, through = np.maximum(counted.start - starts, 0), np.minimum(stops, counted.stop) - starts
    return (-before // axis.dilation - -through // axis.dilation).astype(np.float64)


def _divisors_without(problem: Problem, nans: Array) -> Array:
    """NaN for a window that holds nothing else."""
    left = divisors(problem) - (0 if cast(Mean, problem.reduction).divisor else window_sums(problem, nans))
    return np.where(window_sums(problem, ~nans) > 0, left, np.nan)


def average(problem: Problem, x: Array) -> Array:
    if not cast(Mean, problem.reduction).omit_nan:
        return without_overflow(lambda terms: window_sums(problem, terms), x, divisors(problem))
    nans = np.isnan(x)
    numbers = np.where(nans, x.dtype.type(0), x)
    return without_overflow(lambda terms: window_sums(problem, terms), numbers, _divisors_without(problem, nans))


def without_overflow(add_up: Callable[[Array], Array], x: Array, counts: Array) -> Array:
    """add_up(x) / counts, also where a float64 sum overflows. Shrinking every term would lose the tiny ones."""
    means = add_up(x) / counts
    if x.dtype != np.float64 or np.isfinite(means).all() or not (np.abs(x) > 1e280).any():
        return means
    return np.where(np.isfinite(means), means, np.ldexp(add_up(np.ldexp(x, -64)) / counts, 64))


def gradient(problem: Problem, dy: Array, x: Array | None) -> Array:
    """x is needed only to omit its NaNs."""
    nans = None if x is None else np.isnan(x.reshape(problem.input_shape))
    sums = spread_sums(problem, dy / (divisors(problem) if nans is None else _divisors_without(problem, nans)))
    return sums if nans is None else np.where(nans, 0, sums)
