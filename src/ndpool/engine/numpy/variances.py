"""Variances and their gradient."""

from functools import partial
from typing import cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Variance

from .doubling import State, doubled, overlaps_much
from .folding import each_axis, fold
from .present import Cells, Outcome
from .sums import spread_sums, window_sums, without_overflow


def variance(problem: Problem, cells: Cells, counts: Array) -> Array:
    rule = cast(Variance, problem.reduction)
    variances = _squared_deviations(problem, cells) / (counts - rule.correction)
    return np.sqrt(variances) if rule.root else variances


def summary(problem: Problem, cells: Cells, wants_taps: bool) -> Outcome:
    """A cell's slope is its window's scale times its distance from the mean. They are paired as a complex number."""
    rule, counts = cast(Variance, problem.reduction), cells.counts(problem)
    scales = 2 / (counts - rule.correction)
    if rule.root:
        roots = variance(problem, cells, counts)
        scales = np.where(roots == 0, 0, scales / (2 * roots))
    means = without_overflow(partial(window_sums, problem), cells.cleaned(cells.x), counts)
    pairs = np.empty_like(means, np.complex128)
    pairs.real, pairs.imag = scales, np.where(np.isfinite(means), means, np.nan)
    return Outcome(pairs, counts)


def weigh(summaries: Array, dy: Array) -> None:
    """Makes each pair into dy * scale, and that times the mean. A window with no scale passes nothing on."""
    np.multiply(summaries.real, dy, out=summaries.real, where=summaries.real != 0)
    summaries.imag *= summaries.real


def gradient(problem: Problem, weighed: Array, x: Array) -> Array:
    """A cell that is not finite gets NaN from its windows' means, and so nothing if it is under none."""
    sums, x = spread_sums(problem, weighed), x.reshape(problem.input_shape).astype(np.float64)
    return np.where(np.isfinite(x), x, 0) * sums.real - sums.imag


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
