"""What a CPU strategy is given, and what it answers."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from math import inf, prod
from typing import Any, Concatenate, NamedTuple, TypeVar, assert_never, cast

import numpy as np

from ndpool.engine.arrays import Array, bits_of, dtype_name
from ndpool.engine.cutting import LEAST_ALLOWANCE
from ndpool.model.borders import Border
from ndpool.model.dtypes import DIGITS, FLOAT32_TERMS, FLOATS, ITEMSIZE, tap_bytes
from ndpool.model.geometry import Axis
from ndpool.model.problem import Problem
from ndpool.model.reductions import (
    Extreme,
    Keeps,
    Mean,
    Mode,
    Norm,
    Omitting,
    Quantile,
    Reduction,
    Sum,
    Tally,
    Variance,
    counted_cells,
    is_weighted,
    looks_for_missing,
    missing_of,
)
from ndpool.model.windows import Shape

from .axes import AxisCode
from .compiling import Kernel
from .power_tables import power_table
from .settings import Absent, Common, Precision, RunTime, Settings, run_times
from .tuning import Tuning
from .units import SCRATCH_ALIGNMENT

LONG_STEPS, POWER_STEPS = 2**27, 16  # a step takes up to about two nanoseconds
COMPILED_POWERS = 1, 2, 3, inf
PLAIN_POWERS = 1 / 8, 6  # float32 reaches from 2 ** -149 to 2 ** 128, and float64 over seven times as far
SUMMED_TAPS = 2**21  # the error of a variance from sums of squares is up to about 2 ** -50 for each
S = TypeVar("S", bound=Settings)

SCRATCH_SLACK = 8192  # for alignment, the table of tap offsets, and a blank row of a few vectors


class Task(NamedTuple):
    problem: Problem
    dtypes: tuple[str, ...]  # of the kernel's arrays
    backward: bool = False
    summarise: bool = False  # forward: store what a gradient that keeps the input needs to know of each window
    shrinks: bool = False  # see overflow.py
    has_extremes: bool = False  # whether a norm's gradient is known to meet numbers beyond the range of float32
    ignores_ties: bool = False  # between the two zeros, so that an extreme can take its axes in any order
    is_swept: bool = False  # one axis at a time, so that short states matter more than quick merges
    sums: int = 1  # how many running sums share a window's terms
    operands: int = 0  # the last of the arrays, which lie beside the input
    per_row: tuple[bool, ...] = ()  # which of those have one element for each row, as only `rows` can read them
    extents: tuple[Shape, ...] = ()  # or their lines, positions and channels in a sweep's first pass: all, or one

    @property
    def keeps_taps(self) -> bool:
        return isinstance(self.problem.reduction, (Extreme, Quantile)) and len(self.dtypes) - self.operands == 3

    @property
    def written(self) -> range:
        """The numbers of the arrays that the kernel fills."""
        return range(1) if self.backward else range(1, len(self.dtypes) - self.operands)

    @property
    def by_window(self) -> list[int]:
        """And of those that have an element for each window."""
        if not self.backward:
            return [*self.written]
        return [i for i in range(1, len(self.dtypes) - self.operands) if i != 2 or self.keeps_taps]

    @property
    def by_cell(self) -> list[int]:
        return [i for i in range(len(self.dtypes)) if i not in self.by_window]

    @property
    def working(self) -> str:
        """The dtype to compute in."""
        problem, reduction = self.problem, self.problem.reduction
        selects = isinstance(reduction, Extreme)
        if selects and not self.backward and problem.dtype not in FLOATS:
            return "uint8" if problem.dtype == "bool" else problem.dtype
        if isinstance(reduction, Variance) and problem.itemsize == 1 and problem.taps < 2**15:
            return "int32"  # which holds the sums of squares
        if isinstance(reduction, (Variance, Tally)) or is_weighted(reduction):
            return "float64"
        is_short = isinstance(reduction, Mean) and problem.dtype in ("uint8", "bool") and problem.taps <= 128
        if is_short and not self.backward:
            return "uint16"
        if not selects and problem.result_dtype not in FLOATS:
            return "int32" if problem.taps << 8 * problem.itemsize <= 2**30 else "int64"
        if "float64" in (problem.dtype, problem.result_dtype) or (problem.dtype not in FLOATS and problem.itemsize > 2):
            return "float64"
        if reduction == Norm(inf):  # which forward only selects, and for a gradient counts ties
            return "float64" if self.backward or problem.taps > 2**24 else "float32"
        terms = problem.windows_per_cell if self.backward else 1 if selects else problem.taps // self.sums
        is_exact = problem.dtype not in FLOATS and problem.taps << 8 * problem.itemsize <= 2**24
        is_integer_sum = isinstance(reduction, Mean) and problem.dtype not in FLOATS and not reduction.omit_nan
        if is_integer_sum and not (is_exact or self.backward) and problem.taps << 8 * problem.itemsize <= 2**31:
            return "int32"
        needs_float64 = (
            isinstance(reduction, Norm)
            or (terms > FLOAT32_TERMS and not is_exact)
            or (self.backward and (reduction.keeps is Keeps.INPUT or problem.has_modes))
        )
        return "float64" if needs_float64 or self.summarise or self.shrinks else "float32"

    @property
    def adds_halves(self) -> bool:
        is_rounded = isinstance(self.problem.reduction, Mean) and self.working == "int64"
        return is_rounded and self.problem.taps << 8 * self.problem.itemsize > 2**51

    @property
    def square_parts(self) -> int:
        """0 if a variance cannot be made of sums of squares."""
        problem = self.problem
        if not isinstance(problem.reduction, Variance) or self.backward:
            return 0
        spare_digits = DIGITS["float64"] - 2 * DIGITS.get(problem.dtype, 8 * problem.itemsize)
        if problem.itemsize == 8 or problem.taps >= SUMMED_TAPS:
            return 0
        if spare_digits < 0:  # 32-bit integers; a state with a mean and its pivot would be as long
            return 2
        return 1 if problem.taps < 2**spare_digits else 0 if self._sweeps_all_cells else 2

    @property
    def _sweeps_all_cells(self) -> bool:
        rule = cast(Omitting, self.problem.reduction)
        return self.is_swept and not (rule.omit_nan or rule.missing.hides_cells)

    @property
    def precision(self) -> Precision:
        return Precision(self.working, self.square_parts)

    @property
    def has_even_parts(self) -> bool:
        """Whether a sweep's sources each stand for equally many cells, which a variance then need not carry along."""
        is_variance = isinstance(self.problem.reduction, Variance) and not self.backward
        return is_variance and self._sweeps_all_cells and not self.square_parts

    @property
    def looks_for_missing(self) -> bool:
        rule = self.problem.reduction
        if not (isinstance(rule, Variance) and self.square_parts):
            return looks_for_missing(rule)
        fewest = prod(axis.fewest_cells for axis in self.problem.axes if not axis.phase)
        return rule.omit_nan or rule.missing.hides_cells or rule.missing.min_count > fewest

    @property
    def count_dtype(self) -> str | None:
        """Where the cells that are present must be counted, as wide as the values if that is enough."""
        reduction, least = self.problem.reduction, missing_of(self.problem.reduction).min_count
        counts_itself = isinstance(reduction, Variance) and not self.square_parts
        if not self.looks_for_missing or counts_itself or least <= is_weighted(reduction):
            return None
        size = max(min(ITEMSIZE[self.working], 4), tap_bytes(2 * self.problem.taps))
        return f"int{8 * size}"

    @property
    def has_plain_powers(self) -> bool:
        reduction = self.problem.reduction
        is_moderate = not (self.has_extremes or self.shrinks)
        return isinstance(reduction, Norm) and is_moderate and PLAIN_POWERS[0] <= reduction.p <= PLAIN_POWERS[1]

    @property
    def has_tabled_powers(self) -> bool:
        return self.has_plain_powers and cast(Norm, self.problem.reduction).p not in COMPILED_POWERS

    @property
    def counts_nans(self) -> bool:
        """A mean that omits them needs their number only if padding is in its divisor."""
        match self.problem.reduction:
            case Mean(omit_nan=True, count_padding=True, divisor=None):
                return any(axis.pad_lo or axis.pad_hi for axis in self.problem.padded.axes)
        return False

    @property
    def divisor(self) -> int | None:
        """None if the kernel must count each window's taps."""
        reduction = self.problem.reduction
        needs_no_count = isinstance(reduction, Variance) and reduction.correction == 0 and not self.summarise
        if needs_no_count and self.has_even_parts and missing_of(reduction).min_count <= 1:
            return 1  # `PooledEvenly` has divided by the cells already
        if not isinstance(reduction, Mean):
            is_told = self.has_even_parts or (self.square_parts and not self.looks_for_missing)
            return self.problem.fixed_divisor if is_told else 1
        if self.looks_for_missing:
            return reduction.divisor or 1
        return (reduction.divisor or 1) if reduction.omit_nan and not self.counts_nans else self.problem.fixed_divisor

    def of_part(self, taps: int) -> "Task":
        """For the `precision` of so many of the taps. Its states differ only in their widths."""
        own = self._replace(problem=self.problem._replace(axes=(Axis(taps, 1, taps, taps),)))
        return own if (own.adds_halves, own.square_parts > 0) == (self.adds_halves, self.square_parts > 0) else self

    def vector(self, tuning: Tuning) -> int:
        """The lanes of one register."""
        return tuning.vector_bytes // ITEMSIZE[self.working]


