"""A padded copy one block at a time, where all of it would take too much memory.

A dilated window may span a whole axis with a few taps. Along such an axis a block is *gathered*: it has the cells under
the first tap of all its windows, then those under the second, and so on.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from ndpool.model.borders import Border
from ndpool.model.geometry import Axis, ceil_div, even_piece
from ndpool.model.problem import Problem

from .arrays import Array
from .backend import Allocator
from .cutting import Block, all_axes, blocks_of, lengths_within, touched
from .padding import pad, padded_shape
from .sweeping import Direction

MOST_STRETCHES = 16  # of an axis that is cut, each of which is copied by itself
MOST_GATHERED = 81  # taps; both the blocks and the copies for each grow with them
SHARES = 1, 2, 4, 8  # of the windows over a cell, to which a block shrinks; with fewer it would share too little work


def _gathered_dims(axes: Sequence[Axis], dims: Sequence[int]) -> list[int]:
    own = [dim for dim in dims if 1 < (a := axes[dim]).dilation < a.span and a.window(a.count - 1).stop <= a.size]
    return own if prod(axes[dim].taps for dim in own) <= MOST_GATHERED else []


def _cuts(
    directions: Sequence[Direction], borders: Sequence[Border], room: int, keeps_taps: bool
) -> tuple[list[int], list[int]]:
    """A block's windows along each dimension, and the dimensions along which it is gathered."""
    axes, lengths = [own.axis for own in directions], lengths_within(directions, room // 4, keeps_taps=keeps_taps)
    deep = [border.dim for border in borders if border.padded > MOST_STRETCHES * border.size]
    for dim in deep:
        lengths[dim] = axes[dim].count
    if prod(map(touched, directions, lengths)) <= room:
        return lengths, []
    gathered = _gathered_dims(axes, [border.dim for border in borders if border.dim not in deep])

    def cells() -> int:
        return prod(n * axes[i].taps if i in gathered else touched(directions[i], n) for i, n in enumerate(lengths))

    for dim in gathered:
        lengths[dim] = even_piece(axes[dim].count, max(min(lengths[dim] * room // (2 * cells()), lengths[dim]), 1))
    # Any other dilated axis would hardly get shorter.
    shrinks = [dim for dim, own in enumerate(directions) if own.rim > 1 and own.axis.dilation == 1 and dim not in deep]
    for share in SHARES:
        if cells() <= room:
            break
        for dim in shrinks:
            lengths[dim] = even_piece(axes[dim].count, min(lengths[dim], ceil_div(directions[dim].rim, share)))
    return lengths, gathered


def _pieces(cells: slice, axis: Axis | None) -> list[tuple[slice, slice]]:
    """Places in a block, and their positions in the padded array. There is an axis if the block is gathered."""
    if axis is None:
        return [(slice(None), cells)]
    starts, n = range(cells.start, cells.start + axis.span, axis.dilation), axis.count
    return [(slice(i * n, i * n + n), slice(at, at + n * axis.step, axis.step)) for i, at in enumerate(starts)]


def padded_part(
    backend: Allocator, array: Array, borders: Sequence[Border], cells: Sequence[slice], gathered: dict[int, Axis]
) -> Array:
    sizes = padded_shape(array.shape, borders)
    axes = [gathered.get(dim) if size > 1 else None for dim, size in enumerate(sizes)]
    spans = (len(range(size)[own]) if size > 1 else 1 for size, own in zip(sizes, cells, strict=True))
    part = backend.empty(tuple(a.count * a.taps if a else n for a, n in zip(axes, spans, strict=True)), array.dtype)
    for pieces in product(*map(_pieces, cells, axes)):
        places, positions = zip(*pieces, strict=True)
        pad(backend, array, part[places], borders, positions)
    return part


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
    directions = [Direction(axis, False) for axis in all_axes(problem, padded_shape(sources[0].shape, borders), first)]
    lengths, dims = _cuts(directions, borders, room, keeps_taps)
    for part, cells, windows in blocks_of(problem, first, directions, lengths):
        gathered = {dim: part.axes[dim - first] for dim in dims}
        for dim, own in gathered.items():
            n = own.count
            part = part.with_axis(dim - first, Axis(own.taps * n, n, 1, (own.taps - 1) * n + 1, dilation=n))
        yield Block(part, cells, windows), (padded_part(backend, own, borders, cells, gathered) for own in sources)
