"""Lends PyTorch's threads to the steps on tensors."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch

from ndpool.engine.host import LENT_THREADS

P = ParamSpec("P")
T = TypeVar("T")

# On Linux, PyTorch loads its OpenMP for the whole process.
_openmp: Any = ctypes.CDLL(None) if sys.platform == "linux" and torch.backends.openmp.is_available() else None
_openmp = _openmp if hasattr(_openmp, "GOMP_parallel") else None


def _forget_openmp() -> None:
    global _openmp
    _openmp = None


if _openmp:
    os.register_at_fork(after_in_child=_forget_openmp)  # which would wait for the parent's threads


def on_torchs_threads(step: Callable[P, T]) -> Callable[P, T]:
    @wraps(step)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        token = LENT_THREADS.set((torch.get_num_threads(), _openmp))
        try:
            return step(*arguments, **options)
        finally:
            LENT_THREADS.reset(token)

    return run
