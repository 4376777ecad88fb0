"""Turns adaptive pooling into regular pooling with exactly the same windows.

plan.py and constructions.py choose a graph of the steps in steps.py, in pure Python. onnx_graph.py
and torch_graph.py spell it out, and are loaded only when they are called for.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from ndpool.api.signatures import OutputSize
from ndpool.engine.extras import needing_extra

from .limits import Limits
from .regular import RegularPool, regular_pool

if TYPE_CHECKING:
    import onnx
    import torch

__all__ = ["Limits", "RegularPool", "lower_torch", "regular_pool", "to_onnx"]


def to_onnx(
    op: str,
    input_shape: Sequence[SupportsIndex | None],
    output_size: OutputSize,
    *,
    dtype: Any = "float32",
    opset: SupportsIndex = 18,
    limits: Limits | None = None,
) -> "onnx.ModelProto":
    """Adaptive "avg" or "max" pooling of (N, C, *sizes) as a model from "input" to "output".

    A None in `input_shape` is a free size, and a None in `output_size` keeps that axis.
    """
    with needing_extra("onnx"):
        from .onnx_graph import build_model

    return build_model(op, input_shape, output_size, dtype, opset, limits)


def lower_torch(
    model: "torch.nn.Module", example_inputs: tuple[Any, ...], *, dynamic: bool = False, limits: Limits | None = None
) -> "torch.nn.Module":
    """A copy of `model` that does its adaptive pooling, by modules or by functions, with regular operators.

    The copy takes the sizes that model(*example_inputs) pools and raises on others, unless `dynamic`.
    """
    with needing_extra("torch"):
        from .torch_model import lower

    return lower(model, example_inputs, dynamic, limits)
