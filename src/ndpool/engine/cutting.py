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
Extent = Callable[[Axis, int], int]  # the room that so many windows of an axis take


class Block(NamedTuple):
    problem: Problem
    cells: tuple[slice, ...]
    windows: tuple[slice, ...]


def cells_under(axis: Axis, windows: int) -> int:
    return max(Direction(axis, False).most_sources(windows), windows)


def _lengths(axes: Sequence[Axis], budget: int, extent: Extent, keeps_taps: bool) -> list[int]:
    lengths = [axis.count for axis in axes]
    for dim, axis in enumerate(axes):
        room = prod(map(extent, axes, lengths))
        if room > budget and not (keeps_taps and axis.den > 1):  # a part of an adaptive axis may number taps otherwise
            # Where windows share their cells, a block's rim is done again by the next.
            least = 4 * Direction(axis, False).rim - 3 if extent is cells_under else 1
            least = SHORTEST_ROW if dim == len(axes) - 1 and axis.is_identity and extent is cells_under else least
            lengths[dim] = even_piece(axis.count, max(axis.count * budget // room, least))
    return lengths


def _pieces(axis: Axis, length: int) -> list[tuple[range, range, Axis]]:
    runs = [range(axis.count)[start : start + length] for start in range(0, axis.count, length)]
    return [(run, *axis.part(run)) for run in runs] if runs[1:] else [(runs[0], range(axis.size), axis)]


def _all_axes(problem: Problem, shape: Shape, first: int) -> list[Axis]:
    unpooled = [Axis(n, n) for n in shape]
    return [*unpooled[:first], *problem.axes, *unpooled[first + len(problem.axes) :]]


def blocks(
    problem: Problem, shape: Shape, first: int, budget: int, keeps_taps: bool, extent: Extent = cells_under
) -> Iterator[Block]:
    """The input has `shape`, and the problem's axes start at its dimension `first`. A window is never cut."""
    return cut(problem, shape, first, _lengths(_all_axes(problem, shape, first), budget, extent, keeps_taps))


def cut(problem: Problem, shape: Shape, first: int, lengths: Sequence[int]) -> Iterator[Block]:
    """As `blocks`, with at most so many outputs along each dimension."""
    stop = first + len(problem.axes)
    for pieces in product(*map(_pieces, _all_axes(problem, shape, first), lengths)):
        windows, cells, parts = zip(*pieces, strict=True)
        outer, inner = prod(map(len, cells[:first])), prod(map(len, cells[stop:]))
        slices = (tuple(slice(run.start, run.stop) for run in runs) for runs in (cells, windows))
        yield Block(problem._replace(outer=outer, axes=parts[first:stop], inner=inner), *slices)
