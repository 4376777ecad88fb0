"""Runs a step directly, which is several times cheaper, unless something must see its operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _dispatch_keys, _len_torch_dispatch_stack
from torch.overrides import has_torch_function

from ndpool.model.call import Call

from . import filling, operators
from .encoding import encode


def _plain_keys() -> set[int]:
    """The dispatch keys of tensors that are no more than their memory, in inference mode and outside it."""
    found = set()
    for device in ("CPU",) if torch.version.hip else ("CPU", "CUDA"):
        keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, device))
        for more in ((f"Autocast{device}",), (f"Autograd{device}", "ADInplaceOrView")):
            for name in more:
                keys = keys.add(getattr(torch._C.DispatchKey, name))
            found.add(keys.raw_repr())
    return found


PLAIN_KEYS = _plain_keys()


def are_plain(*tensors: Tensor) -> bool:
    """Real, dense, on a device of ours, and watched by no compiler, mode or subclass."""
    if torch.compiler.is_compiling() or _len_torch_dispatch_stack() or has_torch_function(tensors):
        return False
    return have_plain_keys(*tensors)


def have_plain_keys(*tensors: Tensor) -> bool:
    for tensor in tensors:  # noqa: SIM110  # all() would double the cost
        if _dispatch_keys(tensor).raw_repr() not in PLAIN_KEYS:
            return False
    return True


def run(call: Call, x: Tensor, operands: Sequence[Tensor], keep_taps: bool) -> tuple[Tensor, Any]:
    if are_plain(x, *operands):
        return filling.run(call, x, operands, keep_taps)
    y, taps = operators.run(x, *operands, *[None] * (operators.OPERAND_SLOTS - len(operands)), keep_taps, *encode(call))
    return y, taps if keep_taps else None


def locate(call: Call, taps: Tensor, shape: Sequence[int]) -> Tensor:
    return filling.locate(call, taps, shape) if are_plain(taps) else operators.locate(taps, list(shape), *encode(call))


def spread(call: Call, dy: Tensor, kept: Tensor | None, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    if are_plain(dy) if kept is None else are_plain(dy, kept):
        return filling.spread(call, dy, kept, shape, strides)
    return operators.spread(dy, kept, list(shape), list(strides), *encode(call))
