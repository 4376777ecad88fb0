"""Kernels that go from each output to its winner, one element at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, cast

from ndpool.model.reductions import Extreme

from ..axes import AxisCode, piece
from ..settings import Settings
from ..vectors import Number, Pointer, Value, loop, select, splat, when
from .common import cell_finder, vectors


@dataclass(frozen=True, kw_only=True)
class Bands(Settings):
    band: Number  # cells along the first axis
    lanes: int
    has_few_sums: bool  # whether wider ones are kept only where there is a winner


@dataclass(frozen=True, kw_only=True)
class Following(Settings):
    lanes: int
    accumulate: bool


def _is_below(number: Value, limit: Number) -> Value:
    """From zero up to `limit`, in one comparison."""
    return number.bits_as("uint64") < splat(limit, "uint64")


def _each_corner(axes: Sequence[AxisCode], ranges: list[Any], output: Number, *corner: Number) -> Iterator[Any]:
    if not axes:
        yield output, corner
        return
    for o in loop(*ranges[0]):
        yield from _each_corner(axes[1:], ranges[1:], output * axes[0].count + o, *corner, axes[0].start(o))


def scatter_taps(k: Bands, dx: Pointer, dy: Pointer, taps: Pointer) -> None:
    """A maximum's gradient. A unit is a band of dx along the first axis, summed in place unless it needs a wider type.

    It visits every window that reaches into the band, and skips those whose winner is outside.
    """
    first_axis, *others = k.axes
    cell_of, slice_cells = cell_finder(k), prod(axis.size for axis in others)
    wider = None if dx.dtype == k.working else k.worker.allocate(k.working, k.band * slice_cells * k.inner)

    def clear(array: Pointer, elements: Number) -> None:
        for at, lanes in vectors(elements, k.lanes):
            array.store(at, splat(0, k.working, lanes))

    def add(sums: Pointer, at: Number, share: Number) -> Value:
        sums.store(at, total := sums.load(at) + dy.load(share).to(k.working))
        return total

    def each_winner(outer: Number, top: Number, bottom: Number) -> Iterator[tuple[Number, Number]]:
        """Its element in dy, and in the band."""
        ranges = [first_axis.windows_over(top, bottom), *((0, axis.count) for axis in others)]
        for output, corner in _each_corner(k.axes, ranges, outer):
            for channel in loop(0, k.inner):
                tap = taps.load(output * k.inner + channel)
                cell = cell_of(0, corner, tap) - top * slice_cells
                exists = tap != -1 if cast(Extreme, k.reduction).may_have_no_winner else True
                with when(_is_below(cell, (bottom - top) * slice_cells) & exists):
                    yield output * k.inner + channel, cell * k.inner + channel

    for outer, band in k.worker.units():
        top, bottom = piece(band, k.band, first_axis.size)
        own = dx.at((outer * first_axis.size + top) * slice_cells * k.inner)
        sums, elements = wider or own, (bottom - top) * slice_cells * k.inner
        if k.has_few_sums:
            clear(own, elements)
            for _, at in each_winner(outer, top, bottom):
                sums.store(at, splat(0, k.working))
            for share, at in each_winner(outer, top, bottom):
                own.store(at, add(sums, at, share))
        else:
            clear(sums, elements)
            for share, at in each_winner(outer, top, bottom):
                add(sums, at, share)
            for at, lanes in vectors(elements, k.lanes) if wider else ():
                own.store(at, sums.load(at, lanes))


def _each_index(k: Following, indices: Pointer, cleared: Pointer | None) -> Iterator[Any]:
    """A unit is a plane. Gives each output, the input at its index, and whether there is one."""
    (axis,) = k.axes
    for (outer,) in k.worker.units():
        if cleared:
            for at, lanes in vectors(axis.size * k.inner, k.lanes):
                cleared.store(outer * axis.size * k.inner + at, splat(0, cleared.dtype, lanes))
        for pixel in loop(outer * axis.count, (outer + 1) * axis.count):
            for channel in loop(0, k.inner):
                cell = indices.load(pixel * k.inner + channel).to("int64")
                yield (
                    pixel * k.inner + channel,
                    (outer * axis.size + cell) * k.inner + channel,
                    _is_below(cell, axis.size),
                )


def index_scatter(k: Following, dx: Pointer, dy: Pointer, indices: Pointer) -> None:
    for output, input, exists in _each_index(k, indices, None if k.accumulate else dx):
        with when(exists):
            dx.store(input, dx.load(input) + dy.load(output).to(dx.dtype))


def index_place(k: Following, x: Pointer, y: Pointer, indices: Pointer) -> None:
    for output, input, exists in _each_index(k, indices, x):
        with when(exists):
            x.store(input, y.load(output))


def index_pick(k: Following, y: Pointer, x: Pointer, indices: Pointer) -> None:
    for output, input, exists in _each_index(k, indices, None):
        y.store(output, select(exists, x.load(select(exists, input, 0)).to(k.working), 0))
