"""Turns taps into indices. A unit is a piece of one row of the output."""

from dataclasses import dataclass
from functools import partial

from ..axes import flat, piece
from ..vectors import Pointer, Value, constant, loop, select, smaller, splat
from .common import Pieces, blocks, tap_offsets


@dataclass(frozen=True, kw_only=True)
class Locating(Pieces):
    """A vector has `lanes` channels of each of its `windows`."""

    windows: int
    whole: bool  # whether indices run through the whole array


def _offsets(k: Locating, taps: Value) -> Value:
    """`tap_offsets` for a vector. Taps of 16 bits are divided exactly in float32, and the offsets fit in 32."""
    rest, total, spacing = taps.to("int32"), splat(0, "int32"), constant(1)
    for axis in reversed(k.axes[1:]):
        rows = ((rest.to("float32") + 0.5) * (1 / splat(axis.taps, "float32"))).to("int32")
        total += (rest - rows * splat(axis.taps, "int32")) * splat(axis.dilation * spacing, "int32")
        rest, spacing = rows, spacing * axis.size
    return (total + rest * splat(k.axes[0].dilation * spacing, "int32")).to("int64")


def taps_to_indices(k: Locating, indices: Pointer, taps: Pointer) -> None:
    (*leading, width), lanes = k.axes, k.windows * k.lanes
    offset_of, sizes = partial(_offsets, k) if lanes > 1 else tap_offsets(k), [axis.size for axis in leading]
    corners = constant([lane // k.lanes for lane in range(lanes)]) * width.step
    for outer, *at, number in k.worker.units():
        row = flat(outer, at, [axis.count for axis in leading])
        top = flat(outer if k.whole else 0, [axis.start(o) for axis, o in zip(leading, at, strict=True)], sizes)
        for next_window in loop(*piece(number, k.piece, width.count), k.windows):
            o = smaller(next_window, width.count - k.windows)
            for channel in blocks(k.inner, k.lanes):
                tap = taps.load(output := (row * width.count + o) * k.inner + channel, lanes)
                found = corners + (top * width.size + width.start(o)) + offset_of(tap)
                indices.store(output, select(tap == -1, -1, found))
