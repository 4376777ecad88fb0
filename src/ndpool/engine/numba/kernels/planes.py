"""Small planes with channels first, whose rows would not fill a vector. A unit is a group of planes.

The group is transposed into the cache, so that each plane has a lane as if it were a channel.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

from ..axes import Over
from ..beside import Beside
from ..reducers import reducer_for
from ..settings import Settings
from ..shares import Shares
from ..vectors import Number, Pointer, loop, smaller, transpose
from .common import counted, prefetch, reduce_window, vectors
from .gather import gather_cell

BLOCK = 8  # planes and cells that are transposed at once


@dataclass(frozen=True, kw_only=True)
class Groups(Settings):
    lanes: int  # planes in a group


def _each_group(k: Groups, read: Sequence[Any], written: Sequence[Any]) -> Iterator[list[Pointer]]:
    """Arrays come with the length of their planes. Gives their stand-ins, those that are read first."""
    stand_ins = [k.worker.allocate(array.dtype, length * k.lanes) for array, length in (*read, *written)]
    for (group,) in k.worker.units():
        first = smaller(group * k.lanes, k.outer - k.lanes)
        for (array, length), stand_in in zip(read, stand_ins, strict=False):
            for plane in loop(0, k.lanes, BLOCK):
                for at, cells in vectors(length, BLOCK):
                    # The next group, in the order of its memory.
                    prefetch(array, (first + k.lanes + plane) * length + at * BLOCK, cells * BLOCK)
                    rows = [array.load((first + plane + p) * length + at, cells) for p in range(BLOCK)]
                    for cell, lanes in enumerate(transpose(rows)):
                        stand_in.store((at + cell) * k.lanes + plane, lanes)
        yield stand_ins
        for (array, length), stand_in in zip(written, stand_ins[len(read) :], strict=True):
            for plane in loop(0, k.lanes, BLOCK):
                for at, cells in vectors(length, BLOCK):
                    rows = transpose([stand_in.load((at + cell) * k.lanes + plane, BLOCK) for cell in range(cells)])
                    for p, row in enumerate(rows):
                        array.store((first + plane + p) * length + at, row)


def _each_position(
    extents: Sequence[Number], describe: Sequence[Callable[[Number], Any]], at: Number = 0
) -> Iterator[Any]:
    """Gives a plane's flat positions, each with describe[axis](coordinate) for all axes."""
    if not extents:
        yield at, []
        return
    for coordinate in loop(0, extents[0]):
        own = describe[0](coordinate)
        for position, later in _each_position(extents[1:], describe[1:], at * extents[0] + coordinate):
            yield position, [own, *later]


def planes(k: Groups, *arrays: Pointer) -> None:
    reducer, counts = reducer_for(k), [axis.count for axis in k.axes]
    last, cells = len(arrays) - k.operands, prod(axis.size for axis in k.axes)
    read, written = [(a, cells) for a in (arrays[0], *arrays[last:])], [(a, prod(counts)) for a in arrays[1:last]]
    for stand_ins in _each_group(k, read, written):
        source, results = Beside(*stand_ins[: len(read)]), stand_ins[len(read) :]
        for window, spans in _each_position(counts, [axis.span for axis in k.axes]):
            state = reduce_window(k, reducer, source, 0, spans, 0, k.lanes)
            reducer.store(results, window * k.lanes, state, counted(spans))


def gather_planes(k: Groups, dx: Pointer, *read: Pointer) -> None:
    sizes, windows = [axis.size for axis in k.axes], prod(axis.count for axis in k.axes)
    for *sources, result in _each_group(k, [(array, windows) for array in read], [(dx, prod(sizes))]):
        for _, overs in _each_position(sizes, [partial(Over.of, axis) for axis in k.axes]):
            gather_cell(k, Shares(k, *sources), result, 0, overs, 0, k.lanes)
