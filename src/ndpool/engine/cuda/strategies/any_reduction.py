"""Every reduction and dtype, at any alignment: small windows in strips, and the others one axis at a time."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ndpool.engine.sweeping import Direction, sweep_order
from ndpool.model.borders import Border
from ndpool.model.dtypes import FLOAT32_TERMS, FLOATS, ITEMSIZE
from ndpool.model.geometry import Axis, ceil_div, round_up
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Keeps, Mean, Norm, Tally, Variance, looks_for_missing
from ndpool.model.repeats import shortened

from ..structs import axis_fields, border_fields, divisor, repeats_fields, struct
from ..task import (
    INT32_LIMIT,
    SAME_RANGE,
    Device,
    Launch,
    Step,
    Task,
    fits_int32,
    make_launch,
    short_sum_dtype,
    sum_dtype,
)
from ..tuning import Tuning
from .common import leaves_idle, state_constants, window_constants, with_height
from .direct import MAX_BLOCKS


def _small_view(task: Task, tuning: Tuning) -> Problem | None:
    view = task.problem
    if len(view.axes) > 3 or view.taps > min(tuning.small_taps, FLOAT32_TERMS):
        return None
    view = with_height(view.in_3d())
    is_small = all(a.den == 1 and a.taps <= tuning.small_extent and a.step <= tuning.small_extent for a in view.axes)
    return view if is_small and fits_int32(view) else None


def strips(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    if not (view := _small_view(task, tuning)):
        return None
    depth, height, width = view.axes
    strip = 1 if height.dilation > 1 else max(1, (tuning.any_strip_rows - height.taps) // height.step + 1)
    count = ceil_div(height.count, strip)
    blocks = ceil_div(view.outer * depth.count * count * width.count * view.inner, tuning.threads)
    types = "int32", "float64" if task.summarise else short_sum_dtype(view)
    constants = window_constants(view) | state_constants(task) | {"CLIPPED": True}
    return make_launch(
        "strips",
        task,
        view,
        blocks,
        tuning.threads,
        divisor(count),
        types=types,
        takes_operands=True,
        STRIP=strip,
        **constants,
    )


def strips_gather(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = _small_view(task, tuning)
    if not view or any(axis.pad_lo < 0 for axis in view.axes):
        return None
    depth, height, width = view.axes
    strip = round_up(tuning.any_gather_rows, height.step)
    count = ceil_div(height.size + height.pad_lo, strip * height.dilation) * height.dilation
    threads = view.outer * depth.size * count * width.size * view.inner
    if max(threads, count * strip + height.span) >= INT32_LIMIT:
        return None
    return make_launch(
        "strips_gather",
        task,
        view,
        ceil_div(threads, tuning.threads),
        tuning.threads,
        divisor(count),
        STRIP=strip,
        DILATED=any(axis.dilation > 1 for axis in view.axes),
        OMIT_NAN=view.reduction.keeps is Keeps.INPUT,
        **window_constants(view),
    )._replace(takes_operands=True)


def is_crowded(task: Task, device: Device, tuning: Tuning) -> bool:
    """Whether so many maxima lie over a cell that atomicAdd is the quicker way."""
    problem = task.problem
    windows = prod(ceil_div(axis.taps, Direction(axis, True).strands[0]) for axis in problem.axes)
    return isinstance(problem.reduction, Extreme) and windows > tuning.gathered_windows and not task.deterministic


class Runs(NamedTuple):
    """Of one strand; see Sweep in sweep.cu."""

    sources: int
    targets: int
    rise: int
    low: int
    high: int
    fall: int

    @staticmethod
    def along(direction: Direction) -> "Runs":
        axis, (stride, period, _) = direction.axis, direction.strands
        if axis.dilation > 1 and direction.backward:
            return Runs(
                ceil_div(axis.count, period), ceil_div(axis.size, axis.dilation), 1, stride - axis.taps, stride, stride
            )
        if axis.dilation > 1:
            return Runs(ceil_div(axis.size, axis.dilation), ceil_div(axis.count, period), stride, 0, axis.taps, 1)
        origin = axis.phase - axis.pad_lo * axis.den
        if direction.backward:
            return Runs(
                axis.count,
                axis.size,
                axis.den,
                axis.step - origin - axis.span,
                axis.step - origin + axis.den - 1,
                axis.step,
            )
        return Runs(axis.size, axis.count, axis.step, origin, origin + axis.span + axis.den - 1, axis.den)

    def core(self, group: int) -> int:
        """The sources that so many neighbouring targets are sure to share, or less than none if there is a gap."""
        return (self.high - self.low - (group - 1) * self.rise) // self.fall

    def of_cores(self, group: int, chunk: int) -> "Runs":
        """The whole chunks in the core of each group."""
        low = self.low + (group - 1) * self.rise + (chunk - 1) * self.fall
        counts = ceil_div(self.sources, chunk), ceil_div(self.targets, group)
        return Runs(*counts, self.rise * group, low, self.high, self.fall * chunk)


def _state_bytes(task: Task, index: str, accumulator: str) -> int:
    """Follows each_field in states.cuh and merging.cuh."""
    counts = looks_for_missing(task.problem.reduction)
    return _own_state_bytes(task, index, accumulator) + counts * ITEMSIZE[index]


def _own_state_bytes(task: Task, index: str, accumulator: str) -> int:
    problem, number = task.problem, ITEMSIZE[accumulator]
    shrunk = ((problem.dtype, accumulator) in SAME_RANGE) * number
    match problem.reduction:
        case Extreme():
            return (number if problem.dtype in FLOATS else problem.itemsize) + task.keep_taps * ITEMSIZE[index]
        case Norm():
            return 2 * number
        case Mean(weighted=True):
            return 16 + shrunk
        case Mean() if problem.result_dtype not in FLOATS:
            return 16 if problem.itemsize > 2 else 8
        case Mean():
            return number + (0 if task.backward else shrunk + state_constants(task)["OMIT_NAN"] * 2 * ITEMSIZE[index])
        case Variance():
            return 32
        case Tally(weighted=weighted):
            return 8 * weighted
        case _:
            return 8


class Sweeper:
    """Collects the steps. The kernel sees padded axes, but each is that long only while it is swept."""

    def __init__(self, task: Task, given: Problem, tuning: Tuning) -> None:
        view, self.axes = given.padded, given.axes
        self.task, self.view, self.tuning, self.steps = task, view, tuning, list[Step]()
        self.shape = list(given.output_shape if task.backward else given.input_shape)
        # Groups and chunks reach past the ends, and taps count from the start of the axis.
        reach = max((a.size + abs(a.pad_lo) + a.span + a.step) * a.den for a in view.axes + given.axes)
        held = view.axes if task.backward else given.axes
        elements = view.outer * view.inner * prod(max(axis.size, axis.count) for axis in held)
        taps = max(axis.size * (view.taps // axis.taps) for axis in view.axes) + view.taps
        is_small = fits_int32(view) and max(4 * tuning.chunk * reach, 2 * elements, task.keep_taps * taps) < INT32_LIMIT
        sums = sum_dtype(view, view.windows_per_cell if task.backward else view.taps)
        # A fold is there to spare memory. Its sums are as wide as a padded gradient would be, and each is short.
        sums = short_sum_dtype(view) if task.backward and given.has_modes else sums
        self.types = "int32" if is_small else "int64", sums

    def sweep(self, dim: int, is_last: bool) -> None:
        self.axis, self.repeats = shortened(self.axes[dim])
        self.dim, self.direction = dim, Direction(self.axis.padded, self.task.backward)
        folds = self.task.backward and bool(self.axis.mode)
        apart = self.direction.axis.dilation if self.task.backward else self.direction.strands[1]
        self.strands, self.is_last = min(apart, self.direction.targets), is_last and not folds
        self._reduce(Runs.along(self.direction), len(self.steps) - 1 if self.steps else None, is_whole=True)
        self.shape[dim + 1] = self.axis.size if folds else self.direction.targets
        if folds:
            self._fold(is_last)

    def _lines_and_inner(self) -> tuple[int, int]:
        return prod(self.shape[: self.dim + 1]), prod(self.shape[self.dim + 2 :])

    def _launch(self, name: str, threads: int, numbers: Any, **constants: Any) -> Launch:
        view, block = self.view, self.tuning.threads
        p = np.float64(view.reduction.p if isinstance(view.reduction, Norm) else 0)
        options = {"types": self.types, "takes_operands": True, **constants, **state_constants(self.task)}
        return make_launch(name, self.task, view, ceil_div(threads, block), block, numbers, p, **options)

    def _fold(self, finishes: bool) -> None:
        (lines, inner), axis, cells = self._lines_and_inner(), self.axis, prod(self.shape)
        fold = struct(
            "Fold",
            self.types[0],
            border=border_fields(Border.of(axis)),
            repeats=repeats_fields(self.repeats, axis.dilation),
            inner=inner,
            size=axis.size,
            lines=lines,
            positions=axis.padded.size,
        )
        made_bytes = 0 if finishes else cells * _state_bytes(self.task, *self.types)
        self.steps.append(
            Step(self._launch("fold", cells, fold, FINISHES=finishes), len(self.steps) - 1, None, made_bytes)
        )

    def _reduce(self, runs: Runs, states: int | None, is_whole: bool) -> int:
        """`is_whole` says that the runs are those of the axis itself. Returns the number of the last step."""
        tuning, chunk, cores = self.tuning, self.tuning.chunk, None
        is_dense = runs.rise <= tuning.group_stride * runs.fall
        most = (
            min(runs.targets, tuning.norm_group) if isinstance(self.view.reduction, (Norm, Variance)) else runs.targets
        )
        group = next((n for n in tuning.groups if is_dense and n <= most and runs.core(n) >= 0), 1)
        if runs.core(group) > tuning.core_chunks * chunk and runs.sources > chunk:
            coarse = runs.of_cores(group, chunk)
            chunks = self._add(Runs(runs.sources, coarse.sources, chunk, 0, chunk, 1), 1, states, None, is_whole, True)
            cores = self._reduce(coarse, chunks, is_whole=False)
        return self._add(runs, group, states, cores, is_whole, False)

    def _add(
        self, runs: Runs, group: int, states: int | None, cores: int | None, is_whole: bool, makes_chunks: bool
    ) -> int:
        task, view, direction, strands = self.task, self.view, self.direction, self.strands
        (lines, inner), groups = self._lines_and_inner(), ceil_div(runs.targets, group)
        ends_axis, (_, period, inverse) = is_whole and not makes_chunks, direction.strands
        targets = direction.targets if ends_axis else runs.targets * strands
        sources = direction.sources if is_whole else runs.sources * strands
        mode, repeats = (self.axis.mode, self.repeats) if is_whole and not task.backward else (None, [])
        sweep = struct(
            "Sweep",
            self.types[0],
            **runs._asdict() | {"sources": sources, "targets": targets},
            stored=border_fields(Border.of(self.axis) if mode else Border.none(sources)),
            repeats=repeats_fields(repeats, direction.axis.dilation),
            axis=axis_fields(view, direction.axis),
            inner=inner,
            strands=strands,
            groups=groups,
            period=period,
            common=direction.axis.dilation // period,
            lines=lines,
            inverse=inverse,
            tap_spacing=prod(axis.taps for axis in view.axes[self.dim + 1 :]) * task.keep_taps,
            starts_axis=is_whole,
            ends_axis=ends_axis,
            makes_chunks=makes_chunks,
        )
        finishes = ends_axis and self.is_last
        launch = self._launch(
            "sweep",
            lines * groups * strands * inner,
            sweep,
            GROUP=group,
            CHUNK=self.tuning.chunk,
            DILATED=direction.axis.dilation > 1,
            CLAMPS=mode == "edge",
            CYCLES=mode not in (None, "edge"),
            REPEATS=bool(repeats),
            READS_INPUT=states is None,
            FINISHES=finishes,
        )
        self.steps.append(
            Step(launch, states, cores, 0 if finishes else lines * targets * inner * _state_bytes(task, *self.types))
        )
        return len(self.steps) - 1


def _most_images(axis: Axis) -> int:
    """About the positions that a thread of `fold` goes through."""
    own = shortened(axis)[0]
    return own.padded.size // own.size if own.mode != "edge" else max(own.pad_lo, own.pad_hi)


def sweeps(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    view = task.problem.flattened()
    if task.backward and max(map(_most_images, view.axes)) > tuning.folded_positions:
        return None
    sweeper, dims = Sweeper(task, view, tuning), sweep_order(view, task.backward, task.keep_taps)
    for dim in dims:
        sweeper.sweep(dim, dim == dims[-1])
    if any(step.launch.blocks > MAX_BLOCKS for step in sweeper.steps):
        return None
    return sweeper.steps[-1].launch._replace(steps=tuple(sweeper.steps))


def is_slow(plan: Callable[..., Launch | None], task: Task, device: Device, tuning: Tuning) -> bool:
    """Whether a strategy that goes through whole windows would visit elements often, or leave multiprocessors idle."""
    problem, launch = task.problem, plan(task, device, tuning)
    if task.backward:  # gathering looks at dilated windows that step over a cell too
        visits = problem.cells * problem.windows_per_cell
    else:
        visits = problem.windows * prod(axis.most_cells for axis in problem.axes)
    is_idle = launch is not None and leaves_idle(task, launch, device, tuning)
    return is_idle or visits > tuning.most_visits * (problem.cells + problem.windows)
