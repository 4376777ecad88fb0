"""One thread per element, for any problem."""

from functools import lru_cache
from math import prod

import numpy as np

from ....geometry import ceil_div
from ....problem import Problem
from ..task import Device, Launch, Task, fits_int32, make_launch, tap_bytes
from ..tuning import Tuning

THREADS = 256
MAX_BLOCKS = 2**31 - 1


def _per_element(name: str, task: Task, shape: tuple[int, ...], terms: int = 1, **constants: str) -> Launch:
    elements = prod(shape)
    blocks = ceil_div(elements, THREADS)
    if blocks > MAX_BLOCKS:
        raise ValueError(f"an array of {elements} elements is more than one CUDA grid can cover")
    count = np.int32(elements) if fits_int32(task.problem) else np.int64(elements)
    return make_launch(name, task, task.problem, blocks, THREADS, count, shared_bytes=0, terms=terms, **constants)


def forward(task: Task, device: Device, tuning: Tuning) -> Launch:
    return _per_element("direct_forward", task, task.problem.output_shape, terms=task.problem.taps)


def scatter(task: Task, device: Device, tuning: Tuning) -> Launch | None:
    if task.deterministic:
        return None
    return _per_element("direct_scatter", task, task.problem.output_shape)._replace(adds_to_sums=True)


def gather(task: Task, device: Device, tuning: Tuning) -> Launch:
    return _per_element("direct_gather", task, task.problem.input_shape, terms=task.problem.windows_per_cell)


@lru_cache(maxsize=1024)
def tap_dtype(problem: Problem) -> np.dtype[np.unsignedinteger]:
    return np.dtype(f"u{tap_bytes(problem)}")


@lru_cache(maxsize=1024)
def taps_to_indices(problem: Problem) -> Launch:
    user_index = "int32" if problem.reduction.darknet else "int64"
    return _per_element("taps_to_indices", Task(problem, keep_taps=True), problem.output_shape, UserIndex=user_index)


@lru_cache(maxsize=1024)
def index_scatter(problem: Problem, index_bytes: int) -> Launch:
    return _per_element("index_scatter", Task(problem), problem.output_shape, UserIndex=f"int{8 * index_bytes}")


@lru_cache(maxsize=1024)
def round_sums(problem: Problem, accumulate: bool) -> Launch:
    launch = _per_element("round_sums", Task(problem, accumulate=accumulate), problem.input_shape)
    return launch._replace(arguments=launch.arguments[1:])  # it needs no geometry
