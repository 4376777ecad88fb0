"""Lends PyTorch's threads to the steps on tensors."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import torch

from ndpool.engine.host import LENT_THREADS

P = ParamSpec("P")
T = TypeVar("T")

FORKED = 0x40  # among the flags of a Linux process
SOFT_PAUSE = 1  # which keeps OpenMP's settings


def _find_openmp() -> Any:
    """On Linux, PyTorch loads it for the whole process. In one that was forked already, its threads may be lost."""
    with suppress(OSError):
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        if torch.backends.openmp.is_available() and not flags & FORKED:
            return process if hasattr(process := ctypes.CDLL(None), "omp_pause_resource_all") else None
    return None


if _openmp := _find_openmp():
    # A child would wait for ever for threads that we started. They start again when they are next needed.
    os.register_at_fork(before=partial(_openmp.omp_pause_resource_all, SOFT_PAUSE))


def on_torchs_threads(step: Callable[P, T]) -> Callable[P, T]:
    @wraps(step)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        token = LENT_THREADS.set((torch.get_num_threads(), _openmp))
        try:
            return step(*arguments, **options)
        finally:
            LENT_THREADS.reset(token)

    return run
