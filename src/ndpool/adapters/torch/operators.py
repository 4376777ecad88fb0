"""The steps of filling.py as operators in torch.ops.ndpool. Each takes an encoded Call last."""

from collections.abc import Callable, Sequence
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
        return step(decode(*arguments[-3:]), first, *arguments[:-3])

    operator = torch.library.custom_op(f"ndpool::{name}", run, mutates_args=(), schema=schema.format(SCHEMA))
    operator.register_fake(lambda *arguments: allocate(decode(*arguments[-3:]), *arguments[:-3]))
    return operator


def _run(call: Call, x: Tensor, operands: Sequence[Tensor], keep_taps: bool) -> tuple[Tensor, Tensor]:
    y, taps = filling.run(call, x, operands, keep_taps)
    return y, x.new_empty(0, dtype=torch.int8) if taps is None else taps


run = _operator(
    "run", "(Tensor x, Tensor[] operands, bool keep_taps, {}) -> (Tensor, Tensor)", _run, filling.allocate_results
)
locate = _operator("locate", "(Tensor taps, SymInt[] shape, {}) -> Tensor", filling.locate, filling.allocate_indices)
spread = _operator(
    "spread",
    "(Tensor dy, Tensor? kept, SymInt[] shape, SymInt[] strides, {}) -> Tensor",
    filling.spread,
    filling.allocate_gradient,
)
