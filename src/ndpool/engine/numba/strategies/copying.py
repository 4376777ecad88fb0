"""The launch that brings an array into another memory order."""

from functools import lru_cache, reduce
from math import prod
from typing import Any

import numpy as np

from ndpool.model.geometry import UNIT, ceil_div, even_piece
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme
from ndpool.model.windows import Shape

from ..compiling import Kernel
from ..kernels.tiles import Copying, copy_tiles
from ..settings import RunTime
from ..task import Launch, Task, common, launch_of, power_of_two_up_to
from ..tuning import Tuning


@lru_cache(maxsize=64)
def copying(shape: Shape, strides: tuple[Shape, Shape], itemsize: int, tuning: Tuning) -> tuple[Launch, Any]:
    """Also gives the kernel's table of offsets."""
    dims = [dim for dim, size in enumerate(shape) if size > 1]
    orders = [sorted(dims, key=lambda dim: abs(own[dim])) for own in strides]
    (across, *_), (down, *_) = orders
    is_dense = strides[0][across] == strides[1][down] == itemsize
    side = 8 if across != down and is_dense and min(shape[across], shape[down]) >= 8 else 1
    run = 1
    if across == down and is_dense:
        run = shape[across] if shape[across] <= tuning.few_channels else power_of_two_up_to(shape[across])
    steps, extents = {dim: side * run if dim in (across, down) else 1 for dim in dims}, dict.fromkeys(dims, 1)
    for order in orders:
        wanted = max(tuning.tile_side_bytes // itemsize, side) if side > 1 else tuning.tile_side
        for dim in order:
            extents[dim] = max(extents[dim], even_piece(shape[dim], wanted), steps[dim])
            wanted = ceil_div(wanted, shape[dim])
    dims = orders[1][::-1]
    pairs = {dim: np.array([own[dim] for own in strides], np.int64) for dim in dims}
    starts = {dim: np.arange(0, extents[dim], steps[dim]).clip(0, extents[dim] - steps[dim]) for dim in dims}
    along = (starts[dim][:, None] * pairs[dim] for dim in dims)
    offsets = reduce(lambda outer, inner: (outer[:, None] + inner).reshape(-1, 2), along)

    bits = f"uint{8 * itemsize}"
    task = Task(Problem(1, (UNIT,), 1, Extreme(), bits), (bits, bits))
    settings = Copying(
        **common(task, task.problem, tuning, [ceil_div(shape[dim], extents[dim]) for dim in dims]),
        sizes=tuple(RunTime(shape[dim]) for dim in dims),
        extents=tuple(RunTime(extents[dim]) for dim in dims),
        strides=tuple((RunTime(strides[0][dim]), RunTime(strides[1][dim])) for dim in dims),
        side=side,
        run=run,
        pitches=(RunTime(strides[0][down]), RunTime(strides[1][across])),
        squares=RunTime(len(offsets)),
    )
    return launch_of(
        Kernel(copy_tiles, (bits, bits, "int64"), settings), 0, 2 * prod(shape) * itemsize, prod(shape)
    ), offsets
