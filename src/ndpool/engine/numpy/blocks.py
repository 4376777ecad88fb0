"""Takes planes in blocks, so that intermediate results stay in the cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.model.problem import Problem

BLOCK_ELEMENTS = 2**19


def each_block(problem: Problem, *arrays: Array | None) -> Iterator[tuple[Any, ...]]:
    """The problem and the arrays, with a row for each plane, for each block of planes."""
    if problem.inner == 1:  # NumPy then sums pairwise, which rounds no more than going axis by axis
        problem = problem.flattened()
    step = max(1, BLOCK_ELEMENTS // (max(problem.cells, problem.windows) * problem.inner))
    shaped = [a if a is None else a.reshape(problem.outer, -1) for a in arrays]
    for start in range(0, problem.outer, step):
        part = problem._replace(outer=min(step, problem.outer - start))
        yield part, *(a if a is None else a[start : start + step] for a in shaped)


def store(target: Array, values: Array, accumulate: bool = False) -> None:
    values = values.reshape(target.shape)
    target[...] = values + target.astype(np.float64) if accumulate else values
