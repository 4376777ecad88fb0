"""What the numba kernels share.

Arrays are flat, and problems have three axes. An axis arrives as a table with a row per window.
Indices into data are unsigned: a signed one is checked for wrap-around, which stops vectorisation.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import uint64
from numba.extending import intrinsic

from ...arrays import Array
from ...geometry import Axis
from ...reduction import Reduction
from .compiling import compiled, inline

# The columns of a table: the first real cell, the number of real cells, and the number that an average counts.
FIRST, LENGTH, COUNTED = range(3)


@compiled()
def _fill_table(table: Array, axis: tuple[int, ...], counted_begin: int, counted_end: int) -> None:
    size, count, step, span, den, dilation, pad, _ = axis
    for o in range(count):
        start, stop = o * step // den - pad, (o * step + span + den - 1) // den - pad
        first = start % dilation if start < 0 else start
        table[o, FIRST] = first
        table[o, LENGTH] = len(range(first, min(stop, size), dilation))
        table[o, COUNTED] = len(range(start if start >= counted_begin else first, min(stop, counted_end), dilation))


def _build_table(axis: Axis, counted: range) -> Array:
    table = np.empty((axis.count, 3), np.int64)
    _fill_table(table, tuple(axis), counted.start, counted.stop)
    return table


# The table of a long signal is larger than the signal, so only the latest such is kept.
_short_table, _long_table = lru_cache(maxsize=256)(_build_table), lru_cache(maxsize=1)(_build_table)


def window_table(axis: Axis, reduction: Reduction) -> Array:
    return (_short_table if axis.count <= 4096 else _long_table)(axis, reduction.counted(axis))


@inline
def at(start: int, offset: int) -> int:
    return uint64(start) + uint64(offset)


@intrinsic
def select(context: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, as the type of `no` and without a branch."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], context.cast(builder, values[1], yes, no), values[2])

    return no(condition, yes, no), emit


@inline
def beats(later: float, best: float) -> bool:
    return (later > best) | (later != later)


# LLVM turns `a[i] = select(..., a[i])` into a masked store, several times slower than these two.


@inline
def larger(later: float, best: float) -> float:
    return select(later != later, np.nan, select(later > best, later, best))


@inline
def later_place(wins: bool, later: int, best: int) -> int:
    """Positions only grow during a scan."""
    return max(select(wins, later, best ^ best), best)


@inline
def split_row(row: int, slices: int, rows: int) -> tuple[int, int, int]:
    """A flat row of the output as (outer, od, oh)."""
    return row // (slices * rows), row // rows % slices, row % rows
