"""The gradient of max pooling, summed box by box in shared memory."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ....geometry import Axis, ceil_div
from ....problem import Problem
from ..structs import Divisor, pack
from ..task import VECTOR_BYTES, Device, Launch, Task, lanes_for, make_launch, round_up
from ..tuning import Tuning
from .common import even_piece, even_threads, first_axis, planes_per_block, tuned_view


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
    def sums_bytes(self) -> int:
        slack = VECTOR_BYTES // self.view.itemsize if self.view.inner == 1 else 0
        return round_up((self.layers * prod(self.cells) + slack) * max(self.view.itemsize, 4), VECTOR_BYTES)

    def launch(self, name: str, task: Task, threads: int, shared_bytes: int, *more: Any, **constants: Any) -> Launch:
        view = self.view
        boxes = [ceil_div(axis.size, extent) for axis, extent in zip(view.axes, self.cells, strict=True)]
        channels_last = view.inner > 1
        slabs, groups = (
            (view.inner // self.layers, view.outer) if channels_last else (1, ceil_div(view.outer, self.layers))
        )
        tiling = pack(
            *map(Divisor, (slabs, *boxes, self.layers, *self.cells, *self.windows)), self.sums_bytes // VECTOR_BYTES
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
            PACKS=self.layers * view.itemsize // VECTOR_BYTES if channels_last else 1,
            FIRST_AXIS=first_axis(view),
            SLIDING=all(axis.den == 1 for axis in view.axes),
            **constants,
        )


def _most_windows(axis: Axis, extent: int) -> int:
    starts = range(0, axis.size, extent)
    return max(1, *(len(axis.windows_over(range(start, min(start + extent, axis.size)))) for start in starts))


def _shorter(axis: Axis, extent: int) -> int:
    """The next smaller even cut of an axis, in whole strides where those are small."""
    unit = axis.step if axis.den == 1 and 2 * axis.step <= extent else 1
    return even_piece(ceil_div(axis.size, unit), max(1, min(extent - 1, extent * 7 // 8) // unit)) * unit


def _cut(
    view: Problem, device: Device, tuning: Tuning, lanes: int, budget: int, size: Callable[[Boxes], int]
) -> Boxes | None:
    """The largest boxes within `budget` bytes. Channels first, they must stay contiguous."""
    channels_last = view.inner > 1
    layers = lanes_for(view, view.inner, tuning.scatter_slab_bytes)
    if channels_last and layers * view.itemsize < VECTOR_BYTES:
        return None
    cells = [axis.size for axis in view.axes]
    # The first test spares counting windows for boxes that are far too large.
    while 4 * layers * prod(cells) > budget or size(Boxes(view, layers, tuple(cells))) > budget:
        if prod(cells) == 1:
            return None
        a = cells.index(max(cells)) if channels_last else next(a for a, extent in enumerate(cells) if extent > 1)
        cells[a] = _shorter(view.axes[a], cells[a])
    boxes = Boxes(view, layers, tuple(cells))
    if channels_last or prod(cells) < view.cells:
        return boxes
    fitting = budget // size(boxes)
    return boxes._replace(layers=planes_per_block(view, device, fitting, lanes if fitting >= lanes else 1))


def scatter(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = tuned_view(task)
    if view is None or view.reduction.average or (task.deterministic and view.overlaps):
        return None
    budget = min(tuning.scatter_tile_bytes, device.shared_bytes_per_block)
    boxes = _cut(view, device, tuning, tuning.scatter_lanes, budget, lambda boxes: boxes.sums_bytes)
    if boxes is None:
        return None
    if view.inner > 1:
        lanes = lanes_for(view, boxes.layers, tuning.channels_bytes)
    else:
        lanes = tuning.scatter_lanes if boxes.layers >= tuning.scatter_lanes else 1
    return boxes.launch("tile_scatter", task, tuning.threads, boxes.sums_bytes, LANES=lanes, BATCH=tuning.scatter_batch)


def ordered(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = tuned_view(task)
    if view is None or view.reduction.average or not (task.deterministic and view.overlaps) or first_axis(view) != 1:
        return None
    if view.taps < tuning.separable_taps and all(axis.den == 1 for axis in view.axes):
        return None  # gathering is faster

    def size(boxes: Boxes) -> int:
        entries = boxes.layers * boxes.cells[1] * boxes.windows[2]
        return boxes.sums_bytes + round_up(entries * (max(view.itemsize, 4) + 2), VECTOR_BYTES)

    boxes = _cut(view, device, tuning, 1, min(tuning.ordered_tile_bytes, device.shared_bytes_per_block), size)
    if boxes is None:
        return None
    threads = even_threads(max(boxes.layers * max(boxes.cells[1], boxes.windows[2]), tuning.threads // 2), tuning)
    chunks = np.int32(size(boxes) // VECTOR_BYTES)
    return boxes.launch("tile_ordered", task, threads, size(boxes), chunks, BATCH=2 * tuning.batch)
