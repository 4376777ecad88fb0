"""The compiled CPU backend.

plan.py picks one of strategies/, which names one of kernels/. Those are written in the language of
vectors/, compiled by numba in compiling.py, and run on the threads of threads.py.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numba import __version__ as numba_version
from numba import config

from ndpool.engine.arrays import Array, dtype_name
from ndpool.engine.backend import Backend, Shortcut
from ndpool.engine.cutting import round_into, sums_for, written_or_added
from ndpool.engine.host import TILED_ELEMENTS, HostAllocator, check_range, is_worth_tiling
from ndpool.engine.numpy import BACKEND as NUMPY
from ndpool.engine.rewrites import ties_show
from ndpool.model.cycles import Order
from ndpool.model.dtypes import float_for
from ndpool.model.geometry import round_up
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps, Norm, Quantile, Variance, is_classic, operands_of
from ndpool.model.regions import Regions

from . import rewrites, threads
from .compiling import address_of
from .kernels import pointwise, scatter
from .plan import Planner
from .rewrites.broadcasting import unspread
from .rewrites.lines import adding_rewrite, rewrite_for
from .rewrites.raising import pool_raised, raises_first
from .rewrites.summaries import Summarising
from .strategies.backward import by_index, taps_to_indices
from .strategies.copying import adding, ascending, copying, elementwise, picking
from .strategies.flat import flat
from .strategies.ranks import shared
from .strategies.regions import region_launches
from .strategies.reordering import reordering
from .task import Launch, Steps, Task, dtypes_of, launches_of
from .units import SCRATCH_ALIGNMENT

HALF_CASTS = {"float16", "float32"}, {"float16", "float64"}, {"bfloat16", "float32"}

_indices_launch = lru_cache(maxsize=256)(taps_to_indices)
_bordered_launch = lru_cache(maxsize=256)(shared)
_by_index_launch = lru_cache(maxsize=256)(by_index)


def _in_words(launch: Launch | Steps) -> str:
    launches = launches_of(launch)
    most = max(map(threads.threads_for, launches))
    return f"{sum(own.units for own in launches)} units of work on {most} thread(s)"


class NumbaBackend(HostAllocator, Backend):
    name = "numba"
    follows_modes = has_variance_gradient = True
    reordering_cost, few_lines = 3.5, 64
    planner = Planner()
    address = staticmethod(address_of)

    def devices(self) -> str:
        return f"the CPU, with {threads.thread_count()} thread(s) and numba {numba_version}"

    def check_usable(self) -> None:
        if config.DISABLE_JIT:
            raise RuntimeError("NUMBA_DISABLE_JIT is set")

    def _run(self, launch: Launch | Steps, *arrays: Array) -> bool:
        """Returns whether a number may have left the range of the kernel's arithmetic."""
        return self._launch(launch, [*map(self.address, arrays)])

    def _launch(self, launch: Launch | Steps, addresses: Sequence[int]) -> bool:
        if isinstance(launch, Steps):
            sizes, steps = launch.make()
            buffers = [threads.scratch_for(1, size + SCRATCH_ALIGNMENT)[0] for size in sizes]
            starts = *addresses, *(round_up(self.address(buffer), SCRATCH_ALIGNMENT) for buffer in buffers)
            return any([self._launch(step.launch, [starts[i] + at for i, at in step.places]) for step in steps])
        count = threads.threads_for(launch)
        return threads.run(
            launch.kernel.compiled, count, addresses, launch.numbers, launch.scratch_bytes, launch.is_long
        )

    def copy(self, source: Array, target: Array) -> None:
        if source.size < TILED_ELEMENTS or source.dtype != target.dtype or source.itemsize not in (1, 2, 4, 8):
            return super().copy(source, target)
        source, target = ascending(source, target)
        views = source.shape, (source.strides, target.strides), source.itemsize, self.planner.tuning
        if launch := picking(*views):
            self._launch(launch, [*map(self.address, (source, target))])
        elif tiling := copying(*views):
            self._launch(tiling[0], [*map(self.address, (source, target, tiling[1]))])
        else:
            super().copy(source, target)

    def add(self, source: Array, target: Array) -> None:
        strides, dtype = (source.strides, target.strides), dtype_name(target.dtype)
        is_large = source.size >= TILED_ELEMENTS and source.dtype == target.dtype and source.itemsize > 2
        if not (launch := is_large and adding(source.shape, strides, dtype, self.planner.tuning)):
            return super().add(source, target)
        self._launch(launch, [*map(self.address, (source, target))])

    def reorder(self, order: Order, ordered: Array, other: Array, scatters: bool) -> None:
        lengths, inner_bytes = (ordered.shape[1], other.shape[1]), ordered[0, 0].nbytes
        launch, table = reordering(order, len(ordered), lengths, inner_bytes, scatters, self.planner.tuning)
        self._run(launch, ordered, other, table)

    def cast(self, array: Array, dtype: Any) -> Array:
        """NumPy takes 16-bit floats one at a time, and a subnormal float16 thirty times as slowly again."""
        dtypes = dtype_name(array.dtype), dtype_name(np.dtype(dtype))
        if set(dtypes) not in HALF_CASTS or not is_worth_tiling(array):
            return super().cast(array, dtype)
        order = sorted(range(array.ndim), key=lambda dim: -abs(array.strides[dim]))
        source = self.dense(array.transpose(order))
        target, task = np.empty(source.shape, dtype), elementwise(*dtypes)
        self._run(flat(pointwise.convert, task, dtypes, source.size, self.planner.tuning), source, target)
        return target.transpose(np.argsort(order))

    def shortcut(self, problem: Problem, backward: bool, with_taps: bool, deterministic: bool) -> Shortcut | None:
        tuning = self.planner.tuning
        dtypes = problem.dtype, problem.result_dtype, *[f"uint{8 * problem.tap_bytes}"] * with_taps
        is_rewritten = rewrites.global_parts(problem, tuning) or raises_first(Task(problem, dtypes), self.planner)
        is_rewritten = is_rewritten or rewrites.is_left_to_numpy(problem, with_taps, tuning)
        is_rewritten = is_rewritten or (not with_taps and rewrites.gains_by_ignoring_ties(problem, self.planner))
        if problem.reduction.keeps is Keeps.INPUT if backward else is_rewritten:
            return None
        if backward and (transposed := rewrites.transposed(problem)):
            problem, backward = transposed, False
        if rewrite_for(task := Task(problem, dtypes, backward), self.planner):
            return None
        return self._by_address(self.planner.plan(task).launch, backward, with_taps)

    def bordered_shortcut(self, problem: Problem) -> Shortcut | None:
        launch = self._bordered(problem)
        return launch and self._by_address(launch)

    def _by_address(self, launch: Launch | Steps, backward: bool = False, with_taps: bool = False) -> Shortcut:
        def run(device: int, stream: int, source: int, target: int, taps: int) -> bool:
            ends = (target, source) if backward else (source, target)
            return not self._launch(launch, (*ends, taps) if with_taps else ends)

        return run

    def _plan_and_run(self, problem: Problem, *arrays: Array, **options: Any) -> None:
        self._run_task(Task(problem, dtypes_of(*arrays), **options), *arrays)

    def _run_task(self, task: Task, *arrays: Array) -> None:
        if rewrite := rewrite_for(task, self.planner):
            return rewrite.run(self, self._run_task, task, *arrays)
        if isinstance(task.problem.reduction, Norm) and raises_first(task, self.planner):
            overflowed = pool_raised(self, self._run, task, self.planner.tuning, *arrays)
        else:
            overflowed = self._run(self.planner.plan(task).launch, *arrays)
        if overflowed:
            self._mend(task, *arrays)

    def _mend(self, task: Task, *arrays: Array) -> None:
        """Replaces the results whose sums overflowed."""
        result = arrays[0 if task.backward else 1]
        again = self.empty(result.shape, result.dtype)
        self._run(self.planner.plan(task._replace(shrinks=True)).launch, *(again if a is result else a for a in arrays))
        np.copyto(result, again, where=~np.isfinite(result))

    def prefers_modes(self, problem: Problem) -> bool:
        return rewrites.slides_through_modes(problem, self.planner)

    def forward(self, problem: Problem, x: Array, y: Array, taps: Array | None, *operands: Array) -> None:
        if rewrites.is_left_to_numpy(problem, taps is not None, self.planner.tuning):
            return NUMPY.forward(problem, x, y, taps, *operands)
        if taps is None and rewrites.gains_by_ignoring_ties(problem, self.planner):
            self._plan_and_run(problem, x, y, *operands, operands=len(operands), ignores_ties=True)
            if not ties_show(x, y):
                return
        if not (parts := rewrites.global_parts(problem, self.planner.tuning)):
            self._plan_and_run(problem, x, y, *(() if taps is None else (taps,)), *operands, operands=len(operands))
        elif not rewrites.pool_in_parts(self._plan_and_run, problem, parts, x, y, taps):
            self._mend(Task(problem, dtypes_of(x, y)), x, y)

    def _bordered(self, problem: Problem) -> Launch | Steps | None:
        task = Task(problem.without_modes, (problem.dtype, problem.result_dtype))
        is_shared = isinstance(problem.reduction, Quantile) and self.planner.plan(task).strategy.plan is shared
        return _bordered_launch(task._replace(problem=problem), self.planner.tuning) if is_shared else None

    def forward_bordered(self, problem: Problem, x: Array, y: Array) -> bool:
        if launch := self._bordered(problem):
            self._run(launch, self.dense(x), y)
        return bool(launch)

    def forward_unspread(
        self, problem: Problem, first: int, x: Array, y: Array, taps: Array | None, *operands: Array
    ) -> bool:
        results = y, *(() if taps is None else (taps,))
        task = Task(problem, dtypes_of(x, *results, *operands), operands=len(operands))
        if not (found := unspread(task, first, self.planner, x, operands)):
            return False
        task, views = found
        return not self._run(self.planner.plan(task).launch, self.dense(x), *results, *map(self.dense, views))

    def summarise_variance(self, problem: Problem, x: Array, scales: Array, means: Array, *operands: Array) -> None:
        self._plan_and_run(problem, x, scales, means, *operands, operands=len(operands), summarise=True)

    def spread_variance(
        self, problem: Problem, dx: Array, dy: Array, x: Array, scales: Array, means: Array, adds: bool = False
    ) -> None:
        problem = problem._replace(reduction=Variance(), dtype=dx.dtype.name)
        self._spread(problem, dx, dy, x, scales, means, adds=adds)

    def variance_gradient_at_once(
        self, problem: Problem, dtype: Any, dy: Array, x: Array, *operands: Array
    ) -> Array | None:
        return self._summarising().variance_by_strands(problem, dtype, dy, x, *operands)

    def _summarising(self) -> Summarising:
        return Summarising(self, self.planner.tuning, self._plan_and_run, self._spread, self._run)

    def indices(self, problem: Problem, taps: Array, indices: Array, whole: bool) -> None:
        self._run(_indices_launch(Task(problem, dtypes_of(indices, taps)), self.planner.tuning, whole), indices, taps)

    def backward(
        self, problem: Problem, dy: Array, kept: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None:
        if problem.reduction.keeps is Keeps.INPUT:
            self._summarising().gradient(problem, dx, dy, kept, accumulate)
        elif transposed := rewrites.transposed(problem):
            written_or_added(self, lambda sums: self._plan_and_run(transposed, dy, sums), dx, accumulate)
        else:
            self._spread(problem, dx, dy, *(() if kept is None else (kept,)), adds=accumulate)

    def _spread(self, problem: Problem, dx: Array, *read: Array, adds: bool, **options: Any) -> None:
        if adds and dx.itemsize > 2:
            task = Task(problem, dtypes_of(dx, *read), backward=True, **options)
            if rewrite := adding_rewrite(task, rewrite_for(task, self.planner), self.planner.tuning):
                return rewrite.run(self, self._run_task, task, dx, *read, adds=True)
        written_or_added(self, lambda own: self._plan_and_run(problem, own, *read, backward=True, **options), dx, adds)

    def _by_index(self, write: Callable[..., None], problem: Problem, *arrays: Array, accumulate: bool = False) -> None:
        check_range(problem, arrays[-1])
        task = Task(problem, dtypes_of(*arrays), backward=True)
        self._run(_by_index_launch(write, task, self.planner.tuning, accumulate), *arrays)

    def scatter(self, problem: Problem, dy: Array, indices: Array, dx: Array, accumulate: bool) -> None:
        sums = dx if dx.itemsize > 2 else self.cast(dx, np.float32) if accumulate else sums_for(dx)
        self._by_index(scatter.index_scatter, problem, sums, dy, indices, accumulate=accumulate)
        if sums is not dx:
            round_into(self, sums, dx, False)

    def place(self, problem: Problem, y: Array, indices: Array, x: Array) -> None:
        bits = f"u{x.itemsize}"
        self._by_index(scatter.index_place, problem, x.view(bits), y.view(bits), indices)

    def pick(self, problem: Problem, x: Array, indices: Array, y: Array, accumulate: bool) -> None:
        target = np.empty_like(y) if accumulate else y
        self._by_index(scatter.index_pick, problem, target, x, indices)
        if accumulate:
            y += target

    def _align(self, regions: Regions, boxes: Array, *arrays: Array, accumulate: bool = False) -> None:
        for launch, own in region_launches(regions, boxes, arrays, accumulate, self.planner.tuning):
            self._run(launch, *own)

    def align(self, regions: Regions, x: Array, boxes: Array, y: Array) -> None:
        self._align(regions, boxes, x, y)

    def spread_regions(
        self, regions: Regions, dy: Array, boxes: Array, dx: Array, accumulate: bool, ordered: bool
    ) -> None:
        self._align(regions, boxes, dy, dx, dx if dx.itemsize > 2 else sums_for(dx), accumulate=accumulate)

    def explain(self, problem: Problem, x: Array | None, with_indices: bool, spread: Problem) -> list[str]:
        if rewrites.is_left_to_numpy(problem, with_indices, self.planner.tuning):
            return [f"{line}: left to NumPy" for line in NUMPY.explain(problem, x, with_indices, spread)]
        floats, taps = spread._replace(dtype=float_for(problem.dtype)), (f"uint{8 * problem.tap_bytes}",)
        kept = taps if problem.reduction.keeps is Keeps.TAPS else ()
        transposed, pair = rewrites.transposed(floats), (floats.dtype, floats.dtype)
        pooled = rewrites.global_parts(problem, self.planner.tuning) or problem
        beside = [{"where": "bool", "weights": "float64"}[name] for name in operands_of(problem.reduction)]
        dtypes = problem.dtype, problem.result_dtype, *kept[:with_indices], *beside
        tasks = {"forward": Task(pooled, dtypes, operands=len(beside))}
        if is_classic(problem.reduction):
            tasks["backward"] = Task(transposed, pair) if transposed else Task(floats, pair + kept, backward=True)
        return [f"{step}: {self._way(task)}" for step, task in tasks.items()]

    def _way(self, task: Task) -> str:
        if rewrite := rewrite_for(task, self.planner):
            return f"long lines, {rewrite.words}"
        plan = self.planner.plan(task)
        return f"{plan.choice}: {_in_words(plan.launch)}"


BACKEND = NumbaBackend()
