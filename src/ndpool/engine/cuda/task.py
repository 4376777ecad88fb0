"""What a strategy is given, and what it answers."""

from math import prod
from typing import Any, NamedTuple

from ndpool.model.dtypes import FLOAT32_TERMS, FLOATS, float_for
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Keeps, Mean, Quantile

from . import presence, structs
from .presence import Broadcast
from .source import Kernel

VECTOR_BYTES = 16
# Leaves room for the threads and strips that reach past the end of an array.
INT32_LIMIT = 2**31 - 2**24
SAME_RANGE = {("bfloat16", "float32"), ("float32", "float32"), ("float64", "float64")}  # of values and of their sums


class Device(NamedTuple):
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_bytes_per_block: int

    @property
    def resident_threads(self) -> int:
        return self.multiprocessors * self.threads_per_multiprocessor


class Task(NamedTuple):
    problem: Problem
    backward: bool = False
    keep_taps: bool = False  # forward: record each window's winning tap
    accumulate: bool = False
    deterministic: bool = False
    aligned: bool = True  # every array starts on a multiple of VECTOR_BYTES
    summarise: bool = False  # forward: store what a gradient that keeps the input needs to know of each window
    broadcast: Broadcast = Broadcast()


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    threads: int
    shared_bytes: int
    arguments: tuple[Any, ...]  # those that follow the arrays
    adds_to_sums: bool = False  # it needs cleared sums in global memory, in place of dx
    takes_operands: bool = False  # two more arrays follow: `where` and `weights`, or a gradient's summaries and input
    steps: tuple["Step", ...] = ()  # if any, these run in its place, and it is the last of them

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for launches that do the same; the arguments themselves cannot be hashed."""
        return (*self[:4], *(argument.tobytes() for argument in self.arguments))

    @property
    def launches(self) -> list["Launch"]:
        return [step.launch for step in self.steps] or [self]


class Step(NamedTuple):
    """One of several launches. What it reads of earlier steps is named by their numbers."""

    launch: Launch
    states: int | None  # None for the task's own source
    cores: int | None
    made_bytes: int


def sum_dtype(problem: Problem, terms: int = 1) -> str:
    long_sum = problem.reduction.keeps is Keeps.INPUT or (isinstance(problem.reduction, Mean) and terms > FLOAT32_TERMS)
    return "float64" if long_sum else short_sum_dtype(problem)


def short_sum_dtype(problem: Problem) -> str:
    reduction, dtypes = problem.reduction, (problem.result_dtype, float_for(problem.dtype))
    if isinstance(reduction, Mean):
        return "float64" if "float64" in dtypes or dtypes[0] not in FLOATS or reduction.weighted else "float32"
    return "float64" if dtypes[0] == "float64" else "float32"


def fits_int32(problem: Problem) -> bool:
    """Whether every index, and every product on the way to one, does."""
    reach = max(
        (axis.size + axis.pad_lo + axis.pad_hi + 1) * axis.den + axis.count * axis.step + axis.span + axis.dilation
        for axis in problem.axes
    )
    return max(prod(problem.input_shape), prod(problem.output_shape), problem.taps, reach) < INT32_LIMIT


def lanes_for(problem: Problem, extent: int, most_bytes: int = VECTOR_BYTES) -> int:
    """The most elements that one access can take, if rows of `extent` are to stay aligned."""
    return max(1, min(extent & -extent, most_bytes // problem.itemsize))


def make_launch(
    name: str,
    task: Task,
    view: Problem,
    blocks: int,
    threads: int,
    *arguments: Any,
    shared_bytes: int = 0,
    terms: int = 1,
    types: tuple[str, str] | None = None,
    takes_operands: bool = False,
    **constants: int | str,
) -> Launch:
    """Adds the constants and the geometry that all kernels take. `view` is the problem as the kernel sees it.

    `types` replaces those of indices and sums.
    """
    index, accumulator = types or ("int32" if fits_int32(view) else "int64", sum_dtype(view, terms))
    reduction = view.reduction
    has_taps = isinstance(reduction, (Extreme, Quantile)) and (task.backward or task.keep_taps)
    common: dict[str, int | str] = {
        "Value": view.dtype,
        "Output": view.result_dtype,
        "BOOL": view.dtype == "bool",
        "Accumulator": accumulator,
        "Index": index,
        # Where taps are not stored, a type that does not depend on the window saves compiles.
        "Tap": f"uint{8 * view.tap_bytes}" if has_taps else f"u{index}",
        "RANK": len(view.axes),
        "AVERAGE": isinstance(reduction, Mean),
        "MINIMUM": isinstance(reduction, Extreme) and reduction.minimum,
        "FLOORED": isinstance(reduction, Extreme) and reduction.floored,
        "MAY_BE_EMPTY": isinstance(reduction, Extreme) and reduction.may_have_no_winner,
        "FIXED_DIVISOR": not isinstance(reduction, Mean) or view.fixed_divisor is not None,
        "MAY_OVERFLOW": isinstance(reduction, Mean) and (view.dtype, accumulator) in SAME_RANGE,
        "KEEP_TAPS": has_taps,
        "TRACK_TAPS": has_taps,
        "ACCUMULATE": task.accumulate,
    }
    if takes_operands:
        common, arguments = (
            common | presence.constants(view, task.broadcast),
            (presence.rule(view, task.broadcast, index), *arguments),
        )
    kernel, geometry = Kernel(name, tuple((common | constants).items())), structs.geometry(view, index, accumulator)
    return Launch(kernel, blocks, threads, shared_bytes, (geometry, *arguments), takes_operands=takes_operands)
