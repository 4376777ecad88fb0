"""Whether ndpool would be faster than PyTorch, judged from a call's size alone.

The times are PyTorch's fastest for each family of its CPU kernels and ndpool's usual ones, in float32 on one
thread. A doubtful call stays with PyTorch. `python -m benchmarks.drop_in` shows how the choices turn out.
"""

from math import prod
from typing import Literal

import torch

from ndpool.model.problem import Problem
from ndpool.model.reductions import Keeps

# "values" and "training" stand in above autograd; "indices" and "gradient" are PyTorch's own two operators.
Step = Literal["values", "training", "indices", "gradient"]

LEAST_ELEMENTS = 2**14  # below this not even a plan pays
# Microseconds that ndpool must save, to cover its own Python. In a model, whose other layers empty the caches, that
# takes several times as long as in a loop.
OVERHEAD: dict[Step, float] = {"values": 150, "training": 300, "indices": 220, "gradient": 150}
VECTOR = 8  # with fewer channels than this, PyTorch's channels-last kernels are scalar
LARGE_WINDOW = 1024  # and with more cells than this to a window, they keep up with ndpool
# A GPU is served from this many input and output elements, which it takes longer to move than ndpool to launch.
GPU_ELEMENTS = 2**24


def saving(kind: str, rank: int, step: Step, problem: Problem, channels_last: bool) -> float:
    """In microseconds. `channels_last` is PyTorch's choice of kernel."""
    inputs, outputs, is_max = prod(problem.input_shape), prod(problem.output_shape), kind.endswith("max")
    terms = outputs * prod(min(axis.taps, axis.size) for axis in problem.axes)
    if kind == "adaptive_avg" and problem.windows == 1:  # a plain mean in PyTorch, with a slow gradient
        return 0.3 * inputs / 1e3 if step == "training" else 0
    if rank == 1:  # a vectorised kernel that keeps no indices
        return 0.15 * terms / 1e3
    if channels_last and problem.inner >= VECTOR:
        return _of_vector_kernels(kind, step, inputs, outputs, terms) / 1e3
    theirs = (0.6 * terms + 2.0 * outputs) * (2 if step == "training" and not is_max else 1)
    ours = {"values": 0.25, "gradient": 0.6, "indices": 0.5, "training": 0.6}[step] * (inputs + 2 * outputs)
    return ((1.7 if kind == "max" else 1) * theirs - ours) / 1e3


def _of_vector_kernels(kind: str, step: Step, inputs: int, outputs: int, terms: int) -> float:
    """Nanoseconds. They are near the speed of memory, so only their indices and repeated reads are left to gain."""
    if terms > LARGE_WINDOW * outputs:
        return 0
    if kind.endswith("max") and step == "values":
        return 0.07 * terms
    if kind == "max" and step == "training":
        return 0.06 * terms
    if kind == "avg":
        return 0.025 * (terms - inputs) * (2 if step == "training" else 1)
    return 0


def is_worth_it(saves: float, problem: Problem, step: Step, is_cuda: bool) -> bool:
    if not is_cuda:
        return saves > OVERHEAD[step] * torch.get_num_threads()
    is_plain_mean = problem.is_global and step == "values" and problem.reduction.keeps is not Keeps.TAPS
    is_tuned = all(axis.dilation == 1 for axis in problem.axes)
    is_large = prod(problem.input_shape) + prod(problem.output_shape) >= GPU_ELEMENTS
    return is_large and is_tuned and not is_plain_mean
