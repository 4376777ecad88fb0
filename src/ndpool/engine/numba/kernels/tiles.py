"""Copies between arrays of different memory orders. A unit is a tile that spans whole cache lines in both."""

from dataclasses import dataclass

from ..settings import Settings
from ..vectors import Number, Pointer, loop, smaller, transpose


@dataclass(frozen=True, kw_only=True)
class Copying(Settings):
    """Strides count bytes, and come in pairs: the source's and the target's."""

    sizes: tuple[Number, ...]
    extents: tuple[Number, ...]  # of a tile
    strides: tuple[tuple[Number, Number], ...]
    side: int  # a tile is made of squares, which are transposed in registers
    run: int  # or of so many elements that are neighbours in both arrays
    pitches: tuple[Number, Number]  # from one row of a square to the next
    squares: Number


def copy_tiles(k: Copying, source: Pointer, target: Pointer, offsets: Pointer) -> None:
    """`offsets` has a pair for each square of a tile."""
    for unit in k.worker.units():
        corner = [smaller(n * extent, size - extent) for n, extent, size in zip(unit, k.extents, k.sizes, strict=True)]
        starts = [
            array.address + sum(at * strides[i] for at, strides in zip(corner, k.strides, strict=True))
            for i, array in enumerate((source, target))
        ]
        for square in loop(0, k.squares):
            reads, writes = (
                [Pointer(start + offsets.load(2 * square + i) + row * k.pitches[i], k.dtype) for row in range(k.side)]
                for i, start in enumerate(starts)
            )
            loaded = [row.load(0, k.side * k.run) for row in reads]
            for row, values in zip(writes, transpose(loaded) if k.side > 1 else loaded, strict=True):
                row.store(0, values)
