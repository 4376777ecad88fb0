"""The gradient of a line with a stride and any dilation. A unit is a piece of dx, and a lane takes one stride of it.

Each tap falls on one place of a stride, where neighbouring strides meet it in neighbouring windows.
"""

from functools import partial

from ..axes import piece
from ..shares import Shares
from ..vectors import Number, Pointer, Value, constant, divide_up, larger, loop, select, smaller, splat, transpose, when
from .channels import Spaced
from .common import Pieces


def _read(k: Pieces, first: Number, lanes: int, is_inside: bool, array: Pointer) -> Value:
    """Of so many windows. In place of one that does not exist, the nearest."""
    if is_inside:
        return (array if k.inner == 1 else Spaced(array, k.inner)).load(first * k.inner, lanes)
    return array.gather([smaller(larger(first + lane, 0), k.axes[0].count - 1) * k.inner for lane in range(lanes)])


def _take_tap(
    k: Pieces, shares: Shares, totals: Pointer, tap: Value, stride: Value, places: Number, lanes: int
) -> None:
    (axis,), strides_of_padding = k.axes, divide_up(k.axes[0].pad, k.axes[0].step)
    reach = tap * axis.dilation + strides_of_padding * axis.step - axis.pad
    place, first = reach % axis.step, stride + strides_of_padding - reach // axis.step
    windows, are_alike = first + constant(range(lanes)), (first >= 0) & (first + lanes <= axis.count)
    if k.divisor is None:
        are_alike &= axis.are_alike(first, first + lanes - 1)
    for is_inside, applies in (True, are_alike), (False, ~are_alike & (first > -lanes) & (first < axis.count)):
        with when(applies & (place < places)):
            cells = shares.cells((stride * axis.step + place) * k.inner, lanes)
            counted = axis.span(first if is_inside else windows).counted
            share = shares.of(partial(_read, k, first, lanes, is_inside), tap, counted, cells)
            share = select(is_inside or (windows >= 0) & (windows < axis.count), share, 0)
            totals.store(place * lanes, totals.load(place * lanes, lanes) + share)


def gather_phases(k: Pieces, dx: Pointer, dy: Pointer, *kept: Pointer) -> None:
    """`kept` is the input and its windows' summaries, or nothing."""
    (axis,), totals = k.axes, k.worker.allocate(k.working, k.axes[0].step * k.lanes)

    def gather(outer: Value, channel: Number, stride: Value, places: Number, lanes: int) -> None:
        line, *inputs = (array.at(outer * axis.size * k.inner + channel) for array in (dx, *kept[:1]))
        own_dy, *summaries = (array.at(outer * axis.count * k.inner + channel) for array in (dy, *kept[1:]))
        shares = Shares(k, own_dy, *(Spaced(x, axis.step * k.inner) for x in inputs), *summaries)
        for place in loop(0, places):
            totals.store(place * lanes, splat(0, k.working, lanes))
        for tap in loop(0, axis.taps):
            _take_tap(k, shares, totals, tap, stride, places, lanes)
        for place in loop(0, places):
            at = (stride * axis.step + place) * k.inner
            results = shares.finish(totals.load(place * lanes, lanes), shares.cells(at, lanes))
            for lane, result in enumerate(transpose([results.to(dx.dtype)])):
                line.store(at + lane * axis.step * k.inner, result)

    for outer, number in k.worker.units():
        first, stop = piece(number, k.piece, divide_up(axis.size, axis.step))
        whole = first + ((smaller(stop, axis.size // axis.step) - first) & -k.lanes)
        for channel in loop(0, k.inner):
            for stride in loop(first, whole, k.lanes):
                gather(outer, channel, stride, axis.step, k.lanes)
            for stride in loop(whole, stop):
                gather(outer, channel, stride, smaller(axis.step, axis.size - stride * axis.step), 1)
