"""The launches of ROI align."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sampling import Sides, sampling_of, sides_of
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


def _settings(regions: Regions, grid: list[int], tuning: Tuning) -> dict[str, Any]:
    task = Task(Problem(regions.rule.boxes, (UNIT,), regions.channels, Mean(), regions.dtype), ())
    sizes, bins = tuple(map(RunTime, regions.sizes)), tuple(map(RunTime, regions.bins))
    return {**common(task, task.problem, tuning, grid), "sizes": sizes, "bins": bins}


@lru_cache(maxsize=256)
def _weighing(regions: Regions, tuning: Tuning) -> Launch:
    any_channels = regions._replace(channels=1, dtype=regions.working)
    settings = kernels.Boxes(**_settings(any_channels, [regions.rule.boxes], tuning))
    kernel = Kernel(kernels.weigh, ("float64", "int64", "int64", regions.working), settings)
    return launch_of(kernel, 8 * sum(regions.sizes), 0, 0)


def _band(regions: Regions, slabs: int, tuning: Tuning) -> int:
    """Low enough for all threads to have one. With channels last, where more bands cost little, for the cache too."""
    if slabs and len(regions.sizes) == 1:
        return regions.sizes[0]
    image_bytes = regions.cells * regions.channels * ITEMSIZE[regions.working]
    for_threads = ceil_div(tuning.region_units, regions.images * max(slabs, 1))
    return ceil_div(regions.sizes[0], max(for_threads, 0 if slabs else image_bytes // tuning.band_bytes))


@lru_cache(maxsize=256)
def _aligning(regions: Regions, backward: bool, accumulate: bool, tuning: Tuning) -> Launch:
    channels = regions.channels
    write: Any
    if regions.channels_last or channels == 1:
        write, slabs = kernels.spread_channels if backward else kernels.align_channels, []
        widest = 2 * tuning.block_vectors * tuning.vector_bytes // ITEMSIZE[regions.working]
        lanes = power_of_two_up_to(channels & -channels if backward else channels, widest)
    else:
        write = kernels.spread_planes if backward else kernels.align_planes
        lanes, slabs = TRANSPOSED, [ceil_div(channels, TRANSPOSED)]
    band = _band(regions, sum(slabs), tuning)
    grid = [regions.images, *slabs, ceil_div(regions.sizes[0], band)] if backward else [*slabs, regions.rule.boxes]
    settings = kernels.Aligning(
        **_settings(regions, grid, tuning),
        lanes=lanes,
        run=TRANSPOSED if regions.sizes[-1] >= TRANSPOSED else 1,
        band=RunTime(band),
        accumulates=RunTime(accumulate),
    )
    dtypes = regions.dtype, regions.dtype, *[regions.working] * backward, "int64", "int64", regions.working
    scratch_bytes = (regions.sizes[-1] + prod(regions.bins)) * TRANSPOSED * ITEMSIZE[regions.working]
    return launch_of(Kernel(write, dtypes, settings), scratch_bytes, 0, 0)


def _most_entries(regions: Regions, sides: Sides) -> Array:
    """For each box and axis. A sample makes up to two, and a bin shares up to two cells with the one before it."""
    bins = np.array(regions.bins)
    rounding = abs(sides.starts) * 2.0**-48  # which moves the samples of a box that starts far away
    reached = np.minimum(abs(sides.lengths) + rounding, regions.sizes) + 2 * bins + 2
    return np.minimum(reached, 2 * bins * sides.samples.clip(0)).astype(np.int64)


def region_launches(
    regions: Regions, boxes: Array, arrays: Sequence[Array], accumulate: bool, tuning: Tuning
) -> list[tuple[Launch, list[Array]]]:
    """Each with its kernel's arrays. `arrays` are the source, the target, and a gradient's sums."""
    sides, backward = sides_of(regions, boxes), len(arrays) == 3
    most, table = _most_entries(regions, sides), sides.images
    ends = np.cumsum(most.sum(1))
    starts = np.empty((len(boxes), sum(regions.bins) + 1), np.int64)
    matrices = starts, np.empty(ends[-1], np.int64), np.empty(ends[-1], regions.working)
    steps = 4 * (int(ends[-1]) + starts.size * regions.rule.samples)
    weighing = _weighing(regions, tuning).doing(4 * steps, steps, np.append(0, ends))
    if backward:
        order = np.argsort(table, kind="stable")
        table = np.concatenate([np.searchsorted(table[order], np.arange(regions.images + 1)), order])
    terms = regions.channels * int(most.prod(1, float).sum()) + arrays[1].size
    aligning = _aligning(regions, backward, accumulate, tuning).doing(4 * terms, terms // 4, table)
    return [(weighing, [np.stack(sampling_of(regions, sides), -1), *matrices]), (aligning, [*arrays, *matrices])]
