"""Carries out plans. A subclass says how to allocate and launch: launch.py does so with CuPy."""

from abc import abstractmethod

import numpy as np

from ...arrays import Array
from ...problem import Problem
from .. import Backend
from .plan import Plan, Planner
from .strategies import direct
from .task import VECTOR_BYTES, Device, Launch, Task, tap_bytes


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

    def _is_aligned(self, first: Array, second: Array) -> bool:
        return (self.address(first) | self.address(second)) % VECTOR_BYTES == 0

    def _plan(self, task: Task) -> Plan:
        return self.planner.plan(task, self.device())

    def forward(self, problem: Problem, x: Array, y: Array, keep_winners: bool) -> Array:
        launch = self._plan(Task(problem, False, keep_winners, False, False, self._is_aligned(x, y))).launch
        taps = self.empty(y.shape, direct.tap_dtype(problem)) if keep_winners else None
        self.run(launch, x, y, taps)
        return taps

    def indices(self, problem: Problem, winners: Array, indices: Array) -> None:
        self.run(direct.taps_to_indices(problem), winners, indices)

    def backward(
        self, problem: Problem, dy: Array, winners: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None:
        launch = self._plan(Task(problem, True, False, accumulate, deterministic, self._is_aligned(dy, dx))).launch
        if launch.adds_to_sums:
            self._add_atomically(problem, launch, dy, winners, dx, accumulate)
        else:
            self.run(launch, dy, winners, dx)

    def scatter(self, problem: Problem, dy: Array, indices: Array, dx: Array, accumulate: bool) -> None:
        if indices.dtype not in (np.int32, np.int64):
            indices = indices.astype(np.int64)
        self._add_atomically(problem, direct.index_scatter(problem, indices.itemsize), dy, indices, dx, accumulate)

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

    def explain(self, problem: Problem, x: Array | None, with_indices: bool) -> list[str]:
        task = Task(problem, keep_taps=with_indices, aligned=x is None or self._is_aligned(x, x))
        lines = [
            f"forward: {self._plan(task)}",
            f"backward: {self._plan(Task(problem, backward=True))}",
            f"deterministic backward: {self._plan(Task(problem, backward=True, deterministic=True))}",
        ]
        if not problem.reduction.average:
            lines.append(f"vjp keeps {tap_bytes(problem)} byte(s) per output")
        return lines
