"""The compiled CPU backend.

plan.py picks one of strategies.py, which names one of kernels/. Those are written in the language of
vectors.py, compiled by numba in compiling.py, and run on the threads of threads.py.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from llvmlite import binding

from ...arrays import Array, dtype_name
from ...geometry import Axis, ceil_div
from ...problem import Problem, float_for
from .. import Backend
from ..host import HostMemory, check_range
from ..numpy import BACKEND as MIRROR
from . import strategies, threads
from .compiling import ARRAYS
from .kernels import scatter
from .plan import Planner
from .task import Launch, Task

_indices_launch = lru_cache(maxsize=256)(strategies.taps_to_indices)
_by_index_launch = lru_cache(maxsize=256)(strategies.by_index)


def _dtypes(*arrays: Array) -> tuple[str, ...]:
    return tuple([dtype_name(array.dtype) for array in arrays])


class NumbaBackend(HostMemory, Backend):
    name = "numba"
    planner = Planner()

    def devices(self) -> str:
        return f"the CPU ({binding.get_host_cpu_name()}), with {threads.thread_count()} thread(s)"

    def _run(self, launch: Launch, *arrays: Array) -> None:
        addresses = (*map(self.address, arrays), *(0,) * (ARRAYS - len(arrays)))
        count = threads.threads_for(launch.units, launch.work)
        threads.run(launch.kernel.compiled, count, addresses, launch.numbers, launch.scratch_bytes)

    def _plan_and_run(self, problem: Problem, *arrays: Array, backward: bool = False, summarise: bool = False) -> None:
        self._run(self.planner.plan(Task(problem, _dtypes(*arrays), backward, summarise)).launch, *arrays)

    def forward(self, problem: Problem, x: Array, y: Array, taps: Array | None) -> None:
        if x.size >= self.planner.tuning.global_part and (parts := self._global_parts(problem)):
            self._forward_in_parts(problem, parts, x, y, taps)
        else:
            self._plan_and_run(problem, x, y, *(() if taps is None else (taps,)))

    def _global_parts(self, problem: Problem) -> Problem | None:
        """A few huge windows would leave threads idle. The cut ignores their number, so that results do too."""
        tuning, reduction = self.planner.tuning, problem.reduction
        if problem.outer >= tuning.global_planes or problem.axes[0].count > 1 or not problem.is_global:
            return None
        if reduction.is_weighted or reduction.darknet:
            return None
        length = max(tuning.global_part // problem.inner, tuning.global_part // 32)
        axis = Axis(problem.cells, ceil_div(problem.cells, length), length, length)
        return problem._replace(axes=(axis,), reduction=reduction._replace(divisor=1)) if axis.count >= 8 else None

    def _forward_in_parts(self, problem: Problem, parts: Problem, x: Array, y: Array, taps: Array | None) -> None:
        count, length = parts.windows, parts.taps
        if problem.reduction.average:
            sums = np.empty(parts.output_shape, np.float64)
            self._plan_and_run(parts, x, sums)
            y[...] = (sums.sum(axis=1) / problem.fixed_divisor).reshape(y.shape)
            return
        bests, whole = np.empty(parts.output_shape, y.dtype), problem._replace(axes=(Axis(count, 1, count, count),))
        if taps is None:
            self._plan_and_run(parts, x, bests)
            return MIRROR.forward(whole, bests, y, None)
        within, part = np.empty(bests.shape, f"u{parts.tap_bytes}"), np.empty(whole.output_shape, np.int64)
        self._plan_and_run(parts, x, bests, within)
        MIRROR.forward(whole, bests, y, part)
        taps[...] = np.where(part < 0, -1, part * length + np.take_along_axis(within, part, 1)).reshape(taps.shape)

    def indices(self, problem: Problem, taps: Array, indices: Array) -> None:
        self._run(_indices_launch(Task(problem, _dtypes(indices, taps)), self.planner.tuning), indices, taps)

    def backward(
        self, problem: Problem, dy: Array, kept: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None:
        read = [dy] if kept is None else [dy, kept]
        if problem.reduction.is_weighted:
            summaries = np.empty((2 if problem.reduction.norm else 1, dy.size))
            self._plan_and_run(problem, kept, *summaries, summarise=True)
            read += list(summaries)
        target = self._sums_for(dx) if accumulate else dx
        if transposed := _transposed(problem):
            self._plan_and_run(transposed, dy, target)
        else:
            self._plan_and_run(problem, target, *read, backward=True)
        if accumulate:
            np.add(dx, target, out=dx, casting="unsafe")

    def _sums_for(self, dx: Array) -> Array:
        """Kernels may store a result twice, so they cannot add into dx. 16-bit gradients are also rounded only once."""
        return np.empty(dx.shape, np.float32 if dx.itemsize == 2 else dx.dtype)

    def _by_index(self, write: Callable[..., None], problem: Problem, *arrays: Array, accumulate: bool = False) -> None:
        check_range(problem, arrays[-1])
        task = Task(problem, _dtypes(*arrays), backward=True)
        self._run(_by_index_launch(write, task, self.planner.tuning, accumulate), *arrays)

    def scatter(self, problem: Problem, dy: Array, indices: Array, dx: Array, accumulate: bool) -> None:
        sums = dx if dx.itemsize > 2 else dx.astype(np.float32) if accumulate else self._sums_for(dx)
        self._by_index(scatter.index_scatter, problem, sums, dy, indices, accumulate=accumulate)
        if sums is not dx:
            dx[...] = sums

    def place(self, problem: Problem, y: Array, indices: Array, x: Array) -> None:
        bits = f"u{x.itemsize}"
        self._by_index(scatter.index_place, problem, x.view(bits), y.view(bits), indices)

    def pick(self, problem: Problem, x: Array, indices: Array, y: Array, accumulate: bool) -> None:
        target = np.empty_like(y) if accumulate else y
        self._by_index(scatter.index_pick, problem, target, x, indices)
        if accumulate:
            y += target

    def explain(self, problem: Problem, x: Array | None, with_indices: bool) -> list[str]:
        floats, taps = problem._replace(dtype=float_for(problem.dtype)), (f"uint{8 * problem.tap_bytes}",)
        kept = taps if problem.reduction.selects else ()
        transposed, pair = _transposed(floats), (floats.dtype, floats.dtype)
        tasks: dict[str, Any] = {
            "forward": Task(
                self._global_parts(problem) or problem, (problem.dtype, problem.result_dtype, *kept[:with_indices])
            ),
            "backward": Task(transposed, pair) if transposed else Task(floats, pair + kept, backward=True),
        }
        return [
            f"{step}: {strategy.name}, the first choice for {strategy.suits}: {launch.units} units of work on "
            f"{threads.threads_for(launch.units, launch.work)} thread(s)"
            for step, (strategy, launch) in zip(tasks, map(self.planner.plan, tasks.values()), strict=True)
        ]


@lru_cache(maxsize=256)
def _transposed(problem: Problem) -> Problem | None:
    """With stride 1 and a single divisor, an average's gradient is an average of dy."""
    reduction, divisor = problem.reduction, problem.fixed_divisor
    if (
        not reduction.average
        or reduction.omit_nan
        or divisor is None
        or any(a.step > 1 or a.den > 1 for a in problem.axes)
    ):
        return None
    axes = [a._replace(size=a.count, count=a.size, pad_lo=a.span - 1 - a.pad_lo, pad_hi=0) for a in problem.axes]
    return problem._replace(axes=tuple(axes), reduction=reduction._replace(divisor=divisor))


BACKEND = NumbaBackend()
