"""Forward kernels. Each fills rows `begin` to `end` of the output, counted over (outer, depth, height).

All take (x, y, winners, sizes, dilations, tables, divisor, zero, begin, end). `sizes` is (depth,
height, width, inner), a `divisor` of 0 means each window's own, and `zero` has the type to sum in.
"""

from functools import cache
from typing import Any

import numpy as np

from ...arrays import Array
from .compiling import compiled, inline
from .windows import COUNTED, FIRST, LENGTH, at, beats, larger, later_place, select, split_row

# A band of rows should stay in the first-level cache.
BAND_CELLS = 4096


@inline
def merge_line(
    average: bool, keep: bool, best: Array, places: Array, to: int, values: Array, start: int, count: int, place: int
) -> None:
    """Merges `count` values, all at the same `place`, into `best` from index `to`."""
    for i in range(count):
        value, so_far = values[at(start, i)], best[at(to, i)]
        if average:
            best[at(to, i)] = so_far + value
        else:
            best[at(to, i)] = larger(value, so_far)
            if keep:
                places[at(to, i)] = later_place(beats(value, so_far), place, places[at(to, i)])


@cache
def across_channels(average: bool, keep: bool, few_channels: int) -> Any:
    """Any window, vectorised over the inner axis. Its length is a constant if it is `few_channels`."""

    @compiled(average, keep, few_channels)
    def channels(
        x: Array,
        y: Array,
        winners: Array,
        sizes: Any,
        dilations: Any,
        tables: Any,
        divisor: int,
        zero: float,
        begin: int,
        end: int,
    ) -> None:
        depth, height, width, inner = sizes
        inner = few_channels if few_channels else inner
        slices, rows, columns = tables
        totals = np.full(inner, zero)
        for row in range(begin, end):
            outer, od, oh = split_row(row, len(slices), len(rows))
            plane = outer * depth * height * width
            for ow in range(len(columns)):
                output = (row * len(columns) + ow) * inner
                corner = (slices[od, FIRST] * height + rows[oh, FIRST]) * width + columns[ow, FIRST]
                for c in range(inner):
                    if average:
                        totals[at(0, c)] = zero
                    else:
                        y[at(output, c)] = -np.inf
                        if keep:
                            winners[at(output, c)] = corner
                for kd in range(slices[od, LENGTH]):
                    for kh in range(rows[oh, LENGTH]):
                        for kw in range(columns[ow, LENGTH]):
                            cell = corner + (kd * dilations[0] * height + kh * dilations[1]) * width + kw * dilations[2]
                            if average:
                                merge_line(True, False, totals, winners, 0, x, (plane + cell) * inner, inner, 0)
                            else:
                                merge_line(False, keep, y, winners, output, x, (plane + cell) * inner, inner, cell)
                if average:
                    count = type(zero)(divisor or slices[od, COUNTED] * rows[oh, COUNTED] * columns[ow, COUNTED])
                    for c in range(inner):
                        y[at(output, c)] = totals[at(0, c)] / count

    return channels


@compiled(reorder_sums=True)
def sum_runs(
    x: Array,
    y: Array,
    winners: Array,
    sizes: Any,
    dilations: Any,
    tables: Any,
    divisor: int,
    zero: float,
    begin: int,
    end: int,
) -> None:
    """Averages over one undilated axis, channels first, so that each window is a run of memory."""
    columns = tables[2]
    for row in range(begin, end):
        for ow in range(len(columns)):
            start, total = row * sizes[2] + columns[at(0, ow), FIRST], zero
            for i in range(columns[at(0, ow), LENGTH]):
                total += x[at(start, i)]
            y[at(row * len(columns), ow)] = total / (divisor or columns[at(0, ow), COUNTED])


@cache
def down_columns(average: bool, keep: bool) -> Any:
    """Any window, channels first: down the windows' height, vectorised along the row, and then across.

    Going down first loses the row-major order, so ties between columns are settled by position.
    """

    @compiled(average, keep)
    def columns_first(
        x: Array,
        y: Array,
        winners: Array,
        sizes: Any,
        dilations: Any,
        tables: Any,
        divisor: int,
        zero: float,
        begin: int,
        end: int,
    ) -> None:
        depth, height, width, _ = sizes
        slices, rows, columns = tables
        line, places = np.full(width, zero), np.empty(width, winners.dtype)
        for row in range(begin, end):
            outer, od, oh = split_row(row, len(slices), len(rows))
            plane, top = outer * depth * height * width, (slices[od, FIRST] * height + rows[oh, FIRST]) * width
            counted = slices[od, COUNTED] * rows[oh, COUNTED]
            line[:] = 0 if average else -np.inf
            if not average:
                places[:] = top
            for kd in range(slices[od, LENGTH]):
                for kh in range(rows[oh, LENGTH]):
                    start = top + (kd * dilations[0] * height + kh * dilations[1]) * width
                    merge_line(average, not average, line, places, 0, x, plane + start, width, start)

            for ow in range(len(columns)):
                first, output = columns[ow, FIRST], row * len(columns) + ow
                cells = range(first, first + columns[ow, LENGTH] * dilations[2], dilations[2])
                if average:
                    total = 0.0
                    for w in cells:
                        total += line[at(0, w)]
                    y[output] = total / (divisor or counted * columns[ow, COUNTED])
                    continue
                best, winner = type(zero)(-np.inf), top + first
                for w in cells:
                    value, place = line[at(0, w)], places[at(0, w)] + w
                    if not value < best and (beats(value, best) if place > winner else not beats(best, value)):
                        best, winner = value, place
                y[output] = best
                if keep:
                    winners[output] = winner

    return columns_first


