"""Gives what one of PyTorch's pooling functions would: its values, dtypes and strides, and none of its errors."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, lru_cache
from math import prod
from typing import Any, Literal, NamedTuple, cast

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active
from torch._C._autograd import _top_saved_tensors_default_hooks
from torch.autograd import forward_ad

from ndpool.adapters.torch import autograd, filling
from ndpool.adapters.torch.filling import Form
from ndpool.adapters.torch.memory import NAMES
from ndpool.adapters.torch.routes import are_plain
from ndpool.api.arguments import Arguments
from ndpool.api.rules import Rules
from ndpool.engine import dispatch
from ndpool.engine.arrays import numpy_dtype
from ndpool.engine.jobs import Pooling, prepare
from ndpool.model.call import Call
from ndpool.model.dtypes import FLOATS
from ndpool.model.problem import Problem
from ndpool.model.reductions import Extreme, Mean

from . import costs
from .costs import Step

Shape = tuple[int, ...]

probing = ContextVar("ndpool_probing", default=False)


class Function(NamedTuple):
    """Its arguments, here, are those after the input and before `return_indices`, with the defaults filled in."""

    kind: Literal["max", "avg", "adaptive_max", "adaptive_avg"]
    rank: int


class Plan(NamedTuple):
    call: Call
    problem: Problem
    dense_input: Shape | None  # the strides of the copy to pool, if the input cannot be read in place
    input: Form  # of PyTorch's gradient
    output: Form  # of PyTorch's result
    saves: float  # in microseconds of one thread


def _call(function: Function, shape: Shape, arguments: Sequence[Any]) -> Call | None:
    """None where PyTorch would raise, though ndpool would not."""
    reader, is_max = Arguments(shape, function.rank), function.kind.endswith("max")
    if len(shape) - function.rank not in (1, 2) or 0 in shape:
        return None
    if any(isinstance(value, str) or (isinstance(value, tuple) and tuple in map(type, value)) for value in arguments):
        return None
    if function.kind.startswith("adaptive"):
        adaptive = reader.adaptive(None, *arguments)
        is_short = isinstance(arguments[0], tuple) and len(arguments[0]) < function.rank
        return None if is_short or 0 in adaptive.counts else Call(adaptive, Extreme() if is_max else Mean())
    kernel_size, stride, padding, *rest = arguments
    windows = reader.sliding(None, kernel_size, stride, padding, *(rest if is_max else (1, rest[0])))
    sizes, pads = shape[-function.rank :], reader.per_axis("padding", padding, function.rank, 0)
    if any(2 * pad > kernel for pad, kernel in zip(pads, windows.kernel, strict=True)):
        return None
    if function == ("avg", 3) and any(size < kernel for size, kernel in zip(sizes, windows.kernel, strict=True)):
        return None
    return Call(
        windows, Extreme() if is_max else Rules(reader).average(reader.flag("count_include_pad", rest[1]), rest[2])
    )


def _looks_channels_last(shape: Shape, strides: Shape) -> bool:
    """PyTorch's test, which lets the strides of axes with one cell speak too."""
    least = 0
    for dim in (1, *range(len(shape) - 1, 1, -1), 0):
        if strides[dim] < least or (dim == 0 and least == strides[1]):
            return False
        least = strides[dim] * shape[dim]
    return strides[1] > 0


def _dense(shape: Shape, channels_last: bool) -> Shape:
    order = [0, *range(2, len(shape)), 1] if channels_last else list(range(len(shape)))
    return tuple(prod(shape[later] for later in order[order.index(dim) + 1 :]) for dim in range(len(shape)))


@cache
def _gives_channels_last(function: Function, to_one: bool, device: Any, dtype: Any, is_last: bool) -> bool | None:
    """Asks PyTorch with a tiny tensor, since that differs by version and device. None if it refuses the dtype."""
    shape, token = (2,) * (2 + function.rank), probing.set(True)
    try:
        x = torch.empty_strided(shape, _dense(shape, is_last), dtype=dtype, device=device).zero_()
        size = 2 if function.kind.startswith("adaptive") and not to_one else 1
        y = getattr(torch.nn.functional, f"{function.kind}_pool{function.rank}d")(x, size)
        return bool(y.stride(-1) != 1)
    except (RuntimeError, NotImplementedError):
        return None
    finally:
        probing.reset(token)


@lru_cache(maxsize=1024)
def _plan(
    function: Function, step: Step, shape: Shape, strides: Shape, dtype: Any, device: Any, *arguments: Any
) -> Plan | None:
    shape = tuple(shape)
    try:
        if NAMES.get(dtype) not in FLOATS or not (call := _call(function, shape, arguments)):
            return None
        job = cast(Pooling, prepare(call, shape, strides, numpy_dtype(NAMES[dtype])))
    except (TypeError, ValueError, ImportError):
        return None
    is_batched = len(shape) == function.rank + 2
    if function.rank == 3 and not is_batched and strides != _dense(shape, False):
        return None  # some of PyTorch's kernels take these for channels-last ones
    is_last = is_batched and function.rank > 1 and _looks_channels_last(shape, strides)
    gives_last = _gives_channels_last(function, job.problem.windows == 1, device, dtype, is_last)
    if gives_last is None:
        return None
    is_readable = Form(shape, strides).resized(call, shape).fits(strides)
    dense_input = None if is_readable else _dense(shape, is_last)
    problem = cast(Pooling, prepare(call, shape, dense_input or strides, job.result_dtype)).problem
    input, output = (Form(sizes, _dense(sizes, gives_last)) for sizes in (shape, job.output_shape))
    saves = costs.saving(function.kind, function.rank, step, problem, gives_last)
    return Plan(
        replace(call, indices="plane") if step == "indices" else call, problem, dense_input, input, output, saves
    )


