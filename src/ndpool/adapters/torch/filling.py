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
from torch._C._autograd import _top_saved_tensors_default_hooks

from ndpool.engine import dispatch
from ndpool.engine.arrays import numpy_dtype
from ndpool.engine.jobs import Pooling, prepare
from ndpool.engine.layout import strides_like
from ndpool.model.call import Call, check_sizes, result_spec
from ndpool.model.dtypes import tap_bytes
from ndpool.model.reductions import Keeps
from ndpool.model.windows import Sliding

from .memory import address_of, beside, check_viewable, current_stream, dtype_name, view
from .threads import on_torchs_threads

Sizes = Sequence[int]


class Form(NamedTuple):
    shape: Sizes
    strides: Sizes

    @staticmethod
    def of(tensor: Tensor) -> "Form":
        return Form(tensor.shape, tensor.stride())

    def fits(self, strides: Sizes) -> bool:
        """Whether those are its strides, as far as they matter."""
        return strides == self.strides or all(
            n == 1 or a == b for n, a, b in zip(self.shape, strides, self.strides, strict=True)
        )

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


def no_taps(x: Tensor) -> Tensor:
    return x.new_empty_strided((0,), (1,), dtype=torch.int8)


def allocate_results(call: Call, x: Tensor, keep_taps: bool) -> tuple[Tensor, Tensor]:
    values = result_spec(call, tuple(x.shape), dtype_name(x))[0]
    if all(type(size) is int for size in (*x.shape, *values.shape)):
        check_sizes(call, tuple(x.shape), dtype_name(x))
    form = Form.of(x).resized(call, values.shape)
    taps = x.new_empty_strided(*form, dtype=_tap_dtype(call)) if keep_taps else no_taps(x)
    return x.new_empty_strided(*form, dtype=getattr(torch, values.dtype)), taps


class Prepared:
    """A call on tensors of one form."""

    def __init__(self, call: Call, shape: Sizes, strides: tuple[int, ...], dtype: str) -> None:
        values, form = result_spec(call, tuple(shape), dtype)[0], Form(tuple(shape), strides)
        self.job = job = prepare(call, tuple(shape), strides, numpy_dtype(dtype))
        self.input, self.output = form.resized(call, form.shape), form.resized(call, values.shape)
        self.result_dtype, self.tap_dtype = (
            getattr(torch, values.dtype),
            getattr(torch, f"int{8 * job.tap_dtype.itemsize}"),
        )
        # Those of the call as it was written, as Run has them. The job may have simplified it for the dtype.
        self.keeps, self.spreads_itself = call.operation.keeps, call.for_gradient() is call

    def kept_tap_dtype(self, as_traced: bool = False) -> Any:
        """A checkpoint runs the call twice, perhaps once through the operator, and both must save the same."""
        return _tap_dtype(self.job.call) if as_traced or _top_saved_tensors_default_hooks(True) else self.tap_dtype

    def takes_shortcut(
        self, backward: bool, source: Tensor, target: Tensor, taps: Tensor | None, ordered: bool, trains: bool
    ) -> bool:
        """Tries the step by address, which saves most of the host's time."""
        is_cuda = source.is_cuda
        if dispatch.forced_name():
            return False
        backend = dispatch.unforced(is_cuda, self.job, repeats=trains)[0]
        shortcut, address = self.job.shortcut(backend, backward, taps is not None, ordered), address_of(source)
        if shortcut is None or not address or not (self.output if backward else self.input).fits(source.stride()):
            return False
        if (
            backward
            and taps is not None
            and not (taps.dtype is self.tap_dtype and self.output.fits(taps.stride()) and address_of(taps))
        ):
            return False
        device, stream = (index := source.get_device(), current_stream(index)) if is_cuda else (0, 0)
        return shortcut(device, stream, address, target.data_ptr(), 0 if taps is None else taps.data_ptr())

    @on_torchs_threads
    def run(self, x: Tensor, operands: Sequence[Tensor], tap_dtype: Any, trains: bool) -> tuple[Tensor, Tensor | None]:
        """Without a `tap_dtype`, no taps are kept."""
        y = x.new_empty_strided(*self.output, dtype=self.result_dtype)
        taps = None if tap_dtype is None else x.new_empty_strided(*self.output, dtype=tap_dtype)
        if (taps is None or tap_dtype is self.tap_dtype) and self.takes_shortcut(False, x, y, taps, False, trains):
            return y, taps
        for name, operand in zip(self.job.call.operands, operands, strict=True) if operands else ():
            check_viewable(name, operand)
        with beside(x):
            source, job = view(x), self.job
            backend, _ = dispatch.select(source, job)
            with backend.device_of(source):
                job.compute(backend, source, [*map(view, operands)], view(y), None if taps is None else _taps(taps))
        return y, taps

    @on_torchs_threads
    def spread(self, dy: Tensor, kept: Tensor | None) -> Tensor:
        job, dx, ordered = self.job, dy.new_empty_strided(*self.input), torch.are_deterministic_algorithms_enabled()
        if dy.shape != self.output.shape or not (kept is None or kept.device == dy.device):
            raise ValueError(f"a gradient of shape {tuple(dy.shape)} does not fit this pooling of {self.input.shape}")
        if self.takes_shortcut(True, dy, dx, kept, ordered, True):
            return dx
        with beside(dy):
            source, held = view(dy), None if kept is None else _taps(kept) if job.keeps is Keeps.TAPS else view(kept)
            backend, _ = dispatch.select(source, job)
            with backend.device_of(source):
                job.spread(backend, source, held, view(dx), False, ordered)
        return dx


_prepared = lru_cache(maxsize=1024)(Prepared)


def prepared_for(call: Call, x: Tensor) -> Prepared:
    return _prepared(call, x.shape, x.stride(), dtype_name(x))


def run(
    call: Call, x: Tensor, operands: Sequence[Tensor], keep_taps: bool, as_traced: bool = False
) -> tuple[Tensor, Tensor | None]:
    prepared = prepared_for(call, x)
    return prepared.run(x, operands, prepared.kept_tap_dtype(as_traced) if keep_taps else None, keep_taps)


def allocate_indices(call: Call, taps: Tensor, shape: Sizes) -> Tensor:
    dtype = getattr(torch, result_spec(call, tuple(shape), "float32")[1].dtype)
    return taps.new_empty_strided(*Form.of(taps).resized(call, taps.shape), dtype=dtype)


@lru_cache(maxsize=1024)
def _input_strides(call: Call, pooled: Sizes, strides: Sizes, shape: Sizes) -> Sizes:
    return Form(pooled, strides).resized(call, shape).strides


@on_torchs_threads
def locate(call: Call, taps: Tensor, shape: Sizes) -> Tensor:
    strides = _input_strides(call, taps.shape, taps.stride(), tuple(shape))
    prepared = _prepared(call, tuple(shape), tuple(strides), "float32")
    job, form = prepared.job, prepared.output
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
    return _prepared(call, tuple(shape), tuple(strides), dtype_name(dy)).spread(dy, kept)
