"""Where the pooling functions send tensors. torch.compile traces all of this."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ndpool.engine.arrays import check_dtype
from ndpool.model.reductions import Keeps, Reduction
from ndpool.model.windows import Shape, Windows

from . import derivatives, operators  # noqa: F401  # importing derivatives registers them
from .request import request_for


def _check(x: Tensor) -> None:
    """PyTorch would go on without a word in the last two cases, and give wrong numbers."""
    check_dtype("input", x)
    if forward_ad.unpack_dual(x).tangent is not None:
        raise NotImplementedError("ndpool has no forward-mode differentiation")
    if torch.jit.is_tracing():
        raise NotImplementedError("ndpool cannot be traced by torch.jit: export ndpool.convert.lower_torch's copy")


def pool(x: Tensor, windows: Windows, reduction: Reduction, with_indices: bool) -> Any:
    _check(x)
    request = request_for(windows, reduction)
    keep_taps = reduction.keeps is Keeps.TAPS and (with_indices or (x.requires_grad and torch.is_grad_enabled()))
    y, taps = operators.pool(x, keep_taps, *request)
    return (y, operators.indices(taps, list(x.shape), *request)) if with_indices else y


def unpool(x: Tensor, indices: Any, dims: tuple[int, ...], shape: Shape) -> Tensor:
    _check(x)
    return operators.unpool(x, torch.as_tensor(indices), list(dims), list(shape))
