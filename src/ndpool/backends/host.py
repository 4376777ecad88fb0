"""What the CPU backends share. Their winners are row-major positions within a plane, or -1."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ..arrays import Array
from ..problem import Problem
from . import Backend, Memory


def lowest_finite(dtype: np.dtype[Any]) -> Any:
    return np.nextafter(dtype.type(-np.inf), dtype.type(0))  # np.finfo does not know bfloat16


class HostMemory(Memory):
    def device_of(self, array: Array) -> AbstractContextManager[Any]:
        return np.errstate(all="ignore")  # infinities and NaN are data here, as they are on a GPU

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.empty(shape, dtype)

    def clear(self, array: Array) -> None:
        array.fill(0)

    def dense(self, array: Array) -> Array:
        return array if array.flags.c_contiguous and array.flags.aligned else array.copy()

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)


class HostBackend(HostMemory, Backend):
    def indices(self, problem: Problem, winners: Array, indices: Array) -> None:
        positions = winners.reshape(problem.outer, -1)
        if problem.reduction.darknet:
            planes = np.arange(problem.outer)[:, None] * problem.cells
            positions = np.where(positions < 0, -1, positions + planes)
        indices.reshape(positions.shape)[...] = positions

    def scatter(self, problem: Problem, dy: Array, indices: Array, dx: Array, accumulate: bool) -> None:
        indices = indices.astype(np.int64)  # a copy, so that nobody can change it after the check
        for index in (indices.min(), indices.max()):
            if not -1 <= index < problem.cells:
                raise IndexError(f"indices hold {index}, but must be from -1 to {problem.cells - 1}")
        self.backward(problem, dy, indices, dx, accumulate, deterministic=True)
