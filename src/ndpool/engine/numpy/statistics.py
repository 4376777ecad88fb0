"""The statistics that can be found axis by axis, among the cells that are present."""

from dataclasses import replace

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sweeping import Direction
from ndpool.model.dtypes import FLOATS, integer_range
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Mean, Sum, Tally, Variance

from . import extremes
from .doubling import State, doubled, overlaps_much
from .folding import each_axis, fold
from .present import Cells, Outcome
from .sums import divisors, window_sums, without_overflow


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
        case Variance(correction, root):
            variances = _squared_deviations(problem, cells) / (counts - correction)
            return Outcome(np.sqrt(variances) if root else variances, counts)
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


def _squared_deviations(problem: Problem, cells: Cells) -> Array:
    """Part of a window is its count, one of its cells, its mean less that cell, and its squared deviations."""

    def lift(x: Array, present: Array) -> State:
        own = Cells(x := x.astype(np.float64), None if cells.present is None else present, None)
        return present.astype(np.float64), own.cleaned(x, -np.inf), np.zeros_like(x), own.cleaned(x - x)

    present = np.broadcast_to(True if cells.present is None else cells.present, cells.x.shape)
    return each_axis(problem, _along, lift, lambda *state: state[3], cells.x, present)


def _merge(earlier: State, later: State) -> State:
    counts, pivots = earlier[0] + later[0], np.where(earlier[0] > 0, earlier[1], later[1])
    step = np.where(later[0] > 0, (later[1] - pivots) + (later[2] - earlier[2]), 0)
    moved = step * (later[0] / np.maximum(counts, 1))
    return counts, pivots, earlier[2] + moved, earlier[3] + later[3] + earlier[0] * moved * step


def _along(axis: Axis, counts: Array, pivots: Array, means: Array, squares: Array) -> State:
    if overlaps_much(axis):
        return doubled(Direction(axis, False), (counts, pivots, means, squares), _merge, (0, -np.inf, 0, 0))
    total, top = fold(np.add, 0, np.float64, axis, counts), fold(np.fmax, -np.inf, np.float64, axis, pivots)

    def offsets(windows: Array, cells: Array) -> Array:
        return np.where(counts[cells] > 0, (pivots[cells] - top[windows]) + means[cells], 0)

    mean = fold(np.add, 0, np.float64, axis, counts, lambda w, c, _: counts[c] * offsets(w, c)) / np.maximum(total, 1)

    def deviations(windows: Array, cells: Array, taps: object) -> Array:
        step = offsets(windows, cells) - mean[windows]
        return squares[cells] + counts[cells] * step * step

    return total, top, mean, fold(np.add, 0, np.float64, axis, counts, deviations)
