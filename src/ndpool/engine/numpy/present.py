"""Runs a statistic block by block: finds the cells that are present, and blanks the windows with too few."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.cutting import blocks, cells_under
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean, Omitting, Ranking, is_weighted

from .blocks import BLOCK_ELEMENTS
from .slices import fill_in_slices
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


Statistic = Callable[[Problem, Cells, bool], Outcome]


def _cells(rule: Omitting, x: Array, operands: Sequence[Array]) -> Cells:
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
    return windows * axis.most_cells


def pool(
    statistic: Statistic,
    problem: Problem,
    x: Array,
    y: Array,
    taps: Array,
    *operands: Array,
) -> None:
    problem = problem.flattened()
    rule, sources = cast(Omitting, problem.reduction), [array.reshape(problem.input_shape) for array in (x, *operands)]
    extent = _gathered if isinstance(rule, Ranking) else cells_under
    make = partial(_results, statistic, y.dtype, taps is not None)
    for part, cells, windows in blocks(problem, problem.input_shape, 1, BLOCK_ELEMENTS // 4, taps is not None, extent):
        targets = [array if array is None else array.reshape(problem.output_shape)[windows] for array in (y, taps)]
        fill_in_slices(problem, part, make, [array[cells] for array in sources], *targets)


def _results(
    statistic: Statistic, dtype: Any, wants_taps: bool, part: Problem, x: Array, *operands: Array
) -> list[Array]:
    rule, results = cast(Omitting, part.reduction), np.empty(part.output_shape, dtype)
    outcome = statistic(part, _cells(rule, x, operands), wants_taps)
    results[...], is_empty = outcome.values, outcome.counts < rule.missing.min_count
    if is_empty.any():
        np.copyto(results, np.array(rule.missing.blank, dtype), where=is_empty)
    return [results, np.where(is_empty, -1, outcome.taps)] if outcome.taps is not None else [results]
