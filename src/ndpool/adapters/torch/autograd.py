"""Derivatives of the steps, backward and forward, and the steps over a batch.

Each is made of the same steps, so any order follows. One set of rules serves the operators, which compilers
differentiate, and the autograd Functions, which are cheaper and which torch.func needs.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as is_transforming
from torch._C._functorch import TransformType, peek_interpreter_stack
from torch.autograd import forward_ad

from ndpool.adapters import derivatives
from ndpool.engine.slopes import Slopes
from ndpool.model.call import Call, Move, moving
from ndpool.model.reductions import Keeps, Mode, Norm, Tally

from . import operators, routes
from .encoding import decode
from .filling import Form, Prepared, prepared_for
from .memory import dtype_name


def _transform_takes_functions() -> bool:
    """Of torch.func's transforms, functionalize alone wants the operator."""
    return peek_interpreter_stack().key() != TransformType.Functionalize


def _records(first: Tensor, second: Tensor | None = None) -> bool:
    if is_transforming():
        return _transform_takes_functions()
    if forward_ad._current_level >= 0:
        return True
    return torch.is_grad_enabled() and (first.requires_grad or (second is not None and second.requires_grad))


def run(call: Call, x: Tensor, operands: Sequence[Tensor], keep_taps: bool = False) -> tuple[Tensor, Any]:
    """The values, and the taps if they are asked for."""
    x = x.detach() if isinstance(call.operation, (Mode, Tally)) else x
    if torch.compiler.is_compiling():
        keep_taps = keep_taps or (call.operation.keeps is Keeps.TAPS and x.requires_grad and torch.is_grad_enabled())
    elif _records(x):
        if forward_ad._current_level >= 0 or is_transforming():
            return Run.apply(call, x, *operands)
        if not routes.are_plain(x):  # within a Function, a subclass's result is a view that cannot change in place
            return routes.run(call, x, operands, call.operation.keeps is Keeps.TAPS)
        if keep_taps or operands or (prepared := prepared_for(call, x)).keeps is Keeps.EVERYTHING:
            return Run.apply(call, x, *operands)
        return _train(prepared, x), None
    return routes.run(call, x, operands, keep_taps)


def locate(call: Call, taps: Tensor, shape: Sequence[int]) -> Tensor:
    if not torch.compiler.is_compiling() and is_transforming() and _transform_takes_functions():
        return Locate.apply(call, taps, shape)
    return routes.locate(call, taps, shape)


def spread(call: Call, dy: Tensor, kept: Tensor | None, form: Form) -> Tensor:
    if isinstance(call.operation, Move):
        return run(moving(call.operation.transposed, call.windows.dims, tuple(form.shape)), dy, [kept])[0]
    if not torch.compiler.is_compiling() and _records(dy, kept):
        return Spread.apply(call, dy, kept, [*form.shape], [*form.strides])
    return routes.spread(call, dy, kept, *form)


class Torch:
    xp = torch
    constant, cast = staticmethod(Tensor.detach), staticmethod(Tensor.type_as)

    def converted(self, array: Tensor, dtype: str) -> Tensor:
        return array.to(getattr(torch, dtype))

    def taps(self, call: Call, x: Tensor, *operands: Tensor) -> Tensor:
        return run(call, x, operands, True)[1]

    def select(self, call: Call, dx: Tensor, taps: Tensor) -> Tensor:
        return derivatives.tangent(self, call, dx, taps)

    def run(self, call: Call, x: Tensor, *operands: Tensor) -> Tensor:
        return run(call, x, operands)[0]

    def locate(self, call: Call, taps: Tensor, like: Tensor) -> Tensor:
        return locate(call, taps, like.shape)

    def spread(self, call: Call, dy: Tensor, kept: Tensor | None, like: Tensor) -> Tensor:
        return spread(call, dy, kept, Form.of(like))


TORCH = Torch()


def _remember_run(ctx: Any, call: Call, x: Tensor, operands: Sequence[Tensor], taps: Tensor | None) -> Any:
    keeps = call.operation.keeps
    ctx.call, ctx.form, ctx.lacks_taps = call, Form.of(x), keeps is Keeps.TAPS and taps is None
    ctx.keeps_everything = keeps is Keeps.EVERYTHING
    if ctx.keeps_everything or ctx.lacks_taps:
        kept = [x, *operands[: len(call.operands)]]
    else:
        kept = [operands[0] if keeps is Keeps.OPERANDS else x if keeps is Keeps.INPUT else taps]
    ctx.save_for_backward(*kept)
    return kept


def _run_gradient(ctx: Any, dy: Tensor) -> Tensor:
    kept, *operands = ctx.saved_tensors
    if ctx.keeps_everything:
        return Slopes(TORCH, ctx.call, kept, operands).gradient(dy).type_as(kept)
    if ctx.lacks_taps:  # as in a program that was exported for inference
        kept = routes.run(ctx.call, kept.detach(), operands, True)[1]
    return spread(ctx.call.for_gradient(), dy, kept, ctx.form)


def _remember_spread(ctx: Any, call: Call, dy: Tensor, kept: Tensor | None, shape: Any, strides: Any) -> None:
    ctx.call, ctx.form, saved = call, Form(shape, strides), (kept, dy if isinstance(call.operation, Norm) else None)
    ctx.save_for_backward(*saved)
    ctx.save_for_forward(*saved)


