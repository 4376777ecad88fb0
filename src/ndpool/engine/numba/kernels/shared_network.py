"""Quantiles of whole windows at stride 1, with no cell missing. A lane is a window, and a unit is a piece of a strip.

The windows of a strip lie below one another, and share most of their sorting network. Where 2-D padding repeats
cells, a row above or below the input is another row, and the cells under a vector that sticks out sideways are staged.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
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
    larger,
    loop,
    select,
    smaller,
    splat,
    when,
    while_,
)
from .common import blocks, prefetch, vectors
from .network import Networks, each_exchange, in_order


@dataclass(frozen=True, kw_only=True)
class Sharing(Networks):
    """After the exchanges, the table has the offsets of a row's values, and the slots of the results."""

    strip: Number
    width: Number  # the values of a window that lie at one position of the last axis but one
    ranks: tuple[int, int] | None  # if the network is compiled in, as the two above then are
    fraction: Number | None
    ahead: Number  # elements along the next strip's rows, at which to prefetch


def _written_out(k: Sharing, load: Any, store: Any) -> Value | bool:
    """Loads come as late and stores as early as they can, which spares registers."""
    assert k.ranks
    exchanges, results, _ = selection(k.width, k.axes[-2].taps, k.strip, k.ranks)
    slots, nans = dict[int, Value](), splat(0, MASK, k.lanes)
    made_by = {slot: number for number, (_, _, *made) in enumerate(exchanges) for slot in made}

    def read(slot: int) -> Value:
        nonlocal nans
        if slot not in slots:
            slots[slot] = load(*divmod(slot, k.width))
            nans |= is_nan(slots[slot])
        return slots[slot]

    done = 0
    for row, pair in enumerate(results):
        ready = max(done, *(made_by.get(slot, -1) + 1 for slot in pair))
        for a, b, low, high in exchanges[done:ready]:
            slots[low], slots[high] = in_order(read(a), read(b))
        store(row, *map(read, pair))
        done = ready
    return k.dtype in FLOATS and nans


def _from_table(k: Sharing, load: Any, store: Any, slots: Pointer) -> Value | bool:
    nans, results = Variable(splat(0, MASK, k.lanes)), k.worker.table.at(k.exchanges + k.width)
    for row in loop(0, k.axes[-2].taps + k.strip - 1):
        for column in loop(0, k.width):
            values = load(row, column)
            slots.store((row * k.width + column) * k.lanes, values)
            nans.set(nans.value | is_nan(values))
    for a, b, *targets in each_exchange(k):
        pair = in_order(slots.load(a * k.lanes, k.lanes), slots.load(b * k.lanes, k.lanes))
        for slot, values in zip(targets, pair, strict=True):
            slots.store(slot * k.lanes, values)
    for row in loop(0, k.strip):
        store(row, *(slots.load(results.load(2 * row + i) * k.lanes, k.lanes) for i in range(2)))
    return k.dtype in FLOATS and nans.value


class Rows:
    """Those under a strip. Columns count elements from the start of the padding."""

    def __init__(self, k: Sharing) -> None:
        self.k, (*_, self.height, self.width) = k, k.axes
        self.count, self.length = self.height.taps + k.strip - 1, self.width.size * k.inner
        self.reach, self.left = k.lanes + (self.width.extent - 1) * k.inner, self.width.pad * k.inner
        self.stage = k.worker.allocate(k.dtype, self.count * self.reach if self.width.mode else 0)

    def move_to(self, plane: Pointer, top: Value) -> None:
        self.plane, self.top = plane, top

    def start(self, row: Number) -> Pointer:
        return self.plane.at(self.height.cell(self.top + row * self.height.dilation) * self.length)

    def _stage(self, column: Value) -> None:
        k, first = self.k, larger(self.left - column, 0)
        stop = larger(smaller(self.left + self.length - column, self.reach), first)
        for row in loop(0, self.count):
            for at, lanes in vectors(stop - first, k.lanes):
                values = self.start(row).load(column - self.left + first + at, lanes)
                self.stage.store(row * self.reach + first + at, values)
        for number in loop(0, self.reach - (stop - first)):
            at = select(number < first, number, number + (stop - first))
            cell = self.width.cell((column + at) // k.inner - self.width.pad)
            for row in loop(0, self.count):
                self.stage.store(row * self.reach + at, self.start(row).load(cell * k.inner + (column + at) % k.inner))

    def vectors(self, first: Value, stop: Value) -> Iterator[tuple[Value, Callable[[Number], Pointer]]]:
        """Loops over those columns. Gives each vector's, and a function from a row to its cells from there on."""
        lanes, done, last_inside = self.k.lanes, Variable(first), self.left + self.length - self.reach
        for _ in while_(lambda: done.value < stop):
            start, is_staged, end = smaller(done.value, stop - lanes), False, stop
            if self.width.mode:
                is_staged = (start < self.left) | (start > last_inside)
                end = select(is_staged, start + lanes, smaller(stop, last_inside + lanes))
                with when(is_staged):
                    self._stage(start)
            done.set(end)
            for moved in blocks(end - start, lanes):
                yield start + moved, partial(self._cells, is_staged, start, moved)

    def _cells(self, is_staged: Value | bool, start: Value, moved: Value, row: Number) -> Pointer:
        staged, own = self.stage.at(row * self.reach), self.start(row).at(start - self.left)
        return Pointer(select(is_staged, staged.address, own.address), own.dtype).at(moved)


def shared_network(k: Sharing, x: Pointer, y: Pointer) -> None:
    width, sizes, counts = k.axes[-1], [axis.size for axis in k.axes], [axis.count for axis in k.axes]
    working = "float32" if k.dtype in FLOATS and ITEMSIZE[k.dtype] == 2 else "uint8" if k.dtype == "bool" else k.dtype
    slots, offsets = k.worker.allocate(working, k.slots * k.lanes), k.worker.table.at(k.exchanges)
    rows, length = Rows(k), k.extents[-1] * k.inner
    for outer, *at, band, number in k.worker.units():
        at = [
            o + first
            for o, first in zip([*at, smaller(band * k.strip, k.extents[-2] - k.strip), 0], k.firsts, strict=True)
        ]
        *starts, top, _ = (axis.start(o) for axis, o in zip(k.axes, at, strict=True))
        rows.move_to(x.at(flat(outer, [*starts, 0, 0], sizes) * k.inner), top)
        first, stop = piece(number, k.piece, length)
        left = at[-1] * k.inner
        for column, cells in rows.vectors(left + smaller(first, length - k.lanes), left + stop):
            target = y.at(flat(outer, at, counts) * k.inner + column - left)
            for row in range(k.strip) if k.ranks else ():  # for the next strip
                prefetch(cells(rows.count - 1), (row + 1) * rows.height.dilation * rows.length + k.ahead, k.lanes)
                prefetch(target, (row + k.strip) * width.count * k.inner + k.ahead, k.lanes)

            def load(row: Number, tap: Number, cells: Callable[[Number], Pointer] = cells) -> Value:
                offset = offsets.load(tap) if k.axes[2:] else tap * width.dilation * k.inner
                return cells(row).load(offset, k.lanes).to(working)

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
