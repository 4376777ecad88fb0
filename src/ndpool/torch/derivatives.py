"""The operators' derivatives. Each is made of the same operators, so derivatives of any order follow."""

from typing import Any

import torch
from torch import Tensor

from ..reduction import Reduction
from . import operators
from .request import Request, request_for

NO_GRADIENTS = (None,) * len(Request._fields)


def _remember_pool(ctx: Any, inputs: Any, output: Any) -> None:
    x, ctx.has_taps, *fields = inputs
    ctx.request = Request(*fields)
    reduction = ctx.request.reduction
    ctx.layout = list(x.shape), [] if reduction.darknet else list(x.stride())
    ctx.save_for_backward(output[1] if ctx.has_taps else x if reduction.selects or reduction.is_weighted else None)


def _pool_gradient(ctx: Any, dy: Tensor, _: Any) -> Any:
    (kept,), request = ctx.saved_tensors, ctx.request
    if request.reduction.selects and not ctx.has_taps:
        kept = operators.pool(kept.detach(), True, *request)[1]
    if request.norm and torch.is_grad_enabled():
        return _norm_gradient(dy, kept, request, ctx.layout), None, *NO_GRADIENTS
    return (
        operators.pool_backward(dy, None if kept is None else kept.detach(), *ctx.layout, *request),
        None,
        *NO_GRADIENTS,
    )


def _norm_gradient(dy: Tensor, x: Tensor, request: Request, layout: Any) -> Tensor:
    """The only gradient that curves with the input. Spelled out, so that it can be differentiated again."""
    p = request.norm
    if p in (1, torch.inf):
        return operators.pool_backward(dy, x.detach(), *layout, *request)
    wide, sums = x.double(), request_for(request.windows, Reduction(average=True, divisor=1))
    norms = operators.pool(wide, False, *request)[0]
    shares = dy * torch.where(norms == 0, 1, norms) ** (1 - p)
    slopes = wide.sign() * torch.where(wide == 0, 1, wide).abs() ** (p - 1)
    slopes = wide if p == 2 else slopes  # which is smooth at zero too
    return (slopes * operators.pool_backward(shares, None, *layout, *sums)).to(x.dtype)


def _remember_backward(ctx: Any, inputs: Any, output: Any) -> None:
    dy, kept, ctx.shape, _, *fields = inputs
    ctx.request, ctx.pooled_shape = Request(*fields), list(dy.shape)
    ctx.save_for_backward(kept)


def _backward_gradient(ctx: Any, ddx: Tensor) -> Any:
    (kept,), request = ctx.saved_tensors, ctx.request
    reduction = request.reduction
    if reduction.selects:
        dims = list(range(ddx.dim())) if reduction.darknet else request.dims
        ddy = operators.pick(ddx, operators.indices(kept, ctx.shape, *request), dims, ctx.pooled_shape)
    elif reduction.norm:
        ddy = _through_norm(ddx, kept, request)
    elif reduction.omit_nan:
        has_numbers = ~operators.pool(torch.where(kept.isnan(), kept, 0), False, *request)[0].isnan()
        ddy = torch.where(has_numbers, operators.pool(torch.where(kept.isnan(), kept, ddx), False, *request)[0], 0)
    else:
        ddy = operators.pool(ddx, False, *request)[0]
    return ddy, None, None, None, *NO_GRADIENTS


def _through_norm(ddx: Tensor, x: Tensor, request: Request) -> Tensor:
    """The change in the norms for a small change `ddx` in x."""
    if request.norm == torch.inf:
        raise NotImplementedError("lp_pool with norm_type=inf has no second derivative here: use max_pool(x.abs())")
    sums, p = request_for(request.windows, Reduction(average=True, divisor=1)), request.norm
    norms = operators.pool(x, False, *request)[0]
    slopes = x.sign() * torch.where(x == 0, 1, x).abs() ** (p - 1)
    return operators.pool(slopes * ddx, False, *sums)[0] * torch.where(norms == 0, 1, norms) ** (1 - p)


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
