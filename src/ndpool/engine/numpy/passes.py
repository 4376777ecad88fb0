"""Takes a box from its sources to its targets, in a pass for each axis. Lines go in groups, to spare memory."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.cutting import piece_of, runs_of, touched
from ndpool.engine.host import FEWEST_SIDE_BY_SIDE, HostAllocator
from ndpool.engine.padding import add_to_cells, folded, images_up_to
from ndpool.engine.sweeping import Direction
from ndpool.model.borders import Border
from ndpool.model.geometry import Axis, even_piece
from ndpool.model.repeats import repeats_of, shortened
from ndpool.model.windows import resized

from .boxes import Box, Index, coordinates, shape_of
from .chunks import in_chunks, is_mostly_core
from .doubling import State, indexed_targets, overlaps_much
from .folding import Merging

Read = Callable[[Index], State]  # gives the states of those sources
HOST = HostAllocator()
LONG_AXIS = 1024  # whose padding is read in slices, and not by an array of its cells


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
    return _turned(read(_with(group, dim, own)), dim)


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
                result[_with(place, dim, targets)] = part
    return results


def _with(index: Index, dim: int, own: Any) -> Index:
    return *index[:dim], own, *index[dim + 1 :]


def _unfolding_pass(merging: Merging, axis: Axis, dim: int, read: Read, sources: Index, room: int) -> State:
    """Forward along an axis with a mode, each of whose positions is read from the cell that it holds."""
    walked, repeats = shortened(axis)
    padded, border = walked.padded, Border.of(walked)

    def moved(state: State, steps: Callable[[], Array]) -> State:
        """`steps` gives those from the cells to their positions."""
        if not merging.moved:
            return state
        return merging.moved(state, dim, steps().reshape(-1, *(1,) * (len(sources) - 1 - dim)))

    def stretch(index: Index, positions: range, cells: range) -> State:
        rising = cells if cells.step > 0 else cells[::-1]
        state = _turned(read(_with(index, dim, slice(rising.start, rising[-1] + 1, rising.step))), dim)
        parts = (np.broadcast_to(own[:: cells.step // rising.step], (len(positions), *own.shape[1:])) for own in state)
        start, rise = positions.start - axis.pad_lo - cells.start, positions.step - cells.step * (len(cells) > 1)
        return moved(_turned(tuple(parts), dim), lambda: start + rise * np.arange(len(positions) if rise else 1))

    def read_padded(index: Index) -> State:
        if isinstance(at := index[dim], slice) and border.size >= LONG_AXIS and (run := range(padded.size)[at]):
            states = [stretch(index, run[own], cells) for own, cells in border.stretches(run)]
            return tuple(np.concatenate(own, dim) if own[1:] else own[0] for own in zip(*states, strict=True))
        cells = border.cells(positions := coordinates(index)[dim].ravel())
        return moved(read(_with(index, dim, cells)), lambda: positions - axis.pad_lo - cells)

    def read_counted(index: Index) -> State:
        state, positions = read_padded(index), coordinates(index)[dim]
        spared, times = np.zeros_like(positions), np.ones_like(positions)
        for own in repeats:
            spared[positions >= own.positions.stop] += own.spared
            times[(own.positions.start <= positions) & (positions < own.positions.stop)] = own.times
        return merging.repeated(moved(state, lambda: spared), times)

    lines = _with(sources, dim, slice(0, padded.size))
    return _pass(merging, Direction(padded, False), dim, read_counted if repeats else read_padded, lines, room)


def _folding_pass(merging: Merging, axis: Axis, dim: int, read: Read, sources: Index, room: int, cells: range) -> State:
    """Backward, where states are sums. A cell gets those of all the positions that hold it."""
    border, shape = Border.of(axis), resized(shape_of(sources), (dim,), [len(cells)])
    totals = tuple(np.zeros(shape, empty.dtype) for empty in merging.empty)
    is_short = border.size < LONG_AXIS or border.padded <= room
    is_whole = len(cells) == border.size and is_short and not (border.is_cut or repeats_of(axis))
    longest = max(room, len(cells), axis.count) if overlaps_much(axis) else max(room, 1)  # each reads its windows anew
    runs = [(range(border.padded), 1)] if is_whole else images_up_to(axis, cells, longest)
    most = max((len(positions) for positions, _ in runs), default=1)
    for group in groups(sources, room // touched(Direction(axis.padded, True), most), dim):
        own = _turned(_part_of(totals, _with(_within(group, sources), dim, slice(None))), dim)
        for positions, times in runs:
            windows, _, part = piece_of(Direction(axis.padded, True), positions)
            state = _pass(merging, Direction(part, True), dim, read, _with(group, dim, windows), room)
            for total, sums in zip(own, _turned(state, dim), strict=True):
                if is_whole:
                    total += folded(HOST, sums, [border])
                else:
                    add_to_cells(HOST, border, positions, sums * times if times > 1 else sums, total, cells.start)
    return totals


def _part_of(state: State, index: Index) -> State:
    return tuple(part[index] for part in state)


def swept(box: Box, read: Read, merging: Merging) -> State:
    """The states of the box's targets."""
    sources, room = box.sources, box.first_room
    for dim in box.order:
        if not (axis := box.part.axes[dim - 1]).mode:
            state = _pass(merging, Direction(axis, box.backward), dim, read, sources, room)
        elif box.backward:
            cells = range(box.targets[dim].start, box.targets[dim].stop)
            state = _folding_pass(merging, axis, dim, read, sources, room, cells)
        else:
            state = _unfolding_pass(merging, axis, dim, read, sources, room)
        read, sources, room = partial(_part_of, state), tuple(slice(0, n) for n in state[0].shape), box.room
    return state
