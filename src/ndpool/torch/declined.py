"""Remembers the calls that were left to PyTorch, so that leaving them again costs next to nothing."""

from typing import Any

import torch
from torch import Tensor
from torch import are_deterministic_algorithms_enabled as _must_repeat

from ndpool.engine.dispatch import FORCED, forced_name

from . import serving

MOST = 512


class Declined:
    """Of one operator or module class. To decline is never wrong, so the key holds only what speed depends on."""

    def __init__(self) -> None:
        self._calls: dict[Any, list[Any]] = {}

    def has(self, x: Any, arguments: Any) -> bool:
        """NDPOOL_BACKEND is not read again, which would double the cost."""
        try:
            is_known = (arguments, torch.get_num_threads()) in self._calls.get(_key(x), ())
            return is_known and not (FORCED.get() or (x.is_cuda and _must_repeat()))
        except (AttributeError, RuntimeError, TypeError, ValueError):  # symbolic, nested, or no tensor at all
            return False

    def add(self, x: Any, arguments: Any) -> bool:
        """False if it was declined for a reason that the key does not hold."""
        if not serving.is_usual(x) or forced_name() or (x.is_cuda and _must_repeat()) or serving.probing.get():
            return False
        if len(self._calls) >= MOST:
            self._calls.clear()
        self._calls[_key(x)] = [(arguments, torch.get_num_threads()), *self._calls.get(_key(x), ())[:7]]
        return True


def _key(x: Tensor) -> Any:
    return x.shape, x.stride(), x.dtype, x.is_cuda, x.requires_grad and torch.is_grad_enabled()
