"""Gradients that read the input: a pass forward summarises each window, and a pass back spreads by those summaries."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndpool.engine.arrays import Array, dtype_name
from ndpool.engine.backend import Backend
from ndpool.engine.operands import pool_beside
from ndpool.model.dtypes import scale_dtype
from ndpool.model.problem import Problem
from ndpool.model.reductions import Norm, Variance
from ndpool.model.windows import Shape

from ..kernels import pointwise
from ..strategies.flat import flat
from ..task import Task, dtypes_of
from ..tuning import Tuning
from .lines import by_strands


class Summarising(NamedTuple):
    backend: Backend
    tuning: Tuning
    pool: Callable[..., None]  # takes a problem, its arrays, and the other fields of a task
    run: Callable[..., bool]  # takes a launch and its arrays

    def variance_gradient(
        self, problem: Problem, first: int, dtype: Any, dy: Array, x: Array, *operands: Array
    ) -> Array:
        def strands(own: Task, dx: Array, dy: Array, x: Array, *operands: Array) -> None:
            self._spread_variance(own.problem, dx, dy, x, *self._of_variance(own.problem, 0, x, operands, dy.shape))

        backend, x = self.backend, self.backend.dense(x)
        dtypes = dtype_name(np.dtype(dtype)), *dtypes_of(dy, x, *operands)
        task = Task(problem.squeezed(), dtypes, backward=True, operands=len(operands))
        if rewrite := by_strands(task, self.tuning):
            spread = (backend.dense(np.broadcast_to(own, x.shape)) for own in operands)
            rewrite.run(backend, strands, task, dx := np.empty(x.shape, dtype), backend.dense(dy), x, *spread)
        else:  # the other arrays are made afterwards, to spare memory
            summaries = self._of_variance(problem, first, x, operands, dy.shape)
            self._spread_variance(problem, dx := np.empty(x.shape, dtype), backend.dense(dy), x, *summaries)
        return dx

    def _of_variance(
        self, problem: Problem, first: int, x: Array, operands: Sequence[Array], shape: Shape
    ) -> tuple[Array, Array]:
        """A cell's share of a window is that window's scale times the cell's distance from its mean."""

        def summarise(part: Problem, *arrays: Array) -> None:
            self.pool(part, *arrays, operands=len(operands), summarise=True)

        scales, means = np.empty(shape, scale_dtype(problem.dtype)), np.empty(shape, np.float64)
        pool_beside(self.backend, problem, first, x, scales, means, operands, summarise)
        return scales, means

    def _spread_variance(self, problem: Problem, dx: Array, *read: Array) -> None:
        self.pool(problem.squeezed()._replace(reduction=Variance(), dtype=dx.dtype.name), dx, *read, backward=True)

    def gradient(self, problem: Problem, dx: Array, dy: Array, x: Array) -> None:
        """Of a norm, or of a mean that omits NaN."""
        task = Task(problem, dtypes_of(dx, dy, x), backward=True)
        if rewrite := by_strands(task, self.tuning):
            return rewrite.run(self.backend, self._spread, task, dx, dy, x)
        return self._spread(task, dx, dy, x)

    def _spread(self, task: Task, dx: Array, dy: Array, x: Array) -> None:
        summaries, has_extremes = self._summaries(task.problem, x, self._defeats_plain_powers(task.problem, dy))
        self.pool(task.problem, dx, dy, x, *summaries, backward=True, has_extremes=has_extremes)

    def _defeats_plain_powers(self, problem: Problem, dy: Array) -> bool:
        task = Task(problem, dtypes_of(dy))
        if not task.has_plain_powers or dy.itemsize < 8:
            return False
        return self.run(flat(pointwise.report_extremes, task, task.dtypes, dy.size, self.tuning), dy)

    def _summaries(self, problem: Problem, x: Array, has_extremes: bool) -> tuple[Array, bool]:
        """Plain powers cannot tell a huge or tiny cell's share, so a norm that meets one starts again with ratios."""
        rule, task = problem.reduction, Task(problem, (), summarise=True, has_extremes=has_extremes)
        parts = 2 if isinstance(rule, Norm) and not task.has_plain_powers else 1
        summaries = np.empty((parts, prod(problem.output_shape)), task.working)
        self.pool(problem, x, *summaries, summarise=True, has_extremes=has_extremes)
        if isinstance(rule, Norm) and task.has_plain_powers and (summaries == (0 if rule.p > 1 else np.inf)).any():
            return self._summaries(problem, x, has_extremes=True)
        return summaries, has_extremes
