"""The three steps on tensors. PyTorch allocates their results, and the engine fills them in place.

Each step has a function that only allocates, and takes symbolic sizes. It stands in for the step while
PyTorch traces, so traced shapes and strides cannot differ from real ones.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from ndpool.engine import dispatch
from ndpool.engine.jobs import Job, Pooling, prepare
from ndpool.engine.layout import strides_like
from ndpool.model.call import Call, check_sizes, result_spec
from ndpool.model.dtypes import tap_bytes
from ndpool.model.windows import Sliding

from .memory import beside, check_viewable, dtype_name, numpy_dtype, view

Sizes = Sequence[int]


class Form(NamedTuple):
    shape: Sizes
    strides: Sizes

    @staticmethod
    def of(tensor: Tensor) -> "Form":
        return Form(tensor.shape, tensor.stride())

    def resized(self, call: Call, shape: Sizes) -> "Form":
        """Dense, and laid out as the engine lays out the results of an input of this form."""
        strides = () if call.indices == "array" else tuple(self.strides)
        return Form(shape, strides_like(tuple(self.shape), strides, tuple(shape), call.windows.dims))


def _tap_dtype(call: Call) -> Any:
    """Must not depend on the input's size, which may be symbolic. Adaptive windows are few, and get the widest."""
    size = tap_bytes(prod(call.windows.kernel)) if isinstance(call.windows, Sliding) else 8
    return getattr(torch, f"int{8 * size}")


def _taps(tensor: Tensor) -> Any:
    return view(tensor).view(f"u{tensor.element_size()}")


def allocate_results(call: Call, x: Tensor, operands: Sequence[Tensor], keep_taps: bool) -> tuple[Tensor, Tensor]:
    values = result_spec(call, tuple(x.shape), dtype_name(x))[0]
    if all(type(size) is int for size in (*x.shape, *values.shape)):
        check_sizes(call, tuple(x.shape), dtype_name(x))
    form = Form.of(x).resized(call, values.shape)
    taps = x.new_empty_strided(*form, dtype=_tap_dtype(call)) if keep_taps else x.new_empty(0, dtype=torch.int8)
    return x.new_empty_strided(*form, dtype=getattr(torch, values.dtype)), taps


class _Prepared(NamedTuple):
    job: Job
    input: Form  # dense, for the gradient
    output: Form
    result_dtype: Any
    tap_dtype: Any


@lru_cache(maxsize=1024)
def _prepared(call: Call, shape: Sizes, strides: tuple[int, ...], dtype: str) -> _Prepared:
    values, form = result_spec(call, tuple(shape), dtype)[0], Form(tuple(shape), strides)
    job = prepare(call, tuple(shape), strides, numpy_dtype(dtype))
    dense = form.resized(call, form.shape), form.resized(call, values.shape)
    return _Prepared(job, *dense, getattr(torch, values.dtype), _tap_dtype(call))


def run(call: Call, x: Tensor, operands: Sequence[Tensor], keep_taps: bool) -> tuple[Tensor, Tensor | None]:
    job, _, form, dtype, tap_dtype = _prepared(call, x.shape, x.stride(), dtype_name(x))
    for name, operand in zip(call.operands, operands, strict=True):
        check_viewable(name, operand)
    y, taps = (
        x.new_empty_strided(*form, dtype=dtype),
        x.new_empty_strided(*form, dtype=tap_dtype) if keep_taps else None,
    )
    with beside(x):
        source = view(x)
        backend, _ = dispatch.select(source, job)
        with backend.device_of(source):
            job.compute(backend, source, [*map(view, operands)], view(y), None if taps is None else _taps(taps))
    return y, taps


def allocate_indices(call: Call, taps: Tensor, shape: Sizes) -> Tensor:
    dtype = getattr(torch, result_spec(call, tuple(shape), "float32")[1].dtype)
    return taps.new_empty_strided(*Form.of(taps).resized(call, taps.shape), dtype=dtype)


def locate(call: Call, taps: Tensor, shape: Sizes) -> Tensor:
    strides = Form.of(taps).resized(call, shape).strides
    job, _, form, *_ = _prepared(call, tuple(shape), tuple(strides), "float32")
    indices = taps.new_empty_strided(*form, dtype=getattr(torch, str(job.index_dtype)))
    with beside(taps):
        source = _taps(taps)
        backend, _ = dispatch.select(source, job)
        with backend.device_of(source):
            cast(Pooling, job).locate(backend, source, view(indices))
    return indices


def allocate_gradient(call: Call, dy: Tensor, kept: Tensor | None, shape: Sizes, strides: Sizes) -> Tensor:
    return dy.new_empty_strided(*Form(shape, strides).resized(call, shape))


def spread(call: Call, dy: Tensor, kept: Tensor | None, shape: Sizes, strides: Sizes) -> Tensor:
    job, form, *_ = _prepared(call, tuple(shape), tuple(strides), dtype_name(dy))
    dx = dy.new_empty_strided(*form)
    with beside(dy):
        source, held = view(dy), None if kept is None else view(kept) if kept.is_floating_point() else _taps(kept)
        backend, _ = dispatch.select(source, job)
        with backend.device_of(source):
            job.spread(backend, source, held, view(dx), False, torch.are_deterministic_algorithms_enabled())
    return dx
