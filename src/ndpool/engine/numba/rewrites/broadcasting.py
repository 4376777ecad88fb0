"""`where` and `weights` for the kernels that can read them without their being spread over all of the input."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.cutting import SHORTEST_ROW
from ndpool.engine.operands import is_whole
from ndpool.engine.weighting import unweighted_axes
from ndpool.model.windows import Shape

from ..plan import Planner
from ..strategies.forward import rows
from ..strategies.rolling import rolling
from ..strategies.sweeps import bands_for, sweeps
from ..task import Task
from . import gains_by_ignoring_ties
from .lines import rewrite_for

MOST_SPREAD = 1 / 4  # of the input's bytes

TaskOnViews = tuple[Task, list[Array]]  # of the operands, which are yet to be made dense


def _dims_within(shape: Shape, elements: int) -> int:
    """How many of the first ones have so many."""
    return next(dim for dim in range(len(shape) + 1) if prod(shape[:dim]) == elements)


def _by_rows(task: Task, planner: Planner, x: Array, operands: Sequence[Array]) -> TaskOnViews | None:
    """Those that are the same along each row, as weights by latitude are."""
    row = task.problem.axes[-1].size * task.problem.inner
    lead = _dims_within(x.shape, x.size // row)
    task = task._replace(per_row=tuple(prod(operand.shape[lead:]) == 1 for operand in operands))
    pairs = [*zip(operands, task.per_row, strict=True)]
    if row < SHORTEST_ROW or not all(is_even or is_whole(operand, x) for operand, is_even in pairs):
        return None
    views = [np.broadcast_to(operand, x.shape[:lead] + operand.shape[lead:]) for operand in operands]
    return (task, views) if planner.plan(task).strategy.plan in (rows, rolling) else None


@lru_cache(maxsize=256)
def _first_pass(task: Task, planner: Planner) -> tuple[int, int] | None:
    """Its lines and their length, if the task is swept and that pass has channels in its lanes."""
    problem = task.problem
    if planner.plan(task).strategy.plan is not sweeps or rewrite_for(task, planner):
        return None
    if not task.keeps_taps and gains_by_ignoring_ties(problem, planner):
        return None
    dim, shape = 1 + bands_for(task, planner.tuning).passes[0].dim, problem.input_shape
    fewest = max(planner.tuning.sweep_lines, planner.tuning.few_channels + 1)
    return (prod(shape[:dim]), shape[dim]) if prod(shape[dim + 1 :]) >= fewest else None


def _for_sweep(task: Task, planner: Planner, x: Array, operands: Sequence[Array]) -> TaskOnViews | None:
    """Those that are the same along its first axis, for all lines or in all channels. They are spread over the rest."""
    if not (first := _first_pass(task, planner)):
        return None
    start, stop = (_dims_within(x.shape, elements) for elements in (first[0], prod(first)))
    groups, extents, views = (slice(start), slice(start, stop), slice(stop, None)), [], []
    for operand in operands:
        shapes = [x.shape[dims] if prod(operand.shape[dims]) > 1 else operand.shape[dims] for dims in groups]
        extents.append(tuple(map(prod, shapes)))
        views.append(np.broadcast_to(operand, sum(shapes, ())))
    spread_bytes = sum(view.nbytes for view in views if not view.flags.c_contiguous)
    return (task._replace(extents=tuple(extents)), views) if spread_bytes <= MOST_SPREAD * x.nbytes else None


def unspread(task: Task, first: int, planner: Planner, x: Array, operands: Sequence[Array]) -> TaskOnViews | None:
    """The task's axes start at dimension `first` of the arrays. A plain mean along some of them beats a sweep."""
    own = task._replace(problem=task.problem.squeezed())
    if by_rows := _by_rows(own, planner, x, operands):
        return by_rows
    return None if unweighted_axes(task.problem, first, operands[-1]) else _for_sweep(own, planner, x, operands)