@inline
def band_height(rows: Array, line_cells: int) -> tuple[int, int]:
    """Output rows per band, and the most input rows under one.

    A band is several windows tall, since its edges are redone.
    """
    tallest = rows[:, LENGTH].max()
    step = max(1, (rows[-1, FIRST] + rows[-1, LENGTH]) // len(rows))
    band = max(BAND_CELLS // line_cells, 4 * tallest) // step + 1
    most = 0
    for first in range(len(rows)):
        last = min(first + band, len(rows)) - 1
        most = max(most, rows[last, FIRST] + rows[last, LENGTH] - rows[first, FIRST])
    return band, most


@inline
def reduce_line(
    average: bool, keep: bool, taps: int, stride: int, cells: Array, lines: Array, chosen: Array, count: int
) -> None:
    for i in range(np.uint64(count)):
        start = i * np.uint64(stride)
        best, tap = cells[start], np.int32(0)
        for k in range(1, taps):
            value = cells[start + np.uint64(k)]
            if keep:
                tap = select(beats(value, best), k, tap)
            best = best + value if average else larger(value, best)
        lines[i] = best
        if keep:
            chosen[i] = tap


@cache
def along_rows(average: bool, keep: bool, taps: int, stride: int, pad: int) -> Any:
    """Undilated sliding windows, channels first, with the width's geometry as constants.

    A band of input rows is reduced along the width, and those lines are then merged down the height.
    """

    @compiled(average, keep, taps, stride, pad)
    def rows_first(
        x: Array,
        y: Array,
        winners: Array,
        sizes: Any,
        dilations: Any,
        tables: Any,
        divisor: int,
        zero: float,
        begin: int,
        end: int,
    ) -> None:
        depth, height, width, _ = sizes
        slices, rows, columns = tables
        count = len(columns)
        # Rows lie `pitch` windows apart, so that one long loop can reduce a whole band.
        pitch = (max((count - 1) * stride + taps, pad + width) + stride - 1) // stride
        band, most_lines = band_height(rows, pitch * stride)
        padded = np.full(most_lines * pitch * stride + taps, 0 if average else -np.inf, x.dtype)
        lines, chosen = np.empty(most_lines * pitch, x.dtype), np.empty(most_lines * pitch, np.int32)
        counted, firsts = columns[:, COUNTED].astype(x.dtype), columns[:, FIRST].astype(np.int32)

        row = begin
        while row < end:
            outer, od, first = split_row(row, len(slices), len(rows))
            last = min(first + band, len(rows), first + end - row) - 1
            top = rows[first, FIRST]
            line_count = rows[last, FIRST] + rows[last, LENGTH] - top
            for kd in range(slices[od, LENGTH]):
                d = slices[od, FIRST] + kd
                source, start = x, ((outer * depth + d) * height + top) * width
                if pitch * stride != width:
                    for h in range(line_count):
                        for w in range(width):
                            padded[at(h * pitch * stride + pad, w)] = x[at(start + h * width, w)]
                    source, start = padded, 0
                reduce_line(
                    average, keep, taps, stride, source[start:], lines, chosen, (line_count - 1) * pitch + count
                )

                for oh in range(first, last + 1):
                    output = (row + oh - first) * count
                    for kh in range(rows[oh, LENGTH]):
                        h = rows[oh, FIRST] + kh
                        line, opens, corner = (h - top) * pitch, kd == 0 and kh == 0, (d * height + h) * width
                        for ow in range(count):
                            value, so_far = lines[at(line, ow)], y[at(output, ow)]
                            y[at(output, ow)] = select(
                                opens, value, so_far + value if average else larger(value, so_far)
                            )
                            if keep:
                                # Padding wins only in a line of -inf, whose first real cell should.
                                column = max(np.int32(chosen[at(line, ow)] + ow * stride - pad), firsts[at(0, ow)])
                                place = np.int32(corner + column)
                                merged = later_place(beats(value, so_far), place, winners[at(output, ow)])
                                winners[at(output, ow)] = select(opens, place, merged)
                    if average and kd == slices[od, LENGTH] - 1:
                        outside = x.dtype.type(divisor or slices[od, COUNTED] * rows[oh, COUNTED])
                        for ow in range(count):
                            y[at(output, ow)] /= outside if divisor else outside * counted[at(0, ow)]
            row += last + 1 - first

    return rows_first
