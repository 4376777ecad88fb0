"""Any pooling function as a module."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ndpool.api.builders import builder_of


class Layer(nn.Module):
    """Calls function(input, *args, **kwargs). Arrays that follow the input, as indices or `where`, go to forward.

    >>> import ndpool, torch
    >>> Layer(ndpool.min_pool1d, 2, nan="omit")(torch.tensor([1.0, torch.nan, 4.0, 3.0]))
    tensor([1., 3.])
    """

    def __init__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        builder_of(function, kwargs)
        self.function, self.args, self.kwargs = function, args, kwargs

    def forward(self, input: Tensor, *operands: Tensor, **named: Tensor) -> Any:
        return self.function(input, *operands, *self.args, **self.kwargs, **named)

    def extra_repr(self) -> str:
        words = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.kwargs.items())]
        return ", ".join([getattr(self.function, "__name__", repr(self.function)), *words])
