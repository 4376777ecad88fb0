"""ROI align. `weigh` makes the sparse matrices that engine/sampling.py describes, and in the rest lanes are channels.

Going forward, a unit is a slab of one box's channels. For the gradient it is a band of a slab of one image's, which
takes that image's boxes in order. With channels first, the rows under a bin are combined and then transposed.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
    when,
)
from .common import blocks, vectors

Band = tuple[Number, Number]  # the first and the stop of some cells on the first axis


@dataclass(frozen=True, kw_only=True)
class Boxes(Settings):
    """`outer` is the boxes and `inner` the channels."""

    sizes: tuple[Number, ...]
    bins: tuple[Number, ...]


@dataclass(frozen=True, kw_only=True)
class Aligning(Boxes):
    lanes: int
    run: int  # with channels first, the cells of a row that are taken at once
    band: Number
    accumulates: Number


class Matrices:
    """A box's entries go axis by axis and bin by bin. It has a start for each of those, and one for their end."""

    def __init__(self, k: Boxes, starts: Pointer, cells: Pointer, weights: Pointer) -> None:
        self.k, self.starts, self.cells, self.weights = k, starts, cells, weights

    def row(self, axis: int, box: Value) -> Value:
        return box * (sum(self.k.bins) + 1) + sum(self.k.bins[:axis])

    def entries(self, axis: int, box: Value, first: Number, stop: Number) -> tuple[Value, Value]:
        """Of those bins."""
        return self.starts.load(self.row(axis, box) + first), self.starts.load(self.row(axis, box) + stop)

    def _within(self, band: Band, first: Value, stop: Value) -> tuple[Value, ...]:
        bounds = Variable(first, first)
        for at in loop(first, stop):
            pairs = zip(bounds.values, band, strict=True)
            bounds.set(*(bound + select(self.cells.load(at) < cell, 1, 0) for bound, cell in pairs))
        return bounds.values

    def each_bin(
        self, box: Value, axes: int, band: Band | None = None, number: Number = 0, entries: Sequence[Any] = ()
    ) -> Iterator[Any]:
        """Over the first few axes. Gives the flat bin, and its entries on each. With a band, only those in it."""
        if len(entries) == axes:
            yield number, entries
            return
        for own in loop(0, bins := self.k.bins[len(entries)]):
            whole = self.entries(len(entries), box, own, own + 1)
            first, stop = self._within(band, *whole) if band else whole
            with when(first < stop if band else True):
                yield from self.each_bin(box, axes, None, number * bins + own, [*entries, (first, stop)])

    def each_cell(self, entries: Sequence[Any], axis: int = 0, cell: Number = 0, weight: Number = 1) -> Iterator[Any]:
        if not entries:
            yield cell, weight
            return
        for at in loop(*entries[0]):
            further = cell * self.k.sizes[axis] + self.cells.load(at), weight * self.weights.load(at)
            yield from self.each_cell(entries[1:], axis + 1, *further)

    def stretch(self, axis: int, box: Value) -> tuple[Value, Value]:
        """The cells that the box reads."""
        bounds = Variable(self.k.sizes[axis], 0)
        for at in loop(*self.entries(axis, box, 0, self.k.bins[axis])):
            bounds.set(smaller(bounds.value, self.cells.load(at)), larger(bounds.values[1], self.cells.load(at) + 1))
        return bounds.values[0], bounds.values[1]


def weigh(k: Boxes, samplings: Pointer, *tables: Pointer) -> None:
    """`samplings` has the fields of a `Sampling` for each box and axis, and the table where each box's entries go."""
    matrices, line = Matrices(k, *tables), k.worker.allocate("float64", sum(k.sizes) + 1)
    for cell in loop(0, sum(k.sizes) + 1):
        line.store(cell, constant(0, "float64"))
    for (box,) in k.worker.units():
        filled = Variable(k.worker.table.load(box))
        for axis, (size, bins) in enumerate(zip(k.sizes, k.bins, strict=True)):
            start, length, samples, first, most = (samplings.load((box * len(k.bins) + axis) * 5 + i) for i in range(5))
            end, total = size.to("float64"), samples * bins.to("float64")
            for own in loop(0, bins):
                matrices.starts.store(matrices.row(axis, box) + own, filled.value)
                reached = Variable(size, 0)
                bounds = (smaller(larger(at.to("float64") * samples - first, 0), most) for at in (own, own + 1))
                for sample in loop(*(bound.to("int64") for bound in bounds)):
                    place = start + (2 * (first + sample.to("float64")) + 1) * length / (2 * total)
                    with when((place >= -1) & (place <= end)):
                        place = smaller(larger(place, 0), end - 1)
                        cell, fraction = place.to("int64"), place - math("floor", place)
                        line.store(cell, line.load(cell) + (1 - fraction))
                        line.store(cell + 1, line.load(cell + 1) + fraction)
                        reached.set(smaller(reached.value, cell), larger(reached.values[1], cell + 2))
                for cell in loop(*reached.values):
                    with when(line.load(cell) != 0):
                        matrices.cells.store(filled.value, cell)
                        matrices.weights.store(filled.value, line.load(cell) / samples)
                        line.store(cell, constant(0, "float64"))
                        filled.set(filled.value + 1)
        matrices.starts.store(matrices.row(len(k.bins), box), filled.value)


