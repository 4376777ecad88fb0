"""Cuts a pass's targets into boxes, so that what is made for one stays in the cache, or at least within bounds.

Forward the targets are windows and their sources cells, and for a gradient the other way round.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.cutting import all_axes, allowance_for, lengths_within, pieces, touched
from ndpool.engine.sweeping import Direction, sweep_order
from ndpool.model.geometry import ceil_div, even_piece
from ndpool.model.problem import Problem
from ndpool.model.repeats import repeats_of
from ndpool.model.windows import Shape

from .doubling import overlaps_much
from .filling import fill

BLOCK_ELEMENTS = 2**19
HELD_STATES, PASSING_STATES = 2, 5  # the states' worth of memory for an element of a box, and of a group of lines

Index = tuple[Any, ...]  # into a whole array: a slice for each dimension, but at most one array of positions


class Widths(NamedTuple):
    """In bytes, counting the temporaries of NumPy. They set the size of a box."""

    state: int  # of an element between two passes
    source: int  # of all that is made for one, unless it is doubled


class Box(NamedTuple):
    problem: Problem
    part: Problem  # of these sources and targets alone
    backward: bool
    sources: Index
    targets: Index
    order: list[int]  # of the dimensions to pass along
    first_room: int  # the elements that the first pass takes at once
    room: int  # and the others

    @staticmethod
    def whole(problem: Problem) -> "Box":
        sources, targets = (tuple(slice(0, n) for n in own) for own in (problem.input_shape, problem.output_shape))
        return Box(problem, problem, False, sources, targets, _order(problem, False), *[BLOCK_ELEMENTS] * 2)


def shape_of(index: Index) -> Shape:
    return tuple(own.stop - own.start for own in index)


def coordinates(index: Index) -> list[Array]:
    """Along each dimension, in shapes that broadcast."""
    along = (np.arange(own.start, own.stop, own.step) if isinstance(own, slice) else own for own in index)
    return [own.reshape(-1, *(1,) * (len(index) - 1 - dim)) for dim, own in enumerate(along)]


def _order(problem: Problem, backward: bool) -> list[int]:
    return [1 + dim for dim in sweep_order(problem, backward, False, ignores_ties=True)]


def _limits(problem: Problem, first: Direction, widths: Widths) -> tuple[int, int, int]:
    """The elements that a box may hold, and its two rooms. Each is to take about the memory of input and output."""
    allowance, passing = allowance_for(problem), PASSING_STATES * widths.state
    gathered = problem.itemsize if first.axis.mode else 0
    gathered += 2 * widths.state * bool(repeats_of(first.axis))  # which are multiplied as states
    reading = gathered + widths.source + ceil_div(passing * min(first.targets, first.sources), first.sources)
    passed = min(allowance, BLOCK_ELEMENTS * passing)
    first_room = passed // (passing if overlaps_much(first.axis) else min(reading, passing))
    return allowance // (HELD_STATES * widths.state), first_room, passed // passing


def each_box(problem: Problem, backward: bool, widths: Widths) -> Iterator[Box]:
    """A box is a few windows each way, since the next reads its rim again.

    If that is too large, it is cut thinner along the dimension that goes first, whose sources are read bit by bit.
    """
    directions = [Direction(axis, backward) for axis in all_axes(problem, problem.input_shape, 1)]
    order = _order(problem, backward)
    held, first_room, room = _limits(problem, directions[order[0]], widths)
    lengths = lengths_within(directions, first_room)
    extents = [*map(touched, directions, lengths)]
    if prod(extents) > held * extents[order[0]]:  # even one layer of targets would be too large
        order.sort(key=lambda dim: extents[dim] < max(extents[1:-1]))
        first_room = room
    layers = max(held * extents[order[0]] // prod(extents), 1)
    lengths[order[0]] = even_piece(directions[order[0]].targets, min(lengths[order[0]], layers))
    for sources, targets, (outer, *axes, inner) in pieces(directions, lengths):
        part = problem._replace(outer=outer.size, axes=tuple(axes), inner=inner.size)
        yield Box(problem, part, backward, sources, targets, order, first_room, room)


def boxes_within(box: Box, widths: Widths) -> Iterator[tuple[Box, Index]]:
    """For wider states than it was cut for. Also gives where each one's targets lie among its own."""

    def shifted(index: Index, outer: Index) -> Index:
        return tuple(slice(to.start + own.start, to.start + own.stop) for own, to in zip(index, outer, strict=True))

    for own in each_box(box.part, box.backward, widths):
        sources, targets = shifted(own.sources, box.sources), shifted(own.targets, box.targets)
        yield own._replace(problem=box.problem, sources=sources, targets=targets), own.targets


def fill_boxes(
    problem: Problem,
    backward: bool,
    widths: Widths,
    make: Callable[[Box], Sequence[Array]],
    arrays: Sequence[Array | None],
    accumulate: bool = False,
) -> None:
    """make(box) gives the values for each of the arrays. One that is None is skipped."""
    for box in each_box(problem, backward, widths):
        targets = [array if array is None else array[box.targets] for array in arrays]
        fill(prod(shape_of(box.targets)), targets, partial(make, box), accumulate)
