"""The operators' derivatives. Each is made of the same operators, so derivatives of any order follow."""

from typing import Any

import torch
from torch import Tensor

from ndpool.model.reductions import Extreme, Keeps, Mean, Norm

from . import operators
from .request import Request, request_for

NO_GRADIENTS = (None,) * len(Request._fields)


def _remember_pool(ctx: Any, inputs: Any, output: Any) -> None:
    x, ctx.has_taps, *fields = inputs
    ctx.request = Request(*fields)
    reduction = ctx.request.reduction
    ctx.layout = list(x.shape), [] if reduction == Extreme(floored=True) else list(x.stride())
    ctx.save_for_backward(
        output[1] if ctx.has_taps else x if reduction.keeps is Keeps.TAPS or reduction.keeps is Keeps.INPUT else None
    )


def _pool_gradient(ctx: Any, dy: Tensor, _: Any) -> Any:
    (kept,), request = ctx.saved_tensors, ctx.request
    if request.reduction.keeps is Keeps.TAPS and not ctx.has_taps:
        kept = operators.pool(kept.detach(), True, *request)[1]
    return operators.pool_backward(dy, kept, *ctx.layout, *request), None, *NO_GRADIENTS


def _remember_backward(ctx: Any, inputs: Any, output: Any) -> None:
    dy, kept, shape, strides, *fields = inputs
    ctx.request, ctx.layout, ctx.pooled_shape = Request(*fields), (shape, strides), list(dy.shape)
    ctx.save_for_backward(kept, dy if ctx.request.norm else None)


def _backward_gradient(ctx: Any, ddx: Tensor) -> Any:
    (kept, dy), request, through_input = ctx.saved_tensors, ctx.request, None
    reduction = request.reduction
    if reduction.keeps is Keeps.TAPS:
        dims = list(range(ddx.dim())) if reduction == Extreme(floored=True) else request.dims
        ddy = operators.pick(ddx, operators.indices(kept, ctx.layout[0], *request), dims, ctx.pooled_shape)
    elif isinstance(reduction, Norm):
        ddy, through_input = (t.to(ddx.dtype) for t in _curvature(ddx.double(), kept.double(), dy.double(), ctx))
    elif reduction.omit_nan:
        nans, others = kept.isnan(), kept.detach()
        has_numbers = ~operators.pool(torch.where(nans, others, 0), False, *request)[0].isnan()
        ddy = torch.where(has_numbers, operators.pool(torch.where(nans, others, ddx), False, *request)[0], 0)
    else:
        ddy = operators.pool(ddx, False, *request)[0]
    return ddy, through_input, None, None, *NO_GRADIENTS


def _curvature(ddx: Tensor, x: Tensor, dy: Tensor, ctx: Any) -> tuple[Tensor, Tensor]:
    """A norm's gradient is the only one that curves with the input. Gives its own gradients, for dy and for x."""
    request, p = ctx.request, ctx.request.norm
    if p == torch.inf:
        raise NotImplementedError("lp_pool with norm_type=inf has no second derivative here: use max_pool(x.abs())")
    sums = request_for(request.windows, Mean(divisor=1))
    norms = operators.pool(x, False, *request)[0]
    norms, nonzero = torch.where(norms == 0, 1, norms), torch.where(x == 0, 1, x)
    unit = norms.detach().nan_to_num(0, 0).max() if norms.numel() else 1  # keeps the powers from overflowing
    ddy = operators.pool(x.sign() * (nonzero.abs() / unit) ** (p - 1) * ddx, False, *sums)[0] * (norms / unit) ** (
        1 - p
    )
    if p == 2:  # which is smooth at zero too
        own = operators.pool_backward(dy / norms, None, *ctx.layout, *sums)
    else:
        own = operators.pool_backward(dy, x, *ctx.layout, *request) / nonzero
    return ddy, (p - 1) * (own * ddx - operators.pool_backward(dy * ddy / norms, x, *ctx.layout, *request))


def _remember_indices(ctx: Any, inputs: Any, output: Any) -> None:
    source, indices, ctx.dims, _ = inputs
    ctx.shape = list(source.shape)
    ctx.save_for_backward(indices)


def _transposed_by(operator: Any) -> Any:
    return lambda ctx, gradient: (operator(gradient, *ctx.saved_tensors, ctx.dims, ctx.shape), None, None, None)


operators.pool.register_autograd(_pool_gradient, setup_context=_remember_pool)
operators.pool_backward.register_autograd(_backward_gradient, setup_context=_remember_backward)
operators.unpool.register_autograd(_transposed_by(operators.pick), setup_context=_remember_indices)
operators.scatter.register_autograd(_transposed_by(operators.pick), setup_context=_remember_indices)
operators.pick.register_autograd(_transposed_by(operators.scatter), setup_context=_remember_indices)
