"""Between outputs and the cells that they name."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.model.problem import Problem

from .boxes import BLOCK_ELEMENTS


def each_block(problem: Problem, *arrays: Array) -> Iterator[tuple[Any, ...]]:
    """The problem and the arrays, with a row for each plane, for each block of planes."""
    step = max(1, BLOCK_ELEMENTS // (max(problem.cells, problem.windows) * problem.inner))
    for start in range(0, problem.outer, step):
        part = problem._replace(outer=min(step, problem.outer - start))
        yield part, *(array.reshape(problem.outer, -1)[start : start + step] for array in arrays)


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
