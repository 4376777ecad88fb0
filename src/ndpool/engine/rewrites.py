"""Problems that run better as other problems, on any backend."""

from collections.abc import Sequence
from math import inf, prod
from typing import NamedTuple

import numpy as np

from ndpool.model.dtypes import FLOATS, ITEMSIZE
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme
from ndpool.model.windows import Shape

from .arrays import Array, dtype_name, on_gpu
from .backend import Backend
from .operands import pool_beside
from .portions import pool_in_portions

LEAST_ELEMENTS = 2**13  # a smaller array is copied sooner than it is thought about


class InMemoryOrder(NamedTuple):
    """A transposed array is pooled as it lies, and only the result is turned, which is the smaller."""

    order: tuple[int, ...]
    whole: Problem  # with an axis for each dimension
    problem: Problem

    def pool(self, backend: Backend, x: Array, operands: Sequence[Array], y: Array) -> bool:
        """Returns False if the order of the axes may have shown, so that y is of no use."""
        can_tie = isinstance(self.problem.reduction, Extreme) and self.problem.dtype in FLOATS
        if can_tie and on_gpu(x):  # asking would wait for the GPU
            return False
        x, y = backend.dense(x.transpose(self.order)), y.transpose(self.order)
        turned = backend.empty(y.shape, y.dtype)
        arguments = backend, self.whole, 0, x, turned, None, [own.transpose(self.order) for own in operands]
        if not pool_in_portions(*arguments):
            pool_beside(*arguments)
        backend.copy(turned, y)
        return not (can_tie and ties_show(x, turned))


def in_memory_order(problem: Problem, dims: Shape, shape: Shape, strides: Shape | None) -> InMemoryOrder | None:
    """`dims` are the dimensions of the problem's axes."""
    results = prod(problem.output_shape) * ITEMSIZE[problem.result_dtype]
    if not strides or prod(shape) < LEAST_ELEMENTS or not 0 < 2 * results <= prod(shape) * problem.itemsize:
        return None
    order = tuple(
        sorted(range(len(shape)), key=lambda dim: -abs(strides[dim]) if dim in dims or shape[dim] > 1 else -inf)
    )
    pooled = [dim for dim in order if dim in dims and shape[dim] > 1]
    if pooled == sorted(pooled):
        return None
    own = dict(zip(dims, problem.axes, strict=True))
    turned = problem._replace(outer=1, axes=tuple(own.get(dim, Axis(shape[dim], shape[dim])) for dim in order), inner=1)
    squeezed = turned.squeezed()
    return InMemoryOrder(order, turned, squeezed) if len(squeezed.axes) <= max(len(dims), 3) else None


def ties_show(x: Array, y: Array) -> bool:
    """Only the two zeros are equal and yet distinct, so only with those does it matter which of a tie won."""
    if dtype_name(y.dtype) not in FLOATS or np.count_nonzero(y == 0) == 0:
        return False
    sign_bit_alone = -(1 << 8 * x.itemsize - 1)
    return bool(x.view(f"i{x.itemsize}").min() == sign_bit_alone)
