"""The operators in torch.ops.ndpool. PyTorch allocates their results, and ndpool fills them in place.

Each has a function that only allocates. It stands in for the operator while PyTorch traces, so the
traced shapes and strides cannot differ from the real ones.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ndpool.adapters import interop
from ndpool.engine import dispatch
from ndpool.engine.arrays import element_type, read_indices
from ndpool.engine.layout import find_layout, strides_like
from ndpool.engine.pooling import describe, describe_between
from ndpool.model.dtypes import float_for, tap_bytes
from ndpool.model.reductions import Extreme, Keeps
from ndpool.model.windows import Adaptive

from .request import SCHEMA, Request

Sizes = Sequence[int]


def _empty(beside: Tensor, shape: Sizes, model: Sizes, strides: Sizes, dims: Sizes, dtype: Any = None) -> Tensor:
    """Laid out as a tensor of shape `model` with those strides is."""
    order = find_layout(tuple(model), tuple(strides), tuple(dims)).order or range(len(shape))
    return torch.empty_permuted(shape, list(order), dtype=dtype or beside.dtype, device=beside.device)


def _on_torchs_stream(tensor: Tensor) -> AbstractContextManager[Any]:
    stack, device = ExitStack(), tensor.device
    if tensor.is_cuda:
        dispatch.require("cuda")
        from ndpool.engine.cuda.launch import as_guest

        def allocate(size: int) -> tuple[int, Tensor]:
            memory = torch.empty(size, dtype=torch.uint8, device=device)
            return memory.data_ptr(), memory

        stack.enter_context(torch.cuda.device(device))
        stack.enter_context(as_guest(device.index, torch.cuda.current_stream(device), allocate))
    return stack


def _view(tensor: Tensor) -> Any:
    return interop.view("input", tensor.detach())


def _operator(name: str, schema: str, allocate: Callable[..., Any]) -> Callable[[Callable[..., None]], Any]:
    """Decorates fill(result, *arguments), which gets NumPy or CuPy views in place of tensors."""

    def define(fill: Callable[..., None]) -> Any:
        def run(*arguments: Any) -> Any:
            result = allocate(*arguments)
            with _on_torchs_stream(arguments[0]):
                views = tuple(map(_view, result)) if isinstance(result, tuple) else _view(result)
                fill(views, *(_view(value) if isinstance(value, Tensor) else value for value in arguments))
            return result

        operator = torch.library.custom_op(f"ndpool::{name}", run, mutates_args=(), schema=schema)
        operator.register_fake(allocate)
        return operator

    return define


def _strides(x: Tensor, request: Request) -> Sizes:
    return () if request.reduction == Extreme(floored=True) else x.stride()


def _tap_dtype(request: Request) -> Any:
    """Must not depend on the input's size, which may be symbolic. Adaptive windows are few, and get the widest."""
    windows = request.windows
    size = 8 if isinstance(windows, Adaptive) else tap_bytes(prod(windows.kernel))
    return getattr(torch, f"int{8 * size}")


def _allocate_pool(x: Tensor, keep_taps: bool, *fields: Any) -> tuple[Tensor, Tensor]:
    request = Request(*fields)
    if all(type(size) is int for size in (*x.shape, *request.sizes)):  # refuses absurd sizes before they are allocated
        describe(tuple(x.shape), None, np.dtype("float32"), request.windows, request.reduction)
    like = request.output_shape(tuple(x.shape)), x.shape, _strides(x, request), request.dims
    y = _empty(
        x, *like, x.dtype if request.reduction.keeps is Keeps.TAPS else getattr(torch, float_for(element_type(x)))
    )
    return y, _empty(x, *like, _tap_dtype(request)) if keep_taps else x.new_empty(0, dtype=torch.int8)


def _describe(shape: Sizes, strides: Sizes, beside: Any, fields: Any) -> tuple[Any, Any]:
    request = Request(*fields)
    pooling = describe(tuple(shape), tuple(strides), beside.dtype, request.windows, request.reduction)
    return pooling, dispatch.select(beside, pooling)[0]


def _dense_taps(pooling: Any, backend: Any, taps: Any) -> Any:
    return pooling.dense(backend, taps.view(f"u{taps.itemsize}").astype(pooling.tap_dtype, copy=False))