class Launch(NamedTuple):
    kernel: Kernel
    numbers: bytes  # the run-time settings
    units: int
    most_threads: int
    scratch_bytes: int  # of each thread
    work: int  # about the bytes that it moves
    is_long: bool  # whether it may take a good part of a second

    def doing(self, work: int, steps: int, table: Any = ()) -> "Launch":
        numbers = self.numbers + np.asarray(table, np.int64).tobytes()
        return self._replace(numbers=numbers, work=work, is_long=steps > LONG_STEPS)

    def within(self, room: int) -> "Launch":
        """On no more threads than have room for their scratch in so many bytes. Results stay the same."""
        affordable = max(room, LEAST_ALLOWANCE) // self.scratch_bytes
        return self._replace(most_threads=min(self.most_threads, max(affordable, 1)))


class Step(NamedTuple):
    launch: Launch
    places: tuple[tuple[int, int], ...]  # for each of the kernel's arrays: which array or buffer, and how many bytes in


class Steps(NamedTuple):
    """Several launches in turn. Their buffers are numbered after the task's arrays."""

    make: Callable[[], tuple[Sequence[int], Sequence[Step]]]  # gives the buffers' bytes too

    def within(self, room: int) -> "Steps":
        def make() -> tuple[Sequence[int], Sequence[Step]]:
            sizes, steps = self.make()
            return sizes, [step._replace(launch=step.launch.within(room - sum(sizes))) for step in steps]

        return Steps(cache(make))


