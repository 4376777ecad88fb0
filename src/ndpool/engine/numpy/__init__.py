"""The CPU backend that needs only NumPy. Sums are float64 and rounded once.

But for tiny arrays and rankings, it fills the boxes of boxes.py by the passes of passes.py, one axis at a time.
"""

from dataclasses import replace
from functools import partial
from math import prod
from typing import cast

import numpy as np

from ndpool.engine.arrays import Array
from ndpool.engine.backend import Backend, Shortcut
from ndpool.engine.host import HostAllocator, MemoryFrom, check_range
from ndpool.model.dtypes import float_for
from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps, Variance, is_classic
from ndpool.model.regions import Regions

from . import extremes, present, variances
from .filling import LONG_ELEMENTS, fill, largest_array, store
from .indexed import added_up, each_block, elements
from .plan import Planner, Task
from .regions import align, spread
from .reordering import reorder
from .shaping import shaped_backward, shaped_forward


class NumpyBackend(HostAllocator, Backend):
    name = "numpy"
    reads_views = follows_modes = has_variance_gradient = True
    reordering_cost = 0.25
    planner = Planner()
    reorder = staticmethod(reorder)

    def forward(self, problem: Problem, x: Array, y: Array, taps: Array | None, *operands: Array) -> None:
        self.planner.plan(Task(problem)).launch(problem, x, y, taps, *operands)

    def indices(self, problem: Problem, taps: Array, indices: Array, whole: bool) -> None:
        taps, indices = (array.reshape(problem.output_shape) for array in (taps, indices))
        extremes.indices(problem, taps, whole, indices)

    def backward(
        self, problem: Problem, dy: Array, kept: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None:
        self.planner.plan(Task(problem, True)).launch(problem, dy, kept, dx, accumulate=accumulate)

    def summarise_variance(self, problem: Problem, x: Array, scales: Array, means: Array, *operands: Array) -> None:
        rule = cast(Variance, problem.reduction)
        problem = problem._replace(reduction=replace(rule, missing=replace(rule.missing, fill=0)))
        widths = variances.WIDTHS._replace(state=44) if x.itemsize == 2 else variances.WIDTHS  # beside large summaries
        shaped_forward(partial(present.pool, variances.summary, widths), problem, x, scales, means, *operands)

    def spread_variance(
        self, problem: Problem, dx: Array, dy: Array, x: Array, scales: Array, means: Array, adds: bool = False
    ) -> None:
        np.multiply(scales, dy, out=scales, where=scales != 0)  # no scale passes nothing on
        shaped_backward(partial(variances.gradient, means), problem, scales, x, dx, adds)

    def scatter(self, problem: Problem, dy: Array, indices: Array, dx: Array, accumulate: bool) -> None:
        check_range(problem, indices)
        for part, source, cells, target in each_block(problem, dy, indices, dx):
            fill(largest_array(part), [target], lambda: [added_up(part, source, cells)], accumulate)  # noqa: B023

    def place(self, problem: Problem, y: Array, indices: Array, x: Array) -> None:
        check_range(problem, indices)
        for part, source, cells, target in each_block(problem, y, indices, x):
            found, offsets = elements(part, cells)
            target.fill(0)
            target.put(offsets, source.reshape(-1)[found])  # in order, so that the last stays

    def pick(self, problem: Problem, x: Array, indices: Array, y: Array, accumulate: bool) -> None:
        check_range(problem, indices)
        for part, source, cells, target in each_block(problem, x, indices, y):
            found, offsets = elements(part, cells)
            picked = np.zeros(target.size, target.dtype)
            picked[found] = source.take(offsets)
            store(target, picked, accumulate)

    def align(self, regions: Regions, x: Array, boxes: Array, y: Array) -> None:
        align(regions, x, boxes, y)

    def spread_regions(
        self, regions: Regions, dy: Array, boxes: Array, dx: Array, accumulate: bool, ordered: bool
    ) -> None:
        spread(regions, dy, boxes, dx, accumulate)

    def shortcut(self, problem: Problem, backward: bool, with_taps: bool, deterministic: bool) -> Shortcut | None:
        may_need_helper = largest_array(problem) > LONG_ELEMENTS  # which needs owned memory
        if may_need_helper or (backward and problem.reduction.keeps is Keeps.INPUT):
            return None
        launch, inputs, outputs = (
            self.planner.plan(Task(problem, backward)).launch,
            prod(problem.input_shape),
            prod(problem.output_shape),
        )
        dtype, result_dtype, tap_dtype = map(np.dtype, (problem.dtype, problem.result_dtype, f"u{problem.tap_bytes}"))

        @np.errstate(all="ignore")
        def run(device: int, stream: int, source: int, target: int, taps: int) -> bool:
            x = np.ndarray(inputs, dtype, MemoryFrom.from_address(target if backward else source))
            y = np.ndarray(outputs, result_dtype, MemoryFrom.from_address(source if backward else target))
            kept = np.ndarray(outputs, tap_dtype, MemoryFrom.from_address(taps)) if taps else None
            if backward:
                launch(problem, y, kept, x, accumulate=False)
            else:
                launch(problem, x, y, kept)
            return True

        return run

    def explain(self, problem: Problem, x: Array | None, with_indices: bool, spread: Problem) -> list[str]:
        floats = spread._replace(dtype=float_for(problem.dtype))
        tasks = {"forward": Task(problem)} | ({"backward": Task(floats, True)} if is_classic(problem.reduction) else {})
        return [f"{step}: {self.planner.plan(task).choice}" for step, task in tasks.items()]


BACKEND = NumpyBackend()
