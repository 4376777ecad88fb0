"""Takes planes in blocks, and large ones in bands, so that intermediate results stay in the cache."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.sweeping import Direction
from ndpool.model.geometry import even_piece
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps

from .filling import fill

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


def _band(direction: Direction, problem: Problem) -> int:
    """In targets. A band is a few windows high, since its rim is done again by the next."""
    elements = problem.outer * max(problem.cells, problem.windows) * problem.inner
    return even_piece(direction.targets, max(direction.targets * BLOCK_ELEMENTS // elements, 3 * direction.rim - 2))


def _rows(array: Array | None, height: int, rows: range) -> Array:
    return None if array is None else array.reshape(len(array), height, -1)[:, rows.start : rows.stop]


def each_band(problem: Problem, x: Array, *outputs: Array | None) -> Iterator[tuple[Any, ...]]:
    """As `each_block`, for pooling. x comes in the shape of the part's input."""
    for block, source, *targets in each_block(problem, x, *outputs):
        first, *others = block.axes
        band = _band(Direction(first, False), block)
        for start in range(0, first.count, band):
            windows = range(first.count)[start : start + band]
            cells, axis = (range(first.size), first) if band == first.count else first.part(windows)
            part, results = block._replace(axes=(axis, *others)), (_rows(a, first.count, windows) for a in targets)
            yield part, _rows(source, first.size, cells).reshape(part.input_shape), *results


def spread_in_bands(
    gradient: Callable[..., Array], problem: Problem, dy: Array, kept: Array, dx: Array, accumulate: bool
) -> None:
    """gradient(part, dy, kept) is given all the windows over a band of dx."""
    for block, shares, held, target in each_block(problem, dy, kept, dx):
        first, *others = block.axes
        band = _band(Direction(first, True), block)
        for start in range(0, first.size, band):
            rows = range(first.size)[start : start + band]
            windows = range(first.count) if band == first.size else first.windows_over(rows) or range(1)
            cells, axis = (rows, first) if band == first.size else first.part(windows)
            part, keeps_taps = block._replace(axes=(axis, *others)), problem.reduction.keeps is Keeps.TAPS
            own = _rows(held, first.count, windows) if keeps_taps else _rows(held, first.size, cells)
            make = partial(_gradient_of_rows, gradient, part, _rows(shares, first.count, windows), own, cells, rows)
            fill(part, [_rows(target, first.size, rows)], make, accumulate)


def _gradient_of_rows(
    gradient: Callable[..., Array], part: Problem, dy: Array, kept: Array, held: range, wanted: range
) -> list[Array]:
    sums = gradient(part, dy.reshape(part.output_shape).astype(np.promote_types(dy.dtype, float)), kept)
    return [_cut(sums.reshape(part.outer, len(held), -1), held, wanted)]


def _cut(sums: Array, held: range, wanted: range) -> Array:
    """Rows that are not held lie under no window."""
    start, stop = max(held.start, wanted.start), min(held.stop, wanted.stop)
    shared = sums[:, start - held.start : stop - held.start]
    if stop - start == len(wanted):
        return shared
    rows = np.zeros((len(sums), len(wanted), sums.shape[2]))
    if start < stop:
        rows[:, start - wanted.start : stop - wanted.start] = shared
    return rows
