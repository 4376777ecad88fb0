"""Quantiles of whole windows at stride 1, with no cell missing. A lane is a window, and a unit is a piece of a strip.

The windows of a strip lie below one another, and share most of their sorting network.
"""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from ndpool.model.dtypes import FLOATS, ITEMSIZE

from ..axes import flat, piece
from ..keys import between
from ..networks import selection
from ..vectors import (
    MASK,
    Number,
    Pointer,
    Value,
    Variable,
    is_nan,
    loop,
    select,
    smaller,
    splat,
    when,
)
from .common import blocks, prefetch
from .network import Networks, exchange_all, exchange_in_registers


@dataclass(frozen=True, kw_only=True)
class Sharing(Networks):
    """After the exchanges, the table has the offsets of a row's values, and the slots of the results."""

    strip: Number
    width: Number  # the values of a window that lie at one position of the last axis but one
    ranks: tuple[int, int] | None  # if the network is compiled in, as the two above then are
    fraction: Number | None


def _written_out(k: Sharing, load: Any, store: Any) -> Value | bool:
    assert k.ranks
    height = k.axes[-2].taps
    exchanges, results, _ = selection(k.width, height, k.strip, k.ranks)
    inputs = [load(row, column) for row in range(height + k.strip - 1) for column in range(k.width)]
    slots = exchange_in_registers(exchanges, inputs)
    for row, (low, high) in enumerate(results):
        store(row, slots[low], slots[high])
    return k.dtype in FLOATS and reduce(or_, map(is_nan, inputs))


def _from_table(k: Sharing, load: Any, store: Any, slots: Pointer) -> Value | bool:
    nans, results = Variable(splat(0, MASK, k.lanes)), k.worker.table.at(k.exchanges + k.width)
    for row in loop(0, k.axes[-2].taps + k.strip - 1):
        for column in loop(0, k.width):
            values = load(row, column)
            slots.store((row * k.width + column) * k.lanes, values)
            nans.set(nans.value | is_nan(values))
    exchange_all(k, slots)
    for row in loop(0, k.strip):
        store(row, *(slots.load(results.load(2 * row + i) * k.lanes, k.lanes) for i in range(2)))
    return k.dtype in FLOATS and nans.value


def shared_network(k: Sharing, x: Pointer, y: Pointer) -> None:
    (*_, height, width), sizes, counts = k.axes, [axis.size for axis in k.axes], [axis.count for axis in k.axes]
    working = "float32" if k.dtype in FLOATS and ITEMSIZE[k.dtype] == 2 else "uint8" if k.dtype == "bool" else k.dtype
    slots, offsets = k.worker.allocate(working, k.slots * k.lanes), k.worker.table.at(k.exchanges)
    known = [offsets.load(column) for column in range(k.width)] if k.ranks else []
    pitch, length = height.dilation * width.size * k.inner, k.extents[-1] * k.inner
    for outer, *at, band, number in k.worker.units():
        at = [
            o + first
            for o, first in zip([*at, smaller(band * k.strip, k.extents[-2] - k.strip), 0], k.firsts, strict=True)
        ]
        corner = flat(outer, [axis.start(o) for axis, o in zip(k.axes, at, strict=True)], sizes) * k.inner
        first, stop = piece(number, k.piece, length)
        first = smaller(first, length - k.lanes)
        for column in blocks(stop - first, k.lanes):
            source, target = x.at(corner + first + column), y.at(flat(outer, at, counts) * k.inner + first + column)
            for row in range(k.strip) if k.ranks else ():  # for the next strip
                prefetch(source, (height.taps - 1 + row + k.strip) * pitch, k.lanes)
                prefetch(target, (row + k.strip) * width.count * k.inner, k.lanes)

            def load(row: Number, tap: Number, source: Pointer = source) -> Value:
                offset = known[tap] if known and isinstance(tap, int) else offsets.load(tap)
                return source.load(row * pitch + offset, k.lanes).to(working)

            def store(row: Number, low: Value, high: Value, target: Pointer = target) -> None:
                values = low if k.fraction is None else between(k, low, high, k.fraction)
                target.store(row * width.count * k.inner, values + 0 if values.is_float else values)  # no -0.0

            nans = _written_out(k, load, store) if k.ranks else _from_table(k, load, store, slots)
            if isinstance(nans, Value):
                with when(nans.any(), likely=False):
                    _put_back_nans(k, load, target)


def _put_back_nans(k: Sharing, load: Any, target: Pointer) -> None:
    """A network passes them by."""
    for window in loop(0, k.strip):
        nans, at = Variable(splat(0, MASK, k.lanes)), window * k.axes[-1].count * k.inner
        for row in loop(window, window + k.axes[-2].taps):
            for tap in loop(0, k.width):
                nans.set(nans.value | is_nan(load(row, tap)))
        target.store(at, select(nans.value, np.nan, target.load(at, k.lanes).to("float64")))
