"""Where the pooling functions send tensors. torch.compile traces all of this."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ndpool.adapters.base import Adapter, Home
from ndpool.engine.arrays import Array, as_array, without_repeats
from ndpool.model.call import Call, check_operand

from . import autograd, memory, version1  # noqa: F401  # importing version1 registers its operators


class TorchAdapter(Adapter):
    def view(self, name: str, array: Tensor) -> Array:
        view = memory.checked_view(name, array)
        if array.is_cuda:
            torch.cuda.current_stream(array.get_device()).synchronize()
        return view

    def with_namespace(self, name: str, array: Tensor) -> tuple[Any, Any]:
        return torch, array.detach()

    def detached(self, array: Tensor) -> Tensor:
        return array.detach()

    def home(self, array: Tensor) -> Home:
        return memory.Device(array)

    def takes_over(self, input: Tensor, operands: Sequence[Any]) -> bool:
        return True

    def is_traced(self, input: Tensor) -> bool:
        if torch.compiler.is_compiling():
            return True
        if torch._C._get_tracing_state():  # which would go on without a word, and record a constant
            raise NotImplementedError("ndpool cannot be traced by torch.jit: export ndpool.convert.lower_torch's copy")
        return bool(input._has_symbolic_sizes_strides)

    def run(self, call: Call, input: Tensor, operands: Sequence[Any]) -> Any:
        if operands:
            operands = [_tensor(name, operand, input) for name, operand in zip(call.operands, operands, strict=True)]
        y, taps = autograd.run(call, input, operands, bool(call.indices))
        return (y, autograd.locate(call.for_gradient(), taps, input.shape)) if call.indices else y


def _tensor(name: str, operand: Any, input: Tensor) -> Tensor:
    if name == "indices":
        return torch.as_tensor(operand)
    if not isinstance(operand, Tensor):
        array = as_array(name, operand)
        operand = torch.as_tensor((array if name == "boxes" else without_repeats(array)).copy())
    if name == "boxes":
        return operand.detach()
    check_operand(name, tuple(operand.shape), memory.dtype_name(operand), tuple(input.shape))
    return operand.detach()[(None,) * (input.ndim - operand.ndim)]


ADAPTER = TorchAdapter()
