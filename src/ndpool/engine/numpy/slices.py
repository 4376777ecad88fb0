"""Bounds the memory of a block that is large because its windows are, by cutting the axis that is reduced first.

That axis is read in groups of lines, so only what it leaves is large. Each slice reads its rim again, which costs time.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

from ndpool.engine.arrays import Array
from ndpool.engine.cutting import cut
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import ceil_div, even_piece
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Norm, Variance
from ndpool.model.windows import resized

from .filling import fill
from .folding import in_order

MOST_SLICES = 16
GROUP_BYTES = 2**23  # about what a group of lines takes in passing; a smaller block gains nothing


def _state_bytes(problem: Problem, wants_taps: bool) -> int:
    """For each element that the first axis leaves, with what the next axis makes of it."""
    match problem.reduction:
        case Variance():
            return 80
        case Extreme() if not wants_taps:
            return 3 * ITEMSIZE[problem.dtype]
        case Extreme() | Norm():
            return 40
        case _:
            return 20


def fill_in_slices(
    whole: Problem, block: Problem, make: Callable[..., Sequence[Array]], cells: Sequence[Array], y: Array, taps: Array
) -> None:
    """make(part, *cells) gives the values of y and of the taps. `cells` have the shape of the block's input."""
    (dim, axis), *later = in_order(block)
    left = block.outer * axis.count * prod(max(own.size, own.count) for _, own in later) * block.inner
    moved = prod(whole.input_shape) * ITEMSIZE[whole.dtype] + prod(whole.output_shape) * y.itemsize
    slices = ceil_div(left * _state_bytes(block, taps is not None), max(2 * moved - GROUP_BYTES, GROUP_BYTES))
    if slices < 2 or axis.den > 1:  # a part of an adaptive axis may number taps otherwise
        return fill(block, (y, taps), partial(make, block, *cells))
    length = even_piece(axis.count, ceil_div(axis.count, min(slices, MOST_SLICES)))
    for part, sources, windows in cut(block, block.input_shape, 1, resized(block.output_shape, (dim,), [length])):
        targets = [array if array is None else array.reshape(block.output_shape)[windows] for array in (y, taps)]
        fill(part, targets, partial(make, part, *(array[sources] for array in cells)))
