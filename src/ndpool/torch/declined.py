"""Remembers the calls that were left to PyTorch, so that leaving them again costs next to nothing."""

from typing import Any

import torch
from torch import Tensor

from ndpool.engine.dispatch import forced_name

from . import serving

MOST = 512


class Declined:
    """Of one operator or module class. To decline is never wrong, so the key holds only what speed depends on."""

    def __init__(self) -> None:
        self._calls: dict[Any, list[Any]] = {}

    def has(self, x: Any, arguments: Any) -> bool:
        try:
            calls = self._calls.get(_key(x))
            return calls is not None and (arguments, torch.get_num_threads()) in calls and not _must_ask(x)
        except (AttributeError, RuntimeError, TypeError, ValueError):  # symbolic, nested, or no tensor at all
            return False

    def add(self, x: Any, arguments: Any) -> None:
        if serving.is_usual(x) and not _must_ask(x) and not serving.probing.get():
            if len(self._calls) >= MOST:
                self._calls.clear()
            self._calls[_key(x)] = [(arguments, torch.get_num_threads()), *self._calls.get(_key(x), ())[:7]]


def _key(x: Tensor) -> Any:
    return x.shape, x.stride(), x.dtype, x.is_cuda, x.requires_grad and torch.is_grad_enabled()


def _must_ask(x: Tensor) -> bool:
    return bool(forced_name() or (x.is_cuda and torch.are_deterministic_algorithms_enabled()))
