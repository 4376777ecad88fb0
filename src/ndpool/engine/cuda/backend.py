"""Carries out plans. A subclass says how to allocate and launch: launch.py does so with CuPy."""

from abc import abstractmethod
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array, dtype_name
from ndpool.engine.backend import Backend
from ndpool.engine.planning import Plan
from ndpool.model.dtypes import float_for
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps

from .plan import Planner
from .strategies import direct
from .task import VECTOR_BYTES, Device, Launch, Task


class CudaBackend(Backend):
    def __init__(self, name: str, planner: Planner) -> None:
        self.name = name
        self.planner = planner

    @abstractmethod
    def device(self) -> Device:
        """The properties of the current device."""

    @abstractmethod
    def run(self, launch: Launch, *arrays: Array | None) -> None:
        """Queues the kernel on the current stream."""

    def converted(self, array: Array, dtype: Any) -> Array:
        """CuPy's kernels take it that true is stored as 1."""
        return super().converted(array.view(np.uint8) != 0 if array.dtype == bool else array, dtype)

    def _is_aligned(self, first: Array, second: Array) -> bool:
        return (self.address(first) | self.address(second)) % VECTOR_BYTES == 0

    def _plan(self, task: Task) -> Plan[Launch]:
        return self.planner.plan(task, self.device())

    def forward(self, problem: Problem, x: Array, y: Array, taps: Array | None) -> None:
        if problem.dtype != problem.result_dtype:
            problem, x = problem._replace(dtype=problem.result_dtype), self.converted(x, y.dtype)
        launch = self._plan(Task(problem, False, taps is not None, False, False, self._is_aligned(x, y))).launch
        self.run(launch, x, y, taps)

    def indices(self, problem: Problem, taps: Array, indices: Array, whole: bool) -> None:
        self.run(direct.taps_to_indices(problem, dtype_name(indices.dtype), whole), taps, indices)

    def backward(
        self, problem: Problem, dy: Array, kept: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None:
        launch = self._plan(Task(problem, True, False, accumulate, deterministic, self._is_aligned(dy, dx))).launch
        if problem.reduction.keeps is Keeps.INPUT:
            summaries = self.empty((dy.size, 2), np.float64)
            self.run(direct.summary_forward(problem, summarise=True), kept, None, summaries)
            self.run(launch, dy, summaries, kept, dx)
        elif launch.adds_to_sums:
            self._add_atomically(problem, launch, dy, kept, dx, accumulate)
        else:
            self.run(launch, dy, kept, dx)

    def scatter(self, problem: Problem, dy: Array, indices: Array, dx: Array, accumulate: bool) -> None:
        launch = direct.indexed("index_scatter", problem, dtype_name(indices.dtype))
        self._add_atomically(problem, launch, dy, indices, dx, accumulate)

    def place(self, problem: Problem, y: Array, indices: Array, x: Array) -> None:
        claims = self.empty(x.shape, direct.claim_dtype(problem))
        self.clear(claims)
        self.run(direct.indexed("unpool_claim", problem, dtype_name(indices.dtype)), indices, claims)
        self.run(direct.unpool_fill(problem), y, claims, x)

    def pick(self, problem: Problem, x: Array, indices: Array, y: Array, accumulate: bool) -> None:
        self.run(direct.indexed("index_pick", problem, dtype_name(indices.dtype), accumulate), x, indices, y)

    def _add_atomically(
        self, problem: Problem, launch: Launch, dy: Array, winners: Array, dx: Array, accumulate: bool
    ) -> None:
        # 16-bit gradients are summed in float32 and rounded once.
        sums = self.empty(dx.shape, np.float32) if problem.itemsize == 2 else dx
        if sums is not dx or not accumulate:
            self.clear(sums)
        self.run(launch, dy, winners, sums)
        if sums is not dx:
            self.run(direct.round_sums(problem, accumulate), sums, dx)

    def _in_words(self, task: Task) -> str:
        plan = self._plan(task)
        launch = plan.launch
        return (
            f"{plan.choice}: {launch.kernel.name}.cu on "
            f"{launch.blocks} blocks of {launch.threads} threads with {launch.shared_bytes} bytes of shared memory"
        )

    def explain(self, problem: Problem, x: Array | None, with_indices: bool) -> list[str]:
        aligned = x is None or self._is_aligned(x, x)
        task = Task(problem._replace(dtype=problem.result_dtype), keep_taps=with_indices, aligned=aligned)
        problem = problem._replace(dtype=float_for(problem.dtype))
        lines = [
            f"forward: {self._in_words(task)}",
            f"backward: {self._in_words(Task(problem, backward=True))}",
            f"deterministic backward: {self._in_words(Task(problem, backward=True, deterministic=True))}",
        ]
        if problem.reduction.keeps is Keeps.TAPS:
            lines.append(f"vjp keeps {problem.tap_bytes} byte(s) per output")
        return lines
