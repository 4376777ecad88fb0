"""Merges the sources of each target along one axis. That axis comes first in every array here.

The loop runs over the axis's taps or over its windows, whichever are fewer. doubling.py takes over if both are many.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import Axis, ceil_div

from .doubling import State, doubled, overlaps_much

Term = Callable[[Any, Any], Array]  # term(targets, sources) gives what those sources bring to those targets
TAPS_IN_A_SUM = 32  # more are added in parts, since the error of a running sum grows with its length


class Merging(NamedTuple):
    """A reduction, by states that stand for parts of windows. Their order must not matter."""

    along: Callable[..., State]  # along(direction, *the sources' state) gives the targets' state
    empty: tuple[Any, ...]  # NumPy scalars, of the dtypes that `along` gives
    moved: Callable[[State, int, Array], State] | None = None  # so far along a dimension, if states know their place
    sums: Sequence[int] = ()  # the parts that double when a state is merged with itself; the others stay

    def repeated(self, state: State, times: Array) -> State:
        """Merged with itself, so many times in all."""
        product = partial(np.multiply, times, casting="unsafe")
        return tuple(
            product(part, dtype=self.empty[i].dtype) if i in self.sums else part for i, part in enumerate(state)
        )


def window_bounds(axis: Axis, windows: Array = None) -> tuple[Array, Array]:
    origins = (np.arange(axis.count) if windows is None else windows) * axis.step + axis.phase
    return origins // axis.den - axis.pad_lo, -(-(origins + axis.span) // axis.den) - axis.pad_lo


def _each_tap(axis: Axis) -> Iterator[tuple[Any, Any]]:
    """The windows in which a tap is inside the input, and its cell in each of them."""
    if axis.den > 1:
        starts, stops = (bound.clip(0, axis.size) for bound in window_bounds(axis))
        for tap in range(axis.taps):
            (windows,) = np.nonzero(starts + tap < stops)
            yield windows, starts[windows] + tap
        return
    for offset in axis.window(0):
        first, stop = max(0, ceil_div(-offset, axis.step)), min(axis.count, ceil_div(axis.size - offset, axis.step))
        if first < stop:
            yield slice(first, stop), slice(offset + first * axis.step, offset + (stop - 1) * axis.step + 1, axis.step)


def _each_window(axis: Axis) -> Iterator[tuple[int, slice]]:
    for o in range(axis.count):
        if cells := axis.cells(o):
            yield o, slice(cells.start, cells.stop, cells.step)


def fold(ufunc: np.ufunc, initial: Any, direction: Direction, values: Array, term: Term | None = None) -> Array:
    """Combines the terms of each target, by default the values themselves, in the dtype of `initial`."""
    axis, dtype = direction.axis, initial.dtype
    if term is None and overlaps_much(axis):
        (result,) = doubled(direction, (values.astype(dtype, copy=False),), lambda a, b: (ufunc(*a, *b),), (initial,))
        return ufunc(result, initial, out=result)
    folded = partial(_fold_pairs, ufunc, initial, direction, values, term or (lambda targets, sources: values[sources]))
    if axis.taps > axis.count:
        return folded(_each_window(axis))
    if direction.backward or ufunc is not np.add or dtype.kind != "f":
        return folded(_each_tap(axis))
    taps = _each_tap(axis)
    parts = (folded(islice(taps, TAPS_IN_A_SUM)) for _ in range(0, axis.taps, TAPS_IN_A_SUM))
    return reduce(iadd, parts)


def _fold_pairs(
    ufunc: np.ufunc, initial: Any, direction: Direction, values: Array, term: Term, pairs: Iterator[tuple[Any, Any]]
) -> Array:
    result = np.full_like(values, initial, dtype := initial.dtype, shape=(direction.targets, *values.shape[1:]))
    for pair in pairs:
        targets, sources = pair[::-1] if direction.backward else pair
        terms = term(targets, sources)
        if isinstance(targets, int):
            result[targets] = ufunc(result[targets], ufunc.reduce(terms, axis=0, dtype=dtype))
        elif direction.backward and not isinstance(targets, slice):  # several windows may start at the same cell
            ufunc.at(result, targets, terms)
        else:
            so_far = result[targets]
            result[targets] = ufunc(so_far, terms, out=so_far)
    return result


def _each_part(ufunc: np.ufunc, empty: tuple[Any, ...], direction: Direction, *state: Array) -> State:
    return tuple(fold(ufunc, initial, direction, part) for part, initial in zip(state, empty, strict=True))


def by_ufunc(ufunc: np.ufunc, *empty: Any) -> Merging:
    """Of each part of a state on its own."""
    return Merging(partial(_each_part, ufunc, empty), empty, sums=range(len(empty) * (ufunc is np.add)))


def adding(*dtypes: Any) -> Merging:
    return by_ufunc(np.add, *(np.dtype(dtype).type(0) for dtype in dtypes))
