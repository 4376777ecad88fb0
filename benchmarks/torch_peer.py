"""A layer as PyTorch users would write it."""

from functools import cache

import torch
import torch.nn.functional as F


def torch_function(layer):
    pool = getattr(F, f"{layer.op}_pool{layer.rank}d")
    if "output" in layer.window:
        return lambda x: pool(x, layer.window["output"])
    kernel, stride, pads = layer.window["kernel"], layer.window["stride"], layer.pads
    if all(low == high for low, high in pads):
        return lambda x: pool(x, kernel, stride, [low for low, _ in pads])
    # PyTorch's pools have no asymmetric padding.
    widths, fill = [width for pair in reversed(pads) for width in pair], -torch.inf if layer.is_max else 0.0
    return lambda x: pool(F.pad(x, widths, value=fill), kernel, stride)


@cache
def compiled_function(layer):
    from torch._dynamo import config as dynamo
    from torch._inductor import config as inductor

    # The layers share a few lambdas, and past its limit torch.compile would silently run them eagerly.
    dynamo.recompile_limit = dynamo.accumulated_recompile_limit = 1000
    inductor.compile_threads = 1  # layers compile side by side already
    return torch.compile(torch_function(layer), dynamic=False, fullgraph=True)


def torch_pass(layer, x, dy, compiled=False):
    """Runs forward, or if dy is given forward and backward, on the same memory as ndpool."""
    return pass_of(compiled_function(layer) if compiled else torch_function(layer), x, dy)


def pass_of(function, x, dy):
    x = torch.from_dlpack(x)
    if dy is None:
        return lambda: function(x)
    x, dy = x.requires_grad_(), torch.from_dlpack(dy)
    return lambda: torch.autograd.grad(function(x), x, dy)[0]
