"""A backend's own gradient of a variance, for some of the windows at a time if they would take too much memory."""

from typing import Any

import numpy as np

from ndpool.model.dtypes import ITEMSIZE, scale_dtype
from ndpool.model.geometry import ceil_div
from ndpool.model.problem import Problem

from .arrays import Array
from .backend import Backend
from .cutting import LEAST_ALLOWANCE, all_axes, blocks_of, summing_dtype
from .spreading import part_of
from .sweeping import Direction

MOST_SUMMARIES = 2.1  # times the memory of the input and both gradients; float16 at stride 1 takes twice that


def variance_gradient(
    backend: Backend, problem: Problem, first: int, dtype: Any, dy: Array, x: Array, *operands: Array
) -> Array:
    """In that dtype or a wider one. A backend holds a mean and a scale for each window that it is given."""
    held = dy.size * (ITEMSIZE["float64"] + ITEMSIZE[scale_dtype(problem.dtype)])
    allowance = max((dy.size + 2 * x.size) * dy.itemsize, LEAST_ALLOWANCE)
    if held <= MOST_SUMMARIES * allowance:
        return backend.variance_gradient(problem, first, dtype, dy, x, *operands)
    directions, lengths = [Direction(axis, False) for axis in all_axes(problem, x.shape, first)], [*dy.shape]
    grown = max(range(x.ndim), key=lambda dim: (dy.shape[dim] > 1, dy.shape[dim] / x.shape[dim]))
    lengths[grown] = ceil_div(lengths[grown], ceil_div(held, allowance))
    dx = np.zeros(x.shape, summing_dtype(dy))
    for part, cells, windows in blocks_of(problem, first, directions, lengths):
        own = (part_of(operand, cells) for operand in operands)
        dx[cells] += backend.variance_gradient(part, first, dx.dtype, dy[windows], x[cells], *own)
    return dx
