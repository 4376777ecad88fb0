"""One thread per element, for any problem."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from ndpool.model.borders import Border
from ndpool.model.cycles import Order
from ndpool.model.dtypes import FLOATS
from ndpool.model.geometry import UNIT, ceil_div
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Keeps, Mean, Mode, Norm, is_classic

from ..structs import border_fields, struct, with_arrays
from ..task import INT32_LIMIT, Device, Launch, Task, fits_int32, make_launch
from ..tuning import Tuning
from .common import rank_constants, state_constants

THREADS = 256
MAX_BLOCKS = 2**31 - 1
LARGEST_MODE = 2**16  # a window is read twice for each distinct value in it


def _per_element(name: str, task: Task, shape: tuple[int, ...], terms: int = 1, **constants: Any) -> Launch:
    elements = prod(shape)
    blocks = ceil_div(elements, THREADS)
    if blocks > MAX_BLOCKS:
        raise ValueError(f"an array of {elements} elements is more than one CUDA grid can cover")
    count = np.int32(elements) if fits_int32(task.problem) else np.int64(elements)
    return make_launch(
        name, task, task.problem, blocks, THREADS, count, shared_bytes=0, terms=terms, types=None, **constants
    )


def forward(task: Task, device: Device, tuning: Tuning) -> Launch:
    problem = task.problem
    if problem.result_dtype not in FLOATS:
        return _per_element("integer_forward", task, problem.output_shape)
    omit_nan = isinstance(problem.reduction, Extreme) and problem.reduction.omit_nan
    return _per_element("direct_forward", task, problem.output_shape, problem.taps, OMIT_NAN=omit_nan)


def statistic(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    if is_classic(task.problem.reduction):
        return None
    shape, terms = task.problem.output_shape, task.problem.taps
    return _per_element("statistic_forward", task, shape, terms, takes_operands=True, **state_constants(task))


def rank(task: Task, device: Device, tuning: Tuning) -> Launch:
    check_mode(task.problem)
    return _per_element("rank_forward", task, task.problem.output_shape, takes_operands=True, **rank_constants(task))


def check_mode(problem: Problem) -> None:
    cells = prod(axis.most_cells for axis in problem.axes)
    if isinstance(problem.reduction, Mode) and cells > LARGEST_MODE:
        raise ValueError(f"mode_pool on a GPU takes windows of at most {LARGEST_MODE} cells, and these have {cells}")


def scatter(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    if task.deterministic:
        return None
    return _per_element("direct_scatter", task, task.problem.output_shape)._replace(adds_to_sums=True)


def bordered_scatter(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    problem, padded = task.problem, task._replace(problem=task.problem.padded)
    if task.deterministic:
        return None
    launch = _per_element("bordered_scatter", padded, problem.output_shape)
    each = [border_fields(Border.of(axis) if axis.mode else Border.none(axis.size)) for axis in problem.axes]
    borders = with_arrays("Borders", "int32" if fits_int32(padded.problem) else "int64", len(each), axis=each)
    return launch._replace(arguments=(*launch.arguments, borders), adds_to_sums=True)


def gather(task: Task, device: Device, tuning: Tuning) -> Launch:
    return _per_element("direct_gather", task, task.problem.input_shape, terms=task.problem.windows_per_cell)


def summary(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    return _summary_forward(task.problem, task.summarise) if task.problem.reduction.keeps is Keeps.INPUT else None


def summary_gather(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    if task.problem.reduction.keeps is not Keeps.INPUT:
        return None
    launch = _per_element("summary_gather", task, task.problem.input_shape)
    return _with_norm(task.problem, launch._replace(takes_operands=True))


def _with_norm(problem: Problem, launch: Launch) -> Launch:
    p = problem.reduction.p if isinstance(problem.reduction, Norm) else 0
    return launch._replace(arguments=(*launch.arguments, np.float64(p)))


def _summary_forward(problem: Problem, summarise: bool) -> Launch:
    own_divisor = isinstance(problem.reduction, Mean) and problem.reduction.divisor is None
    flags = {"SUMMARISE": summarise, "OWN_DIVISOR": own_divisor}
    return _with_norm(problem, _per_element("summary_forward", Task(problem), problem.output_shape, 1, **flags))


@lru_cache(maxsize=1024)
def taps_to_indices(problem: Problem, index_dtype: str, whole: bool) -> Launch:
    task = Task(problem, keep_taps=True)
    return _per_element("taps_to_indices", task, problem.output_shape, UserIndex=index_dtype, WHOLE_ARRAY=whole)


@lru_cache(maxsize=1024)
def indexed(name: str, problem: Problem, index_dtype: str, accumulate: bool = False) -> Launch:
    """A kernel that follows a user's indices, with a thread for each."""
    task = Task(problem, accumulate=accumulate)
    return _per_element(name, task, problem.output_shape, UserIndex=index_dtype, Claim=claim_dtype(problem))


def claim_dtype(problem: Problem) -> str:
    return "uint32" if fits_int32(problem) else "uint64"


@lru_cache(maxsize=1024)
def unpool_fill(problem: Problem) -> Launch:
    launch = _per_element("unpool_fill", Task(problem), problem.input_shape, Claim=claim_dtype(problem))
    return launch._replace(arguments=launch.arguments[1:])  # it needs no geometry


@lru_cache(maxsize=1024)
def round_sums(problem: Problem, accumulate: bool) -> Launch:
    launch = _per_element("round_sums", Task(problem, accumulate=accumulate), problem.input_shape)
    return launch._replace(arguments=launch.arguments[1:])  # it needs no geometry


@lru_cache(maxsize=1024)
def reorder(order: Order, shape: tuple[int, int, int], other_length: int, dtype: str, scatters: bool) -> Launch:
    (lines, length, inner), longest = shape, max(shape[1], other_length)
    index = "int32" if max(lines * longest * inner, order.mirror) < INT32_LIMIT else "int64"
    sizes = struct("Lines", index, inner=inner, length=length, count=lines, other_length=other_length)
    task = Task(Problem(lines * longest * inner, (UNIT,), 1, Extreme(), dtype))
    launch = _per_element("reorder", task, shape, Index=index, SCATTERS=scatters)
    return launch._replace(arguments=(struct("Order", index, **order._asdict()), sizes))
