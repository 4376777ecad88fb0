"""Gradients that read the input: a pass forward summarises each window, and a pass back spreads by those summaries."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndpool.engine.arrays import Array, dtype_name
from ndpool.engine.backend import Backend
from ndpool.engine.cutting import written_or_added
from ndpool.engine.variances import empty_summaries
from ndpool.model.problem import Problem
from ndpool.model.reductions import Norm

from ..kernels import pointwise
from ..strategies.flat import flat
from ..task import Task, dtypes_of
from ..tuning import Tuning
from .lines import by_strands


class Summarising(NamedTuple):
    backend: Backend
    tuning: Tuning
    pool: Callable[..., None]  # takes a problem, its arrays, and the other fields of a task
    spread: Callable[..., None]  # the same for a gradient, and whether it `adds`
    run: Callable[..., bool]  # takes a launch and its arrays

    def variance_by_strands(self, problem: Problem, dtype: Any, dy: Array, x: Array, *operands: Array) -> Array | None:
        def strands(own: Task, dx: Array, dy: Array, x: Array, *operands: Array) -> None:
            summaries = empty_summaries(own.problem, dy.shape)
            backend.summarise_variance(own.problem, x, *summaries, *operands)
            backend.spread_variance(own.problem, dx, dy, x, *summaries)

        backend, dtypes = self.backend, (dtype_name(np.dtype(dtype)), *dtypes_of(dy, x, *operands))
        task = Task(problem, dtypes, backward=True, operands=len(operands))
        if not (rewrite := by_strands(task, self.tuning)):
            return None
        spread = (backend.dense(np.broadcast_to(own, x.shape)) for own in operands)
        rewrite.run(backend, strands, task, dx := np.empty(x.shape, dtype), backend.dense(dy), x, *spread)
        return dx

    def gradient(self, problem: Problem, dx: Array, dy: Array, x: Array, adds: bool) -> None:
        """Of a norm, or of a mean that omits NaN."""
        task = Task(problem, dtypes_of(dx, dy, x), backward=True)
        if not (rewrite := by_strands(task, self.tuning)):
            return self._spread(task, dx, dy, x, adds)

        def strands(sums: Array) -> None:
            rewrite.run(self.backend, self._spread, task._replace(dtypes=dtypes_of(sums, dy, x)), sums, dy, x)

        return written_or_added(self.backend, strands, dx, adds)

    def _spread(self, task: Task, dx: Array, dy: Array, x: Array, adds: bool = False) -> None:
        summaries, has_extremes = self._summaries(task.problem, x, self._defeats_plain_powers(task.problem, dy))
        self.spread(task.problem, dx, dy, x, *summaries, adds=adds, has_extremes=has_extremes)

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
