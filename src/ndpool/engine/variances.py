"""A backend's own gradient of a variance, for some of the windows at a time if they would take too much memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndpool.model.dtypes import ITEMSIZE, scale_dtype
from ndpool.model.geometry import ceil_div
from ndpool.model.problem import Problem
from ndpool.model.windows import Shape

from .arrays import Array
from .backend import Backend
from .cutting import LEAST_ALLOWANCE, all_axes, blocks_of, summing_dtype
from .cycling import Moved, cycling_of, pool_in_cycles, spread_in_cycles
from .operands import pool_beside
from .spreading import part_of
from .sweeping import Direction

MOST_SUMMARIES = 2.1  # times the memory of the input and both gradients; float16 at stride 1 takes twice that


def empty_summaries(problem: Problem, shape: Shape) -> tuple[Array, Array]:
    """The scales and the means of so many windows."""
    return np.empty(shape, scale_dtype(problem.dtype)), np.empty(shape, np.float64)


def _summaries(
    backend: Backend, problem: Problem, first: int, shape: Shape, sources: Sequence[Array]
) -> tuple[Array, Array]:
    def summarise(part: Problem, own: Sequence[Array], summaries: Sequence[Array]) -> None:
        pool_beside(backend, part, first, own[0], summaries[0], summaries[1], own[1:], backend.summarise_variance)

    pool_in_cycles(backend, problem, first, summarise, sources, made := empty_summaries(problem, shape))
    return made


def _in_cycles(
    backend: Backend, problem: Problem, first: int, dtype: Any, dy: Array, x: Array, *operands: Array
) -> Array:
    """Each piece of the cycles is summarised where it lies, so that no summaries are moved or held for all."""

    def spread(part: Problem, by_window: Sequence[Array], sources: Sequence[Array], dx: Array, adds: bool) -> None:
        shares, are_asked = by_window
        summaries = _summaries(backend, part, first, shares.shape, sources)
        for bits in (own.view(f"u{own.itemsize}") for own in summaries):
            bits *= are_asked  # a share of zero would not cancel a NaN
        backend.spread_variance(part.squeezed(), dx, shares, sources[0], *summaries, adds)

    by_window, dx = [dy, np.broadcast_to(True, dy.shape)], np.empty(x.shape, dtype)
    spread_in_cycles(backend, problem, first, spread, by_window, [x, *operands], dx, False)
    return dx


def _of_all_windows(
    backend: Backend, problem: Problem, first: int, dtype: Any, dy: Array, x: Array, *operands: Array
) -> Array:
    x = backend.dense(x)
    if cycling_of(backend, problem, Moved(True, 2 + len(operands), (dy.itemsize, 1))):
        return _in_cycles(backend, problem, first, dtype, dy, x, *operands)
    if (dx := backend.variance_gradient_at_once(problem.squeezed(), dtype, dy, x, *operands)) is None:
        summaries = _summaries(backend, problem, first, dy.shape, [x, *operands])
        dx = np.empty(x.shape, dtype)  # only now, to spare memory
        backend.spread_variance(problem.squeezed(), dx, backend.dense(dy), x, *summaries)
    return dx


def variance_gradient(
    backend: Backend, problem: Problem, first: int, dtype: Any, dy: Array, x: Array, *operands: Array
) -> Array:
    """In that dtype or a wider one. A backend holds a mean and a scale for each window that it is given."""
    held = dy.size * (ITEMSIZE["float64"] + ITEMSIZE[scale_dtype(problem.dtype)])
    allowance = max((dy.size + 2 * x.size) * dy.itemsize, LEAST_ALLOWANCE)
    if held <= MOST_SUMMARIES * allowance:
        return _of_all_windows(backend, problem, first, dtype, dy, x, *operands)
    directions, lengths = [Direction(axis, False) for axis in all_axes(problem, x.shape, first)], [*dy.shape]
    grown = max(range(x.ndim), key=lambda dim: (dy.shape[dim] > 1, dy.shape[dim] / x.shape[dim]))
    lengths[grown] = ceil_div(lengths[grown], ceil_div(held, allowance))
    dx = np.zeros(x.shape, summing_dtype(dy))
    for part, cells, windows in blocks_of(problem, first, directions, lengths):
        own = (part_of(operand, cells) for operand in operands)
        dx[cells] += _of_all_windows(backend, part, first, dx.dtype, dy[windows], x[cells], *own)
    return dx