def _plus(total: Value, values: Value, weight: Number) -> Value:
    return math("fmuladd", values.to(total.dtype), weight, total)


def _zeros(k: Aligning, lanes: int) -> Value:
    return splat(0, k.working, lanes)


def _band(k: Aligning, number: Value) -> Band:
    return number * k.band, smaller((number + 1) * k.band, k.sizes[0])


def _each_box_over(k: Aligning, matrices: Matrices, image: Value, band: Band) -> Iterator[Value]:
    """The table has where each image's boxes start, and then the boxes by image."""
    table = k.worker.table
    for at in loop(table.load(image), table.load(image + 1)):
        k.worker.stop_if_asked()
        first, stop = matrices.stretch(0, box := table.load(k.grid[0] + 1 + at))
        with when((first < band[1]) & (stop > band[0])):
            yield box


@contextmanager
def _summing(k: Aligning, dx: Pointer, sums: Pointer, planes: Band, band: Band, per_cell: Number) -> Iterator[None]:
    """Readies a unit's sums, and rounds them afterwards. Unless dx has 16 bits, they are dx itself."""
    row = prod(k.sizes[1:]) * per_cell

    def each_vector() -> Iterator[tuple[Number, int]]:
        for plane in loop(*planes):
            for at, lanes in vectors((band[1] - band[0]) * row, 16):
                yield (plane * k.sizes[0] + band[0]) * row + at, lanes

    with when(k.accumulates == 0):
        for at, lanes in each_vector():
            sums.store(at, _zeros(k, lanes))
    if k.dtype != k.working:
        with when(k.accumulates != 0):
            for at, lanes in each_vector():
                sums.store(at, dx.load(at, lanes))
    yield
    if k.dtype != k.working:
        for at, lanes in each_vector():
            dx.store(at, sums.load(at, lanes))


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


def spread_channels(k: Aligning, dy: Pointer, dx: Pointer, sums: Pointer, *tables: Pointer) -> None:
    matrices = Matrices(k, *tables)
    for image, part in k.worker.units():
        own, band = sums.at(image * prod(k.sizes) * k.inner), _band(k, part)
        with _summing(k, dx, sums, (image, image + 1), band, k.inner):
            for box in _each_box_over(k, matrices, image, band):
                for number, entries in matrices.each_bin(box, len(k.bins), band):
                    for channel in loop(0, k.inner, k.lanes):
                        shares = dy.load((box * prod(k.bins) + number) * k.inner + channel, k.lanes)
                        for cell, weight in matrices.each_cell(entries):
                            at = cell * k.inner + channel
                            own.store(at, _plus(own.load(at, k.lanes), shares, weight))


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
        planes, columns = _planes(k, x, k.worker.table.load(box), slab, prod(k.sizes)), matrices.stretch(last, box)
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


def spread_planes(k: Aligning, dy: Pointer, dx: Pointer, sums: Pointer, *tables: Pointer) -> None:
    """With one axis there is one band."""
    matrices, last, bins = Matrices(k, *tables), len(k.bins) - 1, prod(k.bins)
    line, shares = (k.worker.allocate(k.working, length * k.lanes) for length in (k.sizes[-1], bins))

    def spread_box(box: Value, slab: Value, band: Band, planes: Sequence[Pointer]) -> None:
        columns, is_real = matrices.stretch(last, box), slab * k.lanes + constant(range(k.lanes)) < k.inner
        for at, count in vectors(bins, k.lanes):
            by_bin = transpose([plane.load(at, count).to(k.working) for plane in _planes(k, dy, box, slab, bins)])
            for own, lanes in enumerate(by_bin):
                shares.store((at + own) * k.lanes, select(is_real, lanes, 0))
        for row, entries in matrices.each_bin(box, last, band):
            for own in loop(0, k.bins[-1]):
                share = shares.load((row * k.bins[-1] + own) * k.lanes, k.lanes)
                for cell, weight in matrices.each_cell([matrices.entries(last, box, own, own + 1)]):
                    line.store(cell * k.lanes, _plus(line.load(cell * k.lanes, k.lanes), share, weight))
            for at in _runs(k, *columns, k.sizes[-1]):
                rows = transpose([line.load((at + column) * k.lanes, k.lanes) for column in range(k.run)])
                for column in range(k.run):  # so that a run which is moved back adds nothing twice
                    line.store((at + column) * k.lanes, _zeros(k, k.lanes))
                for cell, weight in matrices.each_cell(entries):
                    place = cell * k.sizes[-1] + at
                    for plane, values in zip(planes, rows, strict=True):
                        plane.store(place, _plus(plane.load(place, k.run), values, weight))

    for at in loop(0, k.sizes[-1]):
        line.store(at * k.lanes, _zeros(k, k.lanes))
    for image, slab, part in k.worker.units():
        first, stop = (image * k.inner + smaller(own * k.lanes, k.inner) for own in (slab, slab + 1))
        with _summing(k, dx, sums, (first, stop), band := _band(k, part), 1):
            for box in _each_box_over(k, matrices, image, band):
                spread_box(box, slab, band, _planes(k, sums, image, slab, prod(k.sizes)))
