"""The gradient of max pooling, summed box by box in shared memory."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndpool.model.geometry import UNIT, Axis, ceil_div, even_piece, round_up
from ndpool.model.problem import Problem

from ..structs import struct
from ..task import INT32_LIMIT, VECTOR_BYTES, Device, Launch, Task, make_launch
from ..tuning import Tuning
from .common import even_threads, first_axis, planes_per_block, staged_bytes, tuned_view


class Boxes(NamedTuple):
    """How dx is cut up; see kernels/gradient_tile.cuh."""

    view: Problem
    layers: int
    cells: tuple[int, ...]

    @property
    def windows(self) -> list[int]:
        """The most windows that reach into one box, per axis."""
        return [_most_windows(axis, extent) for axis, extent in zip(self.view.axes, self.cells, strict=True)]

    @property
    def sum_size(self) -> int:
        return max(self.view.itemsize, 4)

    @property
    def sums_bytes(self) -> int:
        slack = VECTOR_BYTES // self.view.itemsize if self.view.inner == 1 else 0
        return round_up((self.layers * prod(self.cells) + slack) * self.sum_size, VECTOR_BYTES)

    def launch(self, name: str, task: Task, threads: int, shared_bytes: int, *more: Any, **constants: Any) -> Launch:
        view, channels_last = self.view, self.view.inner > 1
        boxes = [ceil_div(axis.size, extent) for axis, extent in zip(view.axes, self.cells, strict=True)]
        slabs = view.inner // self.layers if channels_last else 1
        groups = view.outer if channels_last else ceil_div(view.outer, self.layers)
        tiling = struct(
            "BoxTiling",
            slabs=slabs,
            boxes=boxes,
            layers=self.layers,
            cells=self.cells,
            windows=self.windows,
            tap_multiplier=[ceil_div(2**16, axis.taps) for axis in view.axes],
            sums_bytes=self.sums_bytes,
        )
        return make_launch(
            name,
            task,
            view,
            groups * prod(boxes) * slabs,
            threads,
            tiling,
            *more,
            shared_bytes=shared_bytes,
            CHANNELS_LAST=channels_last,
            SLAB=self.layers if channels_last else 1,
            FIRST_AXIS=min(first_axis(view), 1),
            WHOLE=prod(boxes) == 1,
            SLIDING=all(axis.den == 1 for axis in view.axes),
            **constants,
        )


@lru_cache(maxsize=1024)
def _most_windows(axis: Axis, extent: int) -> int:
    starts = range(0, axis.size, extent)
    if len(starts) > 64:
        return axis.most_windows_over(extent)
    return max(1, *(len(axis.windows_over(range(start, min(start + extent, axis.size)))) for start in starts))


def _shorter(axis: Axis, extent: int) -> int:
    """The next smaller even cut of an axis, in whole strides where those are small."""
    unit = axis.step if axis.den == 1 and 2 * axis.step <= extent else 1
    return even_piece(ceil_div(axis.size, unit), max(1, min(extent - 1, extent * 7 // 8) // unit)) * unit


def _max_view(task: Task, tuning: Tuning) -> Problem | None:
    view = tuned_view(task)
    if view is None or (view.inner > 1 and view.inner * view.itemsize % VECTOR_BYTES):
        return None
    # A strip works out where its windows start even past the last one.
    if any((axis.count + tuning.scatter_strip) * axis.step >= INT32_LIMIT for axis in view.axes):
        return None
    # Strips run down the height, so that is where a single axis goes.
    return view._replace(axes=(UNIT, view.axes[2], UNIT)) if first_axis(view) == 2 else view


def _cut(view: Problem, device: Device, tuning: Tuning, channels: int, size: Callable[[Boxes], int]) -> Boxes | None:
    """The largest boxes whose `size` fits. Channels first, they must stay contiguous."""
    channels_last = view.inner > 1
    budget = min(tuning.slab_tile_bytes if channels_last else tuning.scatter_tile_bytes, device.shared_bytes_per_block)
    layers, cells = min(view.inner & -view.inner, channels), [axis.size for axis in view.axes]
    # The first test spares counting windows for boxes that are far too large.
    while 4 * layers * prod(cells) > budget or size(Boxes(view, layers, tuple(cells))) > budget:
        if prod(cells) == 1:
            return None
        a = cells.index(max(cells)) if channels_last else next(a for a, extent in enumerate(cells) if extent > 1)
        cells[a] = _shorter(view.axes[a], cells[a])
    boxes = Boxes(view, layers, tuple(cells))
    if channels_last or prod(cells) < view.cells:
        return boxes
    boxes = boxes._replace(layers=planes_per_block(view, device, tuning, budget // size(boxes), 1))
    while size(boxes) > budget:  # more layers may also need to be staged
        boxes = boxes._replace(layers=boxes.layers - 1)
    return boxes


def scatter(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = _max_view(task, tuning)
    if view is None or (task.deterministic and view.overlaps):
        return None
    depth, height, width = view.axes
    # At stride 1, neighbouring windows often have the same winner.
    crowded = height.den == height.step == 1 and height.taps > 1

    def staged(boxes: Boxes) -> tuple[int, int]:
        """Bytes of shared memory for the gradients and the taps."""
        slices, rows, _ = boxes.windows
        windows = (boxes.layers - 1) * view.windows + ((slices - 1) * height.count + rows) * width.count
        # A box's run of dy may span much that it does not need.
        if (
            view.inner > 1
            or boxes.layers < tuning.staged_planes
            or windows > tuning.staged_excess * boxes.layers * prod(boxes.windows)
        ):
            return 0, 0
        return staged_bytes(windows * view.itemsize), staged_bytes(windows * view.tap_bytes)

    channels = tuning.scatter_channels[crowded or depth != UNIT]
    boxes = _cut(view, device, tuning, channels, lambda boxes: boxes.sums_bytes + sum(staged(boxes)))
    if boxes is None:
        return None
    (gradients, taps), (slices, rows, columns) = staged(boxes), boxes.windows
    strips = ceil_div(rows, tuning.scatter_strip)
    most = tuning.tile_threads if view.inner > 1 and crowded else tuning.box_threads
    threads = even_threads(max(boxes.layers * slices * strips * columns, most // 2), most)
    return boxes.launch(
        "tile_scatter",
        task,
        threads,
        boxes.sums_bytes + gradients + taps,
        struct("ScatterTiling", strips=strips, skew=1 - view.windows % 2, taps_offset=boxes.sums_bytes + gradients),
        STRIP=tuning.scatter_strip,
        STAGED=gradients > 0,
        MERGE_RUNS=crowded,
        DENSE=all(axis.den == 1 and axis.step <= tuning.small_stride for axis in view.axes),
    )


def _rereads_much(task: Task, device: Device, tuning: Tuning, channels: int, size: Callable[[Boxes], int]) -> bool:
    """Each box visits all the windows that reach into it, which are many if they are longer than it."""
    view = _max_view(task, tuning)
    boxes = view and _cut(view, device, tuning, channels, size)
    return boxes is not None and prod(boxes.windows) > tuning.most_visits * prod(boxes.cells)


def scatter_rereads_much(task: Task, device: Device, tuning: Tuning) -> bool:
    return _rereads_much(task, device, tuning, tuning.scatter_channels[0], lambda boxes: boxes.sums_bytes)


def ordered_rereads_much(task: Task, device: Device, tuning: Tuning) -> bool:
    return _rereads_much(task, device, tuning, tuning.ordered_channels, _ordered_bytes)


def _ordered_bytes(boxes: Boxes) -> int:
    entries = boxes.layers * boxes.cells[1] * (boxes.windows[2] | 1)
    return boxes.sums_bytes + round_up(entries * (boxes.sum_size + 2), VECTOR_BYTES)


def ordered(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = _max_view(task, tuning)
    if view is None or not (task.deterministic and view.overlaps) or view.axes[0] != UNIT or view.axes[2] == UNIT:
        return None
    if view.taps < tuning.separable_taps and all(axis.den == 1 for axis in view.axes):
        return None  # gathering is faster
    boxes = _cut(view, device, tuning, tuning.ordered_channels, _ordered_bytes)
    if boxes is None:
        return None
    most = tuning.box_threads
    threads = even_threads(max(boxes.layers * max(boxes.cells[1], boxes.windows[2]), tuning.threads), most)
    numbers = np.int32(boxes.windows[2] | 1), np.int32(_ordered_bytes(boxes))
    strip = tuning.ordered_strip if view.inner > 1 else tuning.scatter_strip
    return boxes.launch("tile_ordered", task, threads, _ordered_bytes(boxes), *numbers, STRIP=strip)
