"""Catches the functional calls of a model that is being lowered."""

import re
import warnings
from collections.abc import Hashable
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# Functions go by name, since torch, torch.nn.functional and torch.ops.aten each have their own.
ADAPTIVE = re.compile(r"_?adaptive_(avg|max)_pool([123])d(_with_indices|\.default)?")
VALUES_ONLY = (functional.adaptive_max_pool1d, functional.adaptive_max_pool2d, functional.adaptive_max_pool3d)
SLIDING = {
    getattr(functional, f"{kind}_pool{rank}d"): (kind == "avg", rank) for kind in ("avg", "max") for rank in (1, 2, 3)
}
EXACT_SCALES = 1024  # a multiple of one over this scales a size with integers alone
NO_INDICES = "adaptive max pooling that returns indices, as with return_indices=True, cannot be lowered"


class Pooler(Protocol):
    dynamic: bool
    rehearsing: bool
    callers: set[str]

    def pool(self, average: bool, rank: int, input: Tensor, output_size: Any) -> Tensor: ...


class Interceptor(TorchFunctionMode):
    """Catches functional calls as they happen, so that the model need not be traceable."""

    def __init__(self, lowering: Pooler, name: str) -> None:
        super().__init__()
        self.lowering, self.name = lowering, name

    def _pool(self, *arguments: Any) -> Tensor:
        if self.lowering.rehearsing:
            self.lowering.callers.add(self.name)
        return self.lowering.pool(*arguments)

    def _sliding(self, func: Any, average: bool, rank: int, args: Any, kwargs: Any) -> Any:
        """A kernel that is the input's own free size makes a global pool, which no exporter recognises."""
        rest = (
            ("ceil_mode", "count_include_pad", "divisor_override")
            if average
            else ("dilation", "ceil_mode", "return_indices")
        )
        given = dict(zip(("input", "kernel_size", "stride", "padding", *rest), args, strict=False)) | kwargs

        def per_axis(name: str, default: int) -> list[Any]:
            value = given.get(name, default)
            items = list(value) if isinstance(value, (tuple, list)) else [value]
            return items * rank if len(items) == 1 else items

        x, kernel, pads, dilations = (
            given["input"],
            per_axis("kernel_size", 0),
            per_axis("padding", 0),
            per_axis("dilation", 1),
        )
        if given.get("divisor_override") or any(len(values) != rank for values in (kernel, pads, dilations)):
            return func(*args, **kwargs)
        whole = [
            pad == 0 and dilation == 1 and _is_the_size(length, size)
            for length, size, pad, dilation in zip(kernel, x.shape[-rank:], pads, dilations, strict=False)
        ]
        if self.lowering.rehearsing and any(whole):
            self.lowering.callers.add(self.name)
        if not any(is_whole and not isinstance(length, int) for is_whole, length in zip(whole, kernel, strict=False)):
            return func(*args, **kwargs)
        x = self._pool(average, rank, x, [1 if is_whole else None for is_whole in whole])
        if all(whole):
            return x
        strides = per_axis("stride", 0) if given.get("stride") else kernel
        for name, values in {"kernel_size": kernel, "stride": strides}.items():
            given[name] = [1 if is_whole else value for is_whole, value in zip(whole, values, strict=True)]
        return func(**given | {"input": x})

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.interpolate:
            given = dict(zip(("input", "size", "scale_factor", "mode"), args, strict=False)) | kwargs
            if given.get("mode") == "area":  # adaptive averaging by another name
                x, size = given["input"], given.get("size")
                size = _scaled_sizes(x, given["scale_factor"], self.lowering.dynamic) if size is None else size
                return self._pool(True, x.dim() - 2, x, size)
        if self.lowering.dynamic and isinstance(func, Hashable) and func in SLIDING:
            return self._sliding(func, *SLIDING[func], args, kwargs)
        match = ADAPTIVE.fullmatch(getattr(func, "__name__", ""))
        if not match:
            return func(*args, **kwargs)
        given = dict(zip(("input", "output_size"), args, strict=False)) | kwargs
        if match[1] == "max" and func not in VALUES_ONLY:
            raise ValueError(NO_INDICES)
        return self._pool(match[1] == "avg", int(match[2]), given["input"], given["output_size"])


def _is_the_size(length: Any, size: Any) -> bool:
    """Without making an exporter fix either. The TorchScript one gives sizes as tensors."""
    if isinstance(length, torch.SymInt) or isinstance(size, torch.SymInt):
        return statically_known_true(length == size)
    with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
        return bool(length == size)


def _scaled_sizes(x: Tensor, scale_factor: Any, dynamic: bool) -> list[Any]:
    """floor(size * scale) as float64 gives it. Exporters would compute a product with a free size in float32."""

    def scaled(size: Any, scale: float) -> Any:
        if isinstance(size, Tensor):
            return (size.double().reshape(1) * torch.tensor([scale], dtype=torch.float64)).long()[0]
        if not (dynamic and torch.compiler.is_exporting()):
            return int(size * scale)
        if scale * EXACT_SCALES != int(scale * EXACT_SCALES):
            raise ValueError(
                f"interpolate's scale_factor={scale} cannot be exported exactly for a free size: pass size="
            )
        return size * int(scale * EXACT_SCALES) // EXACT_SCALES

    scales = scale_factor if isinstance(scale_factor, (tuple, list)) else [scale_factor] * (x.dim() - 2)
    return [scaled(size, scale) for size, scale in zip(x.shape[2:], scales, strict=True)]
