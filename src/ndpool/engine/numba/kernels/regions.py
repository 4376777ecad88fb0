"""ROI align, from the sparse matrices of engine/sampling.py. Lanes are channels.

Going forward, a unit is a slab of one box's channels. For the gradient it is a slab of one image's, which takes that
image's boxes in order. With channels first, the rows under a bin are combined along the row, and then transposed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from ..settings import Settings
from ..vectors import (
    Number,
    Pointer,
    Value,
    Variable,
    constant,
    larger,
    loop,
    math,
    select,
    smaller,
    splat,
    transpose,
)
from .common import blocks, vectors


@dataclass(frozen=True, kw_only=True)
class Aligning(Settings):
    """`outer` is the boxes and `inner` the channels."""

    sizes: tuple[Number, ...]
    bins: tuple[Number, ...]
    lanes: int
    slab: Number  # channels
    run: int  # with channels first, the cells of a row that are taken at once


class Matrices:
    """Of all boxes, and of one axis after the other."""

    def __init__(self, k: Aligning, starts: Pointer, cells: Pointer, weights: Pointer) -> None:
        self.k, self.starts, self.cells, self.weights = k, starts, cells, weights

    def entries(self, axis: int, box: Value, first: Number, stop: Number) -> tuple[Value, Value]:
        """Of those bins."""
        row = self.k.outer * sum(self.k.bins[:axis]) + box * self.k.bins[axis]
        return self.starts.load(row + first), self.starts.load(row + stop)

    def each_bin(self, box: Value, axes: int, number: Number = 0, entries: Sequence[Any] = ()) -> Iterator[Any]:
        """Over the first few axes. Gives the flat bin, and its entries on each."""
        if len(entries) == axes:
            yield number, entries
            return
        for own in loop(0, bins := self.k.bins[len(entries)]):
            yield from self.each_bin(
                box, axes, number * bins + own, [*entries, self.entries(len(entries), box, own, own + 1)]
            )

    def each_cell(self, entries: Sequence[Any], axis: int = 0, cell: Number = 0, weight: Number = 1) -> Iterator[Any]:
        if not entries:
            yield cell, weight
            return
        for at in loop(*entries[0]):
            further = cell * self.k.sizes[axis] + self.cells.load(at), weight * self.weights.load(at)
            yield from self.each_cell(entries[1:], axis + 1, *further)

    def columns(self, box: Value) -> tuple[Value, Value]:
        """The stretch of a row that the box reads."""
        bounds, last = Variable(self.k.sizes[-1], 0), len(self.k.sizes) - 1
        for at in loop(*self.entries(last, box, 0, self.k.bins[-1])):
            bounds.set(smaller(bounds.value, self.cells.load(at)), larger(bounds.values[1], self.cells.load(at) + 1))
        return bounds.values[0], bounds.values[1]


def _plus(total: Value, values: Value, weight: Number) -> Value:
    return math("fmuladd", values.to(total.dtype), weight, total)


def _zeros(k: Aligning, lanes: int) -> Value:
    return splat(0, k.working, lanes)


def _each_box_of_image(k: Aligning, image: Value) -> Iterator[Value]:
    """The table has where each image's boxes start, and then the boxes by image."""
    table = k.worker.table
    for at in loop(table.load(image), table.load(image + 1)):
        k.worker.stop_if_asked()
        yield table.load(k.grid[0] + 1 + at)


def align_channels(k: Aligning, x: Pointer, y: Pointer, *tables: Pointer) -> None:
    """The table has each box's image."""
    matrices = Matrices(k, *tables)
    for (box,) in k.worker.units():
        image = x.at(k.worker.table.load(box) * prod(k.sizes) * k.inner)
        for number, entries in matrices.each_bin(box, len(k.bins)):
            for channel in blocks(k.inner, k.lanes):
                total = Variable(_zeros(k, k.lanes))
                for cell, weight in matrices.each_cell(entries):
                    total.set(_plus(total.value, image.load(cell * k.inner + channel, k.lanes), weight))
                y.store((box * prod(k.bins) + number) * k.inner + channel, total.value)


def spread_channels(k: Aligning, dy: Pointer, dx: Pointer, *tables: Pointer) -> None:
    matrices = Matrices(k, *tables)
    for image, slab in k.worker.units():
        sums = dx.at(image * prod(k.sizes) * k.inner)
        for box in _each_box_of_image(k, image):
            for number, entries in matrices.each_bin(box, len(k.bins)):
                for channel in loop(slab * k.slab, smaller((slab + 1) * k.slab, k.inner), k.lanes):
                    shares = dy.load((box * prod(k.bins) + number) * k.inner + channel, k.lanes)
                    for cell, weight in matrices.each_cell(entries):
                        at = cell * k.inner + channel
                        sums.store(at, _plus(sums.load(at, k.lanes), shares, weight))


