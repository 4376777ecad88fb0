"""Between outputs and the cells that they name."""

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.model.problem import Problem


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
