"""The mirror that the other backends are checked against, and the fallback everywhere.

Every reduction is done one axis at a time, by folding.py. Sums are float64 and rounded once.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...arrays import Array
from ...problem import Problem
from .. import Backend
from ..host import HostMemory, check_range
from . import extremes, norms, sums

# Planes are taken in blocks of about this many elements, so that intermediate results stay in the cache.
BLOCK_ELEMENTS = 2**19


def blocks(problem: Problem, *arrays: Array | None) -> Iterator[tuple[Any, ...]]:
    """The problem and the arrays, shaped as it says, for each block of planes."""
    if problem.inner == 1:  # NumPy then sums pairwise, which rounds no more than going axis by axis
        problem = problem.flattened()
    step = max(1, BLOCK_ELEMENTS // (max(problem.cells, problem.windows) * problem.inner))
    shaped = [a if a is None else a.reshape(problem.outer, -1) for a in arrays]
    for start in range(0, problem.outer, step):
        part = problem._replace(outer=min(step, problem.outer - start))
        yield part, *(a if a is None else a[start : start + step] for a in shaped)


def elements(problem: Problem, cells: Array) -> tuple[Array, Array]:
    """Which outputs have a cell, and the flat offsets of those cells in the input."""
    cells = cells.reshape(problem.outer, -1, problem.inner).astype(np.int64, copy=False)
    planes = np.arange(problem.outer)[:, None, None] * problem.cells
    found = cells >= 0
    return found.reshape(-1), ((planes + cells) * problem.inner + np.arange(problem.inner))[found]


def added_up(problem: Problem, dy: Array, cells: Array) -> Array:
    found, offsets = elements(problem, cells)
    weights = dy.reshape(-1)[found].astype(np.float64)
    return np.bincount(offsets, weights, minlength=problem.outer * problem.cells * problem.inner)


def store(target: Array, values: Array, accumulate: bool = False) -> None:
    values = values.reshape(target.shape)
    target[...] = values + target.astype(np.float64) if accumulate else values


class NumpyBackend(HostMemory, Backend):
    name = "numpy"

    def forward(self, problem: Problem, x: Array, y: Array, taps: Array | None) -> None:
        for part, source, target, winners in blocks(problem, x, y, taps):
            source = source.reshape(part.input_shape)
            if problem.reduction.average:
                store(target, sums.average(part, source))
            elif problem.reduction.norm:
                store(target, norms.norm(part, source))
            else:
                values, found = extremes.extremes(part, source, winners is not None)
                store(target, values)
                if winners is not None:
                    store(winners, found)

    def indices(self, problem: Problem, taps: Array, indices: Array) -> None:
        for part, winners, target in blocks(problem, taps, indices):
            store(target, extremes.cells_under(part, winners))
        if problem.reduction.darknet:
            cells = indices.reshape(problem.outer, -1)
            np.add(cells, np.arange(problem.outer)[:, None] * problem.cells, out=cells, where=cells >= 0)

    def backward(
        self, problem: Problem, dy: Array, kept: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None:
        for part, source, held, target in blocks(problem, dy, kept, dx):
            if problem.reduction.selects:
                gradient = added_up(part, source, extremes.cells_under(part, held))
            else:
                x = held if held is None else held.reshape(part.input_shape)
                of_reduction = norms.gradient if problem.reduction.norm else sums.gradient
                gradient = of_reduction(part, source.reshape(part.output_shape).astype(np.float64), x)
            store(target, gradient, accumulate)

    def scatter(self, problem: Problem, dy: Array, indices: Array, dx: Array, accumulate: bool) -> None:
        check_range(problem, indices)
        for part, source, cells, target in blocks(problem, dy, indices, dx):
            store(target, added_up(part, source, cells), accumulate)

    def place(self, problem: Problem, y: Array, indices: Array, x: Array) -> None:
        check_range(problem, indices)
        for part, source, cells, target in blocks(problem, y, indices, x):
            found, offsets = elements(part, cells)
            target.fill(0)
            target.put(offsets, source.reshape(-1)[found])  # in order, so that the last stays

    def pick(self, problem: Problem, x: Array, indices: Array, y: Array, accumulate: bool) -> None:
        check_range(problem, indices)
        for part, source, cells, target in blocks(problem, x, indices, y):
            found, offsets = elements(part, cells)
            picked = np.zeros(target.size, target.dtype)
            picked[found] = source.take(offsets)
            store(target, picked, accumulate)

    def explain(self, problem: Problem, x: Array | None, with_indices: bool) -> list[str]:
        return ["kernel: NumPy operations on one thread"]


BACKEND = NumpyBackend()
