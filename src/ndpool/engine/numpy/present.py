"""Runs a statistic block by block: finds the cells that are present, and blanks the windows with too few."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.cutting import blocks, cells_under
from ndpool.model.geometry import Axis, ceil_div
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean, Omitting, Ranking, is_weighted

from .blocks import BLOCK_ELEMENTS
from .sums import divisors, window_sums


class Cells(NamedTuple):
    x: Array
    present: Array | None  # None if all are
    weights: Array | None

    def cleaned(self, values: Array, blank: object = 0) -> Array:
        return values if self.present is None else np.where(self.present, values, values.dtype.type(blank))

    def counts(self, problem: Problem) -> Array:
        """Of each window, in a shape that broadcasts against the output."""
        if self.present is None:
            return divisors(problem._replace(reduction=Mean()))
        return window_sums(problem, self.present)


class Outcome(NamedTuple):
    values: Array
    counts: Array
    taps: Array | None = None


def _cells(rule: Omitting, x: Array, operands: list[Array]) -> Cells:
    x = (
        (x != 0).view(np.uint8)
        if x.dtype == bool
        else x.astype(np.float32)
        if x.dtype.kind in "fV" and x.itemsize == 2
        else x
    )
    masks = [operands[0].view(np.uint8) != 0] if rule.missing.where else []
    masks += [x == x] if rule.omit_nan else []
    masks += [x != rule.missing.nodata] if rule.missing.nodata is not None else []
    weights = operands[-1].astype(np.float64) if is_weighted(rule) else None
    return Cells(x, reduce(np.logical_and, masks) if masks else None, weights)


def _gathered(axis: Axis, windows: int) -> int:
    return windows * min(axis.taps, ceil_div(axis.size, axis.dilation))


def pool(
    statistic: Callable[[Problem, Cells, bool], Outcome],
    problem: Problem,
    x: Array,
    y: Array,
    taps: Array,
    *operands: Array,
) -> None:
    problem = problem.flattened()
    rule, sources = cast(Omitting, problem.reduction), [array.reshape(problem.input_shape) for array in (x, *operands)]
    extent = _gathered if isinstance(rule, Ranking) else cells_under
    for part, cells, windows in blocks(problem, problem.input_shape, 1, BLOCK_ELEMENTS // 4, taps is not None, extent):
        own, *beside = (array[cells] for array in sources)
        outcome, target = (
            statistic(part, _cells(rule, own, beside), taps is not None),
            y.reshape(problem.output_shape)[windows],
        )
        target[...], is_empty = outcome.values, outcome.counts < rule.missing.min_count
        if is_empty.any():
            np.copyto(target, np.array(rule.missing.blank, y.dtype), where=is_empty)
        if outcome.taps is not None:
            taps.reshape(problem.output_shape)[windows] = np.where(is_empty, -1, outcome.taps)
