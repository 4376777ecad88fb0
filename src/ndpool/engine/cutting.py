"""Cuts a problem into blocks along any of its dimensions, so that what is made of one block is small."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from ndpool.model.geometry import Axis, even_piece
from ndpool.model.problem import Problem
from ndpool.model.windows import Shape

from .sweeping import Direction

SHORTEST_ROW = 64  # of the last dimension, along which vectors run
Extent = Callable[[Direction, int], int]  # the room that so many targets take


class Block(NamedTuple):
    problem: Problem
    cells: tuple[slice, ...]
    windows: tuple[slice, ...]


def touched(direction: Direction, targets: int) -> int:
    return max(direction.most_sources(targets), targets)


def lengths_within(
    directions: Sequence[Direction], budget: int, extent: Extent = touched, keeps_taps: bool = False
) -> list[int]:
    """In targets, along each dimension. The first dimensions are cut first."""
    lengths = [direction.targets for direction in directions]
    for dim, (axis, _) in enumerate(directions):
        room = prod(map(extent, directions, lengths))
        if room > budget and not (keeps_taps and axis.den > 1):  # a part of an adaptive axis may number taps otherwise
            # Where windows share their cells, a block's rim is done again by the next.
            least = 4 * Direction(axis, False).rim - 3 if extent is touched else 1
            least = SHORTEST_ROW if dim == len(lengths) - 1 and axis.is_identity and extent is touched else least
            lengths[dim] = even_piece(lengths[dim], max(lengths[dim] * budget // room, least))
    return lengths


def runs_of(total: int, length: int) -> list[range]:
    return [range(start, min(start + length, total)) for start in range(0, total, length)]


def _pieces(axis: Axis, length: int) -> list[tuple[range, range, Axis]]:
    runs = runs_of(axis.count, length)
    return [(run, *axis.part(run)) for run in runs] if runs[1:] else [(runs[0], range(axis.size), axis)]


def all_axes(problem: Problem, shape: Shape, first: int) -> list[Axis]:
    """The input has `shape`, and the problem's axes start at its dimension `first`."""
    unpooled = [Axis(n, n) for n in shape]
    return [*unpooled[:first], *problem.axes, *unpooled[first + len(problem.axes) :]]


def blocks(
    problem: Problem, shape: Shape, first: int, budget: int, keeps_taps: bool, extent: Extent = touched
) -> Iterator[Block]:
    """A window is never cut."""
    axes, stop = all_axes(problem, shape, first), first + len(problem.axes)
    lengths = lengths_within([Direction(axis, False) for axis in axes], budget, extent, keeps_taps)
    for pieces in product(*map(_pieces, axes, lengths)):
        windows, cells, parts = zip(*pieces, strict=True)
        outer, inner = prod(map(len, cells[:first])), prod(map(len, cells[stop:]))
        slices = (tuple(slice(run.start, run.stop) for run in runs) for runs in (cells, windows))
        yield Block(problem._replace(outer=outer, axes=parts[first:stop], inner=inner), *slices)