def _spread_gradients(ctx: Any, ddx: Tensor) -> tuple[Tensor, Tensor | None]:
    """For dy and for what was kept."""
    kept, dy = ctx.saved_tensors
    return derivatives.tangent(TORCH, ctx.call, ddx, kept), derivatives.curvature(TORCH, ctx.call, ddx, kept, dy)


def _batch_first(size: int, dims: Sequence[int | None], *tensors: Any) -> list[Any]:
    return [
        None if tensor is None else tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
        for tensor, dim in zip(tensors, dims, strict=True)
    ]


class Train(torch.autograd.Function):
    """The usual case of Run, on a plain tensor. It keeps the call's preparation for the gradient."""

    @staticmethod
    def forward(ctx: Any, prepared: Prepared, x: Tensor) -> Tensor:
        ctx.prepared, keeps = prepared, prepared.keeps
        y, taps = prepared.run(x, (), prepared.kept_tap_dtype() if keeps is Keeps.TAPS else None, True)
        ctx.save_for_backward(x if keeps is Keeps.INPUT else taps)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        prepared, (kept,) = ctx.prepared, ctx.saved_tensors
        are_plain = routes.are_plain(dy) if kept is None else routes.are_plain(dy, kept)
        if are_plain and prepared.spreads_itself and not _records(dy, kept):
            return None, prepared.spread(dy, kept)
        return None, spread(prepared.job.call.for_gradient(), dy, kept, prepared.input)


_train = super(torch.autograd.Function, Train).apply  # without the checks for torch.func


class Run(torch.autograd.Function):
    @staticmethod
    def forward(call: Call, x: Tensor, *operands: Tensor) -> Any:
        return routes.run(call, x, operands, call.operation.keeps is Keeps.TAPS)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_forward(*_remember_run(ctx, inputs[0], inputs[1], inputs[2:], output[1]))
        ctx.set_materialize_grads(False)  # or autograd would make zeros for the taps

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, _: Any) -> Any:
        return None, None if dy is None else _run_gradient(ctx, dy), *(None for _ in ctx.call.operands)

    @staticmethod
    def jvp(ctx: Any, _: Any, dx: Tensor | None, *__: Any) -> Any:
        kept, *operands = ctx.saved_tensors
        if dx is None:
            return None, None
        if ctx.keeps_everything:
            dtype = ctx.call.operation.result_dtype(dtype_name(kept))
            return TORCH.converted(Slopes(TORCH, ctx.call, kept, operands).tangent(dx), dtype), None
        return derivatives.tangent(TORCH, ctx.call.for_gradient(), dx, kept), None

    @staticmethod
    def vmap(info: Any, dims: Any, call: Call, *tensors: Tensor) -> Any:
        x, *operands = _batch_first(info.batch_size, dims[1:], *tensors)
        y, taps = run(call.batched(), x, operands, call.operation.keeps is Keeps.TAPS)
        return (y, taps), (0, None if taps is None else 0)


class Locate(torch.autograd.Function):
    @staticmethod
    def forward(call: Call, taps: Tensor, shape: Sequence[int]) -> Tensor:
        return routes.locate(call, taps, shape)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, dims: Any, call: Call, taps: Tensor, shape: Sequence[int]) -> Any:
        indices = locate(call.batched(), taps.movedim(dims[1], 0), (info.batch_size, *shape))
        return torch.where(indices < 0, indices, indices % prod(shape)) if call.indices == "array" else indices, 0


class Spread(torch.autograd.Function):
    forward = staticmethod(routes.spread)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _remember_spread(ctx, *inputs)

    @staticmethod
    def backward(ctx: Any, ddx: Tensor) -> Any:
        return None, *_spread_gradients(ctx, ddx), None, None

    @staticmethod
    def jvp(ctx: Any, _: Any, ddy: Tensor, dx: Tensor | None, *__: Any) -> Tensor:
        kept, dy = ctx.saved_tensors
        moved = spread(ctx.call, ddy, kept, ctx.form)
        return moved if dy is None else moved + derivatives.curvature(TORCH, ctx.call, dx, kept, dy)

    @staticmethod
    def vmap(info: Any, dims: Any, call: Call, dy: Tensor, kept: Any, shape: Any, strides: Any) -> Any:
        form = Form((info.batch_size, *shape), (0, *strides))
        return spread(call.batched(), *_batch_first(info.batch_size, dims[1:3], dy, kept), form), 0  # type: ignore[call-arg]


def _remember_run_operator(ctx: Any, inputs: Any, output: Any) -> None:
    x, *operands, keep_taps = inputs[:-3]
    _remember_run(ctx, decode(*inputs[-3:]), x, operands, output[1] if keep_taps else None)


def _remember_spread_operator(ctx: Any, inputs: Any, output: Any) -> None:
    _remember_spread(ctx, decode(*inputs[-3:]), *inputs[:-3])


operators.run.register_autograd(
    lambda ctx, dy, _: (_run_gradient(ctx, dy), *[None] * 6), setup_context=_remember_run_operator
)
operators.spread.register_autograd(
    lambda ctx, ddx: (*_spread_gradients(ctx, ddx), *[None] * 5), setup_context=_remember_spread_operator
)
