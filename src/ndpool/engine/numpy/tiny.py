"""Tiny arrays, for which the number of NumPy calls is the whole cost: all windows are gathered at once."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean

from . import extremes
from .folding import window_bounds
from .sums import divisors, without_overflow

MOST_CELLS, MOST_GATHERED = 2**13, 2**16


def gatherer(problem: Problem) -> Callable[..., None] | None:
    lines = problem.outer * problem.inner
    if lines * problem.cells > MOST_CELLS or lines * problem.windows * problem.taps > MOST_GATHERED:
        return None
    if problem.dtype == "bfloat16":
        return None
    return _average if isinstance(problem.reduction, Mean) else _select


def _offsets(problem: Problem) -> Array:
    """Into the flat input, by (tap, output), and -1 in the padding."""
    # They grow an axis of taps in front and one of windows behind for each pooled axis.
    offsets, inside = np.arange(problem.outer)[None], np.ones((1, problem.outer), bool)
    for axis in problem.axes:
        starts, stops = window_bounds(axis)
        cells = (starts + np.arange(axis.taps)[:, None] * axis.dilation)[:, None]
        shape = len(offsets) * axis.taps, -1
        offsets = (offsets[:, None, :, None] * axis.size + cells).reshape(shape)
        inside = (inside[:, None, :, None] & (cells >= 0) & (cells < np.minimum(stops, axis.size))).reshape(shape)
    offsets = (offsets[..., None] * problem.inner + np.arange(problem.inner)).reshape(len(offsets), -1)
    return np.where(inside.repeat(problem.inner, axis=1), offsets, -1)


@lru_cache(maxsize=64)
def _table(problem: Problem) -> tuple[Array, Any]:
    """The offsets to read; and a mean's divisors, or an extreme's ufunc, whose padding repeats a real cell."""
    offsets = _offsets(problem)
    if isinstance(problem.reduction, Mean):
        return offsets, np.broadcast_to(divisors(problem), problem.output_shape).flatten()
    return np.where(offsets < 0, offsets.max(axis=0), offsets), extremes.rule(problem)[0]


def _average(problem: Problem, x: Array, y: Array, taps: None) -> None:
    (offsets, counts), values = _table(problem), np.zeros(x.size + 1)  # padding reads the zero at the end
    values[:-1] = x.ravel()
    terms = values.take(offsets)
    y.ravel()[...] = (
        without_overflow(np.add.reduce, terms, counts) if x.itemsize == 8 else np.add.reduce(terms) / counts
    )


def _select(problem: Problem, x: Array, y: Array, taps: None) -> None:
    offsets, ufunc = _table(problem)
    if extremes.ties_show(x, ufunc.reduce(x.take(offsets), out=y.ravel())):
        extremes.pool(problem, x, y, None)
