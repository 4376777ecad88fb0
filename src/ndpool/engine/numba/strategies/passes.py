"""One pass of a sweep: its arrays, and how many lanes suit it."""

from math import prod
from typing import NamedTuple

from ndpool.engine.cutting import footprint
from ndpool.engine.sweeping import Direction
from ndpool.model.dtypes import ITEMSIZE
from ndpool.model.geometry import ceil_div
from ndpool.model.reductions import Keeps

from ..task import Task, power_of_two_up_to
from ..tuning import Tuning
from .states import bytes_of, partial_dtypes, stored_dtypes

Places = tuple[tuple[int, int], ...]


class Pass(NamedTuple):
    """What all launches along one axis have in common."""

    task: Task
    tuning: Tuning
    dim: int
    done: tuple[int, ...]  # the axes of the passes before
    is_last: bool
    band: int = 0  # if it makes only so many targets at a time, each time from the same sources

    @property
    def is_first(self) -> bool:
        return not self.done

    @property
    def orders_by_tap(self) -> bool:
        return self.task.keeps_taps and min(self.done, default=self.dim) < self.dim

    @property
    def direction(self) -> Direction:
        return Direction(self.task.problem.axes[self.dim], self.task.backward)

    @property
    def strands(self) -> int:
        return self.direction.axis.dilation if self.task.backward else self.direction.strands[1]

    @property
    def has_mode(self) -> bool:
        """Then any source may be needed, so lines stay whole."""
        return bool(self.direction.axis.mode)

    @property
    def folds(self) -> bool:
        return self.task.backward and self.has_mode

    @property
    def reads_cells(self) -> bool:
        return self.is_last and self.task.backward and self.task.problem.reduction.keeps is not Keeps.NOTHING

    @property
    def unspread(self) -> list[tuple[int, int, bool]]:
        """Of each operand that it reads as it broadcasts: the steps to the next line and position, and to a channel."""
        extents = self.task.extents if self.is_first else ()
        return [((lines > 1) * size * inner, (size > 1) * inner, inner > 1) for lines, size, inner in extents]

    @property
    def arrays(self) -> tuple[list[int], list[int]]:
        """Those of the task's arrays that are laid out as the sources, and as the targets."""
        by_window, by_cell = self.task.by_window, self.task.by_cell
        return (by_window, by_cell[::-1]) if self.task.backward else (by_cell, by_window)

    @property
    def dtypes(self) -> tuple[tuple[str, ...], ...]:
        sources, targets = (tuple(self.task.dtypes[i] for i in side) for side in self.arrays)
        return (
            sources if self.is_first else stored_dtypes(self.task, self.done),
            targets if self.is_last else stored_dtypes(self.task, (*self.done, self.dim)),
        )


def line_lanes(task: Task, tuning: Tuning) -> int:
    return max(tuning.fewest_lanes, 2 * tuning.vector_bytes // max(map(ITEMSIZE.__getitem__, partial_dtypes(task))))


def channel_lanes(own: Pass) -> int:
    """Fewer for long windows, whose suffixes would not stay in the first-level cache."""
    tuning, rim = own.tuning, own.direction.rim
    block = ceil_div(min(rim, own.band or rim), own.strands)
    room = min(tuning.sweep_state_bytes, max(tuning.near_suffix_bytes // block, 2 * tuning.vector_bytes))
    return max(tuning.fewest_lanes, power_of_two_up_to(room // bytes_of(partial_dtypes(own.task))))


class Lines(NamedTuple):
    """Of `inner` channels each."""

    count: int  # type: ignore[assignment]  # hides tuple.count
    inner: int
    pitches: tuple[int, int]  # elements from one to the next, in the sources and in the targets


def array_bytes(task: Task) -> tuple[int, int]:
    """Of the arrays that have an element for each cell, and for each window."""
    cell, window = (bytes_of(tuple(task.dtypes[i] for i in side)) for side in (task.by_cell, task.by_window))
    return cell * prod(task.problem.input_shape), window * prod(task.problem.output_shape)


def is_crowded(task: Task) -> bool:
    """Whether summaries use up most of the memory that a gradient may take, as those of a 16-bit variance can."""
    return task.problem.itemsize == 2 and array_bytes(task)[1] > 2.75 * footprint(task.problem)


def allowance(task: Task) -> int:
    """The bytes by which buffers are sized."""
    return task.problem.room or footprint(task.problem) // (2 if task.problem.is_on_copies or is_crowded(task) else 1)


def given_bytes(task: Task) -> int:
    """Of the user's arrays. A gradient that reads the input has that as well as dx."""
    problem = task.problem
    keeps_input = task.summarise or (task.backward and problem.reduction.keeps is not Keeps.NOTHING)
    taps = task.keeps_taps * prod(problem.output_shape) * problem.tap_bytes
    kept = keeps_input and not problem.is_on_copies  # whose room a copy has taken
    return allowance(task) + taps + kept * prod(problem.input_shape) * problem.itemsize


def spare_bytes(task: Task) -> int:
    """For a rewrite's arrays: three times those, less any summaries."""
    return 3 * given_bytes(task) - task.summarise * array_bytes(task)[1]


def allowed_scratch(task: Task, tuning: Tuning) -> int:
    """In bytes, for a kernel that needs no other memory."""
    return max(2 * allowance(task), tuning.suffix_bytes)


def shared_scratch(task: Task) -> int:
    """In bytes, for all threads and the buffers together."""
    if task.keeps_taps or not (task.backward or task.summarise):
        return 3 * allowance(task) - array_bytes(task)[0]  # which may be copies, of a view or of operands
    has_wider_sums = task.problem.is_on_copies or any(ITEMSIZE[dtype] == 2 for dtype in task.dtypes)
    return allowance(task) if has_wider_sums else 5 * allowance(task) // 2
