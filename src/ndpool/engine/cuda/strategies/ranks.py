"""Quantiles and modes: small windows in registers, and a block for each large one."""

from math import prod

import numpy as np

from ndpool.model.geometry import ceil_div

from ..task import Device, Launch, Task, fits_int32, make_launch
from ..tuning import Tuning
from .common import rank_constants
from .direct import check_mode

PRESENCE_BITS = 32


def registers(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view, outputs = task.problem, prod(task.problem.output_shape)
    if len(view.axes) > 3 or view.taps > min(tuning.small_taps, PRESENCE_BITS) or not fits_int32(view):
        return None
    view, blocks = view.in_3d(), ceil_div(outputs, tuning.threads)
    constants = {f"WINDOW_{name}": axis.taps for name, axis in zip("DHW", view.axes, strict=True)} | rank_constants(
        task
    )
    return make_launch(
        "rank_registers",
        task,
        view,
        blocks,
        tuning.threads,
        np.int32(outputs),
        types=None,
        takes_operands=True,
        **constants,
    )


def teams(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view, outputs = task.problem.flattened(), prod(task.problem.output_shape)
    check_mode(view)
    if not fits_int32(view):
        return None
    threads, constants = tuning.tile_threads, rank_constants(task)
    return make_launch(
        "rank_teams",
        task,
        view,
        outputs,
        threads,
        np.int32(outputs),
        shared_bytes=8 * threads,
        types=None,
        takes_operands=True,
        **constants,
    )


def suits_threads(task: Task, device: Device, tuning: Tuning) -> bool:
    """Whether windows are too small for a block, or fill the device with a thread each and share their loads."""
    problem = task.problem
    are_many = prod(problem.output_shape) >= device.resident_threads and (problem.overlaps or problem.inner > 1)
    return problem.taps < 2 * tuning.tile_threads or are_many
