"""Backward kernels. Each adds to planes `begin` to `end` of dx, so no two threads share an element."""

from functools import cache
from typing import Any

import numpy as np

from ...arrays import Array
from .compiling import compiled
from .windows import COUNTED, FIRST, LENGTH, at


@compiled()
def scatter(
    dy: Array, winners: Array, dx: Array, cells: int, windows: int, inner: int, clear: bool, begin: int, end: int
) -> None:
    for outer in range(begin, end):
        plane = outer * cells * inner
        if clear:
            dx[plane : plane + cells * inner] = 0
        if inner == 1:
            for output in range(outer * windows, (outer + 1) * windows):
                if winners[at(0, output)] >= 0:
                    dx[at(plane, winners[at(0, output)])] += dy[at(0, output)]
            continue
        for pixel in range(outer * windows * inner, (outer + 1) * windows * inner, inner):
            for c in range(inner):
                if winners[at(pixel, c)] >= 0:
                    dx[at(plane + c, winners[at(pixel, c)] * inner)] += dy[at(pixel, c)]


@cache
def spread(few_channels: int) -> Any:
    """Averages: each row of windows is spread along one line, which is added to every row under it."""

    @compiled(few_channels)
    def spread_rows(
        dy: Array,
        dx: Array,
        sizes: Any,
        dilations: Any,
        tables: Any,
        divisor: int,
        zero: float,
        clear: bool,
        begin: int,
        end: int,
    ) -> None:
        depth, height, width, inner = sizes
        inner = few_channels if few_channels else inner
        slices, rows, columns = tables
        length = width * inner
        line, shares = np.full(length, zero), np.full(inner, zero)
        for outer in range(begin, end):
            plane = outer * depth * height * length
            if clear:
                dx[plane : plane + depth * height * length] = 0
            for od in range(len(slices)):
                for oh in range(len(rows)):
                    line[:] = 0
                    for ow in range(len(columns)):
                        output = (((outer * len(slices) + od) * len(rows) + oh) * len(columns) + ow) * inner
                        count = type(zero)(divisor or slices[od, COUNTED] * rows[oh, COUNTED] * columns[ow, COUNTED])
                        for c in range(inner):
                            shares[at(0, c)] = dy[at(output, c)] / count
                        for kw in range(columns[ow, LENGTH]):
                            cell = (columns[ow, FIRST] + kw * dilations[2]) * inner
                            for c in range(inner):
                                line[at(cell, c)] += shares[at(0, c)]
                    for kd in range(slices[od, LENGTH]):
                        for kh in range(rows[oh, LENGTH]):
                            d, h = slices[od, FIRST] + kd * dilations[0], rows[oh, FIRST] + kh * dilations[1]
                            start = plane + (d * height + h) * length
                            for i in range(length):
                                dx[at(start, i)] += line[at(0, i)]

    return spread_rows
