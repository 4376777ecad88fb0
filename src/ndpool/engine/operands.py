"""`where` and `weights`, which broadcast to the input."""

from collections.abc import Sequence

import numpy as np

from ndpool.model.call import check_operand
from ndpool.model.problem import Problem
from ndpool.model.windows import Shape

from .arrays import Array, check_location, dtype_name, location, without_repeats
from .backend import Backend
from .cutting import blocks

BLOCK_ELEMENTS = 2**20


def compact(name: str, operand: Array, x: Array) -> Array:
    """Checked, with as many axes as the input, and with one element on each that only repeats it."""
    check_operand(name, operand.shape, dtype_name(operand.dtype), x.shape)
    check_location(name, operand, location(x), x.shape)
    operand = without_repeats(operand[(None,) * (x.ndim - operand.ndim)])
    if name == "where":
        return operand.view(bool) if operand.itemsize == 1 else operand != 0
    return operand.view(np.uint8) != 0 if operand.dtype == bool else operand  # any byte but zero is one


class Spread:
    """An operand in one block after another. They share a buffer, which stays in the cache."""

    def __init__(self, operand: Array, shape: Shape) -> None:
        self.whole, self.buffer = np.broadcast_to(operand, shape), np.empty(0, operand.dtype)
        self.held: Shape = ()

    def over(self, cells: tuple[slice, ...]) -> Array:
        view = self.whole[cells]
        if view.size > self.buffer.size:
            self.buffer = np.empty(view.size, view.dtype)
        spread, place = self.buffer[: view.size].reshape(view.shape), (view.ctypes.data, *view.shape)
        if place != self.held:
            spread[...], self.held = view, place
        return spread


def pool_beside(
    backend: Backend, problem: Problem, first: int, x: Array, y: Array, taps: Array, operands: Sequence[Array]
) -> None:
    """All arrays are in the problem's order, whose axes start at their dimension `first`."""
    if backend.broadcasts or all(operand.shape == x.shape and operand.flags.c_contiguous for operand in operands):
        return backend.forward(problem.squeezed(), backend.dense(x), y, taps, *map(backend.dense, operands))
    spreads = [Spread(operand, x.shape) for operand in operands]
    for block in blocks(problem, x.shape, first, BLOCK_ELEMENTS, taps is not None):
        targets = [array[block.windows] for array in (y, taps) if array is not None]
        own = [target if target.flags.c_contiguous else np.empty(target.shape, target.dtype) for target in targets]
        results = own[0], None if taps is None else own[1]
        sources = backend.dense(x[block.cells]), *(spread.over(block.cells) for spread in spreads)
        backend.forward(block.problem.squeezed(), sources[0], *results, *sources[1:])
        for target, result in zip(targets, own, strict=True):
            if result is not target:
                target[...] = result
