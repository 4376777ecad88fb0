"""Variances and their gradient."""

from typing import cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sweeping import Direction
from ndpool.model.problem import Problem
from ndpool.model.reductions import Variance

from .boxes import Box, Index, Widths, fill_boxes
from .doubling import State, doubled, overlaps_much
from .folding import Merging, adding, fold
from .passes import swept
from .present import Outcome, Source

ZERO, NO_PIVOT, WIDTHS = np.float64(0), np.float64(-np.inf), Widths(state=32, source=80)
EMPTY = ZERO, NO_PIVOT, ZERO, ZERO


def variance(source: Source) -> Outcome:
    """Part of a window is its count, one of its cells, its mean less that cell, and its squared deviations."""

    def read(index: Index) -> State:
        cells = source.cells(index)
        x, present = cells.x.astype(np.float64), np.ones_like(cells.x, bool) if cells.present is None else cells.present
        return present.astype(np.float64), cells.cleaned(x, -np.inf), np.zeros_like(x), cells.cleaned(x - x)

    rule, merging = cast(Variance, source.rule), Merging(_along, EMPTY, sums=(0, 3))
    counts, _, _, squares = swept(source.box, read, merging)
    variances = squares / (counts - rule.correction)
    return Outcome(np.sqrt(variances) if rule.root else variances, counts)


def summary(source: Source, wants_taps: bool) -> Outcome:
    """A cell's slope is its window's scale times its distance from the mean, which takes the place of the taps."""
    rule = cast(Variance, source.rule)
    roots, (totals, counts) = variance(source).values if rule.root else None, source.sums(lambda own: [own.x], float)
    scales, means = 2 / (counts - rule.correction), source.means(totals, counts)
    scales = scales if roots is None else np.where(roots == 0, 0, scales / (2 * roots))
    return Outcome(scales, counts, np.where(np.isfinite(means), means, np.nan))


def gradient(means: Array, problem: Problem, shares: Array, x: Array, dx: Array, accumulate: bool) -> None:
    """A cell that is not finite gets NaN from its windows' means, and so nothing if it is under none.

    One that has a single window gets the mean itself, since to subtract before multiplying keeps more digits.
    """
    means, overlaps = means.reshape(shares.shape), problem.overlaps

    def read(index: Index) -> State:
        return shares[index], shares[index] * means[index] if overlaps else means[index]

    def make(box: Box) -> list[Array]:
        (slopes, offsets), cells = swept(box, read, adding(float, float)), x[box.targets].astype(np.float64)
        cells = np.where(np.isfinite(cells), cells, 0)
        return [cells * slopes - offsets if overlaps else (cells - offsets) * slopes]

    fill_boxes(problem, True, Widths(state=48, source=8), make, [dx], accumulate)


def _merge(earlier: State, later: State) -> State:
    counts, pivots = earlier[0] + later[0], np.where(earlier[0] > 0, earlier[1], later[1])
    step = np.where(later[0] > 0, (later[1] - pivots) + (later[2] - earlier[2]), 0)
    moved = step * (later[0] / np.maximum(counts, 1))
    return counts, pivots, earlier[2] + moved, earlier[3] + later[3] + earlier[0] * moved * step


def _along(direction: Direction, counts: Array, pivots: Array, means: Array, squares: Array) -> State:
    if overlaps_much(direction.axis):
        return doubled(direction, (counts, pivots, means, squares), _merge, EMPTY)
    total, top = fold(np.add, ZERO, direction, counts), fold(np.fmax, NO_PIVOT, direction, pivots)

    def offsets(windows: Array, cells: Array) -> Array:
        return np.where(counts[cells] > 0, (pivots[cells] - top[windows]) + means[cells], 0)

    mean = fold(np.add, ZERO, direction, counts, lambda w, c: counts[c] * offsets(w, c)) / np.maximum(total, 1)

    def deviations(windows: Array, cells: Array) -> Array:
        step = offsets(windows, cells) - mean[windows]
        return squares[cells] + counts[cells] * step * step

    return total, top, mean, fold(np.add, ZERO, direction, counts, deviations)
