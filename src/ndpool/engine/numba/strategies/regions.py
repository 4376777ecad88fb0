"""The launches of ROI align."""

from math import prod
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sampling import matrices, sides_of
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import UNIT, ceil_div
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean
from ndpool.model.regions import Regions

from ..compiling import Kernel
from ..kernels import regions as kernels
from ..settings import RunTime
from ..task import Launch, Task, common, launch_of, power_of_two_up_to
from ..tuning import Tuning

TRANSPOSED = 8  # channels and cells at once


def _tables(regions: Regions, boxes: Array) -> tuple[Array, list[Array]]:
    """Each box's image, and the matrices of all axes as one."""
    sides = sides_of(regions, boxes)
    starts, cells, weights = zip(*(matrices(regions, sides, axis) for axis in range(len(regions.bins))), strict=True)
    joined = np.cumsum(np.concatenate([[0], *map(np.diff, starts)]))
    return sides.images, [joined, np.concatenate(cells), np.concatenate(weights).astype(regions.working)]


def aligning(regions: Regions, boxes: Array, backward: bool, tuning: Tuning) -> tuple[Launch, list[Array]]:
    """Also gives the kernel's last arrays. A gradient is added to sums in the working dtype."""
    (table, arrays), channels = _tables(regions, boxes), regions.channels
    widest = tuning.block_vectors * tuning.vector_bytes // ITEMSIZE[regions.working]
    write: Any
    if regions.channels_last or channels == 1:
        write = kernels.spread_channels if backward else kernels.align_channels
        lanes = power_of_two_up_to(channels & -channels if backward else channels, 2 * widest)
        slab, grid = 2 * widest, [len(boxes)]
    else:
        write = kernels.spread_planes if backward else kernels.align_planes
        lanes = slab = TRANSPOSED
        grid = [ceil_div(channels, slab), len(boxes)]
    if backward:
        order = np.argsort(table, kind="stable")
        table = np.concatenate([np.searchsorted(table[order], np.arange(regions.images + 1)), order])
        grid = [regions.images, ceil_div(channels, slab)]
    task = Task(Problem(len(boxes), (UNIT,), channels, Mean(), regions.dtype), ())
    settings = kernels.Aligning(
        **common(task, task.problem, tuning, grid),
        sizes=tuple(map(RunTime, regions.sizes)),
        bins=tuple(map(RunTime, regions.bins)),
        lanes=lanes,
        slab=RunTime(slab),
        run=TRANSPOSED if regions.sizes[-1] >= TRANSPOSED else 1,
    )
    dtypes = regions.dtype, regions.working if backward else regions.dtype, "int64", "int64", regions.working
    scratch_bytes = (regions.sizes[-1] + prod(regions.bins)) * TRANSPOSED * ITEMSIZE[regions.working]
    terms = channels * len(boxes) * (arrays[1].size // (len(boxes) * len(regions.bins)) + 1) ** len(regions.bins)
    return launch_of(Kernel(write, dtypes, settings), scratch_bytes, 4 * terms, terms // 4, table), arrays
