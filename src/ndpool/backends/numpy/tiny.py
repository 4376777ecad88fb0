"""Tiny arrays, for which the number of NumPy calls is the whole cost: all windows are gathered at once."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Array
from ...problem import Problem
from . import NumpyBackend
from .extremes import rule, ties_show
from .folding import window_bounds
from .sums import divisors

MOST_GATHERED = 2**16


class Table(NamedTuple):
    offsets: Array  # into the flat input, by (tap, output)
    ufunc: np.ufunc
    divisors: Any


@lru_cache(maxsize=64)
def _table(problem: Problem) -> Table | None:
    reduction = problem.reduction
    plain = not (reduction.norm or reduction.omit_nan or reduction.darknet or problem.dtype == "bfloat16")
    if not plain or problem.outer * problem.windows * problem.inner * problem.taps > MOST_GATHERED:
        return None
    # Offsets grow an axis of taps in front and one of windows behind for each pooled axis.
    offsets, inside = np.arange(problem.outer)[None], np.ones((1, problem.outer), bool)
    for axis in problem.axes:
        starts, stops = window_bounds(axis)
        cells = (starts + np.arange(axis.taps)[:, None] * axis.dilation)[:, None]
        shape = len(offsets) * axis.taps, -1
        offsets = (offsets[:, None, :, None] * axis.size + cells).reshape(shape)
        inside = (inside[:, None, :, None] & (cells >= 0) & (cells < np.minimum(stops, axis.size))).reshape(shape)
    offsets = (offsets[..., None] * problem.inner + np.arange(problem.inner)).reshape(len(offsets), -1)
    inside = inside.repeat(problem.inner, axis=1)
    if reduction.average:  # padding reads a zero that is put after the input
        counts = np.broadcast_to(divisors(problem), problem.output_shape).flatten()
        return Table(np.where(inside, offsets, -1), np.add, counts)
    return Table(np.where(inside, offsets, np.where(inside, offsets, -1).max(axis=0)), rule(problem)[0], None)


class TinyBackend(NumpyBackend):
    def forward(self, problem: Problem, x: Array, y: Array, taps: Array | None) -> None:
        table = _table(problem) if taps is None else None
        if table and problem.reduction.average:
            values = np.zeros(x.size + 1)
            values[:-1] = x.ravel()
            y.ravel()[...] = np.add.reduce(values.take(table.offsets)) / table.divisors
        elif not table or ties_show(x, table.ufunc.reduce(x.take(table.offsets), out=y.ravel())):
            super().forward(problem, x, y, taps)


BACKEND = TinyBackend()
