"""Weighted means whose weights only broadcast along some pooled axes. Those can go first, without the weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from math import prod
from typing import cast

import numpy as np

from ndpool.model.dtypes import FLOATS
from ndpool.model.geometry import UNIT, Axis, ceil_div, even_piece
from ndpool.model.missing import Missing
from ndpool.model.problem import Problem
from ndpool.model.reductions import Mean, Reduction, Tally, for_dtype
from ndpool.model.windows import Shape, resized

from .arrays import Array
from .backend import Backend
from .cutting import SHORTEST_ROW, all_axes, allowance_for, blocks_of, lengths_within, touched, written_densely
from .spreading import part_of, weigh
from .sweeping import Direction, sweep_order

PLAIN_TAPS = 4  # with fewer, a pass of their own costs more than it saves
LEAST_SHRINKING = 4  # by the weighted axes, for them to go first
LARGEST_WEIGHT = 2.0**800  # times any sum of float32 it is still finite

Pool = Callable[[Backend, Problem, int, Array, Array, None, Sequence[Array]], None]  # `pool_beside`


def _even_axes(problem: Problem, first: int, weights: Array) -> list[bool]:
    return [size == 1 and axis.taps > 1 for size, axis in zip(weights.shape[first:], problem.axes, strict=False)]


def _in_turn(problem: Problem, first: int, shape: Shape, along: list[bool]) -> tuple[Problem, Shape, Problem]:
    """The pooling along those axes, the shape that it gives, and the pooling along the others."""
    pairs = [*zip(problem.axes, along, strict=True)]
    done = tuple(axis if is_first else Axis(axis.size, axis.size) for axis, is_first in pairs)
    left = tuple(Axis(axis.count, axis.count) if is_first else axis for axis, is_first in pairs)
    between = resized(shape, tuple(range(first, first + len(done))), [axis.count for axis in done])
    return problem._replace(axes=done), between, problem._replace(axes=left)


def unweighted_axes(problem: Problem, first: int, weights: Array) -> list[bool]:
    """Along these, a plain mean can be taken first, which is quicker. Weights of both signs would magnify its error."""
    rule = problem.reduction
    if not (
        isinstance(rule, Mean) and rule == Mean(weighted=True, dtype=rule.dtype) and problem.result_dtype in FLOATS
    ):
        return []
    are_even = _even_axes(problem, first, weights)
    taps = prod(axis.taps for axis in compress(problem.axes, are_even))
    return are_even if taps >= PLAIN_TAPS and weights.min() >= 0 else []


def _between_dtype(problem: Problem) -> str:
    return "float64" if problem.result_dtype == "float64" else "float32"


def plain_mean(backend: Backend, problem: Problem, first: int, x: Array, along: list[bool]) -> tuple[Problem, Array]:
    """Gives the problem that is left, and its input."""
    dtype = _between_dtype(problem)
    plain, shape, left = _in_turn(problem, first, x.shape, along)
    means = np.empty(shape, dtype)
    backend.forward(plain._replace(reduction=for_dtype(Mean(dtype=dtype), problem.dtype)).squeezed(), x, means, None)
    weighted = for_dtype(Mean(weighted=True, dtype=problem.result_dtype), dtype)
    return left._replace(reduction=weighted, dtype=dtype), means


class Factored:
    """The mean as sum(w * sum(x)) / sum(w * count), for windows so large that the weights cannot be spread under them.

    The inner sums run along the axes where the weights are even, for some of their windows at a time. A weighted
    tally is the divisor alone. If no cell is missing it is a mean of means, and either kind of axis can go first.
    """

    def __init__(self, problem: Problem, first: int, x: Array, y: Array, operands: Sequence[Array]) -> None:
        self.problem, self.first, self.x, self.y, self.operands = problem, first, x, y, operands
        self.along = _even_axes(problem, first, operands[-1])
        self._even_dims = [*compress(range(first, x.ndim), self.along)]
        self.allowance = allowance_for(problem) + operands[-1].nbytes

    @cached_property
    def _is_unweighted(self) -> bool:
        """Along the even axes. Then nothing needs counting."""
        return bool(unweighted_axes(self.problem, self.first, self.operands[-1]))

    def _sums(self, directions: Sequence[Direction], lengths: Sequence[int]) -> int:
        """How many inner ones a block has."""
        even = self._even_dims
        return prod(lengths[dim] if dim in even else touched(own, lengths[dim]) for dim, own in enumerate(directions))

    def _directions(self) -> list[Direction]:
        return [Direction(axis, False) for axis in all_axes(self.problem, self.x.shape, self.first)]

    def _shrinks_by_weights(self) -> bool:
        """Whether the weighted axes leave so little that they should go first."""
        weighted = [axis for axis, is_even in zip(self.problem.axes, self.along, strict=True) if not is_even]
        return prod(axis.size for axis in weighted) >= LEAST_SHRINKING * prod(axis.count for axis in weighted)

    def _is_swept_sooner(self) -> bool:
        """The even axes would leave most of the array, where a sweep's first pass shrinks it and fills its vectors."""
        axes, dim = self.problem.axes, sweep_order(self.problem, False, False)[0]
        has_long_rows = prod(self.x.shape[self.first + dim + 1 :]) >= SHORTEST_ROW
        keeps_most = all(2 * axis.count > axis.size for axis in compress(axes, self.along))
        return keeps_most and has_long_rows and axes[dim].size >= LEAST_SHRINKING * axes[dim].count

    def is_needed(self) -> bool:
        weights = self.operands[-1]
        if not any(self.along) or 8 * self.x.size <= self.allowance:  # so never for 64 bits, whose sums can overflow
            return False
        directions = self._directions()
        least = lengths_within(directions, 0, row=1)
        if self._is_unweighted:
            held = self._sums(directions, least) * max(self.y.itemsize, 4)
        else:
            held = prod(map(touched, directions, least)) * sum(operand.itemsize for operand in self.operands)
            if held <= 2 * self.allowance and self.x.flags.c_contiguous and self._is_swept_sooner():
                return False
        return held > self.allowance and all(abs(float(w)) < LARGEST_WEIGHT for w in (weights.min(), weights.max()))

    def _pool_weighted_first(self, backend: Backend, pool: Pool) -> None:
        """Their divisors are the same all along the even axes."""
        problem, dtype = self.problem, _between_dtype(self.problem)
        weighted, shape, plain = _in_turn(problem, self.first, self.x.shape, [not is_even for is_even in self.along])
        weighted = weighted._replace(reduction=for_dtype(Mean(weighted=True, dtype=dtype), problem.dtype))
        directions = [Direction(axis, False) for axis in all_axes(weighted, self.x.shape, self.first)]
        means, last = np.empty(shape, dtype), self._even_dims[-1]
        halves = resized(shape, (last,), [ceil_div(shape[last], 2)])  # whose spread weights leave room for the means
        for part, cells, windows in blocks_of(weighted, self.first, directions, halves):
            with written_densely(means[windows]) as own:
                pool(backend, part, self.first, self.x[cells], own, None, self.operands)
        plain = plain._replace(reduction=for_dtype(Mean(dtype=problem.result_dtype), dtype), dtype=dtype)
        backend.forward(plain.squeezed(), means, self.y, None)

    def pool(self, backend: Backend, pool: Pool) -> None:
        if self._is_unweighted and self._shrinks_by_weights():
            return self._pool_weighted_first(backend, pool)
        directions, budget = self._directions(), self.allowance // 16
        lengths = lengths_within(directions, 8 * budget)
        for dim in self._even_dims:
            most = lengths[dim] * budget // self._sums(directions, lengths)
            lengths[dim] = even_piece(directions[dim].targets, min(max(most, 1), lengths[dim]))
        parts = [*blocks_of(self.problem, self.first, directions, lengths)]
        # Blocks that have most of a view, in one piece, share a copy of it.
        heights, *others = zip(*(self.x[own.cells].shape for own in parts), strict=True)
        is_shared = 2 * max(heights) > len(self.x) and (*map(min, others),) == self.x.shape[1:]
        x = backend.dense(self.x) if is_shared else self.x
        for part, cells, windows in parts:
            own = [part_of(operand, cells) for operand in self.operands]
            self._pool_block(backend, pool, part, backend.dense(x[cells]), own, self.y[windows])

    def _count(
        self, backend: Backend, pool: Pool, inner: Problem, x: Array, where: Sequence[Array], counts: Array
    ) -> None:
        """If the cells themselves need no test, that is done only once for all that a mask repeats."""
        rule, first, stop = cast(Tally, inner.reduction), self.first, self.first + len(inner.axes)
        repeated = [dim for mask in where for dim, n in enumerate(mask.shape) if n == 1 and dim not in self._even_dims]
        if rule.omit_nan or rule.missing.nodata is not None or all(x.shape[dim] == 1 for dim in repeated):
            pool(backend, inner, first, x, counts, None, where)
            return
        once = tuple(slice(1 if dim in repeated else None) for dim in range(x.ndim))
        few = np.empty(counts[once].shape)
        axes = tuple(UNIT if dim in repeated else axis for dim, axis in enumerate(inner.axes, first))
        part = inner._replace(outer=prod(few.shape[:first]), axes=axes, inner=prod(few.shape[stop:]))
        pool(backend, part, first, x[once], few, None, where)
        backend.copy(np.broadcast_to(few, counts.shape), counts)

    def _pool_block(
        self, backend: Backend, pool: Pool, part: Problem, x: Array, operands: Sequence[Array], y: Array
    ) -> None:
        if self._is_unweighted:
            left, means = plain_mean(backend, part, self.first, x, self.along)
            with written_densely(y) as results:
                return pool(backend, left, self.first, means, results, None, operands)
        rule = cast(Mean | Tally, part.reduction)
        inner, shape, outer = _in_turn(part, self.first, x.shape, self.along)
        present, terms = replace(rule.missing, min_count=1, fill=0), np.empty(shape)
        weights = backend.cast(operands[-1], "float64")

        def by(reduction: Reduction) -> Problem:
            return inner._replace(reduction=for_dtype(reduction, part.dtype))

        def outer_sums(with_weights: bool) -> Array:
            if with_weights:
                weigh(backend, terms, weights, terms)
            totals = np.empty(y.shape)
            backend.forward(outer._replace(reduction=Mean(divisor=1), dtype="float64").squeezed(), terms, totals, None)
            return totals

        self._count(backend, pool, by(Tally(omit_nan=rule.omit_nan, missing=present)), x, operands[:-1], terms)
        is_filled = rule.missing.min_count <= 1 or outer_sums(False) >= rule.missing.min_count
        divisors = outer_sums(True)
        if isinstance(rule, Tally):
            y[...] = np.where(is_filled, divisors, rule.missing.blank)
            return
        summing = by(Mean(divisor=1, omit_nan=rule.omit_nan, missing=present, dtype="float64"))
        pool(backend, summing, self.first, x, terms, None, operands[:-1])
        means = outer_sums(True)
        means /= divisors
        # With windows of one cell and weights of one or zero, the backend only rounds and blanks.
        blanking = Missing(fill=rule.missing.nodata if rule.missing.fill is None else rule.missing.fill)
        rounding = Mean(missing=blanking, weighted=True, dtype=part.result_dtype)
        with written_densely(y) as results:
            each = Problem(1, (Axis(y.size, y.size),), 1, for_dtype(rounding, "float64"), "float64")
            backend.forward(each, means, results, None, ((divisors != 0) & is_filled).view(np.uint8))
