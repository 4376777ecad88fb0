"""Lp norms and their gradient.

A window is described by its largest magnitude m and by s, the sum of (|x| / m) ** p. Neither can
overflow, and the norm is m * s ** (1 / p).
"""

from functools import partial
from typing import cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Norm

from .doubling import State, doubled, overlaps_much
from .folding import by_lines, each_axis, fold, in_order, spread
from .sums import window_sums


def _ratio(part: Array, whole: Array) -> Array:
    return np.where(part == whole, 1, part / whole)  # also for 0 / 0 and inf / inf


def _along(p: float, axis: Axis, largest: Array, sums: Array) -> State:
    def merge(earlier: State, later: State) -> State:
        top = np.maximum(earlier[0], later[0])
        return top, sum(sums * _ratio(largest, top) ** p for largest, sums in (earlier, later))

    if overlaps_much(axis):
        return doubled(Direction(axis, False), (largest, sums), merge, (0, 0))
    top = fold(np.maximum, 0, np.float64, axis, largest)
    return top, fold(np.add, 0, np.float64, axis, sums, lambda w, c, _: sums[c] * _ratio(largest[c], top[w]) ** p)


def _lifted(x: Array) -> State:
    return np.abs(x, dtype=np.float64), np.broadcast_to(1.0, x.shape)


def _stages(problem: Problem, p: float, x: Array) -> tuple[list[Array], Array]:
    """m before and after each axis, and the final s."""
    *largest, sums = _lifted(x)
    for dim, axis in in_order(problem):
        state = by_lines(partial(_along, p, axis), largest[-1].swapaxes(0, dim), sums.swapaxes(0, dim))
        top, sums = (part.swapaxes(0, dim) for part in state)
        largest.append(top)
    return largest, sums


def norm(problem: Problem, x: Array) -> Array:
    p = cast(Norm, problem.reduction).p
    if p == 1:
        return window_sums(problem, np.abs(x, dtype=np.float64))

    def finish(largest: Array, sums: Array) -> Array:
        return np.where(largest == 0, 0, largest * sums ** (1 / p))

    return each_axis(problem, partial(_along, p), _lifted, finish, x)


def _back_along(axis: Axis, p: float, shares: Array, largest: Array, top: Array) -> Array:
    """A share is zero where a later axis's windows leave a gap, and a NaN there must not revive it."""

    def rescaled(state: State, least: Array) -> Array:
        return np.where(state[0], state[0] * _ratio(least, state[1]) ** (p - 1), 0)

    def merge(earlier: State, later: State) -> State:
        least = np.minimum(earlier[1], later[1])
        return rescaled(earlier, least) + rescaled(later, least), least

    if overlaps_much(axis):
        return rescaled(doubled(Direction(axis, True), (shares, top), merge, (0, np.inf)), largest)
    return spread(axis, shares, lambda w, c, _: rescaled((shares[w], top[w]), largest[c]))


def gradient(problem: Problem, dy: Array, x: Array) -> Array:
    """sign(x) * (|x| / norm) ** (p - 1), and zero at zero."""
    p, x = cast(Norm, problem.reduction).p, x.reshape(problem.input_shape).astype(np.float64)
    if p < 1 and (dy < 0).any() and (dy > 0).any() and np.isinf(x).any():  # infinite slopes must not cancel early
        return gradient(problem, np.maximum(dy, 0), x) + gradient(problem, np.minimum(dy, 0), x)
    largest, sums = _stages(problem, p, x)
    shares = dy * sums ** (1 / p - 1)
    for stage, (dim, axis) in reversed(list(enumerate(in_order(problem)))):
        arrays = (a.swapaxes(0, dim) for a in (shares, largest[stage], largest[stage + 1]))
        shares = by_lines(lambda *own, axis=axis: (_back_along(axis, p, *own),), *arrays)[0].swapaxes(0, dim)
    return np.where(x == 0, 0, np.where(x < 0, -shares, shares))
