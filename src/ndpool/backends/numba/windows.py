"""What the numba kernels share.

Arrays are flat, and problems have three axes. An axis arrives as a table with a row per window.
Indices into data are unsigned: a signed one is checked for wrap-around, which stops vectorisation.
"""

from typing import Any

import numpy as np
from numba import uint64
from numba.extending import intrinsic

from ...arrays import Array
from ...geometry import Axis
from ...reduction import Reduction
from ..numpy import counted_taps, window_bounds
from .compiling import inline

# The columns of a table: the first real cell, the number of real cells, and the number that an average counts.
FIRST, LENGTH, COUNTED = range(3)


def window_table(axis: Axis, reduction: Reduction) -> Array:
    starts, _ = window_bounds(axis)
    first = np.where(starts < 0, starts % axis.dilation, starts)
    length = np.maximum(counted_taps(axis, range(axis.size)), 0)
    counted = counted_taps(axis, reduction.counted(axis))
    return np.stack([first, length.astype(np.int64), counted.astype(np.int64)], axis=1)


@inline
def at(start: int, offset: int) -> int:
    return uint64(start) + uint64(offset)  # type: ignore[no-any-return]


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
    return select(later != later, np.nan, select(later > best, later, best))  # type: ignore[no-any-return]


@inline
def later_place(wins: bool, later: int, best: int) -> int:
    """Positions only grow during a scan."""
    return max(select(wins, later, best ^ best), best)


@inline
def split_row(row: int, slices: int, rows: int) -> tuple[int, int, int]:
    """A flat row of the output as (outer, od, oh)."""
    return row // (slices * rows), row // rows % slices, row % rows
