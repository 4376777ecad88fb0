"""The launch that moves an axis's cells or windows into the order of its cycles, or back."""

from functools import lru_cache
from typing import Any

import numpy as np

from ndpool.model.cycles import Order
from ndpool.model.geometry import ceil_div, round_up

from ..compiling import Kernel
from ..kernels.common import CACHE_LINE
from ..kernels.reordering import Reordering, reorder
from ..settings import RunTime
from ..task import Launch, common, launch_of, power_of_two_up_to
from ..tuning import Tuning
from .copying import elementwise


@lru_cache(maxsize=64)
def reordering(
    order: Order, lines: int, lengths: tuple[int, int], inner_bytes: int, scatters: bool, tuning: Tuning
) -> tuple[Launch, Any]:
    """Also gives the kernel's table."""
    task, lanes, length = elementwise("uint8", "uint8"), power_of_two_up_to(inner_bytes, CACHE_LINE), lengths[0]
    run = round_up(ceil_div(tuning.unit_bytes, max(inner_bytes, 8)), order.cycles)
    settings = Reordering(
        **common(task, task.problem, tuning, [lines, ceil_div(length, run)]),
        position_bytes=lanes if lanes == inner_bytes else RunTime(inner_bytes),
        lengths=(RunTime(length), RunTime(lengths[1])),
        run=RunTime(run),
        shift=RunTime((order.unfolded(run) - order.unfolded(0)) % order.period),
        period=RunTime(order.period),
        mirror=RunTime(order.mirror),
        first=RunTime(order.start),
        lanes=lanes,
        scatters=scatters,
    )
    kernel, moved = Kernel(reorder, (*task.dtypes, "int64"), settings), lines * length
    table = order.unfolded(np.arange(min(run, length)))
    return launch_of(kernel, 0, 2 * moved * max(inner_bytes, CACHE_LINE), moved), table
