"""Forward kernels. Each fills rows `begin` to `end` of the output, counted over (outer, depth, height).

All take (x, y, winners, sizes, dilations, tables, divisor, zero, begin, end). `sizes` is (depth,
height, width, inner), a `divisor` of 0 means each window's own, and `zero` has the type to sum in.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from ...arrays import Array
from .compiling import compiled, inline
from .windows import COUNTED, FIRST, LENGTH, at, beats, split_row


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
            wins = beats(value, so_far)
            best[at(to, i)] = value if wins else so_far
            if keep:
                places[at(to, i)] = place if wins else places[at(to, i)]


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


@numba.njit(fastmath={"reassoc"})
def sum_run(values: Array, start: int, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[at(start, i)]
    return total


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
            if average and slices[od, LENGTH] * rows[oh, LENGTH] == 1 and dilations[2] == 1:
                for ow in range(len(columns)):
                    total = sum_run(x, plane + top + columns[ow, FIRST], columns[ow, LENGTH])
                    y[row * len(columns) + ow] = total / (divisor or counted * columns[ow, COUNTED])
                continue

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
        reach = (count - 1) * stride + taps
        is_padded = pad > 0 or reach > width
        band = max(
            1, BAND_CELLS // (reach * max(1, rows[:, LENGTH].max())), min(len(rows), BAND_CELLS // reach // stride)
        )
        most_lines = 1
        for oh in range(len(rows)):
            last = min(oh + band, len(rows)) - 1
            most_lines = max(most_lines, rows[last, FIRST] + rows[last, LENGTH] - rows[oh, FIRST])

        # Padded lines lie `pitch` windows apart, so that one long loop can reduce a whole band.
        pitch = (max(reach, pad + width) + stride - 1) // stride if is_padded or width % stride else width // stride
        is_copied = pitch * stride != width or is_padded
        padded = np.full((most_lines * pitch * stride + taps) * is_copied, 0 if average else -np.inf, x.dtype)
        lines, chosen = np.empty(most_lines * pitch, x.dtype), np.empty(most_lines * pitch * keep, np.int32)
        counted = columns[:, COUNTED].astype(x.dtype)
        firsts = columns[:, FIRST].astype(np.int32)

        row = begin
        while row < end:
            outer, od, first = split_row(row, len(slices), len(rows))
            last = min(first + band, len(rows), first + end - row) - 1
            top = rows[first, FIRST]
            line_count = rows[last, FIRST] + rows[last, LENGTH] - top
            for kd in range(slices[od, LENGTH]):
                d = slices[od, FIRST] + kd
                start = ((outer * depth + d) * height + top) * width
                source = x
                if is_copied:
                    for h in range(line_count):
                        for w in range(width):
                            padded[at(h * pitch * stride + pad, w)] = x[at(start + h * width, w)]
                    source, start = padded, 0

                for i in range((line_count - 1) * pitch + count):
                    best, tap = source[at(start, i * stride)], np.int32(0)
                    for k in range(1, taps):
                        value = source[at(start + k, i * stride)]
                        if average:
                            best += value
                        else:
                            wins = beats(value, best)
                            best, tap = value if wins else best, np.int32(k) if wins else tap
                    lines[at(0, i)] = best
                    if keep:
                        chosen[at(0, i)] = tap

                for oh in range(first, last + 1):
                    output = (row + oh - first) * count
                    for kh in range(rows[oh, LENGTH]):
                        h = rows[oh, FIRST] + kh
                        line, opens = (h - top) * pitch, kd == 0 and kh == 0
                        for ow in range(count):
                            value, so_far = lines[at(line, ow)], y[at(output, ow)]
                            if average:
                                y[at(output, ow)] = value if opens else so_far + value
                                continue
                            wins = opens | beats(value, so_far)
                            y[at(output, ow)] = value if wins else so_far
                            if keep:
                                # Padding wins only in a line of -inf, whose first real cell should.
                                w = max(np.int32(chosen[at(line, ow)] + ow * stride - pad), firsts[at(0, ow)])
                                place = np.int32((d * height + h) * width + w)
                                winners[at(output, ow)] = place if wins else winners[at(output, ow)]
                    if average and kd == slices[od, LENGTH] - 1:
                        outside = x.dtype.type(divisor or slices[od, COUNTED] * rows[oh, COUNTED])
                        for ow in range(count):
                            y[at(output, ow)] /= outside if divisor else outside * counted[at(0, ow)]
            row += last + 1 - first

    return rows_first


# A band and its lines should stay in the first-level cache.
BAND_CELLS = 4096