def dtypes_of(*arrays: Array) -> tuple[str, ...]:
    return tuple([dtype_name(array.dtype) for array in arrays])


def launches_of(launch: Launch | Steps) -> list[Launch]:
    return [step.launch for step in launch.make()[1]] if isinstance(launch, Steps) else [launch]


def power_of_two_up_to(*limits: int) -> int:
    return 1 << (max(min(limits), 1).bit_length() - 1)


def axis_code(task: Task, view: Problem, axis: Axis, tuning: Tuning, fixed: bool = False) -> AxisCode:
    """Whatever is divided by is a constant where it is small. A `fixed` axis has its whole window compiled in."""

    def constant_if(condition: bool, value: int) -> int | RunTime:
        return value if condition or fixed else RunTime(value)

    sliding, counted = all(other.den == 1 for other in view.axes), counted_cells(view.reduction, axis)
    is_deep = axis.mode not in (None, "edge") and max(axis.pad_lo, axis.pad_hi) >= axis.size
    return AxisCode(
        size=RunTime(axis.size),
        count=RunTime(axis.count),
        step=constant_if(task.backward and sliding and axis.count > 1 and axis.step <= tuning.small_stride, axis.step),
        extent=constant_if(False, axis.span),
        den=constant_if(sliding, axis.den),
        dilation=constant_if(axis.dilation == 1, axis.dilation),
        pad=RunTime(axis.pad_lo),
        phase=constant_if(sliding, axis.phase),
        taps=constant_if(False, axis.taps),
        counted=(RunTime(counted.start), RunTime(counted.stop)),
        mode=axis.mode,
        period=RunTime(Border.of(axis).period) if is_deep else None,
    )


def _compiled_in(task: Task) -> Reduction:
    """Less of what differs between calls that can share a kernel."""

    def at_run_time(number: float) -> float:
        return cast(float, RunTime(number, "float64"))

    reduction, looks = task.problem.reduction, task.looks_for_missing
    match reduction:
        case Extreme():
            return Extreme(reduction.minimum) if looks else reduction
        case Mean(divisor=divisor, omit_nan=omit_nan, weighted=weighted):
            return Mean(
                task.counts_nans,
                1 if divisor and (omit_nan or looks) else None,
                omit_nan and not looks,
                weighted=weighted,
            )
        case Norm(p):
            return Norm(p if p in COMPILED_POWERS else at_run_time(p))
        case Variance(correction, root):
            return Variance(at_run_time(correction), root)
        case Tally(weighted, q):
            return Tally(weighted, None if q is None else at_run_time(q))
        case Quantile(q, method):
            return Quantile(at_run_time(q), method)
        case Sum() | Mode():
            return type(reduction)()
        case unknown:
            assert_never(unknown)


