"""Tensors as NumPy or CuPy arrays, and work on PyTorch's stream.

They go by address. DLPack asks CUDA whether a CPU tensor is pinned, which fails in a forked worker, and
Tensor.numpy() leaves the storage unable to be resized.
"""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ndpool.adapters.base import NOWHERE_ELSE, Home
from ndpool.engine.arrays import Array, numpy_dtype, on_gpu
from ndpool.engine.dispatch import sharing
from ndpool.engine.host import MemoryFrom
from ndpool.model.call import check_dtype
from ndpool.model.dtypes import ITEMSIZE

NAMES = {getattr(torch, name): name for name in ITEMSIZE}


def dtype_name(tensor: Tensor) -> str:
    return NAMES.get(tensor.dtype) or str(tensor.dtype).removeprefix("torch.")


def is_reachable(tensor: Tensor) -> bool:
    """ROCm's tensors say that they are CUDA's."""
    return bool(tensor.is_cpu or (tensor.is_cuda and not torch.version.hip))


def address_of(tensor: Tensor) -> int:
    """0 if its storage was freed, as offloading does. data_ptr() then gives a view's offset."""
    address = tensor.data_ptr()
    return 0 if address == tensor.storage_offset() * tensor.element_size() else address


def view(tensor: Tensor) -> Array:
    """Of a dense tensor with one of ndpool's dtypes."""
    address, dtype = address_of(tensor), numpy_dtype(NAMES[tensor.dtype])
    strides = None if tensor.is_contiguous() else [stride * dtype.itemsize for stride in tensor.stride()]
    if not address and tensor.numel():
        raise RuntimeError("the tensor has no memory of its own")
    if tensor.is_cuda:
        room = tensor.untyped_storage().nbytes() - tensor.storage_offset() * dtype.itemsize if address else 0
        pointer = sharing().pointer_to(address, room, tensor, tensor.get_device())
        return sharing().view(pointer, tensor.shape, dtype, strides)
    memory = MemoryFrom.from_address(address or 64)  # NumPy takes a null address for none at all
    memory.owner = tensor
    return np.ndarray(tensor.shape, dtype, memory, 0, strides)


def check_viewable(name: str, tensor: Tensor) -> None:
    check_dtype(name, tuple(tensor.shape), dtype_name(tensor))
    if not is_reachable(tensor) or tensor.layout is not torch.strided:
        kind = f"{tensor.layout} tensor on {'an AMD GPU' if tensor.is_cuda and torch.version.hip else tensor.device}"
        raise TypeError(f"{name} is a {kind}, and ndpool takes dense ones on CPUs and NVIDIA GPUs")


def checked_view(name: str, tensor: Tensor) -> Array:
    """For functions that record no graph."""
    check_viewable(name, tensor)
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(f"{name} requires a gradient, which this function would not record: detach() it")
    if tensor.is_neg():
        raise TypeError(f"{name} has a negation pending, so call its resolve_neg() first")
    try:
        return view(tensor)
    except RuntimeError as error:
        raise TypeError(f"{name}, a {type(tensor).__name__}, cannot be viewed: {error}") from error


def beside(tensor: Tensor) -> AbstractContextManager[Any]:
    return _on_torchs_stream(tensor.get_device()) if tensor.is_cuda else NOWHERE_ELSE


def current_stream(index: int) -> int:
    return torch.cuda.current_stream(index).cuda_stream


def _on_torchs_stream(index: int) -> AbstractContextManager[Any]:
    def allocate(size: int) -> Any:
        memory = torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", index))
        return sharing().pointer_to(memory.data_ptr(), size, memory, index)

    return sharing().as_guest(index, current_stream(index), allocate)


class Device(Home):
    def __init__(self, tensor: Tensor) -> None:
        self.has_own_stream, self.index = tensor.is_cuda and is_reachable(tensor), tensor.get_device()

    def view(self, name: str, array: Any) -> Array | None:
        return checked_view(name, array) if isinstance(array, Tensor) else None

    def working(self) -> AbstractContextManager[Any]:
        return _on_torchs_stream(self.index) if self.has_own_stream else NOWHERE_ELSE

    def export(self, result: Array) -> Tensor:
        dtype = getattr(torch, result.dtype.name)
        if not on_gpu(result):
            return (
                torch.from_numpy(result.view(np.int16)).view(dtype)
                if dtype is torch.bfloat16
                else torch.from_numpy(result)
            )
        memory, strides = sharing().owner_of(result), [stride // result.itemsize for stride in result.strides]
        return memory.new_empty(0, dtype=dtype).set_(memory.untyped_storage(), 0, result.shape, strides)
