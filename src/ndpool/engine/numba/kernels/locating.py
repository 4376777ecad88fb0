"""Turns taps into indices. A unit is a piece of one row of the output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import add

from ..axes import flat, piece
from ..vectors import Number, Pointer, Value, constant, loop, select, smaller, splat
from .common import Pieces, blocks, cell_finder


@dataclass(frozen=True, kw_only=True)
class Locating(Pieces):
    """A vector has `lanes` channels of each of its `windows`."""

    windows: int
    whole: bool  # whether indices run through the whole array


def _own_taps(k: Locating, taps: Value) -> list[Value]:
    """On each axis, for a vector. Taps of 16 bits are divided exactly in float32."""
    rest, later = taps.to("int32"), list[Value]()
    for axis in reversed(k.axes[1:]):
        rows = ((rest.to("float32") + 0.5) * (1 / splat(axis.taps, "float32"))).to("int32")
        rest, later = rows, [rest - rows * splat(axis.taps, "int32"), *later]
    return [rest, *later]


def _scaled(k: Locating, spacings: Sequence[Number], taps: Value) -> list[Value]:
    return [own * splat(spacing, "int32") for own, spacing in zip(_own_taps(k, taps), spacings, strict=True)]


def _steps(k: Locating) -> Callable[[Value], list[Value]]:
    """`tap_steps` for a vector."""
    return lambda taps: [step.to("int64") for step in _scaled(k, [axis.dilation for axis in k.axes], taps)]


def _offsets(k: Locating) -> Callable[[Value], Value]:
    """And `tap_offsets`, which fit in 32 bits."""
    spacings = [axis.dilation * prod(later.size for later in k.axes[dim + 1 :]) for dim, axis in enumerate(k.axes)]
    return lambda taps: reduce(add, _scaled(k, spacings, taps)).to("int64")


def taps_to_indices(k: Locating, indices: Pointer, taps: Pointer) -> None:
    (*leading, width), lanes = k.axes, k.windows * k.lanes
    cell_of = cell_finder(k, _steps, _offsets) if lanes > 1 else cell_finder(k)
    corners = constant([lane // k.lanes for lane in range(lanes)]) * width.step
    for outer, *at, number in k.worker.units():
        row = flat(outer, at, [axis.count for axis in leading])
        plane, starts = outer if k.whole else 0, [axis.start(o) for axis, o in zip(leading, at, strict=True)]
        for next_window in loop(*piece(number, k.piece, width.count), k.windows):
            o = smaller(next_window, width.count - k.windows)
            for channel in blocks(k.inner, k.lanes):
                tap = taps.load(output := (row * width.count + o) * k.inner + channel, lanes)
                found = cell_of(plane, [*starts, corners + width.start(o)], tap)
                indices.store(output, select(tap == -1, -1, found))
