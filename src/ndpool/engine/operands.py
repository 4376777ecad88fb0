"""`where` and `weights`, which broadcast to the input."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod

import numpy as np

from ndpool.model.call import check_operand
from ndpool.model.problem import Problem
from ndpool.model.reductions import is_weighted

from .arrays import Array, check_location, dtype_name, location, without_repeats
from .backend import Backend
from .cutting import SHORTEST_ROW, Block, blocks, written_densely
from .spreading import Spread, part_of
from .weighting import Factored, plain_mean, unweighted_axes

BLOCK_ELEMENTS = 2**20
MASK_DOUBLINGS = 5  # of a block, to make it dense; no more, since a mapped input can be larger than memory


def compact(name: str, operand: Array, x: Array) -> Array:
    """Checked, with as many axes as the input, and with one element on each that only repeats it."""
    check_operand(name, operand.shape, dtype_name(operand.dtype), x.shape)
    check_location(name, operand, location(x), x.shape)
    operand = without_repeats(operand[(None,) * (x.ndim - operand.ndim)])
    if name == "where":
        return operand.view(bool) if operand.itemsize == 1 else operand != 0
    return operand.view(np.uint8) != 0 if operand.dtype == bool else operand  # any byte but zero is one


def is_whole(operand: Array, x: Array) -> bool:
    return bool(operand.shape == x.shape and operand.flags.c_contiguous)


def _blocks(problem: Problem, first: int, x: Array, operands: Sequence[Array], keeps_taps: bool) -> Iterable[Block]:
    """Beside narrow operands they grow if that saves copying them. Beside wide ones they have fewer channels."""
    cut = partial(blocks, problem, x.shape, first, keeps_taps=keeps_taps)
    spread_bytes = sum(operand.itemsize for operand in operands)
    budget = min(BLOCK_ELEMENTS, max(x.nbytes // spread_bytes, BLOCK_ELEMENTS // 4))
    block = x[next(cut(budget)).cells]
    # Not beside weights, however narrow: a plain mean of each block may come first, in floats.
    may_grow = spread_bytes < x.itemsize and not is_weighted(problem.reduction)
    if may_grow and x.flags.c_contiguous and not block.flags.c_contiguous:
        for larger in (budget << doublings for doublings in range(1, MASK_DOUBLINGS + 1)):
            if x[next(cut(larger)).cells].flags.c_contiguous:
                return cut(larger)
    if spread_bytes <= x.itemsize and 2 * block.size > x.size and not block.flags.c_contiguous:  # each would be a copy
        return cut(x.size + prod(problem.output_shape))
    affordable_channels = block.shape[-1] * (1 + x.flags.c_contiguous) * x.nbytes // (block.size * spread_bytes)
    return cut(budget, row=min(SHORTEST_ROW, max(affordable_channels, 1)))


def pool_beside(
    backend: Backend,
    problem: Problem,
    first: int,
    x: Array,
    y: Array,
    taps: Array,
    operands: Sequence[Array],
    forward: Callable[..., None] | None = None,
) -> None:
    """All arrays are in the problem's order, whose axes start at their dimension `first`."""
    if backend.broadcasts or all(is_whole(operand, x) for operand in operands):
        x, *operands = map(backend.dense, (x, *operands))
        return (forward or backend.forward)(problem.squeezed(), x, y, taps, *operands)
    if not forward and backend.forward_unspread(problem, first, x, y, taps, *operands):
        return None
    if is_weighted(problem.reduction) and (factored := Factored(problem, first, x, y, operands)).is_needed():
        return factored.pool(backend, pool_beside)
    forward = forward or backend.forward
    spreads = [Spread(backend, operand) for operand in operands]
    unweighted = unweighted_axes(problem, first, operands[-1])
    for part, cells, windows in _blocks(problem, first, x, operands, taps is not None):
        source = backend.dense(x[cells])
        if unweighted:
            part, source = plain_mean(backend, part, first, source, unweighted)
        with written_densely(y[windows]) as values, written_densely(None if taps is None else taps[windows]) as own:
            if unweighted and source.size * operands[-1].itemsize > x.nbytes:  # fewer windows bind what is left
                pool_beside(backend, part, first, source, values, own, [part_of(operands[-1], cells)], forward)
            else:
                forward(part.squeezed(), source, values, own, *(spread.over(cells, source.shape) for spread in spreads))
