"""Whole windows, with a row for each output."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from ndpool.model.problem import Problem
from ndpool.model.reductions import (
    counted_cells,
    features,
)

from ..arrays import Array
from ..planning import ANY_TAPS, MERGEABLE, NORMS, RANKINGS

TAKES = ANY_TAPS | NORMS | MERGEABLE | RANKINGS
BLOCK = 2**18  # taps gathered at once


class Gathered(NamedTuple):
    """Some outputs. Each array has a row for each of them, and a column for each tap."""

    outputs: slice
    offsets: Array  # into the flat input, or 0 for a tap outside it
    inside: Array
    counted: Array  # in a mean's divisor


def gathered(problem: Problem) -> Iterator[Gathered]:
    if not features(problem.reduction) <= TAKES:
        raise NotImplementedError(f"the reference takes no {problem.reduction}")
    bounds = [np.array([(w.start, w.stop) for w in map(a.window, range(a.count))]) for a in problem.axes]
    total, step = prod(problem.output_shape), max(1, BLOCK // problem.taps)
    taps = np.unravel_index(np.arange(problem.taps), [axis.taps for axis in problem.axes])
    for first in range(0, total, step):
        outputs = np.arange(first, min(first + step, total))[:, None]
        offsets, *windows, inner = (a[:, None] for a in np.unravel_index(outputs[:, 0], problem.output_shape))
        inside = counted = np.ones_like(outputs, bool)
        for axis, own, window, tap in zip(problem.axes, bounds, windows, taps, strict=True):
            cells, counts = own[window, 0] + tap * axis.dilation, counted_cells(problem.reduction, axis)
            inside = inside & (cells >= 0) & (cells < np.minimum(own[window, 1], axis.size))
            counted = counted & (cells >= counts.start) & (cells < np.minimum(own[window, 1], counts.stop))
            offsets = offsets * axis.size + cells
        yield Gathered(
            slice(first, first + step), np.where(inside, offsets * problem.inner + inner, 0), inside, counted
        )


def take_each(rows: Array, columns: Array) -> Array:
    return rows[np.arange(len(rows)), columns]
