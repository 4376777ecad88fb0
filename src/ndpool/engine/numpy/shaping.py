"""Gives a launch's arrays, which are dense but of any shape, the shapes of its problem."""

from collections.abc import Callable

from ndpool.engine.arrays import Array
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps, Ranking


def _simplest(problem: Problem) -> Problem:
    """Along one line NumPy sums pairwise, which rounds no more than going axis by axis."""
    return problem.flattened() if problem.inner == 1 or isinstance(problem.reduction, Ranking) else problem


def shaped_forward(run: Callable[..., None], problem: Problem, x: Array, y: Array, taps: Array, *more: Array) -> None:
    problem = _simplest(problem)
    x, *operands = (array.reshape(problem.input_shape) for array in (x, *more))
    y, taps = (array if array is None else array.reshape(problem.output_shape) for array in (y, taps))
    run(problem, x, y, taps, *operands)


def shaped_backward(
    run: Callable[..., None], problem: Problem, dy: Array, kept: Array, dx: Array, accumulate: bool
) -> None:
    problem = _simplest(problem)
    if kept is not None:
        kept = kept.reshape(problem.output_shape if problem.reduction.keeps is Keeps.TAPS else problem.input_shape)
    run(problem, dy.reshape(problem.output_shape), kept, dx.reshape(problem.input_shape), accumulate)
