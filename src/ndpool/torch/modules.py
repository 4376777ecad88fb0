"""Swaps torch.nn's pooling modules for ndpool's."""

from typing import Any, TypeVar

from torch import nn

from ndpool.adapters.torch import adapter  # noqa: F401  # registers the operators before anything is compiled
from ndpool.api import pooling

M = TypeVar("M", bound=nn.Module)

# The function for each kind of module, and the attributes that are its arguments.
KINDS = {
    "MaxPool": ("max_pool", ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices")),
    "AvgPool": ("avg_pool", ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override")),
    "AdaptiveMaxPool": ("adaptive_max_pool", ("output_size", "return_indices")),
    "AdaptiveAvgPool": ("adaptive_avg_pool", ("output_size",)),
}
SWAPS = {
    getattr(nn, f"{kind}{rank}d"): (f"{function}{rank}d", arguments)
    for kind, (function, arguments) in KINDS.items()
    for rank in (1, 2, 3)
}


class Pool(nn.Module):
    """What a pooling module turns into. It keeps its attributes, and reads them at each call."""

    function: str
    arguments: tuple[str, ...]
    replaces: type

    def forward(self, input: Any) -> Any:
        return getattr(pooling, self.function)(input, *[getattr(self, name) for name in self.arguments])

    def extra_repr(self) -> str:
        return ", ".join([f"ndpool.{self.function}", *(f"{name}={getattr(self, name)}" for name in self.arguments)])


def replace_pools(model: M) -> M:
    """Makes every max, average and adaptive pooling module of `model` use ndpool, in place. Returns `model`.

    Hooks and the state dict stay as they are. So do subclasses of those modules, and functional calls.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for module in model.modules():
        if type(module) in SWAPS:
            function, arguments = SWAPS[type(module)]
            present = tuple(name for name in arguments if hasattr(module, name))
            vars(module).update(function=function, arguments=present, replaces=type(module))
            module.__class__ = Pool
    return model
