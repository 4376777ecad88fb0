"""Swaps torch.nn's pooling modules for subclasses that ask ndpool first."""

from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar

import torch
import torch.nn.functional as F  # noqa: F401  # TorchScript compiles the wrapped forwards with this module's names
from torch import Tensor, nn

from ndpool.adapters.torch import adapter  # noqa: F401  # registers the operators before a program is loaded
from ndpool.api import pooling

from . import serving
from .declined import Declined
from .serving import Function

M = TypeVar("M", bound=nn.Module)

# For each kind of module, its function and the attributes that are its arguments.
KINDS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "MaxPool": ("max", ("kernel_size", "stride", "padding", "dilation", "ceil_mode")),
    "AvgPool": ("avg", ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override")),
    "AdaptiveMaxPool": ("adaptive_max", ("output_size",)),
    "AdaptiveAvgPool": ("adaptive_avg", ("output_size",)),
}


class Pool(nn.Module):
    """A swapped module keeps its attributes, and reads them at each call. Pickles name this and its subclasses."""

    replaces: Any

    def __setstate__(self, state: dict[str, Any]) -> None:
        if type(self) is Pool:  # the first release had this one class, and said the rest in attributes
            self.__class__ = SWAPS[state["replaces"]]
            state = {name: value for name, value in state.items() if name not in ("replaces", "function", "arguments")}
        super().__setstate__(state)


def _swapped(original: Any, function: Function, names: tuple[str, ...]) -> type:
    own, declined = getattr(pooling, f"{function.kind}_pool{function.rank}d"), Declined()

    @wraps(original.forward)  # which is what TorchScript then compiles
    def forward(self: Any, input: Tensor) -> Any:
        if torch.compiler.is_compiling():
            return original.forward(self, input)
        arguments, with_indices = [*map(vars(self).get, names)], bool(vars(self).get("return_indices"))
        # Autocast widens 3-D pooling on the CPU.
        if not (
            declined.has(input, (arguments, with_indices)) or (function.rank == 3 and torch.is_autocast_enabled("cpu"))
        ):
            if (result := serving.differentiably(function, input, arguments, with_indices)) is not None:
                return result
            declined.add(input, (arguments, with_indices))
        try:
            return original.forward(self, input)
        except (RuntimeError, TypeError):
            with suppress(RuntimeError, TypeError, ValueError):  # ndpool takes more, such as a mean of bytes
                return own(input, *arguments, *[True] * with_indices)
            raise

    def extra_repr(self: Any) -> str:
        return f"ndpool.{own.__name__}, {original.extra_repr(self)}"

    members = {"forward": forward, "extra_repr": extra_repr, "replaces": original, "__module__": __name__}
    return type(original.__name__, (Pool, original), members)


SWAPS = {
    original: _swapped(original, Function(kind, rank), names)
    for name, (kind, names) in KINDS.items()
    for rank in (1, 2, 3)
    for original in [getattr(nn, f"{name}{rank}d")]
}
globals().update({swapped.__name__: swapped for swapped in SWAPS.values()})


def replace_pools(model: M) -> M:
    """Makes every max, average and adaptive pooling module of `model` use ndpool where that is faster, in place.

    Returns `model`. Hooks and the state dict stay as they are. Subclasses of those modules and functional calls
    are left alone: `enable` catches them.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for module in model.modules():
        if type(module) in SWAPS:
            module.__class__ = SWAPS[type(module)]
    return model
