"""Copies between arrays of different memory orders. A unit is a tile that spans whole cache lines in both.

A tile is a matrix. Its rows run through the dimensions that are fastest in the target, and its columns through those
that are fastest in the source. A kernel's `offsets` has a pair for each row of a tile, and then for each column.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ..beside import Repeated
from ..settings import Settings
from ..vectors import Number, Pointer, Value, interleave, smaller, transpose
from .common import blocks


@dataclass(frozen=True, kw_only=True)
class Copying(Settings):
    """Strides count bytes, and come in pairs: the source's and the target's."""

    sizes: tuple[Number, ...]
    extents: tuple[Number, ...]  # of a tile
    strides: tuple[tuple[Number, Number], ...]
    side: int  # a tile is made of squares, which are transposed in registers
    run: int  # or of so many elements that are neighbours in both arrays
    repeats: bool  # whether such a run is one element of the source
    rows: Number
    columns: Number
    ahead: int  # how many elements ahead to prefetch, if any


def _each_corner(k: Copying, *arrays: Pointer) -> Iterator[list[Value]]:
    """Its address in both arrays."""
    for unit in k.worker.units():
        corner = [smaller(n * extent, size - extent) for n, extent, size in zip(unit, k.extents, k.sizes, strict=True)]
        yield [
            array.address + sum(at * strides[i] for at, strides in zip(corner, k.strides, strict=True))
            for i, array in enumerate(arrays)
        ]


def copy_apart(k: Copying, source: Pointer, target: Pointer, offsets: Pointer) -> None:
    """A tile has a few rows, and is all one run of the source, as some pixels are."""
    for read_from, write_to in _each_corner(k, source, target):
        rows = [Pointer(write_to + offsets.load(2 * row + 1), k.dtype) for row in range(k.rows)]
        for column in blocks(k.columns, k.side):
            woven = Pointer(read_from, k.dtype).load(column * k.rows, k.side * k.rows)
            for number, row in enumerate(rows):
                row.store(column, woven.pick(range(number, woven.lanes, k.rows)))


def copy_together(k: Copying, source: Pointer, target: Pointer, offsets: Pointer) -> None:
    """A tile has a few columns, and is all one run of the target."""
    for read_from, write_to in _each_corner(k, source, target):
        columns = [Pointer(read_from + offsets.load(2 * (k.rows + n)), k.dtype) for n in range(k.columns)]
        for row in blocks(k.rows, k.side):
            woven = interleave([column.load(row, k.side) for column in columns])
            Pointer(write_to, k.dtype).store(row * k.columns, woven)


def copy_tiles(k: Copying, source: Pointer, target: Pointer, offsets: Pointer) -> None:
    source_kind = Repeated if k.repeats else Pointer
    for read_from, write_to in _each_corner(k, source, target):
        for row in blocks(k.rows, k.side):
            top, lefts = read_from + offsets.load(2 * row), [offsets.load(2 * (row + n) + 1) for n in range(k.side)]
            for column in blocks(k.columns, k.side):
                pairs = offsets.at(2 * (k.rows + column))
                reads = [source_kind(top + pairs.load(2 * n), k.dtype) for n in range(k.side)]
                for read in reads if k.ahead else ():
                    read.prefetch(k.ahead)
                loaded, along = [read.load(0, k.side * k.run) for read in reads], write_to + pairs.load(1)
                for left, values in zip(lefts, transpose(loaded) if k.side > 1 else loaded, strict=True):
                    Pointer(left + along, k.dtype).store(0, values)
