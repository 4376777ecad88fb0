"""Carries out plans. A subclass says how to allocate and launch: launch.py does so with CuPy."""

from abc import abstractmethod
from itertools import groupby
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from ndpool.engine.arrays import Array, dtype_name
from ndpool.engine.backend import Backend
from ndpool.engine.planning import Plan
from ndpool.engine.portions import is_deep
from ndpool.model.cycles import Order
from ndpool.model.dtypes import float_for
from ndpool.model.geometry import UNIT
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps, Mean, is_classic, operands_of
from ndpool.model.regions import Regions

from .plan import DIRECT, Planner
from .presence import Broadcast
from .strategies import direct
from .strategies.regions import by_outputs, by_tiles
from .task import VECTOR_BYTES, Device, Launch, Task

NO_OPERANDS: tuple[Array, ...] = None, None
SUMMARY_BYTES = 16


class CudaBackend(Backend):
    broadcasts = leaves_whole_arrays = True
    unspared_bytes = 2**28
    reordering_cost = 4  # not timed: a float32 of a scattered line takes a whole sector, and a sweep moves it twice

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

    def _is_aligned(self, first: Array, second: Array, kept: Array | None = None) -> bool:
        starts = self.address(first) | self.address(second) | (0 if kept is None else self.address(kept))
        return starts % VECTOR_BYTES == 0

    def _plan(self, task: Task) -> Plan[Launch]:
        return self.planner.plan(task, self.device())

    def held_bytes(self, problem: Problem, backward: bool, keeps_taps: bool) -> int:
        """A pass holds the states that it reads and those that it makes."""
        summarises = backward and problem.reduction.keeps is Keeps.INPUT
        tasks = Task(problem, backward, keeps_taps), *[Task(problem, summarise=True)] * summarises
        made = (sorted(step.made_bytes for step in self._plan(task).launch.steps) for task in tasks)
        return max(sum(own[-2:]) for own in made) + summarises * SUMMARY_BYTES * prod(problem.output_shape)

    def prefers_modes(self, problem: Problem) -> bool:
        """Where the same kernel would run on a padded copy, or that would take longer than any."""
        if any(map(is_deep, problem.axes)) and self._accepts(Task(problem.squeezed())):
            return True
        return self._plan(Task(problem.padded.squeezed())).strategy.follows_modes

    def spreads_modes(self, problem: Problem, deterministic: bool) -> bool:
        return self._accepts(Task(problem, backward=True, deterministic=deterministic))

    def _accepts(self, task: Task) -> bool:
        return any(strategy.launch(task, self.device(), self.planner.tuning) for strategy in self.planner.strategies)

    def forward(self, problem: Problem, x: Array, y: Array, taps: Array | None, *operands: Array) -> None:
        task, beside = Task(problem, False, taps is not None, False, False, self._is_aligned(x, y, taps)), NO_OPERANDS
        if operands:
            beside = tuple(
                map(dict(zip(operands_of(problem.reduction), operands, strict=True)).get, ("where", "weights"))
            )
            task = task._replace(broadcast=Broadcast.of(x, *beside))
        launch = self._plan(task).launch
        if launch.steps:
            self._sweep(launch, x, y, taps, None, None, None, *beside)
        else:
            self.run(launch, x, y, taps, *beside * launch.takes_operands)

    def _sweep(self, launch: Launch, source: Array, *ends: Array) -> None:
        """`ends` are the results, the taps, summaries to write, summaries to read, the kept input and the operands."""
        ends = (*ends, *[None] * 7)[:7]
        made: dict[int | None, Array] = {}
        for number, step in enumerate(launch.steps):
            made[number] = self.empty((step.made_bytes,), np.uint8) if step.made_bytes else None
            read = source if step.states is None else None, made.get(step.states), made.get(step.cores)
            self.run(step.launch, *read, made[number], *([None] * 3 if step.made_bytes else ends[:3]), *ends[3:])
            later = {earlier for own in launch.steps[number + 1 :] for earlier in (own.states, own.cores)}
            made = {earlier: array for earlier, array in made.items() if earlier in later}

    def reorder(self, order: Order, ordered: Array, other: Array, scatters: bool) -> None:
        bits, ends = f"uint{8 * ordered.itemsize}", (ordered, other) if scatters else (other, ordered)
        self.run(direct.reorder(order, ordered.shape, other.shape[1], bits, scatters), *(a.view(bits) for a in ends))

    def indices(self, problem: Problem, taps: Array, indices: Array, whole: bool) -> None:
        self.run(direct.taps_to_indices(problem, dtype_name(indices.dtype), whole), taps, indices)

    def backward(
        self, problem: Problem, dy: Array, kept: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None:
        if dy.itemsize < dx.itemsize:  # kernels have one type for both
            problem, dy = problem._replace(dtype=dx.dtype.name), self.cast(dy, dx.dtype)
            kept = None if kept is None else self.cast(kept, dx.dtype)
        task = Task(problem, True, False, accumulate, deterministic, self._is_aligned(dy, dx, kept))
        launch = self._plan(task).launch
        keeps_input = problem.reduction.keeps is Keeps.INPUT
        taps, beside = (None, (self._summaries(problem, kept), kept)) if keeps_input else (kept, NO_OPERANDS)
        if launch.adds_to_sums:
            self._add_up(problem, launch, dy, taps, dx, accumulate)
        elif launch.steps:
            self._sweep(launch, dy, dx, None, None, *beside)
        else:
            self.run(launch, dy, taps, dx, *beside * launch.takes_operands)

    def _summaries(self, problem: Problem, x: Array) -> Array:
        launch = self._plan(Task(problem, summarise=True)).launch
        summaries = self.empty((prod(problem.output_shape), 2), np.float64)
        if launch.steps:
            self._sweep(launch, x, None, None, summaries)
        else:
            self.run(launch, x, None, summaries, *NO_OPERANDS * launch.takes_operands)
        return summaries

    def scatter(self, problem: Problem, dy: Array, indices: Array, dx: Array, accumulate: bool) -> None:
        launch = direct.indexed("index_scatter", problem, dtype_name(indices.dtype))
        self._add_up(problem, launch, dy, indices, dx, accumulate)

    def place(self, problem: Problem, y: Array, indices: Array, x: Array) -> None:
        claims = self.empty(x.shape, direct.claim_dtype(problem))
        self.clear(claims)
        self.run(direct.indexed("unpool_claim", problem, dtype_name(indices.dtype)), indices, claims)
        self.run(direct.unpool_fill(problem), y, claims, x)

    def pick(self, problem: Problem, x: Array, indices: Array, y: Array, accumulate: bool) -> None:
        self.run(direct.indexed("index_pick", problem, dtype_name(indices.dtype), accumulate), x, indices, y)

    def _by_outputs(self, regions: Regions, backward: bool) -> Launch:
        return by_outputs(regions, backward, self.planner.strategies is DIRECT, self.device(), self.planner.tuning)

    def align(self, regions: Regions, x: Array, boxes: Array, y: Array) -> None:
        self.run(self._by_outputs(regions, False), x, boxes, y)

    def spread_regions(
        self, regions: Regions, dy: Array, boxes: Array, dx: Array, accumulate: bool, ordered: bool
    ) -> None:
        if ordered:
            return self.run(by_tiles(regions, accumulate, self.device(), self.planner.tuning), dy, boxes, dx)
        elements = Problem(dx.size, (UNIT,), 1, Mean(), regions.dtype)
        self._add_up(elements, self._by_outputs(regions, True), dy, boxes, dx, accumulate)

    def _add_up(self, problem: Problem, launch: Launch, dy: Array, winners: Array, dx: Array, accumulate: bool) -> None:
        # 16-bit gradients are summed in float32 and rounded once.
        sums = self.empty(dx.shape, np.float32) if problem.itemsize == 2 else dx
        if sums is not dx or not accumulate:
            self.clear(sums)
        if launch.steps:
            self._follow_runs(launch, dy, winners, sums)
        else:
            self.run(launch, dy, winners, sums)
        if sums is not dx:
            self.run(direct.round_sums(problem, accumulate), sums, dx)

    def _follow_runs(self, launch: Launch, dy: Array, taps: Array, sums: Array) -> None:
        sources: tuple[Array, ...] = dy, taps, None
        for (_, size), steps in groupby(launch.steps, attrgetter("states", "made_bytes")):  # those of one axis
            made = None
            if size:
                self.clear(made := self.empty((size,), np.uint8))
            for step in steps:
                self.run(step.launch, *sources, made, None if size else sums)
            sources = None, None, made

    def _in_words(self, task: Task) -> str:
        plan = self._plan(task)
        launch, count = max(plan.launch.launches, key=lambda launch: launch.blocks), len(plan.launch.launches)
        files = " and ".join(dict.fromkeys(f"{own.kernel.name}.cu" for own in plan.launch.launches))
        return (
            f"{plan.choice}: {files} {f'{count} times, on up to' if count > 1 else 'on'} "
            f"{launch.blocks} blocks of {launch.threads} threads with {launch.shared_bytes} bytes of shared memory"
        )

    def explain(self, problem: Problem, x: Array | None, with_indices: bool, spread: Problem) -> list[str]:
        aligned = x is None or self._is_aligned(x, x)
        task = Task(problem, keep_taps=with_indices, aligned=aligned)
        if not is_classic(problem.reduction):
            return [f"forward: {self._in_words(task)}"]
        lines, spread = [f"forward: {self._in_words(task)}"], spread._replace(dtype=float_for(problem.dtype))
        for step, ordered in ("backward", False), ("deterministic backward", True):
            own = spread if self.spreads_modes(spread, ordered) else spread.padded
            lines.append(f"{step}: {self._in_words(Task(own, backward=True, deterministic=ordered))}")
        if problem.reduction.keeps is Keeps.TAPS:
            lines.append(f"vjp keeps {problem.tap_bytes} byte(s) per output")
        return lines
