"""A norm with a fractional power, as a plain sum between two flat passes, block by block.

A kernel would raise a cell again for each window or sweep that reads it, and often in few lanes.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from math import prod

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.backend import Backend
from ndpool.engine.cutting import Block, blocks, written_densely
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean, Norm

from ..kernels import pointwise
from ..strategies.flat import flat
from ..strategies.passes import footprint
from ..task import COMPILED_POWERS, Task
from ..tuning import Tuning


def _blocks(problem: Problem, tuning: Tuning) -> Iterator[Block]:
    return blocks(problem, problem.input_shape, 1, tuning.raised_elements, False)


@lru_cache(maxsize=256)
def raises_first(task: Task, tuning: Tuning) -> bool:
    """Not where windows skip most cells or share none, nor where blocks would be too large or mostly rim."""
    problem, rule = task.problem, task.problem.reduction
    if not isinstance(rule, Norm) or rule.p in COMPILED_POWERS or task.backward or not task.has_plain_powers:
        return False
    if not problem.overlaps or 2 * problem.windows * problem.taps < problem.cells:
        return False
    sizes = [(prod(part.input_shape), prod(part.output_shape)) for part, _, _ in _blocks(problem, tuning)]
    has_thin_rims = 2 * sum(cells for cells, _ in sizes) <= 3 * prod(problem.input_shape)
    # Beyond the cache, the two arrays pay only if the powers of the cells are most of the work.
    allowed = footprint(task) // 4 if 2 * problem.windows <= problem.cells else 0
    return has_thin_rims and max(map(sum, sizes)) <= max(allowed, 4 * tuning.raised_elements)


def pool_raised(backend: Backend, run: Callable[..., bool], task: Task, tuning: Tuning, x: Array, y: Array) -> bool:
    """run(launch, *arrays) and this return whether a power may have left the range of float64."""
    x, y, overflowed = x.reshape(task.problem.input_shape), y.reshape(task.problem.output_shape), False
    for part, cells, windows in _blocks(task.problem, tuning):
        powers, sums = np.empty(part.input_shape), np.empty(part.output_shape)
        lift = flat(pointwise.lift, task, (task.dtypes[0], "float64"), powers.size, tuning)
        finish = flat(pointwise.finish, task, ("float64", task.dtypes[1]), sums.size, tuning)
        run(lift, backend.dense(x[cells]), powers)
        backend.forward(part._replace(reduction=Mean(divisor=1), dtype="float64").squeezed(), powers, sums, None)
        del powers
        with written_densely(y[windows]) as target:
            overflowed |= run(finish, sums, target)
    return overflowed
