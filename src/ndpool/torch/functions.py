"""Where the pooling functions send tensors. torch.compile traces all of this."""

from typing import Any

import torch
from torch import Tensor

from ..arrays import check_dtype
from ..reduction import Reduction
from ..windows import Shape, Windows
from . import derivatives, operators  # noqa: F401  # importing derivatives registers them
from .request import request_for


def pool(x: Tensor, windows: Windows, reduction: Reduction, with_indices: bool) -> Any:
    check_dtype("input", x, operators.dtype_name(x))
    request = request_for(windows, reduction)
    keep_taps = reduction.selects and (with_indices or (x.requires_grad and torch.is_grad_enabled()))
    y, taps = operators.pool(x, keep_taps, *request)
    return (y, operators.indices(taps, list(x.shape), *request)) if with_indices else y


def unpool(x: Tensor, indices: Any, dims: tuple[int, ...], shape: Shape) -> Tensor:
    check_dtype("input", x, operators.dtype_name(x))
    return operators.unpool(x, torch.as_tensor(indices), list(dims), list(shape))