def _planes(k: Aligning, array: Pointer, first: Value, slab: Value, length: Number) -> list[Pointer]:
    """Lanes beyond the last channel repeat it."""
    return [
        array.at((first * k.inner + smaller(slab * k.lanes + lane, k.inner - 1)) * length) for lane in range(k.lanes)
    ]


def _runs(k: Aligning, first: Value, stop: Value, size: Number) -> Iterator[Value]:
    for at in loop(first, stop, k.run):
        yield smaller(at, size - k.run)


def align_planes(k: Aligning, x: Pointer, y: Pointer, *tables: Pointer) -> None:
    matrices, last, bins = Matrices(k, *tables), len(k.bins) - 1, prod(k.bins)
    line, results = (k.worker.allocate(k.working, length * k.lanes) for length in (k.sizes[-1], bins))
    for slab, box in k.worker.units():
        planes, columns = _planes(k, x, k.worker.table.load(box), slab, prod(k.sizes)), matrices.columns(box)
        for row, entries in matrices.each_bin(box, last):
            for at in _runs(k, *columns, k.sizes[-1]):
                totals = Variable(*[_zeros(k, k.run)] * k.lanes)
                for cell, weight in matrices.each_cell(entries):
                    rows = (plane.load(cell * k.sizes[-1] + at, k.run) for plane in planes)
                    totals.set(*(_plus(total, own, weight) for total, own in zip(totals.values, rows, strict=True)))
                for column, lanes in enumerate(transpose(totals.values)):
                    line.store((at + column) * k.lanes, lanes)
            for own in loop(0, k.bins[-1]):
                total = Variable(_zeros(k, k.lanes))
                for cell, weight in matrices.each_cell([matrices.entries(last, box, own, own + 1)]):
                    total.set(_plus(total.value, line.load(cell * k.lanes, k.lanes), weight))
                results.store((row * k.bins[-1] + own) * k.lanes, total.value)
        for at, count in vectors(bins, k.lanes):
            by_channel = transpose([results.load((at + own) * k.lanes, k.lanes) for own in range(count)])
            for plane, values in zip(_planes(k, y, box, slab, bins), by_channel, strict=True):
                plane.store(at, values)


def spread_planes(k: Aligning, dy: Pointer, dx: Pointer, *tables: Pointer) -> None:
    matrices, last, bins = Matrices(k, *tables), len(k.bins) - 1, prod(k.bins)
    line, shares = (k.worker.allocate(k.working, length * k.lanes) for length in (k.sizes[-1], bins))
    for at in loop(0, k.sizes[-1]):
        line.store(at * k.lanes, _zeros(k, k.lanes))
    for image, slab in k.worker.units():
        planes, is_real = (
            _planes(k, dx, image, slab, prod(k.sizes)),
            slab * k.lanes + constant(range(k.lanes)) < k.inner,
        )
        for box in _each_box_of_image(k, image):
            columns = matrices.columns(box)
            for at, count in vectors(bins, k.lanes):
                by_bin = transpose([plane.load(at, count).to(k.working) for plane in _planes(k, dy, box, slab, bins)])
                for own, lanes in enumerate(by_bin):
                    shares.store((at + own) * k.lanes, select(is_real, lanes, 0))
            for row, entries in matrices.each_bin(box, last):
                for own in loop(0, k.bins[-1]):
                    share = shares.load((row * k.bins[-1] + own) * k.lanes, k.lanes)
                    for cell, weight in matrices.each_cell([matrices.entries(last, box, own, own + 1)]):
                        line.store(cell * k.lanes, _plus(line.load(cell * k.lanes, k.lanes), share, weight))
                for at in _runs(k, *columns, k.sizes[-1]):
                    rows = transpose([line.load((at + column) * k.lanes, k.lanes) for column in range(k.run)])
                    for column in range(k.run):  # so that a run which is moved back adds nothing twice
                        line.store((at + column) * k.lanes, _zeros(k, k.lanes))
                    for cell, weight in matrices.each_cell(entries):
                        for plane, values in zip(planes, rows, strict=True):
                            plane.store(
                                cell * k.sizes[-1] + at,
                                _plus(plane.load(cell * k.sizes[-1] + at, k.run), values, weight),
                            )
