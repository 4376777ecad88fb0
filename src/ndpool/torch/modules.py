"""Swaps torch.nn's pooling modules for subclasses that ask ndpool first."""

from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar

import torch
import torch.nn.functional as F  # noqa: F401  # TorchScript compiles the wrapped forwards with this module's names
from torch import Tensor, nn

from ndpool.adapters.torch import adapter  # noqa: F401  # registers the operators before a program is loaded
from ndpool.adapters.torch.memory import is_reachable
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


def _is_beyond_pytorch(module: Any, function: Function, x: Tensor) -> bool:
    """For a compiler, under which PyTorch's refusal cannot be caught."""
    if not (x.is_floating_point() or x.is_quantized or (function.kind, x.dtype) == ("avg", torch.int64)):
        return True
    if function.kind.startswith("adaptive"):
        return False
    pads, kernel = (
        value if isinstance(value, (tuple, list)) else [value] * function.rank
        for value in (module.padding, module.kernel_size)
    )
    return any(isinstance(pad, (str, tuple, list)) or 2 * pad > taps for pad, taps in zip(pads, kernel, strict=False))


def _must_repeat(x: Any) -> bool:
    """PyTorch would raise only in the backward pass, so these stay ndpool's under any mode or checkpoint."""
    return (
        isinstance(x, Tensor)
        and serving.needs_repeatable_gradient(x)
        and is_reachable(x)
        and not torch.jit.is_tracing()
    )


def _swapped(original: Any, function: Function, names: tuple[str, ...]) -> type:
    own, declined = getattr(pooling, f"{function.kind}_pool{function.rank}d"), Declined()
    attributes = *names, "return_indices"

    def on_ndpool(self: Any, input: Tensor) -> Any:
        arguments = [getattr(self, name, None) for name in names]
        return own(input, *arguments, *[True] * bool(getattr(self, "return_indices", False)))

    @wraps(original.forward)  # which is what TorchScript then compiles
    def forward(self: Any, input: Tensor) -> Any:
        if torch.compiler.is_compiling():
            is_ours = _is_beyond_pytorch(self, function, input) or _must_repeat(input)
            return on_ndpool(self, input) if is_ours else original.forward(self, input)
        values = [*map(self.__dict__.get, attributes)]
        # Autocast widens 3-D pooling on the CPU.
        if not (declined.has(input, values) or (function.rank == 3 and torch.is_autocast_enabled("cpu"))):
            if (result := serving.differentiably(function, input, values[:-1], bool(values[-1]))) is not None:
                return result
            if _must_repeat(input):
                return on_ndpool(self, input)
            declined.add(input, values)
        try:
            return original.forward(self, input)
        except (RuntimeError, TypeError):
            with suppress(RuntimeError, TypeError, ValueError):  # ndpool takes more, such as a mean of bytes
                return on_ndpool(self, input)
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
