"""Runs a plan with PyTorch operators that both ONNX exporters know."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import steps
from .limits import Limits
from .plan import Graph


def run_graph(graph: Graph, x: Tensor, average: bool, channels: int, limits: Limits) -> Tensor:
    """x is (N, channels, *sizes)."""
    values = [x]
    for step, inputs in graph:
        values.append(_run_step(step, [values[i] for i in inputs], average, channels, limits))
    return values[-1]


def _run_step(step: steps.Step, inputs: list[Tensor], average: bool, channels: int, limits: Limits) -> Tensor:
    x = inputs[0]
    rank = x.dim() - 2
    match step:
        case steps.Pool(kernel, stride, padding):
            options = {"count_include_pad": bool(limits.count_include_pad)} if average else {}
            pool = getattr(functional, f"{'avg' if average else 'max'}_pool{rank}d")
            if average and rank == 3 and x.is_cpu and x.element_size() == 2:  # which PyTorch cannot average
                return pool(x.float(), kernel, stride, padding, **options).to(x.dtype)
            return pool(x, kernel, stride, padding, **options)
        case steps.Slice(axis, start, stop, every):
            return x[(slice(None),) * (2 + axis) + (slice(start, stop, every),)]
        case steps.Concat(axis):
            return torch.cat(inputs, 2 + axis)
        case steps.Reshape(factor, sizes):
            return x.reshape(-1, channels * factor, *sizes)
        case steps.Gather(axis, indices):
            return x.index_select(2 + axis, torch.tensor(indices, device=x.device))
        case steps.Mul():
            return x * _like(x, step.factor(rank))
        case steps.MatMul(axis):
            with torch.autocast(x.device.type, enabled=False):  # which would round where pooling does not
                return x @ _like(x, step.matrix().T) if axis == rank - 1 else _like(x, step.matrix()) @ x
        case steps.Reduce(axes):
            return reduce_axes(x, [2 + axis for axis in axes], average)
        case steps.FreeWindows(axis, count):
            return free_windows(x, 2 + axis, count, average)


def _like(x: Tensor, constant: Any) -> Tensor:
    return torch.tensor(constant.tolist(), dtype=x.dtype, device=x.device)


def reduce_axes(x: Tensor, dims: list[int], average: bool, at_once: bool = True) -> Tensor:
    if average and (at_once or len(dims) == 1):
        return x.mean(dims, keepdim=True)
    dtype, x = x.dtype, x.float() if average and x.element_size() == 2 else x  # to round only once
    for dim in reversed(dims):
        # amax would share the gradient among ties.
        x = x.mean(dim, keepdim=True) if average else x.max(dim, keepdim=True).values
    return x if x.dtype == dtype else x.to(dtype)


class FixedSizes(torch.autograd.Function):
    """The TorchScript exporter lets a size be declared free after it was used as a constant.

    This then adds nodes that fail on any other size, where the pools would give wrong numbers.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, sizes: tuple[int, ...]) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def symbolic(g: Any, x: Any, sizes: tuple[int, ...]) -> Any:
        known = x.type().varyingSizes() or [None] * (2 + len(sizes))
        if None not in known[2:]:
            return x
        # Expand fails on other sizes, but for a 1, and Reshape on another number of cells. Its zeros copy a size.
        x = g.op("Expand", x, g.op("Constant", value_t=torch.tensor([1, 1, *sizes])))
        return g.op("Reshape", x, g.op("Constant", value_t=torch.tensor([0, 0, *sizes])))


def free_windows(x: Tensor, dim: int, count: Any, average: bool) -> Tensor:
    """Has no branch on a size, so that an exporter records all of it. `count` may be symbolic too."""
    size, windows = x.shape[dim], torch.arange(count, device=x.device)[:, None]
    starts = windows * size // count
    lengths = ((windows + 1) * size + count - 1) // count - starts
    # Never 1, a length that torch.export would treat as a case of its own.
    longest = (size - 1) // count + 2
    taps = torch.arange(longest, device=x.device)
    inside = taps < lengths
    # A tap past the end of its window reads the first cell again.
    cells = x[(slice(None),) * dim + (starts + taps * inside,)]
    if not average:
        return cells.max(dim + 1).values
    trailing = (..., *(None,) * (x.dim() - 1 - dim))
    wide = torch.promote_types(x.dtype, torch.float32)
    sums = torch.where(inside[trailing], cells, 0).to(wide).sum(dim + 1)
    return (sums / lengths[:, 0][trailing].to(wide)).to(x.dtype)