@_operator("pool", f"(Tensor x, bool keep_taps, {SCHEMA}) -> (Tensor, Tensor)", _allocate_pool)
def pool(results: Any, x: Any, keep_taps: bool, *fields: Any) -> None:
    (y, taps), (pooling, backend) = results, _describe(x.shape, x.strides, x, fields)
    if not y.size:
        return
    with backend.device_of(x):
        own = pooling.layout.arrange(taps).view(f"u{taps.itemsize}") if keep_taps else None
        narrow = own if own is None or own.dtype == pooling.tap_dtype else backend.empty(own.shape, pooling.tap_dtype)
        backend.forward(pooling.problem, pooling.dense(backend, x), pooling.layout.arrange(y), narrow)
        if own is not None and narrow is not own:
            own[...] = narrow


def _allocate_indices(taps: Tensor, shape: Sizes, *fields: Any) -> Tensor:
    request = Request(*fields)
    dtype = torch.int32 if request.reduction == Extreme(floored=True) else torch.int64
    return _empty(taps, taps.shape, taps.shape, _strides(taps, request), request.dims, dtype)


@_operator("indices", f"(Tensor taps, SymInt[] shape, {SCHEMA}) -> Tensor", _allocate_indices)
def indices(result: Any, taps: Any, shape: Sizes, *fields: Any) -> None:
    strides = strides_like(taps.shape, taps.strides, tuple(shape), tuple(Request(*fields).dims))
    pooling, backend = _describe(shape, strides, taps, fields)
    if result.size:
        backend.indices(pooling.problem, _dense_taps(pooling, backend, taps), pooling.layout.arrange(result))


def _allocate_backward(dy: Tensor, kept: Tensor | None, shape: Sizes, strides: Sizes, *fields: Any) -> Tensor:
    return _empty(dy, shape, shape, strides, Request(*fields).dims)


@_operator(
    "pool_backward",
    f"(Tensor dy, Tensor? kept, SymInt[] shape, SymInt[] strides, {SCHEMA}) -> Tensor",
    _allocate_backward,
)
def pool_backward(dx: Any, dy: Any, kept: Any, shape: Sizes, strides: Sizes, *fields: Any) -> None:
    pooling, backend = _describe(shape, strides, dy, fields)
    if kept is not None:
        kept = (
            _dense_taps(pooling, backend, kept)
            if pooling.problem.reduction.keeps is Keeps.TAPS
            else pooling.dense(backend, kept)
        )
    pooling.backward(backend, dy, kept, dx, False, torch.are_deterministic_algorithms_enabled())


# The next three follow indices, between a pooled tensor and one of `shape`.

BY_INDEX = "(Tensor source, Tensor indices, int[] dims, SymInt[] shape) -> Tensor"


def _allocate_by_index(source: Tensor, indices: Tensor, dims: Sizes, shape: Sizes) -> Tensor:
    return _empty(source, shape, source.shape, source.stride(), dims)


def _between(shape: Sizes, pooled: Any, indices: Any, dims: Sizes) -> tuple[Any, Any]:
    read_indices("indices", indices, pooled, tuple(shape))
    pooling = describe_between(tuple(shape), pooled, tuple(dims), Extreme())
    return pooling, dispatch.select(pooled, pooling)[0]


@_operator("unpool", BY_INDEX, _allocate_by_index)
def unpool(result: Any, source: Any, indices: Any, dims: Sizes, shape: Sizes) -> None:
    pooling, backend = _between(shape, source, indices, dims)
    pooling.place(backend, source, indices, result)


@_operator("scatter", BY_INDEX, _allocate_by_index)
def scatter(result: Any, source: Any, indices: Any, dims: Sizes, shape: Sizes) -> None:
    pooling, backend = _between(shape, source, indices, dims)
    pooling.scatter(backend, source, indices, result, accumulate=False)


@_operator("pick", BY_INDEX, _allocate_by_index)
def pick(result: Any, source: Any, indices: Any, dims: Sizes, shape: Sizes) -> None:
    pooling, backend = _between(source.shape, result, indices, dims)
    pooling.pick(backend, source, indices, result)
