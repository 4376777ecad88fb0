"""A padded copy one block at a time, on the CPU, where all of it would take too much memory."""

from collections.abc import Iterator, Sequence
from math import prod

from ndpool.model.borders import Border
from ndpool.model.geometry import ceil_div, even_piece
from ndpool.model.problem import Problem

from .arrays import Array
from .backend import Allocator
from .cutting import Block, all_axes, blocks_of, lengths_within, touched
from .padding import pad, padded_shape
from .sweeping import Direction

MOST_STRETCHES = 16  # of an axis that is cut, each of which is copied by itself
SHARES = 1, 2, 4, 8  # of the windows over a cell, to which a block shrinks; with fewer it would share too little work


def _blocks(
    problem: Problem, first: int, x: Array, borders: Sequence[Border], room: int, keeps_taps: bool
) -> Iterator[Block]:
    directions = [Direction(axis, False) for axis in all_axes(problem, padded_shape(x.shape, borders), first)]
    lengths = lengths_within(directions, room // 4, keeps_taps=keeps_taps)
    # A dilated axis would hardly get shorter, and its few taps do not repay the copies.
    shrinks = [dim for dim, own in enumerate(directions) if own.rim > 1 and own.axis.dilation == 1]
    for share in SHARES:
        if prod(map(touched, directions, lengths)) <= room:
            break
        for dim in shrinks:
            own = directions[dim]
            lengths[dim] = even_piece(own.targets, min(lengths[dim], ceil_div(own.rim, share)))
    for border in borders:
        if border.padded > MOST_STRETCHES * border.size:
            lengths[border.dim] = directions[border.dim].targets
    return blocks_of(problem, first, directions, lengths)


def _padded_part(backend: Allocator, array: Array, borders: Sequence[Border], cells: Sequence[slice]) -> Array:
    sizes = zip(padded_shape(array.shape, borders), cells, strict=True)
    shape = tuple(len(range(size)[own]) if size > 1 else 1 for size, own in sizes)
    return pad(backend, array, backend.empty(shape, array.dtype), borders, cells)


def padded_blocks(
    backend: Allocator,
    problem: Problem,
    first: int,
    sources: Sequence[Array],
    borders: Sequence[Border],
    room: int,
    keeps_taps: bool,
) -> Iterator[tuple[Block, Iterator[Array]]]:
    """Of at most `room` cells if they can, each with its part of the padded sources. All is in the problem's order."""
    for block in _blocks(problem, first, sources[0], borders, room, keeps_taps):
        yield block, (_padded_part(backend, array, borders, block.cells) for array in sources)
