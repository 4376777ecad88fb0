"""The launches that bring an array into another memory order, close its gaps, or add it to a view."""

from collections.abc import Callable
from functools import lru_cache, reduce
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import UNIT, ceil_div, even_piece
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme
from ndpool.model.windows import Shape

from ..compiling import Kernel
from ..kernels.tiles import Copying, copy_apart, copy_tiles, copy_together
from ..kernels.views import Pixels, Views, add_runs, copy_pixels
from ..settings import RunTime
from ..task import Launch, Task, common, launch_of, power_of_two_up_to
from ..tuning import Tuning

SQUARE, WOVEN_LANES = 8, 16
SOURCE, TARGET = 0, 1


class Dim(NamedTuple):
    size: int
    strides: Shape  # in the source and in the target

    def pace(self, side: int) -> float:
        """A broadcast dimension counts as the slowest."""
        return abs(self.strides[side]) or inf


Group = dict[int, int]  # some dimensions, from the fastest, and a tile's extent in each


def ascending(source: Array, target: Array) -> tuple[Array, Array]:
    """The same pairs of elements. Each dimension goes up in the array where it is the faster, as vectors do."""
    pairs = zip(source.strides, target.strides, strict=True)
    faster = (read if 0 < abs(read) < abs(write) else write for read, write in pairs)
    headings = tuple(slice(None, None, -1 if stride < 0 else 1) for stride in faster)
    return source[headings], target[headings]


def _joined(shape: Shape, strides: tuple[Shape, Shape]) -> list[Dim]:
    """From the target's fastest on. Dimensions that follow each other in both arrays become one."""
    dims: list[Dim] = []
    for dim in sorted(map(Dim, shape, zip(*strides, strict=True)), key=lambda dim: dim.pace(TARGET)):
        if dims and dim.strides == tuple(dims[-1].size * stride for stride in dims[-1].strides):
            dims[-1] = Dim(dims[-1].size * dim.size, dims[-1].strides)
        elif dim.size > 1:
            dims.append(dim)
    return dims


def _groups(dims: list[Dim], itemsize: int, wanted: int, are_dense: bool) -> tuple[Group, Group]:
    """Each array in turn claims its next fastest dimension, until a tile spans that many of its elements."""
    orders = [sorted(range(len(dims)), key=lambda n: -dims[n].pace(side)) for side in (SOURCE, TARGET)]
    groups: tuple[Group, Group] = {}, {}
    lengths = [1, 1]
    while sides := [side for side in (TARGET, SOURCE) if orders[side] and 2 * lengths[side] <= wanted]:
        side = min(sides, key=lengths.__getitem__)
        number = orders[side].pop()
        is_taken = number in groups[1 - side]
        if are_dense and (is_taken or dims[number].strides[side] != lengths[side] * itemsize):
            orders[side].clear()
            continue
        if not is_taken:
            groups[side][number] = even_piece(dims[number].size, ceil_div(wanted, lengths[side]))
        lengths[side] *= (groups[0] | groups[1])[number]
    return groups


def _woven_side(dims: list[Dim], groups: tuple[Group, Group], itemsize: int) -> int | None:
    """The array whose few elements a dense tile spans follow on each other, from one end of the tile to the other."""
    for side in (SOURCE, TARGET) if all(len(group) == 1 for group in groups) else ():
        ((_, few),), ((along, many),) = groups[side].items(), groups[1 - side].items()
        if few < SQUARE and many >= WOVEN_LANES and dims[along].strides[side] == few * itemsize:
            return side
    return None


def _offsets(dims: list[Dim], group: Group, run: int) -> Any:
    """The last of the runs along dimension 0 moves back."""
    steps = {number: run if number == 0 else 1 for number in group}
    starts = {n: np.arange(0, extent, steps[n]).clip(0, extent - steps[n]) for n, extent in group.items()}
    along = (starts[number][:, None] * dims[number].strides for number in group)
    return reduce(lambda inner, outer: (outer[:, None] + inner).reshape(-1, 2), along, np.zeros((1, 2), np.int64))


def elementwise(source: str, target: str) -> Task:
    """For a kernel that pools nothing, between arrays of those dtypes."""
    return Task(Problem(1, (UNIT,), 1, Extreme(), source), (source, target))


