"""Gradients in which each element of dx is written once, after visiting the windows over it in a fixed order."""

from dataclasses import dataclass
from math import prod
from typing import Any

from ..axes import Over, each_window, flat, piece
from ..settings import Settings
from ..shares import Shares
from ..vectors import Number, Pointer, Variable, constant, interleave, larger, loop, select, smaller, splat, when
from .common import Boxes, Pieces, blocks, prefetch, sweep


@dataclass(frozen=True, kw_only=True)
class CellPieces(Pieces):
    repeats: bool  # whether to copy a cell's result to those under the same windows


@dataclass(frozen=True, kw_only=True)
class StrideBoxes(Boxes):
    pad_remainder: int  # the width's low padding, modulo its stride


def gather_cell(
    k: Settings, shares: Shares, dx: Pointer, outer: Number, overs: Any, channel: Number, lanes: int
) -> None:
    at = flat(outer, [over.cell for over in overs], [axis.size for axis in k.axes]) * k.inner + channel
    total, cells = Variable(splat(0, k.working, lanes)), shares.cells(at, lanes)
    for window, tap, counted in each_window(k.axes, overs, outer):
        offset = window * k.inner + channel
        total.set(total.value + shares.of(lambda array: array.load(offset, lanes), tap, counted, cells))  # noqa: B023
    dx.store(at, shares.finish(total.value, cells))


def gather_channels(k: CellPieces, dx: Pointer, *read: Pointer) -> None:
    """Any windows, with a vector across channels. A unit is a piece of one row of dx."""
    shares, (*leading, width) = Shares(k, *read), k.axes
    for outer, *at, number in k.worker.units():
        overs = [Over.of(axis, cell) for axis, cell in zip(leading, at, strict=True)]
        first, stop = piece(number, k.piece, width.size)
        row, same_until = flat(outer, at, [axis.size for axis in leading]) * width.size, Variable(first)
        for cell in loop(first, stop):
            k.worker.stop_if_asked()
            is_new: Any = cell >= same_until.value if k.repeats else True
            with when(is_new):
                over = Over.of(width, cell)
                same_until.set(over.same_until(width))
                for channel in blocks(k.inner, k.lanes):
                    prefetch(dx, (row + cell) * k.inner + channel + k.ahead, k.lanes)
                    gather_cell(k, shares, dx, outer, [*overs, over], channel, k.lanes)
            if k.repeats:  # an average gives the same to all cells under the same windows
                with when(~is_new):
                    for channel in blocks(k.inner, k.lanes):
                        dx.store(
                            (row + cell) * k.inner + channel, dx.load((row + cell - 1) * k.inner + channel, k.lanes)
                        )


def gather_rows(k: StrideBoxes, dx: Pointer, *read: Pointer) -> None:
    """Narrow windows with channels first. A unit is a box of dx, and a lane takes one stride of a row.

    The cells at the same place in their strides meet the same taps, so each place has a vector of its own.
    """
    shares, (*leading, width) = Shares(k, *read), k.axes
    lanes, step, phase = k.lanes, width.step, k.pad_remainder
    strides, total = width.size // step, k.outer * prod(axis.count for axis in k.axes)
    # Cell `place` of stride q is under this tap of window q + pad // step + shift.
    meetings = [
        (place, tap, (place + phase - tap) // step)
        for place in range(step)
        for tap in reversed(range(width.taps))
        if (place + phase - tap) % step == 0
    ]
    least, most = (bound(shift for *_, shift in meetings) for bound in (min, max))

    def gather(row: Any, q: Number, is_interior: bool) -> None:
        outer, overs, line = row
        at, first = line * width.size + q * step, q + width.pad // step
        cells = shares.cells(at, lanes * step)
        places = [cells if cells is None else cells.pick(range(place, lanes * step, step)) for place in range(step)]
        totals = Variable(*[splat(0, k.working, lanes)] * step)
        for output_row, taps_before, counted in each_window(leading, overs, outer):
            sums = list(totals.values)
            for place, tap, shift in meetings:
                windows = splat(first + shift, "int32") + constant(range(lanes), "int32")
                starts = windows * step - splat(width.pad, "int32")
                low, high = (splat(bound, "int32") for bound in width.counted)
                divisors = (smaller(starts + width.taps, high) - larger(starts, low)).to(k.working) * splat(
                    counted, k.working
                )
                offset = output_row * width.count + first + shift
                tap_number = splat(taps_before * width.taps, shares.tap_dtype, lanes) + tap  # one broadcast for all
                share = shares.of(lambda array: array.load(offset, lanes), tap_number, divisors, places[place])  # noqa: B023
                exists = is_interior or (windows >= 0) & (windows < splat(width.count, "int32"))
                sums[place] += select(exists, share, 0)
            totals.set(*sums)
        dx.store(at, interleave([shares.finish(*pair) for pair in zip(totals.values, places, strict=True)]))

    def one_by_one(row: Any, first: Number, stop: Number) -> None:
        for cell in loop(first, stop):
            gather_cell(k, shares, dx, row[0], [*row[1], Over.of(width, cell)], 0, 1)

    interior = 0 - least - width.pad // step, width.count - most - width.pad // step

    def gather_box(outer: Number, at: Any, rows: Any, columns: Any) -> None:
        def row_of(cell: Number) -> Any:
            overs = [Over.of(axis, cell) for axis, cell in zip(leading, [*at, cell], strict=True)]
            return outer, overs, flat(outer, [*at, cell], [axis.size for axis in leading])

        counts = [axis.count for axis in leading]
        top = flat(outer, [over.first for over in row_of(rows[0])[1]], counts) * width.count
        bottom = flat(outer, [over.stop - 1 for over in row_of(rows[1] - 1)[1]], counts) * width.count

        def edge(q: Number) -> None:
            first = q + width.pad // step
            is_safe = (top + first + least >= 0) & (bottom + first + most + lanes <= total)
            with when(is_safe):
                for row in loop(*rows):
                    gather(row_of(row), q, False)
            with when(~is_safe):
                for row in loop(*rows):
                    one_by_one(row_of(row), q * step, (q + lanes) * step)

        sweep(rows, columns, interior, lanes, strides, row_of, lambda row, q: gather(row, q, True), edge)
        with when((columns[1] == strides) & (strides * step < width.size)):
            for row in loop(*rows):
                one_by_one(row_of(row), strides * step, width.size)

    for outer, *at, band, number in k.worker.units():
        gather_box(outer, at, piece(band, k.band, leading[-1].size), piece(number, k.piece, strides))
