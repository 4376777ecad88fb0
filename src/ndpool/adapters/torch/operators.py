"""The steps of filling.py as operators in torch.ops.ndpool. Each takes an encoded Call last."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ndpool.model.call import Call

from . import filling
from .encoding import SCHEMA, decode
from .memory import check_viewable


def _operator(name: str, schema: str, step: Callable[..., Any], allocate: Callable[..., Any]) -> Any:
    def run(first: Tensor, *arguments: Any) -> Any:
        check_viewable("input", first)
        with torch._C.DisableTorchFunctionSubclass():  # a subclass wraps the results itself, on their way out
            return step(decode(*arguments[-3:]), first, *arguments[:-3])

    operator = torch.library.custom_op(f"ndpool::{name}", run, mutates_args=(), schema=schema.format(SCHEMA))
    operator.register_fake(lambda *arguments: allocate(decode(*arguments[-3:]), *arguments[:-3]))
    return operator


def _run(call: Call, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    y, taps = filling.run(call, x, arguments[: len(call.operands)], arguments[-1], as_traced=True)
    return y, filling.no_taps(x) if taps is None else taps


# The operands have slots, since autograd's own batching cannot loop over an operator that takes a list of tensors.
OPERAND_SLOTS = 2
run = _operator(
    "run",
    "(Tensor x, Tensor? first, Tensor? second, bool keep_taps, {}) -> (Tensor, Tensor)",
    _run,
    lambda call, x, *arguments: filling.allocate_results(call, x, arguments[-1]),
)
locate = _operator("locate", "(Tensor taps, SymInt[] shape, {}) -> Tensor", filling.locate, filling.allocate_indices)
spread = _operator(
    "spread",
    "(Tensor dy, Tensor? kept, SymInt[] shape, SymInt[] strides, {}) -> Tensor",
    filling.spread,
    filling.allocate_gradient,
)
