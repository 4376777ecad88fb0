"""Dilated windows that go round an axis many times, on a copy in the order of its cycles.

There is then a window at each place. Those that nobody asked for are dropped, and for a gradient their shares are zero.
"""

from collections.abc import Callable, Sequence
from math import gcd, prod
from typing import Any, Protocol

import numpy as np

from ndpool.engine.arrays import Array, dtype_name
from ndpool.engine.cutting import runs_of, summing_dtype
from ndpool.engine.sweeping import Direction
from ndpool.model.borders import Border
from ndpool.model.cycles import Cycles
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import Axis, ceil_div, even_piece
from ndpool.model.reductions import Extreme, Ranking
from ndpool.model.repeats import shortened
from ndpool.model.windows import resized

from ..strategies.passes import allowance, array_bytes
from ..task import Task
from ..tuning import Tuning

LONGEST_PERIOD = 2**31  # whose square fits 64 bits


class Mover(Protocol):
    def cast(self, array: Array, dtype: Any) -> Array: ...

    def reorder(self, axis: Axis, places: range | None, ordered: Array, other: Array, scatters: bool) -> None: ...


def _pieces(task: Task, dim: int) -> list[range]:
    """Of the places. The windows at each take half the memory of the arrays."""
    axis = task.problem.axes[dim]
    period, most = Border.of(axis).period, allowance(task) * axis.count // (2 * array_bytes(task)[1])
    return runs_of(period, even_piece(period, max(most, 1)))


def _pays(task: Task, dim: int, tuning: Tuning) -> bool:
    axis = task.problem.axes[dim]
    if axis.mode in (None, "edge") or (period := Border.of(axis).period) > LONGEST_PERIOD:
        return False
    has_own_starts = axis.count <= period // gcd(axis.step, period)
    if period % axis.dilation == 0 or not has_own_starts or axis.padded.window(axis.count - 1).stop > axis.padded.size:
        return False
    strands = axis.dilation if task.backward else min(Direction(axis, False).strands[1], axis.count)
    walked = shortened(axis)[0].padded.size * strands // axis.dilation
    pieces, problem = _pieces(task, dim), task.problem
    # Other axes that shrink the array are swept first, but it is moved whole, and a position at a time.
    share = prod(min(other.count / other.size, 1) for n, other in enumerate(problem.axes) if n != dim)
    narrowness = ceil_div(ITEMSIZE["float32"], prod(problem.input_shape[dim + 2 :]) * problem.itemsize)
    moved = (len(task.by_cell) * axis.size + len(task.by_window) * len(pieces) * axis.count) * narrowness / share
    left = walked - tuning.cycled_move * moved
    return left > 0 and left > sum(shortened(Cycles(axis).windows_at(own))[0].padded.size for own in pieces)


def cycled_axis(task: Task, tuning: Tuning) -> int | None:
    rule = task.problem.reduction
    if isinstance(rule, Ranking) or (task.backward and isinstance(rule, Extreme)):  # which cost their taps either way
        return None
    return next((dim for dim in range(len(task.problem.axes)) if _pays(task, dim, tuning)), None)


class Cycled:
    """The task's arrays as lines along that axis, and copies of those that are read by cell."""

    def __init__(self, backend: Mover, task: Task, arrays: Sequence[Array], dim: int) -> None:
        self.backend, self.task, self.dim, self.axis = backend, task, dim, task.problem.axes[dim]
        shapes = [
            task.problem.output_shape if i in task.by_window else task.problem.input_shape for i in range(len(arrays))
        ]
        self.given = [a.reshape(prod(s[: dim + 1]), s[dim + 1], -1) for a, s in zip(arrays, shapes, strict=True)]
        self.cells = {i: self.move(i, np.empty_like(self.given[i])) for i in task.by_cell if i not in task.written}

    def move(self, i: int, cycled: Array, places: range | None = None) -> Array:
        """Between that array and its copy, which has the cells or else the windows at those places."""
        ordered, other = (cycled, self.given[i]) if places is None else (self.given[i], cycled)
        scatters = (i in self.task.written) == (places is None)
        self.backend.reorder(self.axis, places, ordered, other, scatters)
        return cycled

    def run_at(self, run: Callable[..., None], places: range, *dx: Array) -> Array:
        """Gives dx, if it is a gradient."""
        task, own = self.task, self.cells | dict(enumerate(dx))
        for i in task.by_window:
            shape, dtype = resized(self.given[i].shape, (1,), [len(places)]), self.given[i].dtype
            own[i] = self.move(i, np.zeros(shape, dtype), places) if task.backward else np.empty(shape, dtype)
        arrays = [own[i] for i in sorted(own)]
        part = task.problem.with_axis(self.dim, Cycles(self.axis).windows_at(places))
        dtypes = dtype_name(own[0].dtype), *task.dtypes[1:]
        run(task._replace(problem=part, dtypes=dtypes, is_on_copies=True), *arrays)
        for i in () if task.backward else task.written:
            self.move(i, own[i], places)
        return own[0]


def run_cycled(backend: Mover, run: Callable[..., None], task: Task, *arrays: Array, dim: int) -> None:
    """run(task, *arrays) does the windows at some places."""
    cycled, pieces = Cycled(backend, task, arrays, dim), _pieces(task, dim)
    if not task.backward:
        for places in pieces:
            cycled.run_at(run, places)
        return
    dx = cycled.given[0]  # which is free until the end
    totals = cycled.run_at(run, pieces[0], np.empty_like(dx, summing_dtype(dx) if pieces[1:] else None))
    for places in pieces[1:]:
        totals += cycled.run_at(run, places, dx if dx.dtype == totals.dtype else np.empty_like(totals))
    cycled.move(0, backend.cast(totals, dx.dtype))