def plan_for(function: Function, step: Step, x: Tensor, arguments: Sequence[Any], must: bool = False) -> Plan | None:
    """None if the call is better left to PyTorch. Unless it `must` be served, or a backend is forced, speed decides."""
    forced = dispatch.forced_name()
    if (x.numel() < costs.LEAST_ELEMENTS and not (forced or must)) or probing.get():
        return None
    try:
        values = [tuple(value) if isinstance(value, list) else value for value in arguments]
        plan = _plan(function, step, x.shape, x.stride(), x.dtype, x.device, *values)
    except TypeError:  # an argument that cannot be hashed
        return None
    if plan is None or not (forced or must or costs.is_worth_it(plan.saves, plan.problem, step, x.is_cuda)):
        return None
    if forced:
        return plan if forced.startswith("cuda") == x.is_cuda else None
    return None if isinstance(dispatch.load("cuda" if x.is_cuda else "numba"), str) else plan


def _with_strides(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    if tensor.stride() == strides:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def forward(plan: Plan, x: Tensor, run: Any = filling.run) -> Any:
    x, call = x if plan.dense_input is None else _with_strides(x, plan.dense_input), plan.call
    y, taps = run(call, x, (), bool(call.indices))
    y = _with_strides(y, plan.output.strides)
    return (y, _with_strides(filling.locate(call, taps, x.shape), plan.output.strides)) if call.indices else y


def is_usual(x: Any) -> bool:
    if not isinstance(x, Tensor) or not are_plain(x):
        return False
    if torch._C._get_tracing_state() or forward_ad._current_level >= 0 or _are_functorch_transforms_active():
        return False
    # A checkpoint runs the call again, perhaps where it would not be served, and the same tensors must be saved.
    return not (x.requires_grad and torch.is_grad_enabled() and _top_saved_tensors_default_hooks(True))


def needs_repeatable_gradient(x: Tensor) -> bool:
    return x.is_cuda and x.requires_grad and torch.is_grad_enabled() and torch.are_deterministic_algorithms_enabled()


def differentiably(function: Function, x: Any, arguments: Sequence[Any], with_indices: bool = False) -> Any:
    """Above autograd, where a maximum can keep taps in place of indices. None if the call is left to PyTorch."""
    if not is_usual(x):
        return None
    trains = x.requires_grad and torch.is_grad_enabled()
    if function.rank == 1 and (function.kind != "max" or trains or with_indices or x.is_cuda):
        return _as_2d(function, x, arguments, with_indices)
    step: Step = "indices" if with_indices else "training" if trains else "values"
    plan = plan_for(function, step, x, arguments, needs_repeatable_gradient(x))
    return plan and forward(plan, x, autograd.run)


def _as_2d(function: Function, x: Tensor, arguments: Sequence[Any], with_indices: bool) -> Any:
    """As PyTorch does, which decides the strides."""
    units = {"max": (1, 1, 0, 1), "avg": (1, 1, 0)}.get(function.kind, (1,))
    lengths = [value[0] if isinstance(value, (tuple, list)) and len(value) == 1 else value for value in arguments]
    if x.dim() not in (2, 3):
        return None
    pairs = [value if value in (None, (), []) else (unit, value) for unit, value in zip(units, lengths, strict=False)]
    result = differentiably(
        function._replace(rank=2), x.unsqueeze(-2), (*pairs, *arguments[len(units) :]), with_indices
    )
    if result is None:
        return None
    return (result[0].squeeze(-2), result[1].squeeze(-2)) if with_indices else result.squeeze(-2)


def backward(plan: Plan, dy: Tensor, indices: Tensor | None) -> Tensor:
    call, form = plan.call, plan.input
    dy = (
        dy
        if dy.is_contiguous() and dy.stride(-1) == plan.output.strides[-1]
        else _with_strides(dy, plan.output.strides)
    )
    dx = filling.spread(call, dy, None if indices is None else _taps(plan.problem, indices), *form)
    return _with_strides(dx, form.strides)


def _taps(problem: Problem, indices: Tensor) -> Tensor:
    """Which the kernels that gather in a fixed order follow."""
    taps, spacing = torch.zeros_like(indices), 1
    for trailing, axis in enumerate(reversed(problem.axes)):
        starts = torch.arange(axis.count, device=indices.device) * axis.step // axis.den - axis.pad_lo
        taps += (indices % axis.size - starts.view(-1, *(1,) * trailing)) // axis.dilation * spacing
        indices, spacing = indices // axis.size, spacing * axis.taps
    return taps.to(getattr(torch, f"int{8 * problem.tap_bytes}"))
