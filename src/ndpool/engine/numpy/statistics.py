"""The statistics that can be found axis by axis, among the cells that are present."""

from dataclasses import replace

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.model.dtypes import FLOATS, integer_range
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Mean, Sum, Tally, Variance

from . import extremes
from .present import Cells, Outcome
from .sums import divisors, window_sums, without_overflow
from .variances import variance


def merged(problem: Problem, cells: Cells, wants_taps: bool) -> Outcome:
    counts, x = cells.counts(problem), cells.x
    match problem.reduction:
        case Extreme() as rule:
            plain = problem._replace(reduction=replace(rule, omit_nan=False))
            values, taps = extremes.among(plain, cells.cleaned(x, extremes.rule(plain)[1]), wants_taps, cells.present)
            return Outcome(values, counts, taps if wants_taps else None)
        case Sum():
            return Outcome(window_sums(problem, cells.cleaned(x), problem.result_dtype), counts)
        case Mean(weighted=False) as rule:
            return Outcome(_mean(problem, rule, cells, counts), counts)
        case Mean() as rule:
            return _weighted_mean(problem, rule, cells, counts)
        case Variance():
            return Outcome(variance(problem, cells, counts), counts)
        case Tally(weighted=True):
            return Outcome(window_sums(problem, cells.cleaned(cells.weights)), counts)
        case Tally(q=q):
            return Outcome(counts if q is None else (counts - 1) * q % 1, counts)
        case other:
            raise NotImplementedError(other)


def _mean(problem: Problem, rule: Mean, cells: Cells, counts: Array) -> Array:
    terms, divisor = cells.cleaned(cells.x), rule.divisor or counts
    if rule.count_padding and not rule.divisor:
        divisor = counts + divisors(problem) - cells._replace(present=None).counts(problem)
    if problem.result_dtype in FLOATS:
        return without_overflow(lambda own: window_sums(problem, own), terms, divisor)
    return _rounded_mean(problem, terms, np.maximum(divisor, 1).astype(np.int64))


def _rounded_mean(problem: Problem, terms: Array, counts: Array) -> Array:
    """64-bit terms are added in halves, and divided as by hand."""
    whole = np.int64(0)
    if terms.itemsize < 8:
        total = window_sums(problem, terms, np.int64)
    else:
        high, low = (window_sums(problem, half.view(np.int64), np.int64) for half in (terms >> 32, terms & (2**32 - 1)))
        whole, rest = np.divmod(high + (low >> 32), counts)
        whole, total = whole << 32, (rest << 32) + (low & (2**32 - 1))
    quotient, rest = np.divmod(total, counts)
    return whole + quotient + (2 * rest + (quotient & 1) > counts)


def _weighted_mean(problem: Problem, rule: Mean, cells: Cells, counts: Array) -> Outcome:
    weights = cells.cleaned(cells.weights)
    totals = window_sums(problem, weights)
    means = without_overflow(lambda own: window_sums(problem, own * weights), cells.cleaned(cells.x), totals)
    if problem.result_dtype in FLOATS:
        return Outcome(means, counts * (totals != 0))
    low, high = integer_range(problem.result_dtype)
    whole = np.where(means >= high, cells.x.dtype.type(high), np.rint(np.maximum(means, low)).astype(cells.x.dtype))
    return Outcome(whole, counts * ((totals != 0) & (means == means)))
