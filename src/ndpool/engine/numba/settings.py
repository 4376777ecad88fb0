"""What a kernel is told. Each kernel adds its own fields to `Settings`, in a subclass beside it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, TypedDict, TypeVar

from ndpool.model.reductions import Reduction

from .axes import AxisCode
from .units import Worker
from .vectors import Number

S = TypeVar("S")


@dataclass(frozen=True)
class RunTime:
    """A number that the kernel reads when it runs, as a Value. All other settings are compiled in.

    Its value takes no part in comparisons, so settings are equal exactly where they share a compile.
    """

    value: int | float = field(compare=False, repr=False)
    dtype: str = "int64"


@dataclass(frozen=True)
class Address(RunTime):
    """Of an array, which lives as long as the settings do."""

    array: Any = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Absent:
    """Which cells take no part, and what becomes of a window that they leave empty."""

    where: bool
    nodata: Number | None
    omit_nan: bool
    too_few: Number | None  # the most cells of an empty window
    blank: Number  # the bits of its result
    count_dtype: str | None  # of the number of cells, if a state needs a part for that


@dataclass(frozen=True)
class Precision:
    """Of a state. One for part of a window may need less than `Settings` gives the whole."""

    working: str
    square_parts: int


@dataclass(frozen=True, kw_only=True)
class Settings:
    grid: tuple[Number, ...]  # the extents of the units of work
    outer: Number
    inner: Number
    axes: tuple[AxisCode, ...]
    dtype: str  # of the input
    working: str  # the dtype to compute in
    result_dtype: str
    reduction: Reduction  # without what `axes`, `divisor` and `absent` say already
    absent: Absent | None
    operands: int  # the arrays beside the input
    adds_halves: bool  # whether an integer mean's sum is too long for float64 to divide exactly
    square_parts: int  # of a variance: in how many the squares of the cells are added; see `SummedVariance`
    divisor: Number | None  # of a mean, if all windows have the same
    tap_bytes: int
    keeps_taps: bool  # forward: store each winner's tap too
    summarise: bool  # forward: store what the gradient needs to know of each window, in place of its value
    is_vast: bool  # whether a window's taps cannot be counted in 32 bits
    has_plain_powers: bool  # of a norm: whether float64 is taken to hold the input's powers
    power_tables: tuple[Number, ...]  # if those are fractional: for the cells, and going forward for the sums
    shrinks: bool  # whether terms are scaled down; see overflow.py
    worker: Worker = field(default=None, compare=False, repr=False)  # type: ignore[assignment]  # while it is written


class Common(TypedDict):
    """The fields of `Settings` that follow from a task."""

    grid: tuple[Number, ...]
    outer: Number
    inner: Number
    axes: tuple[AxisCode, ...]
    dtype: str
    working: str
    result_dtype: str
    reduction: Reduction
    absent: Absent | None
    operands: int
    adds_halves: bool
    square_parts: int
    divisor: Number | None
    tap_bytes: int
    keeps_taps: bool
    summarise: bool
    is_vast: bool
    has_plain_powers: bool
    power_tables: tuple[Number, ...]
    shrinks: bool


def run_times(value: Any) -> Iterator[RunTime]:
    """In the order in which `filled` meets them."""
    if isinstance(value, RunTime):
        yield value
    elif isinstance(value, tuple) or is_dataclass(value):
        for part in value if isinstance(value, tuple) else vars(value).values():
            yield from run_times(part)


def filled(value: S, read: Callable[[RunTime], Number]) -> S:
    """The same with read(number) in place of each run-time number."""
    if isinstance(value, RunTime):
        return read(value)
    if isinstance(value, tuple):
        return tuple(filled(part, read) for part in value)  # type: ignore[return-value]
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{own.name: filled(getattr(value, own.name), read) for own in fields(value)})
    return value
