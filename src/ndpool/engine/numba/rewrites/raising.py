"""A norm with a fractional power, as a plain sum between two flat passes, block by block.

A kernel would raise a cell again for each window or sweep that reads it, and often in few lanes.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from math import gcd, prod

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.backend import Backend
from ndpool.engine.cutting import Block, blocks, footprint, written_densely
from ndpool.model.geometry import ceil_div
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean

from ..kernels import pointwise
from ..plan import Planner
from ..strategies.flat import flat
from ..strategies.rolling import rolling
from ..strategies.sweeps import bands_for, sweeps
from ..task import Task
from ..tuning import Tuning


def _thinned(problem: Problem) -> tuple[Problem, tuple[slice, ...]]:
    """Without the cells that no window reads: where a stride and a dilation share a factor, and many at the end.

    Also gives those that are left.
    """
    axes, cells = [], [slice(None)]
    for axis in problem.axes:
        apart = gcd(axis.step, axis.dilation)
        first, reached = -axis.pad_lo % apart, axis.window(axis.count - 1).stop
        stop = reached if first < reached < axis.size - axis.size // 8 else axis.size
        step, span, dilation, pad_lo, pad_hi, size = (
            ceil_div(n, apart) for n in (axis.step, axis.span, axis.dilation, axis.pad_lo, axis.pad_hi, stop - first)
        )
        axes.append(axis._replace(size=size, step=step, span=span, dilation=dilation, pad_lo=pad_lo, pad_hi=pad_hi))
        cells.append(slice(first, stop, apart))
    return problem._replace(axes=tuple(axes)), tuple(cells)


def _blocks(problem: Problem, tuning: Tuning) -> Iterator[Block]:
    return blocks(problem, problem.input_shape, 1, tuning.raised_elements, False)


def _raises_once(task: Task, planner: Planner) -> bool:
    """Whether the kernels already do so for about every cell."""
    strategy = planner.plan(task).strategy.plan
    if strategy is not sweeps:
        return strategy is rolling
    return bands_for(task, planner.tuning).passes[0].direction.axis.shares_few_cells


@lru_cache(maxsize=256)
def raises_first(task: Task, planner: Planner) -> bool:
    """Not where windows skip most cells or share none, nor where blocks would be too large or mostly rim."""
    if task.backward or not task.has_tabled_powers:
        return False
    problem, tuning = _thinned(task.problem)[0], planner.tuning
    if not problem.overlaps or 2 * problem.windows * problem.taps < problem.cells or _raises_once(task, planner):
        return False
    sizes = [(prod(part.input_shape), prod(part.output_shape)) for part, _, _ in _blocks(problem, tuning)]
    has_thin_rims = 2 * sum(cells for cells, _ in sizes) <= 3 * prod(problem.input_shape)
    # Beyond the cache, the two arrays pay only if the powers of the cells are most of the work.
    allowed = footprint(problem) // 5 if 2 * problem.windows <= problem.cells else 0
    return has_thin_rims and max(map(sum, sizes)) <= max(allowed, 4 * tuning.raised_elements)


def pool_raised(backend: Backend, run: Callable[..., bool], task: Task, tuning: Tuning, x: Array, y: Array) -> bool:
    """run(launch, *arrays) and this return whether a power may have left the range of float64."""
    problem, read = _thinned(task.problem)
    x, y, overflowed = x.reshape(task.problem.input_shape)[read], y.reshape(problem.output_shape), False
    for part, cells, windows in _blocks(problem, tuning):
        powers, sums = np.empty(part.input_shape), np.empty(part.output_shape)
        lift = flat(pointwise.lift, task, (task.dtypes[0], "float64"), powers.size, tuning)
        finish = flat(pointwise.finish, task, ("float64", task.dtypes[1]), sums.size, tuning)
        run(lift, backend.dense(x[cells]), powers)
        backend.forward(part._replace(reduction=Mean(divisor=1), dtype="float64").squeezed(), powers, sums, None)
        del powers
        with written_densely(y[windows]) as target:
            overflowed |= run(finish, sums, target)
    return overflowed
