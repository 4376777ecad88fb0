"""The launches of ROI align."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import ceil_div
from ndpool.model.regions import Regions

from ..source import Kernel
from ..structs import with_arrays
from ..task import INT32_LIMIT, Device, Launch
from ..tuning import Tuning
from .direct import MAX_BLOCKS, THREADS


def _index(regions: Regions) -> str:
    reach = max(
        2 * size + bins * (regions.rule.samples + 1) for size, bins in zip(regions.sizes, regions.bins, strict=True)
    )
    largest = max(
        2 * max(regions.images, 1) * regions.channels * regions.cells, regions.outputs, 8 * regions.rule.boxes, reach
    )
    return "int32" if largest < INT32_LIMIT else "int64"


def _launch(
    name: str, regions: Regions, blocks: int, threads: int, shared_bytes: int, *more: Any, **constants: Any
) -> Launch:
    if blocks > MAX_BLOCKS:
        raise ValueError(f"a result of {regions.outputs} elements is more than one CUDA grid can cover")
    rule, index, rank = regions.rule, _index(regions), len(regions.sizes)
    common: dict[str, int | str] = {
        "Value": regions.dtype,
        "Output": regions.working if constants["BACKWARD"] else regions.dtype,
        "Accumulator": regions.working,
        "Index": index,
        "RANK": rank,
        "CHANNELS_LAST": regions.channels_last,
        "BOOL": False,
        "MINIMUM": False,
    }
    with np.errstate(over="ignore"):
        scale = np.array(rule.scale, regions.working)
    fields = {"scale": scale, "offset": rule.aligned / 2, "samples": rule.samples, "aligned": rule.aligned}
    fields |= {"images": regions.images, "boxes": rule.boxes, "channels": regions.channels, "cells": regions.cells}
    fields |= {"all_bins": prod(regions.bins), "spacing": regions.channels if regions.channels_last else 1}
    described = with_arrays("Regions", index, rank, **fields, size=regions.sizes, bins=regions.bins)
    return Launch(Kernel(name, tuple((common | constants).items())), blocks, threads, shared_bytes, (described, *more))


@lru_cache(maxsize=256)
def by_outputs(regions: Regions, backward: bool, is_direct: bool, device: Device, tuning: Tuning) -> Launch:
    """Going forward, or the gradient by atomicAdd."""
    slots, boxes, lanes = sum(regions.bins), regions.rule.boxes, tuning.plane_lanes
    entries = sum(regions.sizes) + 2 * slots
    shared_bytes = entries * (ITEMSIZE[regions.working] + 4) + 8 * slots
    if is_direct or shared_bytes > device.shared_bytes_per_block or _index(regions) != "int32":
        return _launch("roi_direct", regions, ceil_div(regions.outputs, THREADS), THREADS, 0, BACKWARD=backward)
    slabs = ceil_div(tuning.blocks_per_multiprocessor * device.multiprocessors, boxes)
    slab = max(min(ceil_div(regions.channels, slabs), tuning.region_channels), lanes)
    numbers, blocks = map(np.int32, (slab, entries, slots)), boxes * ceil_div(regions.channels, slab)
    return _launch(
        "roi_shared", regions, blocks, tuning.tile_threads, shared_bytes, *numbers, BACKWARD=backward, LANES=lanes
    )


@lru_cache(maxsize=256)
def by_tiles(regions: Regions, accumulate: bool, device: Device, tuning: Tuning) -> Launch:
    """The gradient in a fixed order."""
    extents, number = [1] * len(regions.sizes), ITEMSIZE[regions.working]

    def entries() -> int:
        return sum(extent * bins for extent, bins in zip(extents, regions.bins, strict=True))

    room = (device.shared_bytes_per_block - 4 * tuning.tile_threads) // number
    if entries() > room:
        raise ValueError(f"the deterministic gradient on a GPU takes an output_size that adds up to at most {room}")
    for turn in range(len(extents) * tuning.tile_threads.bit_length()):  # the axes double in turn, from the last
        dim = -1 - turn % len(extents)
        fits = 2 * prod(extents) <= tuning.tile_threads and entries() + extents[dim] * regions.bins[dim] <= room
        extents[dim] *= 2 if fits and extents[dim] < regions.sizes[dim] else 1
    lanes = tuning.region_lanes if regions.channels > 1 else 1
    blocks = regions.images * ceil_div(regions.channels, lanes) * prod(map(ceil_div, regions.sizes, extents))
    more = with_arrays("Tiling", _index(regions), len(extents), extent=extents), np.int32(entries())
    shared_bytes, constants = entries() * number + 4 * prod(extents), {"LANES": lanes, "ACCUMULATE": accumulate}
    return _launch("roi_gather", regions, blocks, prod(extents), shared_bytes, *more, BACKWARD=True, **constants)
