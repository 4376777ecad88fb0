"""Weighted means whose weights only broadcast along some pooled axes. Those can go first, without the weights."""

from itertools import compress
from math import prod

import numpy as np

from ndpool.model.dtypes import FLOATS
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean, for_dtype
from ndpool.model.windows import resized

from .arrays import Array
from .backend import Backend

PLAIN_TAPS = 4  # with fewer, a pass of their own costs more than it saves


def unweighted_axes(problem: Problem, first: int, weights: Array) -> list[bool]:
    """Along these, a plain mean can be taken first, which is quicker. Weights of both signs would magnify its error."""
    rule = problem.reduction
    if not (
        isinstance(rule, Mean) and rule == Mean(weighted=True, dtype=rule.dtype) and problem.result_dtype in FLOATS
    ):
        return []
    are_even = [size == 1 and axis.taps > 1 for size, axis in zip(weights.shape[first:], problem.axes, strict=False)]
    taps = prod(axis.taps for axis in compress(problem.axes, are_even))
    return are_even if taps >= PLAIN_TAPS and weights.min() >= 0 else []


def plain_mean(backend: Backend, problem: Problem, first: int, x: Array, along: list[bool]) -> tuple[Problem, Array]:
    """Gives the problem that is left, and its input."""
    dtype, pairs = (
        "float64" if problem.result_dtype == "float64" else "float32",
        [*zip(problem.axes, along, strict=True)],
    )
    done = tuple(axis if is_plain else Axis(axis.size, axis.size) for axis, is_plain in pairs)
    left = tuple(Axis(axis.count, axis.count) if is_plain else axis for axis, is_plain in pairs)
    means = np.empty(resized(x.shape, tuple(range(first, first + len(done))), [axis.count for axis in done]), dtype)
    plain = problem._replace(axes=done, reduction=for_dtype(Mean(dtype=dtype), problem.dtype))
    backend.forward(plain.squeezed(), x, means, None)
    weighted = for_dtype(Mean(weighted=True, dtype=problem.result_dtype), dtype)
    return problem._replace(axes=left, reduction=weighted, dtype=dtype), means