def _power_tables(task: Task) -> tuple[RunTime, ...]:
    if not task.has_tabled_powers:
        return ()
    p = Fraction(cast(Norm, task.problem.reduction).p)
    return tuple(map(power_table, [p - 1] if task.backward else [p, 1 / p - task.summarise]))


def _absent(task: Task) -> Absent | None:
    problem, rule = task.problem, cast(Omitting, task.problem.reduction)
    if not task.looks_for_missing:
        return None
    missing, wide = (
        rule.missing,
        "float64" if problem.dtype in FLOATS else "uint64" if "u" in problem.dtype else "int64",
    )
    return Absent(
        where=missing.where,
        nodata=None if missing.nodata is None else RunTime(missing.nodata, wide),
        omit_nan=rule.omit_nan,
        too_few=RunTime(min(missing.min_count - 1, problem.taps)) if missing.min_count > is_weighted(rule) else None,
        blank=RunTime(bits_of(missing.blank, problem.result_dtype), "uint64"),
        count_dtype=task.count_dtype,
    )


def common(task: Task, view: Problem, tuning: Tuning, grid: Sequence[int], fixed_axes: int = 0) -> Common:
    """`view` is the problem as the kernel sees it. The windows of its last `fixed_axes` axes are compiled in."""
    divisor, first_fixed = task._replace(problem=view).divisor, len(view.axes) - fixed_axes
    # Vectors have no division of integers, but by a constant it is a multiplication.
    divides_integers = isinstance(view.reduction, Mean) and view.result_dtype == view.dtype not in FLOATS
    divides_integers &= view.itemsize <= 2 and view.taps <= tuning.constant_divisor
    # So is that of a float by a power of two. Where the window is compiled in, that brings no further compiles.
    is_power_of_two = fixed_axes == len(view.axes) and divisor == view.taps and view.taps.bit_count() == 1
    return Common(
        grid=tuple(map(RunTime, grid)),
        outer=RunTime(view.outer),
        inner=view.inner if view.inner <= tuning.few_channels else RunTime(view.inner),
        axes=tuple(axis_code(task, view, axis, tuning, i >= first_fixed) for i, axis in enumerate(view.axes)),
        dtype=view.dtype,
        working=task.working,
        result_dtype=view.result_dtype,
        reduction=_compiled_in(task),
        absent=_absent(task),
        operands=task.operands,
        adds_halves=task.adds_halves,
        square_parts=task.square_parts,
        divisor=divisor if divisor is None or divides_integers or is_power_of_two else RunTime(divisor),
        tap_bytes=view.tap_bytes if task.keeps_taps else 1,
        keeps_taps=task.keeps_taps,
        summarise=task.summarise,
        is_vast=task.problem.taps >= 2**31,
        has_plain_powers=task.has_plain_powers,
        power_tables=_power_tables(task),
        shrinks=task.shrinks,
    )


def make_launch(
    write: Callable[Concatenate[S, ...], None],
    task: Task,
    settings: S,
    scratch_bytes: int = 0,
    visits: int | None = None,
) -> Launch:
    """`visits` is the terms that go into each element that it writes, if that is not all of them."""
    problem = task.problem
    work = (prod(problem.input_shape) + prod(problem.output_shape) * min(problem.taps, 4)) * problem.itemsize
    written, terms = (problem.cells, problem.windows_per_cell) if task.backward else (problem.windows, problem.taps)
    steps = problem.outer * problem.inner * (written * (visits or terms) + problem.windows)
    return launch_of(Kernel(write, task.dtypes, settings), scratch_bytes, work, steps * step_cost(task))


def step_cost(task: Task) -> int:
    return POWER_STEPS if isinstance(task.problem.reduction, Norm) else 1


def launch_of(kernel: Kernel, scratch_bytes: int, work: int, steps: int, table: Any = ()) -> Launch:
    settings = kernel.settings
    numbers = b"".join([np.array(number.value, number.dtype).tobytes() for number in run_times(settings)])
    units, room = prod(extent.value for extent in settings.grid), (scratch_bytes + SCRATCH_SLACK) & -SCRATCH_ALIGNMENT
    return Launch(kernel, numbers, units, units, room, 0, False).doing(work, steps, table)