@lru_cache(maxsize=64)
def copying(shape: Shape, strides: tuple[Shape, Shape], itemsize: int, tuning: Tuning) -> tuple[Launch, Any] | None:
    """Also gives the kernel's table of offsets. None for rows that NumPy copies as quickly, in their order."""
    dims, side, run = _joined(shape, strides), SQUARE, 1
    fastest = min(dims, key=lambda dim: dim.pace(SOURCE))
    if (fastest is dims[0] or not dims[0].strides[SOURCE]) and dims[0].size * itemsize >= tuning.copied_row_bytes:
        return None
    if fastest is dims[0] and fastest.strides != (itemsize, itemsize) and fastest.size >= tuning.copied_spaced_row:
        return None  # a tile would take it an element at a time, and crosswise
    if dims[0].strides == (itemsize, itemsize) and dims[0].size * itemsize in (2, 4, 8):
        itemsize *= dims.pop(0).size  # a small pixel moves as one element
    wanted = tuning.tile_side_bytes // itemsize
    groups = _groups(dims, itemsize, wanted, are_dense=True)
    if (woven := _woven_side(dims, groups, itemsize)) is not None:
        side = min(WOVEN_LANES, tuning.vector_bytes // itemsize)
    elif min(prod(group.values()) for group in groups) < SQUARE:
        groups, side = _groups(dims, itemsize, wanted, are_dense=False), 1
        if dims[0].strides in ((itemsize, itemsize), (0, itemsize)):
            length = groups[TARGET][0]
            run = length if length <= tuning.few_channels else power_of_two_up_to(length)
    rows, columns = (_offsets(dims, group, run) for group in groups)
    extents = [(groups[0] | groups[1]).get(number, 1) for number in range(len(dims))][::-1]
    dims.reverse()

    bits = f"uint{8 * itemsize}"
    task = elementwise(bits, bits)
    settings = Copying(
        **common(task, task.problem, tuning, [ceil_div(dim.size, n) for dim, n in zip(dims, extents, strict=True)]),
        sizes=tuple(RunTime(dim.size) for dim in dims),
        extents=tuple(map(RunTime, extents)),
        strides=tuple((RunTime(dim.strides[SOURCE]), RunTime(dim.strides[TARGET])) for dim in dims),
        side=side,
        run=run,
        repeats=run > 1 and not dims[-1].strides[SOURCE],
        rows=len(rows) if woven == SOURCE else RunTime(len(rows)),
        columns=len(columns) if woven == TARGET else RunTime(len(columns)),
        ahead=tuning.tile_prefetch_bytes // itemsize * (len(rows) > 1),
    )
    elements = prod(dim.size for dim in dims)
    write = copy_tiles if woven is None else (copy_apart, copy_together)[woven]
    launch = launch_of(Kernel(write, (*task.dtypes, "int64"), settings), 0, 2 * elements * itemsize, elements)
    return launch, np.concatenate([rows, columns])


def _by_positions(
    write: Callable[..., None], kind: type[Views], dims: list[Dim], dtype: str, tuning: Tuning, run: int, **more: Any
) -> Launch:
    """There is a run at each position along those dimensions."""
    dims, elements, task = dims[::-1], run * prod(dim.size for dim in dims), elementwise(dtype, dtype)
    piece = ceil_div(tuning.unit_bytes * dims[0].size, elements * ITEMSIZE[dtype])
    settings = kind(
        **common(task, task.problem, tuning, [ceil_div(dims[0].size, piece)]),
        sizes=tuple(RunTime(dim.size) for dim in dims),
        strides=tuple(tuple(RunTime(dim.strides[side]) for dim in dims) for side in (SOURCE, TARGET)),
        piece=RunTime(piece),
        run=run,
        **more,
    )
    moves = 3 if write is add_runs else 2
    return launch_of(Kernel(write, task.dtypes, settings), 0, moves * elements * ITEMSIZE[dtype], elements)


@lru_cache(maxsize=64)
def picking(shape: Shape, strides: tuple[Shape, Shape], itemsize: int, tuning: Tuning) -> Launch | None:
    """A copy to dense rows, if their pixels lie so close in the source that a vector holds several."""
    dims = _joined(shape, strides)
    channels = dims.pop(0) if dims[0].size <= tuning.few_channels else Dim(1, (0, itemsize))
    (pitch, written), (spacing, run) = dims[0].strides, (channels.strides[SOURCE], channels.size)
    is_dense = (channels.strides[TARGET], written) == (itemsize, run * itemsize)
    if not is_dense or pitch % itemsize or spacing % itemsize or (run == 1 and pitch == itemsize):
        return None
    if not abs(spacing) * (run - 1) < abs(pitch) <= tuning.picked_pitch_bytes:
        return None
    pixels = power_of_two_up_to(2 * tuning.vector_bytes // max(abs(pitch), written), tuning.vector_bytes // itemsize)
    if dims[0].size < pixels:
        return None
    pattern = {"pitch": pitch // itemsize, "spacing": spacing // itemsize, "pixels": pixels}
    return _by_positions(copy_pixels, Pixels, dims, f"uint{8 * itemsize}", tuning, run, **pattern)


@lru_cache(maxsize=64)
def adding(shape: Shape, strides: tuple[Shape, Shape], dtype: str, tuning: Tuning) -> Launch | None:
    """None if rows are so long that NumPy is as quick."""
    dims, itemsize = _joined(shape, strides), ITEMSIZE[dtype]
    if dims[0].size >= tuning.added_row:
        return None
    is_run = dims[0].strides == (itemsize, itemsize) and dims[0].size <= tuning.fewest_lanes
    return _by_positions(add_runs, Views, dims[is_run:], dtype, tuning, dims[0].size if is_run else 1)
