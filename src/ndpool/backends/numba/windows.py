"""What the numba kernels share.

Arrays are flat, and problems have three axes. An axis arrives as a table with a row per window.
Indices into data are unsigned: a signed one is checked for wrap-around, which stops vectorisation.
"""

import numpy as np
from numba import uint64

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


@inline
def beats(later: float, best: float) -> bool:
    return (later > best) | (later != later)


@inline
def split_row(row: int, slices: int, rows: int) -> tuple[int, int, int]:
    """A flat row of the output as (outer, od, oh)."""
    return row // (slices * rows), row // rows % slices, row % rows
