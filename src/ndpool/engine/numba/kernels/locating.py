"""Turns taps into indices. A unit is a piece of one row of the output."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from operator import add

from ..axes import cell_at, flat, piece
from ..vectors import Number, Pointer, Value, constant, loop, select, smaller, splat
from .common import Pieces, blocks, tap_offsets, tap_steps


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


def _steps(k: Locating, taps: Value) -> list[Value]:
    """`tap_steps` for a vector."""
    pairs = zip(_own_taps(k, taps), k.axes, strict=True)
    return [(own * splat(axis.dilation, "int32")).to("int64") for own, axis in pairs]


def _offsets(k: Locating, taps: Value) -> Value:
    """And `tap_offsets`, which fit in 32 bits."""
    spacings = (axis.dilation * prod(later.size for later in k.axes[dim + 1 :]) for dim, axis in enumerate(k.axes))
    terms = [own * splat(spacing, "int32") for own, spacing in zip(_own_taps(k, taps), spacings, strict=True)]
    return reduce(add, terms).to("int64")


def taps_to_indices(k: Locating, indices: Pointer, taps: Pointer) -> None:
    (*leading, width), lanes = k.axes, k.windows * k.lanes
    has_modes, sizes = any(axis.mode for axis in k.axes), [axis.size for axis in leading]
    of_vector, of_one = (_steps, tap_steps) if has_modes else (_offsets, tap_offsets)
    from_corner: Callable[[Value], Number] = partial(of_vector, k) if lanes > 1 else of_one(k)
    corners = constant([lane // k.lanes for lane in range(lanes)]) * width.step
    for outer, *at, number in k.worker.units():
        row = flat(outer, at, [axis.count for axis in leading])
        plane, starts = outer if k.whole else 0, [axis.start(o) for axis, o in zip(leading, at, strict=True)]
        for next_window in loop(*piece(number, k.piece, width.count), k.windows):
            o = smaller(next_window, width.count - k.windows)
            for channel in blocks(k.inner, k.lanes):
                tap = taps.load(output := (row * width.count + o) * k.inner + channel, lanes)
                if has_modes:
                    found = cell_at(k.axes, plane, [*starts, corners + width.start(o)], from_corner(tap))
                else:
                    found = corners + (flat(plane, starts, sizes) * width.size + width.start(o)) + from_corner(tap)
                indices.store(output, select(tap == -1, -1, found))
