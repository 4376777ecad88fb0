"""The statistics that can be found axis by axis, among the cells that are present."""

from dataclasses import replace

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.model.dtypes import FLOATS, integer_range
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Mean, Sum, Tally, Variance, is_weighted

from . import extremes, present, variances
from .boxes import Box, Widths
from .present import Cells, Outcome, Source
from .sums import divisors, real_cells


def pool(problem: Problem, x: Array, y: Array, taps: Array, *operands: Array) -> None:
    match problem.reduction:
        case Extreme():
            state, source = extremes.widths(problem, taps is not None)
            widths = Widths(max(state, 8), source + state + 2)
        case Variance():
            widths = variances.WIDTHS
        case rule:
            cell = max(problem.itemsize, 4) if problem.dtype in FLOATS else problem.itemsize  # as it is read
            widths = Widths(state=24, source=36) if is_weighted(rule) else Widths(16, 2 + 2 * cell)
    present.pool(_merged, widths, problem, x, y, taps, *operands)


def _merged(source: Source, wants_taps: bool) -> Outcome:
    box, problem = source.box, source.box.problem
    match problem.reduction:
        case Extreme() as rule:
            plain = box._replace(problem=problem._replace(reduction=replace(rule, omit_nan=False)))
            values, taps = extremes.among(plain, source.x, wants_taps, lambda index: source.cells(index)[:2])
            return Outcome(values, source.counts(), taps)
        case Sum():
            return Outcome(*source.sums(lambda cells: [cells.x], problem.result_dtype))
        case Mean(weighted=False) as rule:
            return _mean(source, rule) if problem.result_dtype in FLOATS else _rounded_mean(source, rule)
        case Mean():
            return _weighted_mean(source)
        case Variance():
            return variances.variance(source)
        case Tally(weighted=True):
            return Outcome(*source.sums(lambda cells: [cells.weights], float))
        case Tally(q=q):
            counts = source.counts()
            return Outcome(counts if q is None else (counts - 1) * q % 1, counts)
        case other:
            raise NotImplementedError(other)


def _divisors(box: Box, rule: Mean, counts: Array) -> Array:
    if rule.count_padding and not rule.divisor:
        return counts + divisors(box.problem, box.targets) - real_cells(box)
    return rule.divisor or counts


def _mean(source: Source, rule: Mean) -> Outcome:
    totals, counts = source.sums(lambda cells: [cells.x], float)
    return Outcome(source.means(totals, _divisors(source.box, rule, counts)), counts)


def _rounded_mean(source: Source, rule: Mean) -> Outcome:
    """64-bit terms are added in halves, and divided as by hand."""

    def halves(cells: Cells) -> list[Array]:
        return [half.view(np.int64) for half in (cells.x >> 32, cells.x & (2**32 - 1))]

    is_wide, whole = source.x.itemsize == 8, np.int64(0)
    *parts, counts = source.sums(halves, "i8", "i8") if is_wide else source.sums(lambda cells: [cells.x], "i8")
    total, divisor = parts[-1], np.maximum(_divisors(source.box, rule, counts), 1).astype(np.int64)
    if is_wide:
        whole, rest = np.divmod(parts[0] + (total >> 32), divisor)
        whole, total = whole << 32, (rest << 32) + (total & (2**32 - 1))
    quotient, rest = np.divmod(total, divisor)
    return Outcome(whole + quotient + (2 * rest + (quotient & 1) > divisor), counts)


def _weighted_mean(source: Source) -> Outcome:
    products, totals, counts = source.sums(lambda cells: [cells.x * cells.weights, cells.weights], float, float)
    means, dtype = source.means(products, totals), source.box.problem.result_dtype
    if dtype in FLOATS:
        return Outcome(means, counts * (totals != 0))
    (low, high), number = integer_range(dtype), np.uint8 if dtype == "bool" else np.dtype(dtype).type
    whole = np.where(means >= high, number(high), np.rint(np.maximum(means, low)).astype(number))
    return Outcome(whole, counts * ((totals != 0) & (means == means)))
