"""The launch that moves an axis's cells or windows into the order of its cycles, or back."""

from functools import lru_cache
from typing import Any

import numpy as np

from ndpool.model.cycles import Cycles
from ndpool.model.geometry import Axis, ceil_div, round_up

from ..compiling import Kernel
from ..kernels.common import CACHE_LINE
from ..kernels.reordering import Reordering, reorder
from ..settings import RunTime
from ..task import Launch, common, launch_of, power_of_two_up_to
from ..tuning import Tuning
from .copying import elementwise


@lru_cache(maxsize=64)
def reordering(
    axis: Axis, places: range | None, lines: int, inner_bytes: int, scatters: bool, tuning: Tuning
) -> tuple[Launch, Any]:
    """Of the windows that start at those places, or else of the cells. Also gives the kernel's table."""
    cycles, task, lanes = Cycles(axis), elementwise("uint8", "uint8"), power_of_two_up_to(inner_bytes, CACHE_LINE)
    length, where = (axis.count, cycles.starts) if places else (axis.size, cycles.positions)
    mirror = 2 * cycles.period if places or axis.mode == "wrap" else cycles.period - (axis.mode == "symmetric")
    run, other = round_up(ceil_div(tuning.unit_bytes, max(inner_bytes, 8)), cycles.count), places or range(axis.size)
    settings = Reordering(
        **common(task, task.problem, tuning, [lines, ceil_div(length, run)]),
        position_bytes=lanes if lanes == inner_bytes else RunTime(inner_bytes),
        lengths=(RunTime(length), RunTime(len(other))),
        run=RunTime(run),
        shift=RunTime((where(run) - where(0)) % cycles.period),
        period=RunTime(cycles.period),
        mirror=RunTime(mirror),
        first=RunTime(other.start),
        lanes=lanes,
        scatters=scatters,
    )
    kernel, moved = Kernel(reorder, (*task.dtypes, "int64"), settings), lines * length
    return launch_of(kernel, 0, 2 * moved * max(inner_bytes, CACHE_LINE), moved), where(np.arange(min(run, length)))
