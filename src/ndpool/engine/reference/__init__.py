"""The mirror of the direct CUDA kernels, which every backend is tested against.

It gathers whole windows, a row for each output, and applies one NumPy expression per reduction. It is
slow, and shares no loop with any backend.
"""

import numpy as np

from ndpool.model.missing import NOTHING_MISSING
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Mean, Norm, is_classic
from ndpool.model.regions import Regions

from ..arrays import Array
from ..backend import Backend
from ..host import HostAllocator, check_range
from .classic import extreme, mean, norm
from .regions import through_regions
from .statistics import statistic
from .windows import Gathered, gathered, take_each


def _reduce(problem: Problem, values: Array, windows: Gathered, *operands: Array) -> tuple[Array, Array]:
    match problem.reduction:
        case Norm() as rule:
            return norm(rule, values.astype(np.float64), windows.inside)
        case Extreme(missing=missing) as rule if missing == NOTHING_MISSING:
            return extreme(rule, values, windows.inside, problem.dtype)
        case Mean() as rule if is_classic(rule):
            return mean(rule, values.astype(np.float64), windows.inside, windows.counted)
        case rule:
            return statistic(rule, problem, values, windows, operands)


def _named(problem: Problem, indices: Array) -> tuple[Array, Array]:
    """The outputs whose index names a cell, and the offsets of those cells."""
    check_range(problem, indices)
    cells = indices.reshape(problem.output_shape).astype(np.int64)
    outer, _, inner = np.nonzero(cells >= 0)
    return np.flatnonzero(cells >= 0), (outer * problem.cells + cells[cells >= 0]) * problem.inner + inner


def _deliver(target: Array, values: Array, accumulate: bool) -> None:
    target.reshape(-1)[...] = values + target.reshape(-1).astype(np.float64) if accumulate else values


class Reference(HostAllocator, Backend):
    name, broadcasts = "reference", True

    def forward(self, problem: Problem, x: Array, y: Array, taps: Array | None, *operands: Array) -> None:
        for windows in gathered(problem):
            values, *beside = (np.broadcast_to(array, x.shape).flat[windows.offsets] for array in (x, *operands))
            y.reshape(-1)[windows.outputs], winners = _reduce(problem, values, windows, *beside)
            if taps is not None:
                taps.reshape(-1)[windows.outputs] = winners

    def indices(self, problem: Problem, taps: Array, indices: Array, whole: bool) -> None:
        for windows in gathered(problem):
            won = np.arange(problem.taps) == taps.reshape(-1, 1)[windows.outputs]
            cells = take_each(windows.offsets, won.argmax(1)) // problem.inner
            cells = cells if whole else cells % problem.cells
            indices.reshape(-1)[windows.outputs] = np.where(won.any(1), cells, -1)

    def backward(
        self, problem: Problem, dy: Array, kept: Array, dx: Array, accumulate: bool, deterministic: bool
    ) -> None:
        sums = np.zeros(dx.size)
        for windows in gathered(problem):
            if isinstance(problem.reduction, Extreme):
                slopes = np.arange(problem.taps) == kept.reshape(-1, 1)[windows.outputs]
            else:
                values = np.zeros(windows.offsets.shape) if kept is None else kept.take(windows.offsets)
                slopes = _reduce(problem, values, windows)[1]
            shares, reached = (
                dy.reshape(-1, 1)[windows.outputs].astype(np.float64) * slopes,
                windows.inside & (slopes != 0),
            )
            np.add.at(sums, windows.offsets[reached], shares[reached])
        _deliver(dx, sums, accumulate)

    def scatter(self, problem: Problem, dy: Array, indices: Array, dx: Array, accumulate: bool) -> None:
        outputs, offsets = _named(problem, indices)
        _deliver(dx, np.bincount(offsets, dy.take(outputs).astype(np.float64), dx.size), accumulate)

    def place(self, problem: Problem, y: Array, indices: Array, x: Array) -> None:
        outputs, offsets = _named(problem, indices)
        last = np.full(x.size, -1)
        np.maximum.at(last, offsets, outputs)
        _deliver(x, np.where(last < 0, y.dtype.type(0), y.take(last)), False)

    def pick(self, problem: Problem, x: Array, indices: Array, y: Array, accumulate: bool) -> None:
        outputs, offsets = _named(problem, indices)
        picked = np.zeros(y.size, y.dtype)
        picked[outputs] = x.take(offsets)
        _deliver(y, picked, accumulate)

    def align(self, regions: Regions, x: Array, boxes: Array, y: Array) -> None:
        _deliver(y, through_regions(regions, boxes, x, y, False), False)

    def spread_regions(
        self, regions: Regions, dy: Array, boxes: Array, dx: Array, accumulate: bool, ordered: bool
    ) -> None:
        _deliver(dx, through_regions(regions, boxes, dy, dx, True), accumulate)

    def explain(self, problem: Problem, x: Array | None, with_indices: bool, spread: Problem) -> list[str]:
        return ["kernel: whole windows, gathered by NumPy"]


BACKEND = Reference()
