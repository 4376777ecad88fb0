"""`where` and `weights`, which broadcast to the input."""

from collections.abc import Sequence

import numpy as np

from ndpool.model.call import check_operand
from ndpool.model.problem import Problem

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


def pool_beside(
    backend: Backend, problem: Problem, first: int, x: Array, y: Array, taps: Array, operands: Sequence[Array]
) -> None:
    """All arrays are in the problem's order, whose axes start at their dimension `first`."""
    if backend.broadcasts or all(operand.shape == x.shape and operand.flags.c_contiguous for operand in operands):
        return backend.forward(problem.squeezed(), backend.dense(x), y, taps, *map(backend.dense, operands))
    held: list[tuple[object, Array]] = [(None, None)] * len(operands)
    for block in blocks(problem, x.shape, first, BLOCK_ELEMENTS, taps is not None):
        for number, operand in enumerate(operands):
            view = np.broadcast_to(operand, x.shape)[block.cells]
            if (place := (backend.address(view), view.shape)) != held[number][0]:
                held[number] = place, backend.dense(view)
        targets = [array[block.windows] for array in (y, taps) if array is not None]
        own = [target if target.flags.c_contiguous else np.empty(target.shape, target.dtype) for target in targets]
        results = own[0], None if taps is None else own[1]
        sources = backend.dense(x[block.cells]), *(array for _, array in held)
        backend.forward(block.problem.squeezed(), sources[0], *results, *sources[1:])
        for target, result in zip(targets, own, strict=True):
            if result is not target:
                target[...] = result
