"""Averages and their gradient."""

from collections.abc import Callable
from functools import partial, reduce
from typing import cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean, counted_cells

from .boxes import Box, Index, Widths, coordinates, fill_boxes
from .doubling import overlaps_much
from .folding import adding, window_bounds
from .passes import swept


def sums(box: Box, terms: Callable[[Index], Array]) -> Array:
    return swept(box, lambda index: (terms(index),), adding(float))[0]


def divisors(problem: Problem, windows: Index) -> Array:
    """In a shape that broadcasts against those windows."""
    if (fixed := problem.fixed_divisor) is not None:
        return np.float64(fixed)
    pairs = zip(problem.axes, coordinates(windows)[1:], strict=False)
    return reduce(
        np.multiply, [_counted_taps(axis, own, counted_cells(problem.reduction, axis)) for axis, own in pairs]
    )


def real_cells(box: Box) -> Array:
    return divisors(box.problem._replace(reduction=Mean()), box.targets)


def _counted_taps(axis: Axis, windows: Array, counted: range) -> Array:
    """Those before the end of `counted`, less those before its start. In place, since a line may be long."""
    starts, stops = window_bounds(axis, windows)
    np.subtract(starts, np.minimum(stops, counted.stop, out=stops), out=stops)
    np.minimum(np.subtract(starts, counted.start, out=starts), 0, out=starts)
    starts //= axis.dilation
    stops //= axis.dilation
    return np.subtract(starts, stops, dtype=np.float64)


def _divisors_without_nans(x: Array, box: Box) -> Array:
    """NaN for a window that holds nothing else."""
    nans = sums(box, lambda index: np.isnan(x[index]))
    left = divisors(box.problem, box.targets) - (0 if cast(Mean, box.problem.reduction).divisor else nans)
    return np.where(nans < real_cells(box), left, np.nan)


def without_overflow(means: Array, x: Array, again: Callable[[Callable[[Array], Array]], Array]) -> Array:
    """Mends means whose float64 sums overflowed. Shrinking every term would lose the tiny ones.

    again(shrunk) gives the means of shrunk(x).
    """
    if x.dtype != np.float64 or np.isfinite(means).all():
        return means
    if not (np.fmax.reduce(x, None) > 1e280 or np.fmin.reduce(x, None) < -1e280):
        return means
    return np.where(np.isfinite(means), means, np.ldexp(again(lambda terms: terms * 2.0**-64), 64))


def _means(x: Array, box: Box) -> list[Array]:
    omits = cast(Mean, box.problem.reduction).omit_nan
    counts = _divisors_without_nans(x, box) if omits else divisors(box.problem, box.targets)

    def terms(index: Index) -> Array:
        cells = x[index]
        return np.where(np.isnan(cells), x.dtype.type(0), cells) if omits else cells

    means = sums(box, terms) / counts
    return [without_overflow(means, x[box.sources], lambda shrunk: sums(box, lambda at: shrunk(terms(at))) / counts)]


def pool(problem: Problem, x: Array, y: Array, taps: None) -> None:
    widths = Widths(12, 1 + problem.itemsize) if cast(Mean, problem.reduction).omit_nan else Widths(state=8, source=0)
    fill_boxes(problem, False, widths, partial(_means, x), [y])


def gradient(problem: Problem, dy: Array, x: Array | None, dx: Array, accumulate: bool) -> None:
    """x is needed only to omit its NaNs."""
    if x is not None:
        counts = np.empty(dy.shape)
        fill_boxes(problem, False, Widths(state=12, source=1), lambda box: [_divisors_without_nans(x, box)], [counts])

    def shares(index: Index) -> Array:
        return np.divide(dy[index], divisors(problem, index) if x is None else counts[index], dtype=np.float64)

    def make(box: Box) -> list[Array]:
        return [sums(box, shares) if x is None else np.where(np.isnan(x[box.targets]), 0, sums(box, shares))]

    # Large windows fill the allowance, and dy and dx may stand for a user's arrays that are half as wide.
    is_heavy = x is not None or any(map(overlaps_much, problem.axes))
    fill_boxes(problem, True, Widths(16 if is_heavy else 8, 16), make, [dx], accumulate)
