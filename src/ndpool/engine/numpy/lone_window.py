"""A window too large for a block of sorting.py. It is read in tiles, and only its sorted cells are held."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, reduce
from math import prod
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.cutting import tiles

from .boxes import Index
from .present import Source

TILE_ELEMENTS = 2**16


def _each_tile(source: Source) -> Iterator[tuple[Index, Array, Array | None]]:
    """In row-major order: its place in the window, its cells in the input's own width, and which are present."""
    along = (axis.cells(0) for axis in source.box.problem.axes)
    window = (slice(None), *(slice(own.start, own.stop, own.step) for own in along))
    source = source._replace(x=source.x[window], operands=[operand[window] for operand in source.operands])
    for tile in tiles(source.x.shape, TILE_ELEMENTS):
        x, present, _ = source.cells(tile)
        yield tile, x if x.itemsize == source.x.itemsize else source.x[tile], present


def _present_cells(source: Source) -> Iterator[Array]:
    return (x.ravel() if present is None else x[present] for _, x, present in _each_tile(source))


@cache
def _bits_in_order(dtype: np.dtype[Any]) -> Array:
    bits = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    return bits[bits.view(dtype).astype(np.float32).argsort()]


def sorted_cells(source: Source) -> Array:
    """Those that are present. NumPy sorts narrow types slowly, so those are counted."""
    dtype = np.dtype(np.uint8) if source.x.dtype == bool else source.x.dtype
    if dtype.itemsize <= 2:
        bits = _bits_in_order(dtype)
        counts = np.zeros(bits.size, np.intp)
        for cells in _present_cells(source):
            counts += np.bincount(cells.view(bits.dtype), minlength=bits.size)
        return bits.repeat(counts[bits]).view(dtype)
    row, count = np.empty(prod(axis.most_cells for axis in source.box.problem.axes), dtype), 0
    for cells in _present_cells(source):
        row[count : count + cells.size], count = cells, count + cells.size
    row[:count].sort()
    return row[:count]


def longest_run(row: Array) -> int:
    """Where the first of the longest runs ends."""
    end = longest = start = 0
    for at in range(0, len(row), TILE_ELEMENTS):
        piece = row[at : at + TILE_ELEMENTS + 1]
        is_last = np.append(piece[1:] != piece[:-1], len(piece) <= TILE_ELEMENTS)
        if (stops := at + 1 + np.flatnonzero(is_last)).size:
            lengths, start = np.diff(stops, prepend=start), stops[-1]
            if lengths.max() > longest:
                end, longest = int(stops[lengths.argmax()]) - 1, lengths.max()
    return end


def tap_of(source: Source, row: Array, rank: int) -> int:
    """Of the cell that a stable sort puts at that rank."""

    def is_equal(cells: Array) -> Array:
        return cells == row[rank] if row[rank] == row[rank] else cells != cells

    axes, earlier = source.box.problem.axes, rank - bisect_left(row, True, hi=rank, key=is_equal)
    for tile, x, present in _each_tile(source):
        found = np.flatnonzero(is_equal(x) if present is None else is_equal(x) & present)
        if earlier < len(found):
            within = np.unravel_index(found[earlier], x.shape)
            cells = (axis.cells(0)[tile[dim].start + within[dim]] for dim, axis in enumerate(axes, 1))
            taps = [(cell - axis.window(0).start) // axis.dilation for cell, axis in zip(cells, axes, strict=True)]
            return reduce(lambda before, dim: before * axes[dim].taps + taps[dim], range(len(axes)), 0)
        earlier -= len(found)
    return -1  # another thread has changed the input
