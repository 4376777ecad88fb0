"""Lp norms and their gradient.

A window is described by its largest magnitude m and by s, the sum of (|x| / m) ** p. Neither can
overflow, and the norm is m * s ** (1 / p).
"""

from functools import partial
from typing import cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sweeping import Direction
from ndpool.model.problem import Problem
from ndpool.model.reductions import Norm

from .boxes import Box, Index, Widths, fill_boxes
from .doubling import State, doubled, overlaps_much
from .folding import Merging, fold
from .passes import swept
from .sums import sums

ZERO, INFINITY = np.float64(0), np.float64(np.inf)
WIDTHS, GRADIENT_WIDTHS = Widths(state=16, source=48), Widths(state=32, source=64)


def _ratio(part: Array, whole: Array) -> Array:
    return np.where(part == whole, 1, part / whole)  # also for 0 / 0 and inf / inf


def _along(p: float, direction: Direction, largest: Array, powers: Array) -> State:
    def merge(earlier: State, later: State) -> State:
        top = np.maximum(earlier[0], later[0])
        return top, sum(powers * _ratio(largest, top) ** p for largest, powers in (earlier, later))

    if overlaps_much(direction.axis):
        return doubled(direction, (largest, powers), merge, (0, 0))
    top = fold(np.maximum, ZERO, direction, largest)
    return top, fold(np.add, ZERO, direction, powers, lambda w, c: powers[c] * _ratio(largest[c], top[w]) ** p)


def _described(p: float, x: Array, box: Box) -> State:
    def read(index: Index) -> State:
        sizes = np.abs(x[index], dtype=np.float64)
        return sizes, np.broadcast_to(1.0, sizes.shape)

    return swept(box, read, Merging(partial(_along, p), (ZERO, ZERO)))


def pool(problem: Problem, x: Array, y: Array, taps: None) -> None:
    p = cast(Norm, problem.reduction).p

    def norms(box: Box) -> list[Array]:
        if p == 1:
            return [sums(box, lambda index: np.abs(x[index], dtype=np.float64))]
        largest, powers = _described(p, x, box)
        return [np.where(largest == 0, 0, largest * powers ** (1 / p))]

    fill_boxes(problem, False, Widths(state=8, source=8) if p == 1 else WIDTHS, norms, [y])


def _rescaled(p: float, shares: Array, largest: Array, least: Array) -> Array:
    """A share is zero where windows leave a gap, and a NaN there must not revive it."""
    return np.where(shares, shares * _ratio(least, largest) ** (p - 1), 0)


def _back_along(p: float, direction: Direction, shares: Array, largest: Array) -> State:
    """Windows' shares are those of a cell as large as the least of their m."""

    def merge(earlier: State, later: State) -> State:
        least = np.minimum(earlier[1], later[1])
        return sum(_rescaled(p, own, top, least) for own, top in (earlier, later)), least

    if overlaps_much(direction.axis):
        return doubled(direction, (shares, largest), merge, (0, np.inf))
    least = fold(np.minimum, INFINITY, direction, largest)
    return fold(np.add, ZERO, direction, shares, lambda c, w: _rescaled(p, shares[w], largest[w], least[c])), least


def gradient(problem: Problem, dy: Array, x: Array, dx: Array, accumulate: bool) -> None:
    """sign(x) * (|x| / norm) ** (p - 1), and zero at zero."""
    p = cast(Norm, problem.reduction).p
    if p != 1:
        largest, powers = np.empty(dy.shape, x.dtype), np.empty(dy.shape)
        widths = GRADIENT_WIDTHS if x.itemsize == 2 else WIDTHS  # smaller boxes, beside large summaries
        fill_boxes(problem, False, widths, partial(_described, p, x), [largest, powers])
        powers **= 1 / p - 1
    # Infinite slopes must not cancel early.
    splits_signs = p < 1 and (dy < 0).any() and (dy > 0).any() and np.isinf(x).any()

    def spread(box: Box, cells: Array, low: float, high: float) -> Array:
        def read(index: Index) -> State:
            return dy[index].astype(np.float64).clip(low, high) * powers[index], largest[index].astype(np.float64)

        shares, least = swept(box, read, Merging(partial(_back_along, p), (ZERO, INFINITY)))
        return _rescaled(p, shares, least, np.abs(cells))

    def make(box: Box) -> list[Array]:
        cells = x[box.targets].astype(np.float64)
        if p == 1:
            shares = sums(box, dy.__getitem__)
        elif splits_signs:
            shares = spread(box, cells, 0, np.inf) + spread(box, cells, -np.inf, 0)
        else:
            shares = spread(box, cells, -np.inf, np.inf)
        return [np.where(cells == 0, 0, np.where(cells < 0, -shares, shares))]

    fill_boxes(problem, True, GRADIENT_WIDTHS, make, [dx], accumulate)
