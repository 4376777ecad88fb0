"""A call in portions, for a backend whose passes leave whole arrays of states, as CUDA's do.

It is cut along the axis that is swept first. What that pass makes is then the portion's share of the whole, however
much the windows overlap, and only cells are read twice.
"""

from collections.abc import Sequence

from ndpool.model.geometry import ceil_div, even_piece
from ndpool.model.problem import Problem

from .arrays import Array
from .backend import Backend
from .cutting import all_axes, blocks_of, written_densely
from .operands import pool_beside
from .spreading import part_of
from .sweeping import Direction, sweep_order


def pool_in_portions(
    backend: Backend, problem: Problem, first: int, x: Array, y: Array, taps: Array, operands: Sequence[Array]
) -> bool:
    """As `pool_beside`, but False if the call needs no cutting."""
    keeps_taps = taps is not None
    if (count := backend.portions(problem, keeps_taps)) == 1:
        return False
    directions, lengths = [Direction(axis, False) for axis in all_axes(problem, x.shape, first)], [*y.shape]
    for dim in *range(first), first + sweep_order(problem, False, keeps_taps)[0]:
        if not (keeps_taps and directions[dim].axis.den > 1):  # a part of an adaptive axis may number taps otherwise
            lengths[dim] = even_piece(y.shape[dim], max(y.shape[dim] // count, 1))
            count = ceil_div(count * lengths[dim], y.shape[dim])
    for part, cells, windows in blocks_of(problem, first, directions, lengths):
        with written_densely(y[windows]) as values, written_densely(taps[windows] if keeps_taps else None) as own:
            pool_beside(backend, part, first, x[cells], values, own, [part_of(operand, cells) for operand in operands])
    return True
