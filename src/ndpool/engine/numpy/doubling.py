"""Windows that overlap much, in as many passes as their length has bits. The axis comes first in every array here.

Each pass doubles the length of the runs that it holds, and a target takes one run for each bit of its own length.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import Axis

State = tuple[Array, ...]
LEAST_OVERLAP = 8  # windows over a cell, from which this is quicker than a pass for each tap
MOST_SLICES = 32


def overlaps_much(axis: Axis) -> bool:
    return axis.den == 1 and min(axis.taps // axis.step, axis.count) > LEAST_OVERLAP


def _runs(direction: Direction, targets: Array) -> tuple[Array, Array]:
    """The first source of each target, and how many it has."""
    axis, d = direction.axis, direction.axis.dilation
    if not direction.backward:
        starts = targets * axis.step - axis.pad_lo
        first = np.where(starts < 0, starts % d, starts)
        return first, -((first - np.minimum(starts + axis.span, axis.size)) // d)
    (_, period, inverse), cells = direction.strands, targets + axis.pad_lo
    first = np.maximum((cells - axis.span) // axis.step + 1, 0)
    first += (cells // (d // period) % period * inverse - first) % period  # on to one whose taps are in step
    lengths = -((first - np.minimum(cells // axis.step + 1, axis.count)) // period)
    return first, np.where(cells % (d // period) == 0, lengths, 0)


def _in_slices(direction: Direction) -> range:
    return direction.interior if direction.interior and direction.period[1] <= MOST_SLICES else range(0)


def indexed_targets(direction: Direction) -> int:
    """How many go by arrays of positions, which on a single line take more memory than its states."""
    return direction.targets - len(_in_slices(direction)) if overlaps_much(direction.axis) else 0


def _picker(direction: Direction) -> Callable[[int], Iterator[tuple[Any, Any]]]:
    """Gives a function from a bit to the targets that take a run of that length, and to where those runs start.

    Bit 0 stands for each target's first source. The interior goes by slices, which are several times quicker.
    """
    (advance, period), spacing = direction.period, _spacing(direction)
    interior = _in_slices(direction)
    edges = np.r_[: interior.start, interior.stop : direction.targets]
    (starts, lengths), phases = _runs(direction, edges), interior[:period]
    regular = list(zip(phases, *_runs(direction, np.array(phases, np.int64)), strict=True))

    def taken(length: Any, bit: int) -> tuple[Any, Any]:
        return (length > 0) & ((length - 1) & bit == bit), (1 + ((length - 1) & (bit - 1))) * spacing * (bit > 0)

    def pick(bit: int) -> Iterator[tuple[Any, Any]]:
        takes, offsets = taken(lengths, bit)
        yield edges[takes], (starts + offsets)[takes]
        for phase, start, length in regular:
            takes, offset = taken(length, bit)
            if takes:
                stop = start + offset + len(range(phase, interior.stop, period)) * advance
                yield slice(phase, interior.stop, period), slice(start + offset, stop, advance)

    return pick


def _spacing(direction: Direction) -> int:
    return direction.strands[1] if direction.backward else direction.axis.dilation


def doubled(direction: Direction, runs: State, merge: Callable[[State, State], State], empty: tuple[Any, ...]) -> State:
    """Merges each target's sources in their order. One that has none gets `empty`."""
    pick, spacing, length = _picker(direction), _spacing(direction), 1
    results = tuple(
        np.full_like(part, value, shape=(direction.targets, *part.shape[1:]))
        for part, value in zip(runs, empty, strict=True)
    )

    def at(state: State, where: Any) -> State:
        return tuple(part[where] for part in state)

    def put(targets: Any, state: State) -> None:
        for result, part in zip(results, state, strict=True):
            result[targets] = part

    for targets, sources in pick(0):
        put(targets, at(runs, sources))
    longest = -(-direction.most_sources(1) // spacing)
    while length < longest:
        for targets, sources in pick(length):
            put(targets, merge(at(results, targets), at(runs, sources)))
        shift, length = length * spacing, 2 * length
        if length < longest:
            runs = merge(at(runs, slice(-shift)), at(runs, slice(shift, None)))
    return results
