"""Tiny arrays, for which the number of NumPy calls is the whole cost: all windows are gathered at once."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.rewrites import ties_show
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean

from . import extremes
from .boxes import Box
from .filling import store
from .folding import window_bounds
from .shaping import shaped_forward
from .sums import divisors, without_overflow

MOST_CELLS, MOST_GATHERED = 2**13, 2**16


def _is_tiny(problem: Problem) -> bool:
    lines = problem.outer * problem.inner
    is_small = lines * problem.cells <= MOST_CELLS and lines * problem.windows * problem.taps <= MOST_GATHERED
    return is_small and problem.dtype != "bfloat16"


def gatherer(problem: Problem) -> Callable[..., None] | None:
    return (_average if isinstance(problem.reduction, Mean) else _select) if _is_tiny(problem) else None


def scatterer(problem: Problem) -> Callable[..., None] | None:
    return _scatter if _is_tiny(problem) else None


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


class Table(NamedTuple):
    offsets: Array  # a mean's padding is at the input's size, and an extreme's repeats the first real cell
    taps: Array  # the tap that each entry stands for
    columns: Array
    divisors: Array
    ufunc: np.ufunc


@lru_cache(maxsize=64)
def _table(problem: Problem) -> Table:
    offsets = _offsets(problem)
    columns, is_real = np.arange(offsets.shape[1]), offsets >= 0
    if isinstance(problem.reduction, Mean):
        counts = np.broadcast_to(divisors(problem, Box.whole(problem).targets), problem.output_shape).flatten()
        return Table(np.where(is_real, offsets, prod(problem.input_shape)), None, columns, counts, np.add)
    taps = np.where(is_real, np.arange(len(offsets))[:, None], is_real.argmax(axis=0))
    return Table(offsets[taps, columns], taps.astype(f"u{problem.tap_bytes}"), columns, None, extremes.rule(problem)[0])


def _average(problem: Problem, x: Array, y: Array, taps: None) -> None:
    table, values = _table(problem), np.zeros(x.size + 1)
    values[:-1] = x.ravel()
    terms = values.take(table.offsets)
    means = np.add.reduce(terms) / table.divisors
    y.ravel()[...] = without_overflow(means, x, lambda shrunk: np.add.reduce(shrunk(terms)) / table.divisors)


def _select(problem: Problem, x: Array, y: Array, taps: Array | None) -> None:
    table = _table(problem)
    values = x.take(table.offsets)
    best = table.ufunc.reduce(values, out=y.ravel())
    if taps is not None:
        if np.count_nonzero(best != best):  # of several NaNs the last wins
            return shaped_forward(extremes.pool, problem, x, y, taps)
        entries = (values == best).argmax(axis=0) * len(best) + table.columns
        taps.ravel()[:] = table.taps.take(entries)
        values.take(entries, out=best, mode="clip")
    elif ties_show(x, best):
        shaped_forward(extremes.pool, problem, x, y, None)


def _scatter(problem: Problem, dy: Array, taps: Array | None, dx: Array, accumulate: bool) -> None:
    table, shares = _table(problem), dy.ravel()
    if taps is None:
        offsets, shares = table.offsets.ravel(), np.concatenate([shares / table.divisors] * len(table.offsets))
    else:
        offsets = table.offsets.take(np.multiply(taps.ravel(), len(shares), dtype=np.intp) + table.columns)
    store(dx, np.bincount(offsets, shares, dx.size + 1)[:-1], accumulate)
