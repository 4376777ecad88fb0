"""Takes a box from its sources to its targets, in a pass for each axis. Lines go in groups, to spare memory."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from ndpool.engine.cutting import runs_of
from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import even_piece
from ndpool.model.windows import resized

from .boxes import Box, Index, shape_of
from .chunks import in_chunks, is_mostly_core
from .doubling import State, indexed_targets
from .folding import Merging

Read = Callable[[Index], State]  # gives the states of those sources
FEWEST_SIDE_BY_SIDE = 8  # along the last dimension; with fewer, NumPy is quicker along one strided line


def groups(index: Index, room: int, whole: int | None = None) -> Iterator[Index]:
    """Parts with about `room` elements, not counting the `whole` dimension."""
    shape, along = [1 if dim == whole else own.stop - own.start for dim, own in enumerate(index)], []
    for dim, own in enumerate(index):
        length = even_piece(shape[dim], max(room // prod(shape[dim + 1 :]), 1))
        length = 1 if dim == len(shape) - 1 and length < min(shape[dim], FEWEST_SIDE_BY_SIDE) else length
        runs = (slice(own.start + run.start, own.start + run.stop) for run in runs_of(shape[dim], length))
        along.append([own] if dim == whole else [*runs])
    return product(*along)


def _within(index: Index, outer: Index) -> Index:
    return tuple(slice(own.start - to.start, own.stop - to.start) for own, to in zip(index, outer, strict=True))


def _turned(state: State, dim: int) -> State:
    return tuple(part.swapaxes(0, dim) for part in state)


def _lines(read: Read, group: Index, dim: int, at: Any) -> State:
    """At those sources, which count from the group's first."""
    first = group[dim].start
    own = slice(first + at.start, first + at.stop, at.step) if isinstance(at, range) else first + at
    return _turned(read((*group[:dim], own, *group[dim + 1 :])), dim)


def _pass(merging: Merging, direction: Direction, dim: int, read: Read, sources: Index, room: int) -> State:
    extent, shape, results = max(direction.sources, direction.targets), shape_of(sources), State()
    goes_in_chunks = extent + 2 * indexed_targets(direction) > 2 * room or is_mostly_core(direction)
    if not goes_in_chunks and prod(shape) // shape[dim] * extent <= 2 * room:
        return _turned(merging.along(direction, *_turned(read(sources), dim)), dim)
    for group in groups(sources, room // extent, dim):
        lines, place = partial(_lines, read, group, dim), _within(group, sources)
        for targets, state in (
            in_chunks(merging, direction, lines, min(extent, room))
            if goes_in_chunks
            else [(slice(None), merging.along(direction, *lines(range(direction.sources))))]
        ):
            results = results or tuple(np.empty(resized(shape, (dim,), [direction.targets]), p.dtype) for p in state)
            for result, part in zip(results, _turned(state, dim), strict=True):
                result[(*place[:dim], targets, *place[dim + 1 :])] = part
    return results


def _part_of(state: State, index: Index) -> State:
    return tuple(part[index] for part in state)


def swept(box: Box, read: Read, merging: Merging) -> State:
    """The states of the box's targets."""
    sources, room = box.sources, box.first_room
    for dim in box.order:
        state = _pass(merging, Direction(box.part.axes[dim - 1], box.backward), dim, read, sources, room)
        read, sources, room = partial(_part_of, state), tuple(slice(0, n) for n in state[0].shape), box.room
    return state
