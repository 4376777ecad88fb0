"""Adds or copies a view whose rows are short, reversed or have gaps. A unit is a piece of the slowest dimension."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..axes import piece
from ..settings import Settings
from ..vectors import Number, Pointer, Value, joined
from .common import each_position, vectors


@dataclass(frozen=True, kw_only=True)
class Views(Settings):
    sizes: tuple[Number, ...]
    strides: tuple[tuple[Number, ...], ...]  # in bytes: the source's, and the target's
    piece: Number
    run: int  # elements at each position, which are neighbours in the target


@dataclass(frozen=True, kw_only=True)
class Pixels(Views):
    """The target's last dimension is a dense row of such runs."""

    pitch: int  # elements from one pixel to the next in the source
    spacing: int  # and from one channel to the next
    pixels: int  # in a vector


def _each_unit(k: Views) -> Iterator[list[Any]]:
    """Its range along each dimension."""
    for (number,) in k.worker.units():
        yield [piece(number, k.piece, k.sizes[0]), *((0, size) for size in k.sizes[1:])]


def _at(k: Views, position: Sequence[Number], *arrays: Pointer) -> Iterator[Pointer]:
    for array, strides in zip(arrays, k.strides, strict=True):
        yield Pointer(array.address + sum(i * step for i, step in zip(position, strides, strict=True)), k.dtype)


def add_runs(k: Views, source: Pointer, target: Pointer) -> None:
    """The runs are dense in the source too."""
    for ranges in _each_unit(k):
        for position in each_position(ranges):
            terms, totals = _at(k, position, source, target)
            totals.store(0, totals.load(0, k.run) + terms.load(0, k.run))


def _picked(row: Pointer, offsets: Sequence[int]) -> Value:
    """From two vectors that overlap, so that nothing is read beyond the first and the last."""
    low, span = min(offsets), max(offsets) - min(offsets) + 1
    lanes = 1 << span.bit_length() - 1
    both = joined([row.load(low, lanes), row.load(low + span - lanes, lanes)])
    return both.pick([at - low if at - low < lanes else at - low + 2 * lanes - span for at in offsets])


def copy_pixels(k: Pixels, source: Pointer, target: Pointer) -> None:
    for *ranges, (first, stop) in _each_unit(k):
        for position in each_position(ranges):
            row, copy = _at(k, [*position, first], source, target)
            for at, pixels in vectors(stop - first, k.pixels):
                offsets = [pixel * k.pitch + channel * k.spacing for pixel in range(pixels) for channel in range(k.run)]
                copy.store(at * k.run, _picked(row.at(at * k.pitch), offsets))
