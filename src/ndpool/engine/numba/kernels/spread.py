"""The gradient of averages over wide windows with channels first, which is the same along stretches of cells."""

from ..axes import Over, each_window, flat, piece
from ..shares import Shares
from ..vectors import Number, Pointer, Variable, constant, larger, loop, select, smaller, splat, when
from .common import Boxes, Pieces, blocks, vectors


def spread_planes(k: Pieces, dx: Pointer, dy: Pointer) -> None:
    """Global pooling. A unit is a piece of a plane."""
    (axis,) = k.axes
    for outer, number in k.worker.units():
        share = splat(dy.load(outer).to(k.working) / splat(k.divisor, k.working), dx.dtype, k.lanes)
        first, stop = piece(number, k.piece, axis.size)
        first = smaller(first, axis.size - k.lanes)
        for at in blocks(stop - first, k.lanes):
            dx.store(outer * axis.size + first + at, share)


def spread_rows(k: Boxes, dx: Pointer, dy: Pointer, *kept: Pointer) -> None:
    """A unit is a box of dx. One line serves all of its rows that lie under the same windows.

    To omit NaN, the input and the windows' summaries are `kept`.
    """
    (*leading, width), lanes, shares = k.axes, k.lanes, Shares(k, dy, *kept)
    height, line = leading[-1], k.worker.allocate(k.working, k.piece + lanes)

    def add_row(output_row: Number, counted: Number, left: Number, right: Number) -> None:
        for o in loop(*width.windows_over(left, right)):
            span, window = width.span(o), output_row * width.count + o
            divisor = splat(counted * span.counted if k.divisor is None else k.divisor, k.working)
            gradient = dy.load(window).to(k.working)
            share = gradient * kept[1].load(window) if kept else gradient / divisor
            first, stop = larger(span.cell, left) - left, smaller(span.cell + span.length, right) - left
            for cell in loop(first & -lanes, stop, lanes):
                cells = splat(cell, "int32") + constant(range(lanes), "int32")
                covered = (cells >= splat(first, "int32")) & (cells < splat(stop, "int32"))
                line.store(cell, line.load(cell, lanes) + select(covered, share, 0))

    for outer, *at, band, number in k.worker.units():
        (top, bottom), (left, right) = piece(band, k.band, height.size), piece(number, k.piece, width.size)
        valid_until = Variable(top)
        for row in loop(top, bottom):
            with when(row == valid_until.value):
                overs = [Over.of(axis, cell) for axis, cell in zip(leading, [*at, row], strict=True)]
                valid_until.set(overs[-1].same_until(height))
                for cell in loop(0, right - left, lanes):
                    line.store(cell, splat(0, k.working, lanes))
                for output_row, _, counted in each_window(leading, overs, outer):
                    add_row(output_row, counted, left, right)
            start = flat(outer, [*at, row], [axis.size for axis in leading]) * width.size + left
            for cell, count in vectors(right - left, lanes):
                total = line.load(cell, count)
                dx.store(start + cell, shares.finish(total, shares.cells(start + cell, count)) if kept else total)
